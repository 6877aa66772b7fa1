"""What float16 can hold, and what a model's tensors and nodes need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import scopes
from graphedit.passes.precision.retyping import fill_of
from graphedit.runtime.ranges import Range, RangeWatcher
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit import Node, Tensor

LARGEST = 65504.0
# Other inputs than the ones measured give larger values.
SAFE = LARGEST / 4
# Below the first, float16 loses digits, and some chips give 0. The second is the last above 0.
LEAST_NORMAL, LEAST = 2.0**-14, 2.0**-24
# Norms that give the same for a scaled input, if their epsilon is scaled with it.
NORMS = (
    "GroupNormalization",
    "InstanceNormalization",
    "LayerNormalization",
    "LpNormalization",
    "MeanVarianceNormalization",
    "RMSNormalization",
    "SimplifiedLayerNormalization",
)
_UNCENTRED = ("LpNormalization", "RMSNormalization", "SimplifiedLayerNormalization")
_MOST_COUNTED = 1 << 16


class Measures(RangeWatcher):
    wants_both_branches = True

    def __init__(self) -> None:
        super().__init__()
        # The largest value on the way to a node's result, for a chip that computes it in float16.
        self.inner: dict[Node, float] = {}
        # The least that a norm takes the root of.
        self.variance: dict[Node, float] = {}

    def forget(self) -> None:
        super().forget()
        self.inner, self.variance = {}, {}

    def see_node(self, node: Node, inputs: Sequence[Any]) -> None:
        x = inputs[0] if inputs and not node.domain else None
        if not isinstance(x, np.ndarray) or not x.size or not arrays.is_float(x.dtype):
            return
        with np.errstate(all="ignore"):
            if node.op_type in NORMS:
                rows = _rows(node, x.astype(np.float64))
                if node.op_type not in _UNCENTRED:
                    self._note(node, np.abs(rows.sum(1)).max())
                    rows = rows - rows.mean(1, keepdims=True)
                squares = np.square(rows).sum(1)
                self._note(node, squares.max())
                least = squares.min() / rows.shape[1] + (node.argument("epsilon") or 0)
                self.variance[node] = min(self.variance.get(node, math.inf), float(least))
            elif node.op_type == "Attention":
                self._note(node, _score_bound(node, x, inputs[1]))
            elif node.op_type in ("Softplus", "Mish"):
                self._note(node, np.exp(min(float(x.max()), 80)))
            elif node.op_type == "LRN":
                self._note(node, float(np.abs(x).max()) ** 2 * node.argument("size"))

    def _note(self, node: Node, value: Any) -> None:
        if math.isfinite(value):
            self.inner[node] = max(self.inner.get(node, 0.0), float(value))

    def of(self, tensor: Tensor) -> Range | None:
        """None if no run has reached it. Of a large constant, only the bounds are there."""
        if tensor not in self.ranges and (fill := fill_of(tensor)) is not None:
            found = self.ranges[tensor] = Range()
            dense = arrays.dense_part(fill)
            if (size := arrays.element_count(dense.dims)) <= _MOST_COUNTED:
                found.add(arrays.to_array(dense))
            else:
                for piece in arrays.pieces(dense):
                    ends = np.array([piece.min(), piece.max()])
                    found.add(ends if np.isfinite(ends).all() else piece)
                found.size, found.is_whole = size, False
        return self.ranges.get(tensor)

    def inner_peak(self, node: Node) -> float:
        x, y = (self.of(s[0]) if s and s[0] else None for s in (node.inputs, node.outputs))
        if x is not None and y is not None and y.size:
            if scopes.is_op(node, "ReduceMean"):
                return y.peak * x.size / y.size
            if scopes.is_op(node, "ReduceL2"):
                return y.peak**2
            if scopes.is_op(node, "LpPool", "GlobalLpPool"):
                return float(y.peak ** node.argument("p"))
        return self.inner.get(node, 0.0)


def _rows(node: Node, x: Any) -> Any:
    """With each set of values that is normalized together in a row."""
    if node.op_type == "GroupNormalization":
        return x.reshape(len(x) * node.argument("num_groups"), -1)
    if node.op_type == "MeanVarianceNormalization":
        axes = list(node.argument("axes"))
    elif node.op_type == "LpNormalization":
        axes = [node.argument("axis")]
    else:
        first = 2 if node.op_type == "InstanceNormalization" else node.argument("axis", -1)
        axes = list(range(first % x.ndim, x.ndim))
    width = math.prod(x.shape[axis] for axis in axes)
    return np.moveaxis(x, axes, range(-len(axes), 0)).reshape(-1, width)


def _score_bound(node: Node, query: Any, key: Any) -> float:
    width = query.shape[-1] // (node.argument("q_num_heads") if query.ndim == 3 else 1)
    heads = (x.astype(np.float64).reshape(-1, width) for x in (query, key))
    lengths = [np.linalg.norm(each, axis=1).max(initial=0) for each in heads]
    return float(lengths[0] * lengths[1] * (node.argument("scale") or width**-0.5))
