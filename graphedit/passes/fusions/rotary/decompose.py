"""Spelling out a RotaryEmbedding node."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import scopes
from graphedit.passes.common import decompose_each
from graphedit.passes.fusions import measuring
from graphedit.rewrite.rules import require

if TYPE_CHECKING:
    from graphedit import Builder, Graph, Node, Tensor

_END = np.iinfo(np.int64).max


def _channels(op: Builder, x: Tensor, start: Any, end: Any = _END, step: int = 1) -> Any:
    bounds = [measuring.listed(op, bound) for bound in (start, end)]
    return op.Slice(x, *bounds, [-1], [step] if step > 1 else None)


def _turned(op: Builder, x: Tensor, cos: Tensor, sin: Tensor, is_interleaved: bool) -> Any:
    if is_interleaved:
        first, second = _channels(op, x, 0, step=2), _channels(op, x, 1, step=2)
    else:
        half = measuring.quotient(measuring.size_along(op, x, -1), 2)
        first, second = _channels(op, x, 0, half), _channels(op, x, half)
    parts = [first * cos - second * sin, second * cos + first * sin]
    if not is_interleaved:
        return op.Concat(*parts, axis=-1)
    pairs = op.Concat(*(op.Unsqueeze(part, axes=[4]) for part in parts), axis=4)
    return op.Reshape(pairs, measuring.listed(op, 0, 0, 0, measuring.size_along(op, x, -1)))


def spelled_out(node: Node, turn: Callable[..., Any] = _turned) -> list[Tensor | None]:
    """`turn` rotates all channels of a tensor of rank 4, by tables that broadcast to half of it."""
    op, (x, *tables) = node.graph.op, scopes.present(node.inputs)
    heads, width = node.argument("num_heads", 0), node.argument("rotary_embedding_dim", 0)
    require(
        x.proved_shape is not None or not heads,
        f"The rank of {x.name!r} is unknown. State it with set_type().",
    )
    is_packed = len(x.proved_shape or ()) == 3
    if is_packed:
        require(heads > 0, f"{scopes.label(node)} has an input of rank 3, and needs num_heads.")
        x = measuring.split_heads(op, x, heads)
    if len(tables) == 3:
        tables = [op.Gather(table, tables[2]) for table in tables[:2]]
    cos, sin = (op.Unsqueeze(table, axes=[-2 if is_packed else -3]) for table in tables)
    is_partial = width and width != (x.proved_shape or (None,))[-1]
    own = _channels(op, x, 0, width) if is_partial else x
    result = turn(op, own, cos, sin, bool(node.argument("interleaved")))
    if is_partial:
        result = op.Concat(result, _channels(op, x, width), axis=-1)
    return [measuring.join_heads(op, result) if is_packed else result]


def decompose_rotary_embedding(graph: Graph) -> Graph:
    """Replace each RotaryEmbedding node by Slice, Concat and arithmetic."""
    return decompose_each(graph, "RotaryEmbedding", spelled_out)
