"""Changing the batch size of a model that has it baked into constants.

The batch is made a symbol, and inference carries that through the nodes in turn. Each node that
would lose it, or clash with it, is mended before the next is looked at.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.core.mutate import build, declaring, wiring
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.resizing import in_order, resize
from graphedit.edits.files import require_model
from graphedit.edits.nodes import set_input
from graphedit.errors import EditError, RunError
from graphedit.ops import Trait, facts
from graphedit.ops.facts import Fact, Sizes
from graphedit.runtime.sampling import fed_inputs
from graphedit.symbolic import Expr, Size, exact_quotient, product_of, spell, symbol
from graphedit.verify.batches import BatchCheck

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

Dim = Size | None
_BATCH = symbol("graphedit_batch")
# For recurrent operators, the batch axis of the lengths and the initial states.
_STATE_AXES = {4: 0, 5: 1, 6: 1}


def set_batch(graph: Graph, size: int | str) -> Graph:
    """Fix the batch to a number, or free it as a symbol, in the inputs and in baked-in constants.

    The batch is the first axis of the inputs that agree on it. Where the model runs, each
    sample's results are checked to stay equal; if they do not, the error names the node.

    >>> g = ge.example().fix_dims(batch=1)
    >>> _ = g.node("Relu_0").insert_after("Reshape", [1, -1, 32])
    >>> g.set_batch("N").outputs[0].shape
    ('N', 'length', 16)
    """
    with edit(require_model(graph, "set_batch()"), f"set_batch {size}"):
        (wanted,) = facts.checked_shape([size]) or ()
        if not wanted:
            raise EditError(f"{size!r} is no batch size. Give a count above 0, or a symbol's name.")
        inputs, old = _batched_inputs(graph)
        if isinstance(old, int):
            if wanted != old:
                _rebatch(graph, inputs, old, wanted)
        elif wanted == 1 or not _mend_free_batch(graph, inputs, old, wanted):
            fixed = {tensor: _with_first(inference.fact(tensor), wanted) for tensor in inputs}
            resize(graph, {spell(old): wanted} if old else {}, fixed)
    return graph


def _mend_free_batch(graph: Graph, inputs: list[Tensor], old: Dim, wanted: Size) -> bool:
    """False if the model takes larger batches as it is, though its samples affect each other."""
    try:
        with edit(graph, "set_batch"):
            _rebatch(graph, inputs, old, wanted)
    except EditError:
        if len(graph.sample_inputs()[inputs[0].name]) == 1 or not _runs(graph):
            raise
        return False
    return True


def _runs(graph: Graph) -> bool:
    try:
        graph.run()
    except RunError:
        return False
    return True


def _rebatch(graph: Graph, inputs: list[Tensor], old: Dim, wanted: Size) -> None:
    # A batch that is free at the inputs may still be baked in, as 1, further on.
    rewriter = _BatchRewriter(graph, inputs, old if isinstance(old, int) else 1)
    with graph.copy() as reference:
        rewriter.declare(_BATCH)
        with inference.presuming_freely(graph._doc):
            for node in order.walk(graph):
                if node._key >= 0:
                    rewriter.mend(node)
        BatchCheck(graph, reference, inputs).confirm(rewriter.interleaved)
    resize(
        graph,
        dict.fromkeys(map(spell, [_BATCH, old] if isinstance(old, Expr) else [_BATCH]), wanted),
    )
    if isinstance(wanted, int):
        rewriter.spell_out()


def _batched_inputs(graph: Graph) -> tuple[list[Tensor], Dim]:
    shapes = {
        t: shape for t in fed_inputs(graph) if (shape := tuple(map(facts.size_of, t.shape or ())))
    }
    if not shapes:
        raise EditError("No input has a first axis to be the batch. State a shape with set_type().")
    votes = Counter(s[0] for s in shapes.values() if len(s) > 1) or Counter(
        s[0] for s in shapes.values()
    )
    old = votes.most_common(1)[0][0]
    return [tensor for tensor, shape in shapes.items() if shape[0] == old], old


def _with_first(fact: Fact, size: Dim) -> Fact:
    return Fact(fact.elem, (size, *(fact.dims or ())[1:]))


def _dims(tensor: Tensor | None) -> Sizes:
    return () if tensor is None else inference.fact(tensor).dims or ()


def _values(tensor: Tensor | None) -> Sizes:
    return () if tensor is None else inference.fact(tensor).values or ()


def _has_batch(dim: Dim) -> bool:
    return isinstance(dim, Expr) and _BATCH.leaves[0] in dim.leaves


def product(dims: Sequence[Dim]) -> Dim:
    sizes = [size for size in dims if size is not None]
    return product_of(sizes) if len(sizes) == len(dims) else None


def quotient(above: Sequence[Dim], below: Sequence[Dim]) -> Dim:
    top, bottom = product(above), product(below)
    return None if top is None or bottom is None else exact_quotient(top, bottom)


def _batch_axis(tensor: Tensor | None) -> int | None:
    return next((axis for axis, dim in enumerate(_dims(tensor)) if _has_batch(dim)), None)


def _refusal(node: Node, reason: str) -> EditError:
    return EditError(
        f"The batch cannot be changed at {scopes.label(node)}: {reason}. Edit that node first."
    )


def _emit(node: Node, op_type: str, *inputs: object, **attrs: object) -> Tensor:
    return build.emit(
        node._graph, f"{node._name or node._op_type}/batch", op_type, *inputs, **attrs
    )


def _set_shape(node: Node, slot: int, shape: Tensor | list[int]) -> None:
    old = node._inputs[slot]
    set_input(node, slot, shape)
    wiring.drop_if_dead([None if old is None else old._producer], upstream=True)


class _BatchRewriter:
    def __init__(self, graph: Graph, inputs: list[Tensor], size: int) -> None:
        self.graph, self.inputs, self.size = graph, inputs, size
        self.declared = {tensor: inference.fact(tensor) for tensor in in_order(graph)}
        self.declare(size)
        self.before = {tensor: inference.fact(tensor) for tensor in self.declared}
        self.sound = {node for node in order.walk(graph) if not inference.objection(node)}
        # For a size that the batch is a factor of: how many times the whole batch repeats in it.
        self.interleaved: dict[Dim, Dim] = {}
        self.mended: list[tuple[Node, int]] = []
        self.vector: Tensor | None = None

    def declare(self, size: Dim) -> None:
        for tensor in self.inputs:
            declaring.declare(tensor, _with_first(self.declared[tensor], size))

    def batch_vector(self) -> Tensor:
        if self.vector is None:
            shape = build.emit(self.graph, "batch/Shape", "Shape", self.inputs[0])
            self.vector = build.emit(self.graph, "batch/Gather", "Gather", shape, [0])
        return self.vector

    def mend(self, node: Node) -> None:
        axes = [_batch_axis(tensor) for tensor in node._inputs]
        op_type = "" if scopes.domain_of(node) or build.violation(node) else node._op_type
        is_batched = any(axis is not None for axis in axes)
        if op_type == "Reshape" and axes[0] is not None and len(axes) > 1:
            self._reshape(node, axes[0])
        elif op_type in ("Expand", "ConstantOfShape"):
            self._expand(node, axes[0] if op_type == "Expand" else None)
        elif op_type == "Resize" and axes[0] is not None and len(axes) > 3:
            if self._is_baked(node, 3, axes[0]) and constants.attribute(node, "axes") is None:
                self._set_entry(node, 3, axes[0], self.batch_vector())
        elif op_type == "Squeeze" and axes[0] is not None:
            rank, named = len(_dims(node._inputs[0])), constants.argument(node, "axes")
            if not isinstance(named, list) or axes[0] in [axis % rank for axis in named]:
                raise _refusal(node, "it squeezes the batch axis away")
        elif op_type in ("LSTM", "GRU", "RNN") and is_batched:
            for slot, axis in _STATE_AXES.items():
                if slot < len(axes) and axes[slot] is None:
                    self._repeat(node, slot, 0 if constants.attribute(node, "layout") else axis)
        elif op_type and is_batched and len(axes) > 1:
            self._companions(node, axes)
        if node in self.sound and (error := inference.objection(node)):
            raise _refusal(node, error)
        if is_batched:
            carried = [port.tensor for body in scopes.bodies(node) for port in body._inputs]
            self._assume_batch([*scopes.present(node._outputs), *carried])

    def _assume_batch(self, tensors: list[Tensor]) -> None:
        """Where only a declaration gave a shape, a first axis of the old size is the batch."""
        batch = (self.declared[self.inputs[0]].dims or ())[0]
        for tensor in tensors:
            old = self.declared[tensor]
            if inference.types(tensor).inferred.dims is None and old.dims:
                first = _BATCH if old.dims[0] == batch else old.dims[0]
                declaring.declare(tensor, _with_first(old, first), keep_quiet=True)

    def _is_baked(self, node: Node, slot: int, index: int) -> bool:
        return index >= 0 and _values(node._inputs[slot])[index : index + 1] == (self.size,)

    def _set_entry(self, node: Node, slot: int, index: int, entry: int | Tensor) -> None:
        shape = node._inputs[slot]
        values = _values(shape)

        def part(start: int, end: int) -> object:
            known = facts.integers(values[start:end])
            return (
                _emit(node, "Slice", shape, starts=[start], ends=[end]) if known is None else known
            )

        middle = [entry] if isinstance(entry, int) else entry
        pieces = [p for p in (part(0, index), middle, part(index + 1, len(values))) if p != []]
        lists = [piece for piece in pieces if isinstance(piece, list)]
        if len(lists) == len(pieces):
            _set_shape(node, slot, [value for piece in lists for value in piece])
        else:
            _set_shape(node, slot, _emit(node, "Concat", *pieces, axis=0))
        self.mended.append((node, slot))

    def _reshape(self, node: Node, axis: int) -> None:
        data, shape = scopes.present(node._inputs)
        target, result = inference.fact(shape).values, self.before[node.output].dims
        source = self.before.get(data, facts.UNKNOWN).dims
        if target is None or source is None or result is None or any(map(_has_batch, target)):
            return
        repeats = product([*source[:axis], self.interleaved.get(_dims(data)[axis], 1)])
        found = self._place(target, result, repeats, shrinks=len(result) < len(source))
        if found is None:
            if -1 in target or None in target:  # It may work as it is. Running will tell.
                return
            raise _refusal(node, f"no axis of {facts.describe_shape(target)} can hold the batch")
        place, within = found
        copies = target[place] == 0 and place == axis and not constants.attribute(node, "allowzero")
        if target[place] not in (-1, None) and not copies:
            share = quotient([result[place]], [self.size])
            gap = target.index(-1) if -1 in target else None
            filled = None if gap is None else result[gap]
            if gap is not None and isinstance(filled, int):
                self._set_entry(node, 1, gap, filled)
            if gap is None or isinstance(filled, int):
                self._set_entry(node, 1, place, -1)
            elif isinstance(share, int):
                entry = self.batch_vector()
                self._set_entry(
                    node, 1, place, entry if share == 1 else _emit(node, "Mul", entry, share)
                )
            else:
                raise _refusal(node, "two of its sizes would be unknown")
        if dims := _dims(node.output):
            self.interleaved[dims[place]] = within

    def _place(
        self, target: Sizes, result: Sizes, repeats: Dim, *, shrinks: bool
    ) -> tuple[int, Dim] | None:
        """The output axis that holds the batch, and how often the batch repeats within it."""
        options = []
        for axis, dim in enumerate(result):
            within = quotient([repeats], result[:axis])
            if within is not None and quotient([dim], [within, self.size]) is not None:
                # A batch of 1 fits several places. Best is an axis of its own, then the -1. Else
                # it joins the axes before it if the rank shrinks, and those after it if not.
                is_own = dim == self.size and within == 1
                rank = not is_own, target[axis] != -1, (within != 1) != shrinks, axis
                options.append((rank, (axis, within)))
        return min(options, key=lambda option: option[0])[1] if options else None

    def _expand(self, node: Node, axis: int | None) -> None:
        """A batch of 1 needs no mending here: it broadcasts, or `_repeat` sees to it."""
        slot = len(node._inputs) - 1
        if self.size > 1 and axis is None and self._is_baked(node, slot, 0):
            self._set_entry(node, slot, 0, self.batch_vector())
        elif self.size > 1 and axis is not None:
            index = axis + len(_values(node._inputs[slot])) - len(_dims(node._inputs[0]))
            if self._is_baked(node, slot, index):
                self._set_entry(node, slot, index, 1)

    def _companions(self, node: Node, axes: list[int | None]) -> None:
        """Inputs that have no batch, beside one that has."""
        dims, axis = next(
            (_dims(t), a) for t, a in zip(node._inputs, axes, strict=True) if a is not None
        )
        joins = node._op_type == "Concat"
        if joins and constants.attribute(node, "axis", 1) % len(dims) == axis and None in axes:
            raise _refusal(node, "it adds rows to the batch")
        broadcasts = constants.entry_of(node).has(Trait.BROADCASTS) or (
            node._op_type == "MatMul" and axis < len(dims) - 2
        )
        for slot, tensor in enumerate(node._inputs):
            if axes[slot] is None and dims[axis] == _BATCH:
                own = axis - len(dims) + len(_dims(tensor))
                if joins:
                    self._repeat(node, slot, axis)
                elif broadcasts and own >= 0:
                    self._take_one(node, slot, own)

    def _take_one(self, node: Node, slot: int, axis: int) -> None:
        tensor = node._inputs[slot]
        if tensor is not None and tensor.is_constant and _dims(tensor)[axis] == self.size > 1:
            value = tensor.value
            first = value.take([0], axis)
            if not np.array_equal(np.broadcast_to(first, value.shape), value):
                raise _refusal(node, f"the constant {tensor._name!r} differs between samples")
            set_input(node, slot, first)

    def _repeat(self, node: Node, slot: int, axis: int) -> None:
        self._take_one(node, slot, axis)
        dims = _dims(node._inputs[slot])
        if dims[axis : axis + 1] == (1,):
            ones = [1] * (len(dims) - axis - 1)
            shape = _emit(node, "Concat", self.batch_vector(), *[ones] * bool(ones), axis=0)
            repeated = _emit(node, "Expand", node._inputs[slot], shape)
            set_input(node, slot, repeated)
            self.mended += [(expand, 1) for expand in [repeated._producer] if expand]

    def spell_out(self) -> None:
        """With a fixed batch, the mended shapes can be plain numbers again."""
        for node, slot in dict.fromkeys(self.mended):
            if sizes := facts.integers(_dims(node.output)) or facts.integers(
                _values(node._inputs[slot])
            ):
                _set_shape(node, slot, sizes)
