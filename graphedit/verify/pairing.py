"""Which input and output of one model is which of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.core.ir.load import load
from graphedit.core.ir.state import ScopeState
from graphedit.ops import facts
from graphedit.runtime import sampling
from graphedit.runtime.run import require_main
from graphedit.runtime.sampling import Dims, Feeds, Sampler
from graphedit.storage import arrays
from graphedit.storage.read import read
from graphedit.verify.closeness import differ_in_width

if TYPE_CHECKING:
    from graphedit.graph import Graph, ModelLike
    from graphedit.tensor import Tensor

ManyFeeds = Feeds | Sequence[Feeds] | None
Results = dict[str, Any]


def as_graph(like: Graph, model: ModelLike) -> Graph:
    return (
        model if isinstance(model, ScopeState) else load(object.__new__(type(like)), *read(model))
    )


def _paired(ours: list[str], theirs: list[str]) -> dict[str, str]:
    """Their names for ours: the same, or by position where some were renamed."""
    only_ours, only_theirs = (
        [n for n in ours if n not in theirs],
        [n for n in theirs if n not in ours],
    )
    renamed = (
        dict(zip(only_ours, only_theirs, strict=False))
        if len(only_ours) == len(only_theirs)
        else {}
    )
    return {name: renamed.get(name, name) for name in ours if name in theirs or name in renamed}


class Pair:
    """A model and its reference. Feeds go by the model's names."""

    def __init__(self, graph: Graph, reference: Graph, feeds: ManyFeeds, dims: Dims | None) -> None:
        require_main(graph)
        require_main(reference)
        self.graph, self.reference = graph, reference
        ours, theirs = ([p.tensor._name for p in g._outputs] for g in (graph, reference))
        self.outputs = _paired(ours, theirs)
        self.unpaired = [name for name in ours if name not in self.outputs]
        self.unpaired += [name for name in theirs if name not in self.outputs.values()]

        fed, wanted = ({t._name: t for t in sampling.fed_inputs(g)} for g in (graph, reference))
        self.pinned = _pinned(graph, list(wanted)) | _pinned(reference, list(fed))
        self.inputs = _paired(
            *([n for n in names if n not in self.pinned] for names in (fed, wanted))
        )
        inputs = {name: [tensor] for name, tensor in fed.items()}
        ours_by_theirs = {their: our for our, their in self.inputs.items()}
        for name, tensor in wanted.items():
            inputs.setdefault(ours_by_theirs.get(name, name), []).append(tensor)
        many: list[Any] = (
            list(feeds) if isinstance(feeds, list | tuple) and feeds else [feeds or {}]
        )
        self.samplers = []
        for given in many:
            sampling.require_inputs(given, [graph, reference])
            own = {ours_by_theirs.get(name, name): value for name, value in given.items()}
            self.samplers.append(Sampler(reference, inputs, self.pinned | own, dims))

    def for_reference(self, feeds: Feeds) -> dict[str, Any]:
        renamed = {self.inputs.get(name, name): value for name, value in feeds.items()}
        return in_types_of(self.reference, renamed)

    @property
    def changes_floats(self) -> bool:
        """Whether an input or an output is a float of another width in the reference."""
        ours, theirs = map(_port_types, (self.graph, self.reference))
        pairs = ((ours[a], theirs[b]) for a, b in (*self.inputs.items(), *self.outputs.items()))
        return any(a != b and arrays.is_float(a) and arrays.is_float(b) for a, b in pairs)

    @property
    def stray_doubles(self) -> list[str]:
        """Outputs that became float64 while no input did, as when a NumPy number slips in."""
        ours, theirs = map(_port_types, (self.graph, self.reference))

        def widened(pairs: dict[str, str]) -> list[str]:
            narrow = (
                a for a, b in pairs.items() if differ_in_width(np.dtype(np.float64), theirs[b])
            )
            return [name for name in narrow if ours[name] is not None and ours[name] == np.float64]

        return [] if widened(self.inputs) else widened(self.outputs)

    @property
    def is_reordered(self) -> bool:
        """Whether a caller who takes the outputs by position would get other ones."""
        ours, theirs = ([p.tensor._name for p in g._outputs] for g in (self.graph, self.reference))
        return not self.unpaired and [self.outputs[name] for name in ours] != theirs


def _port_types(graph: Graph) -> dict[str, np.dtype[Any] | None]:
    return {tensor._name: _dtype(tensor) for tensor, _ in (*graph._inputs, *graph._outputs)}


def _dtype(tensor: Tensor) -> np.dtype[Any] | None:
    stated = tensor._input and facts.from_type(tensor._input.declaration.proto.type)
    return arrays.numpy_dtype(facts.innermost(stated or inference.fact(tensor)).elem)


def in_types_of(graph: Graph, feeds: Feeds) -> dict[str, Any]:
    """The feeds, with floats and integers at the widths that this model's inputs have."""

    def converted(value: Any, dtype: np.dtype[Any] | None) -> Any:
        if isinstance(value, list):
            return [converted(item, dtype) for item in value]
        if not isinstance(value, np.ndarray) or not differ_in_width(value.dtype, dtype):
            return value
        with np.errstate(over="ignore"):
            return value.astype(dtype)

    dtypes = {t._name: _dtype(t) for t, _ in graph._inputs if t._name in feeds}
    return {name: converted(value, dtypes.get(name)) for name, value in feeds.items()}


def _pinned(graph: Graph, names: list[str]) -> dict[str, Any]:
    """The values of the other model's inputs that are constants in this one."""
    tensors = filter(None, (scopes.visible(graph, name) for name in names))
    return {t._name: constants.value(t) for t in tensors if constants.held(t) is not None}
