"""Attention as MatMul and Softmax, with its masks applied by Where or by arithmetic."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.passes.fusions import measuring
from graphedit.passes.fusions.attention.decompose import Spelling
from graphedit.passes.fusions.attention.ranges import range_of
from graphedit.passes.fusions.layer_norm import in_type_of
from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import dtype_of, is_wanted, optional_input
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# Both fit float16, in which many chips compute whatever the model says.
_HIDDEN, _ABSORBING = -60_000.0, -30_000.0
_MASKED_SCORES = 2
_CORE = "MatMul MatMul Softmax Transpose Mul? Reshape? Concat? Cast? Tanh? Div? Add? Shape? Pow?"
_PLACES = "Range? Squeeze? Unsqueeze? Sub? Less? LessOrEqual? GreaterOrEqual? Pad?"


def _lowest(tensor: Tensor) -> float:
    dtype = dtype_of(tensor)
    # NumPy has no limits for bfloat16, which has the exponents of float32 and 8 bits.
    return float(np.finfo(dtype).min) if dtype.kind == "f" else -(2 - 2**-7) * 2.0**127


def _mask_may_hide(node: Node) -> bool:
    """As in onnxruntime, the lowest float hides a key just as minus infinity does."""
    if (mask := optional_input(node, 3)) is None:
        return False
    if dtype_of(mask).kind in "iu":
        return False
    values = range_of(mask)
    return mask.dtype == np.bool_ or values.may_be_infinite or values.low <= _lowest(mask)


class _Grouped(Spelling):
    """Heads that share keys are stacked as more queries: nothing is copied, and no rank is 5."""

    def _repeated(self, tensor: Tensor) -> Any:
        return tensor

    def _product(self, left: Tensor, right: Tensor) -> Any:
        ours, theirs = ((t.proved_shape or (None, None))[1] for t in (self.query, self.key))
        if ours is not None and ours == theirs:
            return left @ right
        stacked = self._with_heads(left, self._size(self.key, 1))
        return self._with_heads(stacked @ right, self._size(self.query, 1))

    def _with_heads(self, tensor: Tensor, heads: Any) -> Any:
        old, rows = (tensor.proved_shape or (None,) * 4)[1:3]
        is_known = isinstance(old, int) and isinstance(rows, int) and isinstance(heads, int)
        rows = old * rows // heads if is_known and heads else -1  # type: ignore[operator]
        return self.op.Reshape(tensor, measuring.listed(self.op, 0, heads, rows, 0))

    def _whole_mask(self, scores: Tensor) -> tuple[Any, bool]:
        """As wide as the keys. Also says whether it can hide one."""
        if self.mask is None:
            return None, False
        if dtype_of(self.mask) == np.bool_:
            return self._padded(self.mask, False), True
        own = in_type_of(self.mask, scores)
        mask = self._padded(own, -np.inf)
        return mask, mask is not own or _mask_may_hide(self.node)


class _Unmasked(_Grouped):
    """It and the two below decline without a reason where the node is another one's to lower."""

    def _masked(self, scores: Tensor) -> tuple[Tensor, bool]:
        mask, may_hide = self._whole_mask(scores)
        require(not may_hide and not self._visible(), "")
        return scores if mask is None else scores + mask, False


class _Selecting(_Grouped):
    def _masked(self, scores: Tensor) -> tuple[Tensor, bool]:
        op, shown, (mask, may_hide) = self.op, self._visible(), self._whole_mask(scores)
        require(shown or may_hide, "")
        if mask is not None and mask.dtype == np.bool_:
            shown, mask = [*shown, mask], None
        elif mask is not None:
            scores = scores + mask
        flags = [reduce(op.And, shown)] if shown else []
        if flags:
            scores = op.Where(flags[0], scores, -np.inf)
        if mask is not None and may_hide:
            flags.append(op.Greater(mask, _lowest(mask)))
        self._shown = reduce(op.And, flags)
        return scores, may_hide or self._settings_may_hide_a_row()

    def _guarded(self, weights: Tensor) -> Any:
        return self.op.Where(self._shown, weights, 0)


class _Multiplying(_Grouped):
    def _masked(self, scores: Tensor) -> tuple[Tensor, bool]:
        op, shown, (mask, may_hide) = self.op, self._visible(), self._whole_mask(scores)
        require(shown or may_hide, "")
        require(
            self.node.argument("qk_matmul_output_mode") != _MASKED_SCORES
            or not is_wanted(self.node, 3),
            "it gives out its masked scores, whose infinities take Where",
        )
        if mask is not None and mask.dtype == np.bool_:
            shown, mask = [*shown, mask], None
        elif mask is not None and may_hide:
            shown.append(op.Greater(mask, _lowest(mask)))
        self._kept = gain = reduce(op.Mul, [in_type_of(flags, scores) for flags in shown])
        bias = (gain - 1) * -_HIDDEN
        if mask is not None:
            # A score that is added to -1e9 is lost, so a row of those weighs all keys alike.
            raised = op.Max(mask, _ABSORBING)
            bias = bias + raised * gain
            gain = gain * op.Min(raised - _ABSORBING, 1)
        return scores * gain + bias, may_hide or self._settings_may_hide_a_row()

    def _guarded(self, weights: Tensor) -> Any:
        return weights * in_type_of(self._kept, weights)


@lowering("Attention", makes=_CORE)
def attention_as_products(op: Builder, node: Node) -> Any:
    """`softmax(q @ k.T * scale + bias) @ v`, where no key is hidden."""
    return _Unmasked(node).results()


@lowering("Attention", makes=f"{_CORE} {_PLACES} Where And? Greater?")
def attention_with_where(op: Builder, node: Node) -> Any:
    """MatMul and Softmax. Where hides keys, and clears the rows that are hidden throughout."""
    return _Selecting(node).results()


@lowering(
    "Attention",
    makes=f"{_CORE} {_PLACES} Mul Add Greater? Max? Min?",
    holds="the scores lie within ±10,000, and each row of a float mask has an entry in that range "
    "or has just one finite value",
)
def attention_with_finite_masks(op: Builder, node: Node) -> Any:
    """MatMul and Softmax. Products with 0 or 1 set hidden scores to -60,000, which fits float16."""
    return _Multiplying(node).results()
