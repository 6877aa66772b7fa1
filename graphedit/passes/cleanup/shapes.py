"""Computing each size once, in one step from the nearest thing that has it, or not at all."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import reading, scopes
from graphedit.ops import facts
from graphedit.ops.facts import Fact
from graphedit.passes.cleanup.constants import storing
from graphedit.passes.cleanup.size_operands import expand_target, reshape_target, slice_bounds
from graphedit.passes.common import replacing
from graphedit.passes.steps import Step
from graphedit.storage import arrays
from graphedit.storage.arrays import Array
from graphedit.symbolic import Expr

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

_FIRST_SHAPE_RANGE = 15
_INT64 = arrays.elem_type(np.int64)


def _sizes_in(tensor: Tensor) -> Fact | None:
    """Its fact, if each of its elements is proved to be a number or an expression of sizes."""
    if (values := inference.proved_values(tensor)) is None or None in values:
        return None
    fact = inference.proved(tensor)
    return fact if facts.integers(fact.dims) is not None else None


def _key(fact: Fact) -> object:
    return fact.elem, fact.dims, fact.values


def _constant_for(node: Node, fact: Fact) -> Array | None:
    """The fact's value, if it follows no free size and the node's scope can hold it."""
    value = facts.to_array(fact)
    return value if value is not None and storing.can_hold(node.graph, value.dtype) else None


def _is_usable(source: Tensor, node: Node) -> bool:
    """Whether the node can read it as they stand: it is there, in sight and made earlier."""
    if reading.is_removed(source) or not scopes.encloses(source.graph, node.graph):
        return False
    maker, reader = source.producer, scopes.lift(node, source.graph)
    if maker is None or reader is None:
        return maker is None
    return maker is not reader and scopes.in_order([maker, reader])[0] is maker


class _KnownSizes:
    """The first tensor that holds each list of sizes."""

    def __init__(self) -> None:
        self._first: dict[object, list[Tensor]] = {}

    def earlier(self, tensor: Tensor, fact: Fact, reader: Node) -> Tensor | None:
        """Another that has these sizes. If there is none, this one is remembered."""
        known = self._first.setdefault(_key(fact), [])
        known[:] = [other for other in known if not reading.is_removed(other)]
        found = next((other for other in known if _is_usable(other, reader)), None)
        if found is None and tensor not in known:
            known.append(tensor)
        return None if found is tensor else found


class SizeReaders(_KnownSizes):
    """Points a node past the arithmetic that it reads, which then goes without being looked at."""

    op_types: Collection[str] | None = (
        *(
            "Reshape",
            "Expand",
            "Slice",
            "Tile",
            "Split",
            "Range",
            "ConstantOfShape",
            "Pad",
            "Resize",
        ),
    )

    def apply(self, node: Node) -> None:
        if node.outputs[0] is None or _sizes_in(node.outputs[0]):
            return
        for index, tensor in enumerate(node.inputs):
            if tensor is None or tensor.is_constant or not (fact := _sizes_in(tensor)):
                continue
            better: Tensor | Array | None = _constant_for(node, fact)
            better = self.earlier(tensor, fact, node) if better is None else better
            if better is not None:
                node.set_input(index, better)


class _Source(NamedTuple):
    """A tensor whose shape or whose elements are these sizes, and the nodes that it takes."""

    tensor: Tensor
    sizes: tuple[Any, ...]
    is_shape: bool


class _SizeMakers(_KnownSizes):
    """Replaces a node of the arithmetic by a constant, by an earlier one, or by one shorter way."""

    op_types: Collection[str] | None = None

    def __init__(self) -> None:
        super().__init__()
        self._sources: dict[object, list[_Source]] = {}
        self._scopes: set[Graph] = set()

    def _note(self, source: _Source) -> None:
        for size in dict.fromkeys(source.sizes):
            if isinstance(size, Expr):
                known = self._sources.setdefault((size, source.is_shape), [])
                known[:] = [other for other in known if not reading.is_removed(other.tensor)]
                if all(
                    other.sizes != source.sizes or other.tensor.graph is not source.tensor.graph
                    for other in known
                ):
                    known.append(source)

    def _note_inputs(self, scope: Graph) -> None:
        for each in reversed(scopes.chain(scope)):
            if each not in self._scopes:
                self._scopes.add(each)
                for tensor in each.inputs:
                    self._note(_Source(tensor, inference.proved(tensor).dims or (), True))

    def apply(self, node: Node) -> None:
        if (tensor := reading.result_of(node)) is None or reading.has_bodies(node):
            return
        if not (fact := _sizes_in(tensor)) or len(node.outputs) > 1:
            return
        if not node.inputs or storing.is_pinned(tensor):
            return
        if not any(isinstance(value, Expr) for value in fact.values or ()):
            # What reads only constants is left to folding.
            if reading.computed_inputs(node) and (value := _constant_for(node, fact)) is not None:
                node.replace_with(value)
        elif (earlier := self.earlier(tensor, fact, node)) is not None:
            node.replace_with(earlier)
        elif fact.elem == _INT64 and len(fact.dims or ()) <= 1:
            self._note_inputs(node.graph)
            if not self._shorten(node, fact):
                self._remember(node, fact)

    def _remember(self, node: Node, fact: Fact) -> None:
        if node.op_type == "Shape":
            read = scopes.present(node.inputs)[0]
            self._note(_Source(read, inference.proved(read).dims or (), True))
            self._note(_Source(node.output, fact.values or (), False))

    def _candidates(self, node: Node, values: tuple[Any, ...], is_shape: bool) -> list[_Source]:
        first = next(size for size in values if isinstance(size, Expr))
        known = self._sources.get((first, is_shape), ())
        return [source for source in known if _is_usable(source.tensor, node)]

    def _shorten(self, node: Node, fact: Fact) -> bool:
        """One node for one, which is nearer to a tensor's shape. So this comes to an end."""
        values, op, read = fact.values or (), node.graph.op, scopes.present(node.inputs)[0]
        for source in self._candidates(node, values, True) if fact.dims else ():
            if node.op_type == "Shape" and (
                source.tensor is read or not source.tensor.is_input or read.is_input
            ):
                break
            if (settings := _range_of(values, source.sizes, node)) is not None:
                with replacing(node) as replacement:
                    replacement.finish([op.Shape(source.tensor, **settings)])
                return True
        if node.op_type == "Shape" or _picks_from_a_shape(node):
            return False
        for source in self._candidates(node, values, False):
            if set(values) <= set(source.sizes) and _frees_a_node(node):
                places = [source.sizes.index(size) for size in values]
                with replacing(node) as replacement:
                    replacement.finish(
                        [op.Gather(source.tensor, places if fact.dims else places[0])]
                    )
                return True
        return False


