"""`to_int32`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING

import numpy as np
from onnx import TensorProto

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, reading, scopes
from graphedit.core.mutate import wiring
from graphedit.core.mutate.declaring import keeping_output_ranks
from graphedit.core.mutate.editing import edit, note
from graphedit.errors import EditError, RunError
from graphedit.ops import Trait, facts
from graphedit.passes.precision.judging import Judge
from graphedit.passes.precision.retyping import (
    Retyping,
    described,
    fill_of,
    inline_calls,
    note_unchanged,
    require_convertible,
)
from graphedit.passes.precision.slots import TypeChange, elem_of, slots_of
from graphedit.runtime.interpreter import Interpreter
from graphedit.runtime.ranges import Range, RangeWatcher
from graphedit.storage import arrays
from graphedit.storage.arrays import Array

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor
    from graphedit.verify.pairing import ManyFeeds

_CHANGE = TypeChange((TensorProto.INT64,), TensorProto.INT32)
_LEAST, _MOST = -(2**31), 2**31 - 1
# The places at which an operator hands on what it reads, besides the first of one that moves data.
_PASSING = {"Concat": None, "Where": (1, 2), "Min": None, "Max": None, "Cast": (0,), "Gather": (0,)}


def to_int32(graph: Graph, *, keep_io: bool = False) -> Graph:
    """Turn int64 into int32 wherever the operators allow it, with a Cast where they do not.

    Inputs and outputs change too, unless `keep_io`. Sizes that are known become constants. A
    constant that does not fit is refused, and so is a result that does not on a sample, but the
    bounds of a Slice are clamped. `history` says where int64 is left.

    >>> g = ge.example()
    >>> g.tensor("y").insert(g.op.ArgMax).graph.to_int32().outputs[0].dtype
    dtype('int32')
    """
    require_convertible(graph, "to_int32()")
    with edit(graph, "to_int32"), keeping_output_ranks(graph):
        note_unchanged(narrow_integers(graph, keep_io=keep_io))
    return graph


def narrow_integers(
    graph: Graph, feeds: ManyFeeds = None, *, keep_io: bool = False, runs: bool = True
) -> Retyping:
    """Inside an edit. Without `runs`, computed values are taken to fit."""
    inline_calls(graph, _CHANGE)
    _fold_known_sizes(graph)
    retyping = Retyping(graph, _CHANGE)
    retyping.choose(
        list(filter(_has_kernel, retyping.nodes)), () if keep_io else retyping.interface
    )
    retyping.adjust = _clamped
    converted = list(filter(retyping.is_converted, retyping.elems))
    for tensor in converted:
        _require_fitting_constant(tensor)
    computed = [tensor for tensor in converted if not tensor.is_constant]
    with _fitting_results(graph, feeds, computed) if runs and computed else nullcontext():
        retyping.apply()
    return retyping


def _has_kernel(node: Node) -> bool:
    """ONNX allows int32 in these, but onnxruntime would not load the model."""
    if scopes.is_op(node, "OneHot"):
        return tuple(map(elem_of, node.inputs[1:])) == (TensorProto.INT64, TensorProto.FLOAT)
    return not scopes.is_op(node, "Unique")


def _fold_known_sizes(graph: Graph) -> None:
    """Where an operator makes or takes int64 alone, a constant is the only way round it."""
    known: list[tuple[Node, Array]] = []
    for node in (
        order.walk(graph) if graph.opset >= 9 or not reading.document(graph).has_bodies else ()
    ):
        result = reading.result_of(node)
        if result is None or len(node.outputs) > 1 or result.is_constant or node.subgraphs:
            continue
        fact = inference.proved(result)
        shape, values = facts.integers(fact.dims), facts.integers(fact.values)
        is_known = fact.elem == TensorProto.INT64 and shape is not None and values is not None
        if is_known and _must_be_int64(node, result) and not reading.is_annotated(result):
            known.append((node, np.array(values, np.int64).reshape(shape or ())))
    for node, value in reversed(known):
        if not reading.is_removed(node):
            makers = [tensor.producer for tensor in scopes.reads(node)]
            node.replace_with(value)
            wiring.drop_if_dead(makers, upstream=True)


def _must_be_int64(node: Node, result: Tensor) -> bool:
    for reader in result.consumers:
        slots = slots_of(reader, _CHANGE)
        if any(
            t is result and i not in slots.inputs | slots.free for i, t in enumerate(reader.inputs)
        ):
            return True
    return not slots_of(node, _CHANGE).outputs


def _is_only_a_bound(tensor: Tensor) -> bool:
    """Whether its values reach nothing but the starts, ends and steps of Slice nodes."""
    pending, seen = [tensor], {tensor}
    while pending:
        if (tensor := pending.pop()).is_output:
            return False
        for node in tensor.consumers:
            places = {index for index, read in enumerate(node.inputs) if read is tensor}
            if scopes.is_op(node, "Slice") and places <= {1, 2, 4}:
                continue
            moves = constants.entry_of(node).has(Trait.MOVES_DATA)
            passing = _PASSING.get(node.op_type, (0,) if moves else ())
            if node.domain or (passing is not None and not places <= set(passing)):
                return False
            pending += (made := [t for t in scopes.present(node.outputs) if t not in seen])
            seen.update(made)
    return True


def _clamped(tensor: Tensor, values: Array) -> Array:
    """onnxruntime gives the largest value of a type its own meaning, so no other may become it."""
    is_merely_large = (values > _MOST) & (values < np.iinfo(np.int64).max)
    return np.where(is_merely_large, _MOST - 1, values)


def _require_fitting_constant(tensor: Tensor) -> None:
    fill = fill_of(tensor)
    for piece in () if fill is None else arrays.pieces(arrays.dense_part(fill)):
        if (past := (piece < _LEAST) | (piece > _MOST)).any() and not _is_only_a_bound(tensor):
            raise EditError(
                f"{described(tensor)} holds {piece[past][0]}, which does not fit int32. Change it "
                "with map_value(), or extract() the part of the model that can do without int64."
            )


@contextmanager
def _fitting_results(graph: Graph, feeds: ManyFeeds, tensors: list[Tensor]) -> Iterator[None]:
    """Around the change. Refuses it if one of the tensors does not fit when the model runs."""
    watcher, judge = RangeWatcher(), None
    with Interpreter(graph) as interpreter:
        with suppress(RunError):
            judge = Judge(interpreter, feeds, watcher)
        if judge is None or not judge.runs:
            note(graph, "The model does not run on samples, so its results were not seen to fit.")
        large = [tensor for tensor in tensors if _is_too_large(tensor, watcher.ranges.get(tensor))]
        undefined = _after_undefined_casts(large, watcher.ranges)
        if unexcused := [tensor for tensor in large if tensor not in undefined]:
            raise _overflow(unexcused[0], watcher.ranges)
        refusal = _overflow(large[0], watcher.ranges) if large else None
        yield
        if refusal and (judge is None or judge.error().share):
            raise refusal


def _is_too_large(tensor: Tensor, found: Range | None) -> bool:
    is_past = found is not None and found.count > 0 and (found.min < _LEAST or found.max > _MOST)
    return is_past and (not _is_only_a_bound(tensor) or _is_computed(tensor))


def _after_undefined_casts(large: list[Tensor], ranges: Mapping[Tensor, Range]) -> set[Tensor]:
    """Those that are large only since an infinity or NaN was cast, which gives no defined value.

    T5's position buckets cast `log(0)`, and a Where then drops it. That holds in int32 too.
    """
    found: set[Tensor] = set()
    for node in scopes.in_order({tensor.producer for tensor in large if tensor.producer}):
        read = scopes.present(node.inputs)
        source = ranges.get(read[0]) if scopes.is_op(node, "Cast") else None
        is_origin = source is not None and source.nan + source.inf > 0 and source.peak < _MOST
        if is_origin or not found.isdisjoint(read):
            found.update(filter(large.__contains__, scopes.present(node.outputs)))
    return found


def _overflow(tensor: Tensor, ranges: Mapping[Tensor, Range]) -> EditError:
    source = f", from {scopes.label(tensor.producer)}," if tensor.producer else ""
    return EditError(
        f"{tensor.name!r}{source} reaches {ranges[tensor].peak:.3g} when the model runs, which "
        "does not fit int32. extract() the part of the model that can do without int64."
    )


def _is_computed(tensor: Tensor) -> bool:
    """Whether arithmetic makes it, which would wrap round where a constant is clamped."""
    node = tensor.producer
    if node is None or node.op_type in (*_PASSING, "ConstantOfShape"):
        return node is None
    return not constants.entry_of(node).has(Trait.MOVES_DATA)
