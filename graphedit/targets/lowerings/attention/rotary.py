"""RotaryEmbedding, with each channel's partner found by Slice, Gather or MatMul."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.passes.fusions.rotary.decompose import spelled_out
from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import afford, dtype_of, size_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_AROUND = "Mul Mul Add Unsqueeze? Reshape? Slice? Concat? Gather?"


def _turned(
    pick: Callable[..., Any], op: Builder, x: Tensor, cos: Tensor, sin: Tensor, is_interleaved: bool
) -> Any:
    width = size_of(x, -1)
    require(width and width % 2 == 0, f"it cannot pair {width} channels")
    channels, half = np.arange(width), width // 2
    partners = channels ^ 1 if is_interleaved else (channels + half) % width
    angles = channels // 2 if is_interleaved else channels % half
    signs = np.sign(channels - partners).astype(dtype_of(x))
    return x * pick(op, cos, angles) + pick(op, x, partners) * (pick(op, sin, angles) * signs)


def _gathered(op: Builder, x: Tensor, channels: Any) -> Any:
    return op.Gather(x, channels, axis=-1)


def _multiplied(op: Builder, x: Tensor, channels: Any) -> Any:
    afford(size=len(channels) ** 2 * dtype_of(x).itemsize)
    return x @ np.eye(channels.max() + 1, dtype=dtype_of(x))[:, channels]


@lowering(
    "RotaryEmbedding", makes="Slice Mul Add Sub Concat Unsqueeze? Reshape? Gather? Shape? Div?"
)
def rotary_by_slices(op: Builder, node: Node) -> Any:
    """`a * cos - b * sin` and `b * cos + a * sin`, for the two halves of the channels."""
    return spelled_out(node)


@lowering("RotaryEmbedding", makes=f"Gather {_AROUND}", cost=4)
def rotary_by_gather(op: Builder, node: Node) -> Any:
    """`x * cos + x[..., partners] * ±sin`, which needs no fifth axis for interleaved channels."""
    return spelled_out(node, partial(_turned, _gathered))


@lowering("RotaryEmbedding", makes=f"MatMul {_AROUND}", holds="the input is finite")
def rotary_by_matmul(op: Builder, node: Node) -> Any:
    """`x * cos + (x @ swap) * ±sin`"""
    return spelled_out(node, partial(_turned, _multiplied))
