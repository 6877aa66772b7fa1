"""Mending a lookup whose indices have the numbers of the samples baked in.

Exporters write `mask[arange(batch), positions]` as a GatherND, or as a Gather from the flattened
mask. Once `arange(batch)` is folded, every sample would be given what the first one has.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import constants, reading, scopes
from graphedit.ops import facts
from graphedit.symbolic import exact_quotient
from graphedit.transforms.batch import companions
from graphedit.transforms.batch.tracking import BATCH, Batch, dims_of, emit

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.storage.arrays import Array
    from graphedit.tensor import Tensor
    from graphedit.transforms.batch.counting import Counts

_FIRST_WITH_BATCH_DIMS = 12


def mend(batch: Batch, node: Node, counts: Counts) -> bool:
    """Have each sample look in its own rows. False if the node is no such lookup."""
    is_gather = scopes.is_op(node, "Gather")
    if not is_gather and not scopes.is_op(node, "GatherND"):
        return False
    data, indices = node.inputs
    if not dims_of(data) or not dims_of(indices) or indices in counts.tensors:
        return False
    if dims_of(indices)[0] not in (batch.size, BATCH):
        return False
    # With one sample, any index is its own. In a body, though, it may count the turns.
    if not indices.is_constant and (batch.size > 1 or not reading.is_main(node.graph)):
        return False
    return (_mend_flat if is_gather else _mend_pairs)(batch, node, data, indices)


def _mend_pairs(batch: Batch, node: Node, data: Tensor, indices: Tensor) -> bool:
    """A GatherND whose first index is the sample takes that axis as its `batch_dims`."""
    *outer, depth = dims_of(indices)
    if dims_of(data)[0] != BATCH or not outer or not isinstance(depth, int) or depth < 2:
        return False
    if constants.attribute(node, "batch_dims") or not _has_batch_dims(node):
        return False
    if not indices.is_constant:
        node.set_input(1, emit(node, "Slice", indices, starts=[1], ends=[depth], axes=[-1]))
    elif _within_sample(indices.value[..., 0], 1) is not None and _is_uniform(
        rest := indices.value[..., 1:]
    ):
        node.set_input(1, rest[:1])
    else:
        return False
    companions.repeat(batch, node, 1, 0)
    node.set_attrs(batch_dims=1)
    return True


def _mend_flat(batch: Batch, node: Node, data: Tensor, indices: Tensor) -> bool:
    """A Gather from samples that lie end to end gets them side by side."""
    length, *rest = dims_of(data)
    rows = None if length is None else exact_quotient(length, BATCH)
    trailing = facts.integers(rest)
    axis = constants.attribute(node, "axis") or 0
    if axis % len(dims_of(data)) or rows in (None, 1) or trailing is None:
        return False
    if dims_of(indices)[0] == BATCH:
        if not _has_batch_dims(node):
            return False
        places = emit(node, "Unsqueeze", emit(node, "Cast", indices, to=np.int64), axes=[-1])
        apart = _side_by_side(batch, node, trailing)
        node.replace_with(emit(node, "GatherND", apart, places, batch_dims=1))
        return True
    own: Tensor | Array | None
    if batch.size == 1:
        own = indices.value[0, ...] if indices.is_constant else emit(node, "Gather", indices, 0)
    else:
        own = _within_sample(indices.value, rows) if isinstance(rows, int) else None
    if own is None:
        return False
    node.set_input(0, _side_by_side(batch, node, trailing)).set_input(1, own).set_attrs(axis=1)
    return True


def _side_by_side(batch: Batch, node: Node, trailing: list[int]) -> Tensor:
    shape = emit(node, "Concat", batch.vector(), [-1, *trailing], axis=0)
    result = emit(node, "Reshape", node.inputs[0], shape)
    batch.mended.update(dict.fromkeys(filter(None, [result.producer]), 1))
    return result


def _within_sample(indices: Array, rows: int) -> Array | None:
    """Counted from each sample's first row. None unless all pick the same of their own rows."""
    starts = np.arange(len(indices)).reshape(-1, *[1] * (indices.ndim - 1)) * rows
    own = np.where(indices < 0, indices + len(indices) * rows, indices) - starts
    return own[0, ...] if _is_uniform(own) and ((own >= 0) & (own < rows)).all() else None


def _is_uniform(indices: Array) -> bool:
    return bool((indices == indices[:1]).all())


def _has_batch_dims(node: Node) -> bool:
    return (node.graph.opset or 0) >= _FIRST_WITH_BATCH_DIMS
