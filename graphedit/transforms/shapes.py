"""Inferring, fixing and dropping shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from graphedit.core.infer import declarations, inference
from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate import declaring, resizing
from graphedit.core.mutate.editing import edit
from graphedit.edits.tensors import editing
from graphedit.errors import EditError, UnknownNameError, listing
from graphedit.ops import facts
from graphedit.ops.facts import Dim, Fact

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.symbolic import Size
    from graphedit.tensor import Tensor


def infer_shapes(graph: Graph) -> Graph:
    """Store the type of every tensor, bodies included, in `value_info` and the outputs.

    It is for other tools, such as a viewer: `Tensor.shape` knows as much without this call.

    >>> len(ge.example().infer_shapes().to_model().graph.value_info)
    15
    """
    with edit(graph, "infer_shapes"), collector_paused():
        made = [
            t for t in resizing.in_order(graph) if t.producer or (t.is_constant and t.is_output)
        ]
        # Reading them all first spares inference from taking in one declaration at a time.
        for tensor, known, basis in [(t, declarations.shown(t), inference.types(t)) for t in made]:
            if known.is_typed:
                declaring.declare(tensor, known, forced=resizing.is_forced(tensor), basis=basis)
    return graph


def clear_shapes(graph: Graph) -> Graph:
    """Drop all `value_info`, bodies included. Inputs and outputs keep their declarations."""
    with edit(graph, "clear_shapes"), declaring.keeping_output_ranks(graph):
        declaring.drop_value_infos(graph)
    return graph


def fix_dims(
    graph: Graph, dims: Mapping[str, int | str] | None = None, /, **more: int | str
) -> Graph:
    """Give symbols a size (or another name) everywhere, and work out the outputs' sizes.

    Symbols that follow from what `assume` has stated are fixed too.

    >>> ge.example().fix_dims(batch=1, length=8).outputs[0].shape
    (1, 8, 16)
    """
    sizes = {**(dims or {}), **more}
    label = ", ".join(f"{name}={size}" for name, size in sizes.items())
    with edit(graph, f"fix_dims {label}"), collector_paused():
        stated = resizing.declared(graph).values()
        known = dict.fromkeys(name for fact in stated for name in facts.symbols(fact))
        for name in sizes:
            if name not in known:
                raise UnknownNameError(
                    f"The model has no symbol {name!r}. It has {listing(known, 20)}. For a size "
                    "without a name, use fix_shape() on its input."
                )
        checked = zip(sizes, facts.checked_shape(sizes.values()) or (), strict=True)
        fixed = {name: size for name, size in checked if size is not None}
        if len(fixed) < len(sizes):
            raise EditError(f"{sizes} leaves a size open. Give each a count, or a symbol's name.")
        resizing.resize(graph, fixed)
    return graph


def fix_shape(tensor: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Fix an input's shape, and the symbols in it everywhere. `None` leaves an axis as it is.

    >>> ge.example().tensor("x").fix_shape([1, 8, 16]).graph.outputs[0].shape
    (1, 8, 16)
    """
    with editing(tensor, "fix_shape"):
        graph = tensor.graph
        if not tensor.is_input:
            inputs = listing(graph.inputs.names)
            raise EditError(f"Tensor {tensor.name!r} is not an input. The inputs are {inputs}.")
        known, wanted = declarations.shown(tensor), facts.checked_shape(shape) or ()
        old = (None,) * len(wanted) if known.shape is None else known.shape
        pairs = list(zip(old, wanted, strict=False))
        sizes: dict[str, Size] = {
            was: new for was, new in pairs if isinstance(was, str) and new is not None
        }
        agrees = all(
            new in (None, sizes.get(was) if isinstance(was, str) else was)
            for was, new in pairs
            if was is not None
        )
        if known.other or len(old) != len(wanted) or not agrees:
            raise EditError(
                f"Input {tensor.name!r} is {facts.describe(known)}, so it cannot be fixed to "
                f"{facts.describe_shape(wanted)}: the rank and the fixed sizes must stay, and a "
                "symbol has one size. To change those, use set_batch() or set_type()."
            )
        dims = tuple(new if was is None else facts.size_of(was) for was, new in pairs)
        resizing.resize(graph, sizes, {tensor: Fact(known.elem, dims)})
    return tensor
