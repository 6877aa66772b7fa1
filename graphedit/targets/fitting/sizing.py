"""Which sizes `fit` gives a model's inputs, and which feeds suit those."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.errors import EditError, RunError
from graphedit.runtime.sampling import Dims, Feeds, Sampler
from graphedit.targets import static

if TYPE_CHECKING:
    from graphedit import Graph, Tensor
    from graphedit.verify.pairing import ManyFeeds


def listed(graph: Graph, feeds: ManyFeeds, dims: Dims | None) -> list[Feeds]:
    """The feeds as a list. Refuses feeds and sizes that the model has no place for."""
    many: list[Any] = list(feeds) if isinstance(feeds, list | tuple) else [feeds]
    try:
        for each in many or [None]:
            Sampler.of(graph, each, None)
        Sampler.of(graph, None, dims)
    except RunError as error:
        raise EditError(str(error)) from None
    return [each for each in many if each]


def fix(graph: Graph, dims: Dims | None, feeds: Feeds | None) -> None:
    """What `dims` says, and then the feeds' sizes for what is still free."""
    if dims:
        given = Sampler.of(graph, None, dims)
        sizes = {leaf.name: size for leaf, size in given.sizes.items()}
        if symbols := {name: sizes[name] for name in dims if name not in given.shapes}:
            graph.fix_dims(symbols)
        for name, shape in given.shapes.items():
            _fix_shape(graph.tensor(name), shape)
    for name, value in (feeds or {}).items():
        tensor, shape = graph.tensor(name), np.shape(value)
        if tensor in static.free_inputs(graph):
            known = tensor.shape or shape
            if len(known) == len(shape):
                shape = tuple(
                    a if isinstance(a, int) else b for a, b in zip(known, shape, strict=True)
                )
            tensor.fix_shape(shape)


def _fix_shape(tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor.shape != shape:
        tensor.fix_shape(shape)


def sampled(graph: Graph) -> Dims:
    """Shapes at which the model is likely to run, for the inputs that have free sizes."""
    sampler = Sampler.of(graph, None, None)
    shapes = sampler.shapes_of(next(sampler.plans()))
    return {t.name: shapes[t.name] for t in static.free_inputs(graph) if t.name in shapes}


def suits(graph: Graph, feeds: Feeds) -> bool:
    return all(
        not isinstance(size, int) or size == fed
        for tensor in graph.inputs
        if tensor.name in feeds and tensor.dtype is not None
        for size, fed in zip(tensor.shape or (), np.shape(feeds[tensor.name]), strict=False)
    )


def example(graph: Graph) -> str:
    """How `dims` would read for the sizes that are free."""
    entries: dict[str, str] = {}
    for tensor in static.free_inputs(graph):
        shape: Any = tensor.shape
        if shape is None or None in shape:
            sizes = (str(n) if isinstance(n, int) else "..." for n in shape or [None])
            entries[tensor.name] = f"[{', '.join(sizes)}]"
        else:
            entries |= {size: "..." for size in shape if isinstance(size, str)}
    return _spelt(entries)


def _spelt(entries: Mapping[str, str]) -> str:
    shown = [f"{name!r:.80}: {value}" for name, value in list(entries.items())[:8]]
    return f"dims={{{', '.join(shown + ['...'] * (len(entries) > 8))}}}"
