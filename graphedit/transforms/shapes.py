"""Inferring, fixing and dropping shapes."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from graphedit.core.infer import declarations, inference
from graphedit.core.ir import constants, order, scopes
from graphedit.core.mutate import declaring, primitives
from graphedit.core.mutate.editing import edit
from graphedit.edits.tensors import editing
from graphedit.errors import EditError, UnknownNameError, listing
from graphedit.ops import facts
from graphedit.ops.facts import Dim, Fact, with_hint
from graphedit.runtime import shape_hints

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor


def in_order(scope: Graph) -> Iterator[Tensor]:
    """The tensors of a scope and its bodies, each after all that its type depends on."""
    yield from scopes.roots(scope)
    for node in order.nodes(scope):
        for body in scopes.bodies(node):
            yield from in_order(body)
        yield from scopes.present(node._outputs)


def is_resolved(fact: Fact) -> bool:
    return bool(fact.other) or (
        bool(fact.elem) and fact.shape is not None and None not in fact.shape
    )


def infer_shapes(graph: Graph) -> Graph:
    """Store the type of every tensor, bodies included, in `value_info` and the outputs.

    Sizes are followed symbolically at any opset. An unknown operator leaves only its own outputs
    unknown. Reading `Tensor.shape` needs no such call, but may know more after one.

    >>> len(ge.example().infer_shapes().to_model().graph.value_info)
    15
    """
    with edit(graph, "infer_shapes"):
        made = [t for t in in_order(graph) if t._producer is not None or (t._weight and t._exports)]
        resolved = all(is_resolved(inference.fact(tensor)) for tensor in made)
        hints = {} if resolved or graph is not graph._doc.main else shape_hints.hints(graph)
        for tensor in made:
            known = with_hint(declarations.shown(tensor), hints.get(tensor))
            if known.is_typed:
                declaring.declare(tensor, known)
    return graph


def clear_shapes(graph: Graph) -> Graph:
    """Drop all `value_info`, bodies included. Inputs and outputs keep their declarations."""
    with edit(graph, "clear_shapes"):
        for scope in scopes.all_scopes(graph):
            primitives.set_loaded_infos(scope, [])
            for tensor in scopes.tensors_of(scope):
                if tensor._info is not None:
                    primitives.set_info(tensor, None)
    return graph


def _declared(graph: Graph) -> dict[Tensor, Fact]:
    doc = graph._doc
    tensors = [tensor for root in (doc.main, *doc.functions) for tensor in in_order(root)]
    return {
        t: _stated(t) for t in tensors if inference.declarations(t) and not constants.is_constant(t)
    }


def _stated(tensor: Tensor) -> Fact:
    """What the tensor's declarations say, going by the first wherever they differ."""
    stated = facts.UNKNOWN
    for declaration in inference.declarations(tensor):
        stated = with_hint(
            stated, facts.from_type(declarations.refreshed(tensor, declaration).type)
        )
    return stated


def resize(graph: Graph, sizes: Mapping[str, Dim], inputs: Mapping[Tensor, Fact] = {}) -> None:
    """Give symbols new sizes or names, and inputs new types, and have all declarations follow."""
    mention = re.compile("|".join(rf"(?<![\w.]){re.escape(s)}(?![\w.])" for s in sizes) or "$^")

    def resized(dim: Dim) -> Dim:
        if isinstance(dim, str) and (dim in sizes or mention.search(dim)):
            return sizes.get(dim)  # An expression is worked out anew.
        return dim

    for tensor, old in _declared(graph).items():
        stated = facts.map_dims(inputs.get(tensor, old), resized)
        is_computed = tensor._producer is not None or tensor._graph._owner is not None
        if is_computed:
            inferred = inference.basis(tensor).inferred
            stated = (
                inferred if facts.conflict(stated, inferred) else facts.refine(stated, inferred)
            )
        if stated.is_typed and (stated.type != old.type or is_computed):
            declaring.declare(tensor, stated, keep_quiet=True)
    _work_out_outputs(graph._doc.main)


def _work_out_outputs(graph: Graph) -> None:
    open_outputs = [t for t, _ in graph._outputs if not t.is_static]
    if open_outputs and all(t.is_static for t, _ in graph._inputs if t._alive):
        hints = shape_hints.hints(graph)
        for tensor in open_outputs:
            declaring.declare(tensor, with_hint(declarations.shown(tensor), hints.get(tensor)))


def fix_dims(
    graph: Graph, dims: Mapping[str, int | str] | None = None, /, **more: int | str
) -> Graph:
    """Give symbols a size (or another name) everywhere, and work out the outputs' sizes.

    >>> ge.example().fix_dims(batch=1, length=8).outputs[0].shape
    (1, 8, 16)
    """
    sizes = {**(dims or {}), **more}
    with edit(graph, f"fix_dims {', '.join(f'{name}={size}' for name, size in sizes.items())}"):
        known = dict.fromkeys(d for fact in _declared(graph).values() for d in facts.symbols(fact))
        for name in sizes:
            if name not in known:
                raise UnknownNameError(
                    f"The model has no symbol {name!r}. It has {listing(known, 20)}. For a size "
                    "without a name, use fix_shape() on its input."
                )
        checked = facts.checked_shape(sizes.values()) or ()
        if None in checked:
            raise EditError(f"{sizes} leaves a size open. Give each a count, or a symbol's name.")
        resize(graph, dict(zip(sizes, checked, strict=True)))
    return graph


def fix_shape(tensor: Tensor, shape: Sequence[Dim]) -> Tensor:
    """Fix an input's shape, and the symbols in it everywhere. `None` leaves an axis as it is.

    >>> ge.example().tensor("x").fix_shape([1, 8, 16]).graph.outputs[0].shape
    (1, 8, 16)
    """
    graph = tensor._graph
    with editing(tensor, "fix_shape"):
        if not tensor.is_input:
            inputs = listing(graph.inputs.names)
            raise EditError(f"Tensor {tensor._name!r} is not an input. The inputs are {inputs}.")
        known, wanted = declarations.shown(tensor), facts.checked_shape(shape) or ()
        old = (None,) * len(wanted) if known.shape is None else known.shape
        pairs = list(zip(old, wanted, strict=False))
        sizes = {was: new for was, new in pairs if isinstance(was, str) and new is not None}
        agrees = all(
            new in (None, sizes.get(was) if isinstance(was, str) else was)
            for was, new in pairs
            if was is not None
        )
        if known.other or len(old) != len(wanted) or not agrees:
            raise EditError(
                f"Input {tensor._name!r} is {facts.describe(known)}, so it cannot be fixed to "
                f"{facts.describe_shape(wanted)}: the rank and the fixed sizes must stay, and a "
                "symbol has one size. To change those, use set_batch() or set_type()."
            )
        dims = tuple(new if was is None else was for was, new in pairs)
        resize(graph, sizes, {tensor: Fact(known.elem, dims)})
    return tensor
