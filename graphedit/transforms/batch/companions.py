"""Mending the inputs that have no batch, and share an axis with one that has."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import constants
from graphedit.ops import Kind
from graphedit.transforms.batch.tracking import BATCH, Batch, batch_axis, dims_of, emit, refusal

if TYPE_CHECKING:
    from graphedit.node import Node


def mend(batch: Batch, node: Node) -> None:
    """Such as a class token in a Concat, an LSTM's first state, or a mask that is added."""
    batched = batch.labels(node)
    if not batched:
        return
    axes, (leader, label) = batch.axes[node], next(iter(batched.items()))
    for index, (tensor, own) in enumerate(zip(node.inputs, axes.inputs, strict=False)):
        if own is None or label not in own or batch_axis(tensor) is not None:
            continue
        if label in axes.worked_on:
            if label in axes.outputs[0] and constants.entry_of(node).kind is Kind.MOVEMENT:
                raise refusal(node, "it adds rows to the batch")
        elif BATCH in dims_of(leader) and len(own) == len(dims_of(tensor)):
            _keep_one_sample(batch, node, index, own.index(label))
            if not axes.broadcasts:
                repeat(batch, node, index, own.index(label))


def _keep_one_sample(batch: Batch, node: Node, index: int, axis: int) -> None:
    tensor = node.inputs[index]
    if tensor.is_constant and dims_of(tensor)[axis] == batch.size > 1:
        value = tensor.value
        first = value.take([0], axis)
        if not np.array_equal(np.broadcast_to(first, value.shape), value):
            raise refusal(node, f"the constant {tensor.name!r} differs between samples")
        node.set_input(index, first)


def repeat(batch: Batch, node: Node, index: int, axis: int) -> None:
    """Give each sample a copy of an input that has one row."""
    dims = dims_of(node.inputs[index])
    if dims[axis] == 1:
        ones = [1] * (len(dims) - axis - 1)
        shape = emit(node, "Concat", batch.vector(), *[ones] * bool(ones), axis=0)
        node.set_input(index, emit(node, "Expand", node.inputs[index], shape))
        batch.mended[node.inputs[index].producer] = 1
