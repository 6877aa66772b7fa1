"""The scatters. Where an index recurs without a reduction, the last one wins."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.storage import arrays
from graphedit.targets.lowerings.elementwise.numbers import wide_type
from graphedit.targets.lowerings.movement import places, sizes
from graphedit.targets.lowerings.movement.casting import cast, chosen, computable, widened
from graphedit.targets.lowerings.movement.cutting import cut, joined, pieces
from graphedit.targets.lowerings.movement.sizes import COUNTING, MEASURING
from graphedit.targets.lowerings.operands import (
    afford,
    axis_of,
    dtype_of,
    float_type,
    optional_input,
    rank_of,
    setting,
    shape_of,
)
from graphedit.targets.lowerings.reductions.reducing import neutral
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_SCATTERS = "Scatter", "ScatterElements", "ScatterND"
_PAIRWISE = {"add": "Add", "mean": "Add", "mul": "Mul", "max": "Max", "min": "Min"}
_REDUCTIONS = {"Add": "ReduceSum", "Mul": "ReduceProd", "Max": "ReduceMax", "Min": "ReduceMin"}
_FEW_RUNS = 4


class _Rows(NamedTuple):
    """Row `targets[i]` of `data` gets row `i` of `updates`."""

    data: Tensor
    targets: Any
    updates: Tensor


def _rows(op: Builder, node: Node) -> _Rows:
    x, indices, updates = node.inputs
    if node.op_type == "ScatterND":
        data, targets = places.of_tuples(op, x, indices)
    else:
        data, targets = places.of_elements(op, x, indices, axis_of(x, setting(node, "axis")))
    own, tail = sizes.lengths(op, updates), rank_of(data) - 1
    count = sizes.product(own[: len(own) - tail])
    targets = targets.ravel() if isinstance(targets, np.ndarray) else op.Reshape(targets, [-1])
    return _Rows(data, targets, sizes.reshaped(op, updates, [count, *own[len(own) - tail :]]))


def _restored(op: Builder, node: Node, rows: Tensor) -> Any:
    x = node.inputs[0]
    return sizes.reshaped(op, cast(op, rows, dtype_of(x)), sizes.lengths(op, x))


def _reduction(node: Node) -> str:
    name: str = setting(node, "reduction", "none")
    require(name == "none" or name in _PAIRWISE, f"there is no reduction {name!r}")
    if name == "mean":
        float_type(node.inputs[0])
    return name


def _for_arithmetic(op: Builder, x: Tensor) -> Any:
    """Narrow integers stay integers, so that their sums and products wrap as they did."""
    return computable(op, x) if x.dtype == np.bool_ else cast(op, x, wide_type(x))


def _picked(op: Builder, x: Tensor, indices: Any) -> Any:
    if np.count_nonzero(np.diff(indices) != 1) < _FEW_RUNS:
        return joined(op, pieces(op, x, 0, indices), 0)
    return op.Gather(x, indices)


def _combined(op: Builder, rows: _Rows, reduction: str) -> tuple[Any, Tensor]:
    """The rows that are written to, and their new values."""
    order = np.argsort(rows.targets, kind="stable")
    written, firsts, counts = np.unique(rows.targets[order], return_index=True, return_counts=True)
    # With the busiest rows first, each round of updates goes to the rows at the front.
    busiest = np.argsort(-counts, kind="stable")
    written, firsts, counts = written[busiest], firsts[busiest], counts[busiest]
    afford(nodes=5 * int(counts[0]))
    values, updates = _picked(op, rows.data, written), rows.updates
    values, updates = _for_arithmetic(op, values), _for_arithmetic(op, updates)
    if reduction == "mean":
        values, updates = widened(op, values), widened(op, updates)
    for turn in range(counts[0]):
        busy = int(np.count_nonzero(counts > turn))
        more = _picked(op, updates, order[firsts[:busy] + turn])
        head = op(_PAIRWISE[reduction], cut(op, values, 0, 0, busy), more)
        values = head if busy == len(written) else op.Concat(head, cut(op, values, 0, busy), axis=0)
    if reduction == "mean":
        values = values / sizes.along(op, (counts + 1).astype(values.dtype), 0, rank_of(values))
    return written, cast(op, values, rows.data.dtype)


@lowering(*_SCATTERS, makes=f"Gather? Max? Min? Div? {places.MAKES}")
def scatter_as_gather(op: Builder, node: Node) -> Any:
    """For constant indices, the result picked from the data and the updates joined."""
    require(node.inputs[1].is_constant, "its indices are not constant")
    if not node.inputs[1].value.size:
        return node.inputs[0]
    rows, reduction = _rows(op, node), _reduction(node)
    count = shape_of(rows.data)[0]
    is_known = isinstance(rows.targets, np.ndarray) and isinstance(count, int)
    require(is_known, "an axis that it indexes has no fixed size")
    assert isinstance(count, int)
    written, values = rows[1:] if reduction == "none" else _combined(op, rows, reduction)
    sources = sizes.positions(op, count)
    sources[written] = count + np.arange(len(written))
    return _restored(op, node, _picked_from_both(op, rows.data, values, sources))


def _picked_from_both(op: Builder, data: Tensor, values: Tensor, sources: Any) -> Any:
    is_new = sources >= len(sources)
    breaks = np.flatnonzero((np.diff(sources) != 1) | np.diff(is_new)) + 1
    if len(breaks) >= _FEW_RUNS:
        return op.Gather(op.Concat(data, values, axis=0), sources)
    parts = []
    for run in np.split(sources, breaks):
        start = int(run[0])
        source, start = (data, start) if start < len(sources) else (values, start - len(sources))
        parts.append(cut(op, source, 0, start, start + len(run)))
    return joined(op, parts, 0)


@lowering(
    *_SCATTERS,
    makes="Equal Gather? ReduceMax? ReduceMin? ReduceSum? ReduceProd? Max? Min? Sub? Div? "
    + places.MAKES,
    cost=30,
)
def scatter_by_comparing(op: Builder, node: Node) -> Any:
    """Each position compared with each computed index, which takes memory for all pairs."""
    (data, targets, updates), reduction = _rows(op, node), _reduction(node)
    count, many, rank = sizes.length(op, data, 0), sizes.length(op, updates, 0), rank_of(data)
    compared = [many, *shape_of(data)[: 1 if reduction == "none" else None]]
    afford(size=8 * math.prod(size for size in compared if isinstance(size, int)))
    every = sizes.positions(op, count)
    hits = op.Equal(sizes.unsqueezed(op, targets, [1]), every)
    if reduction == "none":
        # Numbered after the data, an update outranks the row that it replaces, and those before it.
        numbers = sizes.along(op, sizes.positions(op, many), 0, 2)
        offers = cast(op, op.Where(hits, op.Add(numbers, count), every), np.int32)
        own = cast(op, sizes.unsqueezed(op, every, [0]), np.int32)
        sources = op.ReduceMax(op.Concat(own, offers, axis=0), axes=[0], keepdims=0)
        return _restored(op, node, op.Gather(op.Concat(data, updates, axis=0), sources))
    data, updates = (widened(op, _for_arithmetic(op, each)) for each in (data, updates))
    pairwise, hits = _PAIRWISE[reduction], sizes.unsqueezed(op, hits, range(2, rank + 1))
    idle = neutral(_REDUCTIONS[pairwise], data.dtype)
    offers = chosen(op, hits, op.Unsqueeze(updates, axes=[1]), idle)
    result = op(pairwise, data, op(_REDUCTIONS[pairwise], offers, axes=[0], keepdims=0))
    if reduction == "mean":
        result = result / (op.ReduceSum(op.Cast(hits, to=data.dtype), axes=[0], keepdims=0) + 1)
    return _restored(op, node, result)


def _require_kernel(node: Node) -> None:
    dtype = dtype_of(node.inputs[0])
    is_half = arrays.is_float(dtype) and dtype.itemsize < 4
    require(not is_half or _reduction(node) == "none", f"onnxruntime may not reduce {dtype} there")


@lowering("ScatterElements", makes=f"ScatterND {places.MAKES}", cost=2)
def scatter_elements_as_nd(op: Builder, node: Node) -> Any:
    """A ScatterND into the elements in one row."""
    _require_kernel(node)
    data, targets, updates = _rows(op, node)
    settings = {name: value for name, value in node.attrs.items() if name == "reduction"}
    tuples = sizes.unsqueezed(op, targets, [1])
    return _restored(op, node, op.ScatterND(data, tuples, updates, **settings))


@lowering("ScatterND", makes=f"ScatterElements Gather? Expand? {places.MAKES}", cost=2)
def scatter_nd_as_elements(op: Builder, node: Node) -> Any:
    """A ScatterElements along the indexed axes joined into one."""
    _require_kernel(node)
    data, targets, updates = _rows(op, node)
    if rank_of(data) > 1:
        column = sizes.along(op, targets, 0, rank_of(data))
        targets = op.Expand(column, sizes.listing(op, sizes.lengths(op, updates)))
    return _restored(op, node, op.ScatterElements(data, targets, updates, **node.attrs))


@lowering(
    "TensorScatter",
    makes=f"ScatterND Expand? Mod? Transpose? Add? Unsqueeze? {COUNTING} {MEASURING}",
)
def tensor_scatter_as_nd(op: Builder, node: Node) -> Any:
    """A ScatterND at each sample's positions."""
    cache, update, starts = (optional_input(node, index) for index in range(3))
    axis = axis_of(cache, setting(node, "axis"))
    require(axis, "it writes along the batch")
    batch, count = sizes.length(op, update, 0), sizes.length(op, update, axis)
    samples = sizes.along(op, sizes.positions(op, batch), 0, 3)
    at = sizes.along(op, sizes.positions(op, count), 1, 3)
    at = at if starts is None else op.Add(sizes.along(op, starts, 0, 3), at)
    at = op.Mod(at, sizes.length(op, cache, axis)) if setting(node, "mode") == "circular" else at
    shape = sizes.listing(op, [batch, count, 1])
    tuples = op.Concat(op.Expand(samples, shape), op.Expand(at, shape), axis=2)
    cache, update = (sizes.moved(op, each, axis, 1) for each in (cache, update))
    return sizes.moved(op, op.ScatterND(cache, tuples, update), 1, axis)
