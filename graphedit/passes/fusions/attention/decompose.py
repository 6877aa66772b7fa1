"""Spelling out an Attention node, with every input, setting and output that it can have."""

from __future__ import annotations

import math
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import scopes
from graphedit.passes.common import decompose_each
from graphedit.passes.fusions import measuring, tracing
from graphedit.passes.fusions.attention.ranges import range_of
from graphedit.passes.fusions.layer_norm import in_type_of
from graphedit.rewrite.rules import require
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# From here on, a mask that is shorter than the keys hides the rest, and is not broadcast.
_FIRST_SHORT_MASK = 24
_HEADS_FIRST = [0, 2, 1, 3]


def _same_size(first: Tensor, axis: int, second: Tensor, other: int) -> bool:
    ours, theirs = (inference.proved(tensor).dims for tensor in (first, second))
    return bool(ours and theirs and ours[axis] is not None and ours[axis] == theirs[other])


class Spelling:
    """The lowerings of `targets/` group the heads and apply the masks in their own ways."""

    def __init__(self, node: Node) -> None:
        self.node, self.op = node, node.graph.op
        given: list[Any] = [*node.inputs, *[None] * 4]
        query, key, value, self.mask, self.past_key, past_value, self.key_counts = given[:7]
        shapes = [t.proved_shape for t in (query, key, value) if t.proved_shape is not None]
        states_heads = node.argument("q_num_heads") is not None
        require(
            shapes or not states_heads or node.graph.opset > _FIRST_SHORT_MASK,
            f"The rank of {query.name!r} is unknown. State it with set_type().",
        )
        past = [
            t.proved_shape for t in (self.past_key, past_value) if t and t.proved_shape is not None
        ]
        require(
            {*map(len, shapes)} in ({3}, {4}, set()) and {*map(len, past)} <= {4},
            f"The inputs of {scopes.label(node)} have ranks that it cannot take.",
        )
        self.is_packed = len(shapes[0]) == 3 if shapes else states_heads
        self.query = self._as_heads(query, "q_num_heads")
        self.key = self._joined(self.past_key, self._as_heads(key, "kv_num_heads"))
        self.value = self._joined(past_value, self._as_heads(value, "kv_num_heads"))

    def _as_heads(self, tensor: Tensor, setting: str) -> Any:
        if not self.is_packed:
            return tensor
        heads = self.node.argument(setting, 0)
        require(heads > 0, f"{scopes.label(self.node)} has inputs of rank 3, and needs {setting}.")
        return self.op.Transpose(measuring.split_heads(self.op, tensor, heads), perm=_HEADS_FIRST)

    def _joined(self, past: Tensor | None, new: Tensor) -> Any:
        return new if past is None else self.op.Concat(past, new, axis=2)

    def _size(self, tensor: Tensor, axis: int) -> Any:
        return measuring.size_along(self.op, tensor, axis)

    def _repeated(self, tensor: Tensor) -> Any:
        """With a head for each of the query's. MatMul repeats a single one by itself."""
        op = self.op
        if _same_size(tensor, 1, self.query, 1) or (tensor.proved_shape or (0, 0))[1] == 1:
            return tensor
        heads = self._size(self.query, 1)
        group = measuring.quotient(heads, self._size(tensor, 1))
        copies = op.Expand(op.Unsqueeze(tensor, axes=[2]), measuring.listed(op, group, 1, 1))
        return op.Reshape(copies, measuring.listed(op, 0, heads, -1, self._size(tensor, 3)))

    def _product(self, left: Tensor, right: Tensor) -> Any:
        return left @ right

    def _scores(self) -> Any:
        op, query = self.op, self.query
        key = op.Transpose(self._repeated(self.key), perm=[0, 1, 3, 2])
        # The product of 16-bit floats overflows unless both are scaled, each by the root.
        power = 1 if tracing.width(query) >= 4 else 0.5
        scale = self.node.argument("scale")
        if scale is None and not isinstance(channels := self._size(query, 3), int):
            factor = in_type_of(op.Cast(channels, to=np.float32) ** (-power / 2), query)
        else:
            scale = 1 / math.sqrt(max(channels, 1)) if scale is None else scale
            require(scale >= 0, f"{scopes.label(self.node)} has a negative scale.")
            if scale == 1:
                return self._product(query, key)
            factor = scale**power
        return self._product(query * factor, key if power == 1 else key * factor)

    def _count_to(self, tensor: Tensor) -> Any:
        size = self._size(tensor, 2)
        return self.op.Range(0, size if isinstance(size, int) else self.op.Squeeze(size), 1)

    def _visible(self) -> list[Tensor]:
        """What causality, the windows and the counts of keys each let a query see."""
        op, node, counts = self.op, self.node, self.key_counts
        left, right = (node.argument(f"{side}_window_size", -1) for side in ("left", "right"))
        right = 0 if node.argument("is_causal") else right
        if counts is None and max(left, right) < 0:
            return []
        columns, found = self._count_to(self.key), []
        if counts is not None:
            counts = op.Unsqueeze(counts, axes=[1, 2, 3])
            found.append(op.Less(columns, counts))
        if max(left, right) >= 0:
            rows = op.Unsqueeze(self._count_to(self.query), axes=[1])
            if self.past_key is not None:
                rows = rows + self._size(self.past_key, 2)
            elif counts is not None:
                rows = rows + (counts - self._size(self.query, 2))
            if right >= 0:
                found.append(op.LessOrEqual(columns, rows + right if right else rows))
            if left >= 0:
                found.append(op.GreaterOrEqual(columns, rows - left))
        return found

    def _padded(self, mask: Tensor, hidden: Any) -> Any:
        if self.node.graph.opset < _FIRST_SHORT_MASK or _same_size(mask, -1, self.key, 2):
            return mask
        missing = self._size(self.key, 2) - self._size(mask, -1)
        return self.op.Pad(mask, measuring.listed(self.op, 0, missing), hidden, [-1])

    def _settings_may_hide_a_row(self) -> bool:
        return self.key_counts is not None or self.node.argument("left_window_size", -1) >= 0

    def _masked(self, scores: Tensor) -> tuple[Tensor, bool]:
        """Also says whether a row can be hidden throughout."""
        mask, shown, may_vanish = self.mask, self._visible(), self._settings_may_hide_a_row()
        if mask is not None:
            require(
                mask.dtype is not None,
                f"The type of {mask.name!r} is unknown. State it with set_type().",
            )
            if mask.dtype == np.bool_:
                shown, may_vanish = [*shown, self._padded(mask, False)], True
            else:
                mask = self._padded(in_type_of(mask, scores), -np.inf)
                scores, may_vanish = scores + mask, may_vanish or range_of(mask).may_be_infinite
        if shown:
            scores = self.op.Where(reduce(self.op.And, shown), scores, -np.inf)
        return scores, may_vanish

    def _guarded(self, weights: Tensor) -> Any:
        """With zeros in the rows that are hidden throughout."""
        return self.op.Where(self.op.IsNaN(weights), 0, weights)

    def _weights(self, scores: Tensor, may_vanish: bool) -> Any:
        op, precision = self.op, arrays.numpy_dtype(self.node.argument("softmax_precision", 0))
        is_cast = precision is not None and (scores.dtype is None or precision != scores.dtype)
        weights = op.Softmax(op.Cast(scores, to=precision) if is_cast else scores, axis=-1)
        if may_vanish:
            weights = self._guarded(weights)
        return in_type_of(weights, scores) if is_cast else weights

    def results(self) -> list[Tensor | None]:
        op, node, softcap = self.op, self.node, self.node.argument("softcap", 0)
        scores = self._scores()
        capped = op.Tanh(scores / softcap) * softcap if softcap > 0 else scores
        masked, may_vanish = self._masked(capped)
        weights, value = self._weights(masked, may_vanish), self._repeated(self.value)
        is_mixed = value.dtype is not None and value.dtype != weights.dtype
        result = self._product(weights, in_type_of(value, weights) if is_mixed else value)
        if self.is_packed:
            result = measuring.join_heads(op, op.Transpose(result, perm=_HEADS_FIRST))
        stages = dict(enumerate([scores, capped, masked, weights]))
        shown = stages.get(node.argument("qk_matmul_output_mode", 0), scores)
        return [result, self.key, self.value, shown][: len(node.outputs)]


def decompose_attention(graph: Graph) -> Graph:
    """Replace each Attention node by MatMul and Softmax, with its masks and its cache.

    >>> g = ge.example().convert_opset(23).apply(ge.passes.fuse_attention)
    >>> len(g.apply(ge.passes.decompose_attention).find("Softmax"))
    1
    """
    return decompose_each(graph, "Attention", lambda node: Spelling(node).results())