def _range_of(values: tuple[Any, ...], sizes: tuple[Any, ...], node: Node) -> dict[str, int] | None:
    """The settings of a Shape node that gives these of the sizes, if it can."""
    if values == sizes:
        return {}
    starts = range(len(sizes)) if (node.graph.opset or 0) >= _FIRST_SHAPE_RANGE else ()
    start = next((i for i in starts if sizes[i : i + len(values)] == values), None)
    return None if start is None else {"start": start, "end": start + len(values)}


def _picks_from_a_shape(node: Node) -> bool:
    computed = reading.computed_inputs(node)
    return len(computed) == 1 and scopes.is_op(computed[0].producer, "Shape")


def _frees_a_node(node: Node) -> bool:
    return any(len(reading.uses(tensor)) == 1 for tensor in reading.computed_inputs(node))


# The first is the quick way to be rid of most of it, before any other pass spends time there.
SIZE_OPERANDS = Step("fold_shapes", reshape_target, expand_target, slice_bounds, SizeReaders)
SHAPES = Step("fold_shapes", reshape_target, expand_target, slice_bounds, _SizeMakers)


def fold_shapes(graph: Graph) -> Graph:
    """Remove the arithmetic on sizes that proved shapes make needless. Free sizes stay free.

    A computed target of a Reshape becomes a constant with 0 and -1, and so do those of Expand and
    the bounds of Slice. A size that is a number becomes a constant. Equal ones are computed once.

    >>> g = ge.example()
    >>> sizes = g.op.Concat(g.op.Shape("x", end=2), [4, 4], axis=0)
    >>> _ = g.add_output(g.op.Reshape("y", sizes), "heads").apply(ge.passes.fold_shapes)
    >>> g.tensor("heads").producer.inputs[1].value
    array([0, 0, 4, 4])
    """
    with graph.transaction(label="fold_shapes"):
        return SHAPES.run(SIZE_OPERANDS.run(graph))
