"""`<`, `<=`, `>` and `>=` between tensors, at any opset."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto

from graphedit.core.infer import inference
from graphedit.core.ir import constants
from graphedit.core.ir.state import TensorState
from graphedit.core.mutate import build
from graphedit.core.mutate.editing import edit
from graphedit.errors import EditError
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.tensor import Tensor

MIRRORED = {
    "Less": "Greater",
    "Greater": "Less",
    "LessOrEqual": "GreaterOrEqual",
    "GreaterOrEqual": "LessOrEqual",
}
# Rounding to float64 keeps the order of any number and one that is smaller than this.
_WELL_WITHIN_DOUBLE = 2**52


def compare(op_type: str, first: Tensor, given: object) -> Tensor:
    scope, strict = first.graph, op_type.removesuffix("OrEqual")
    op, opset = scope.op, scope.opset
    with edit(scope, f"op.{op_type}"):
        other: Any = build.as_tensor(scope, given) if build.is_reference(given) else given
        if not build.is_reference(other) and first.dtype is not None:
            other = constants.from_python(other, first.dtype, f"what {first.name!r} is compared to")
        pair = _comparable(first, other)
        result: Tensor
        if op_type == strict or opset >= 12:
            result = op(op_type, *pair)
        elif first.dtype is not None and not arrays.is_float(first.dtype):
            result = op.Not(op(MIRRORED[strict], *pair))
        elif opset == 11:
            result = op.Or(op(strict, *pair), op.Equal(*pair))
        else:
            result = _unless_nan(op.Not(op(MIRRORED[strict], *pair)), pair)
    return result


def require_flags(op_type: str, operands: Iterable[Any]) -> None:
    tensors: list[Any] = [item for item in operands if isinstance(item, TensorState)]
    for tensor in tensors:
        if inference.fact(tensor).elem not in (0, TensorProto.BOOL):
            raise EditError(
                f"&, | and ~ take booleans, and {tensor._name!r} is not. Put a comparison in "
                f"brackets, as in (x > 0) & (x < 1), or use op.Bitwise{op_type}()."
            )


def _comparable(first: Tensor, other: Any) -> list[Any]:
    """Booleans are never compared as they are, and below opset 9 only floats are."""
    dtype, is_early, pair = first.dtype, first.graph.opset < 9, [first, other]
    if dtype is None or dtype.kind not in ("biu" if is_early else "b"):
        return pair
    values = [v.value if build.is_reference(v) and v.is_constant else v for v in pair]
    known = [value.astype(np.float64) for value in values if isinstance(value, np.ndarray)]
    if dtype.itemsize == 8 and not any(np.all(abs(k) < _WELL_WITHIN_DOUBLE) for k in known):
        raise EditError(
            f"Comparing 64-bit integers such as {first.name!r} needs opset 9, and this graph has "
            f"{first.graph.opset}. Call convert_opset(9) first."
        )
    return [item.astype(np.float64 if is_early else np.int32) for item in pair]


def _unless_nan(result: Tensor, pair: list[Any]) -> Tensor:
    """For the opsets whose Equal takes no floats."""
    op, first = result.graph.op, pair[0]
    if first.dtype is None:
        raise EditError(
            f"Below opset 11, <= and >= need the type of {first.name!r}, which is unknown. "
            "State it with set_type(), or call convert_opset(11) first."
        )
    for item in pair:
        if build.is_reference(item):  # Any number is below 1 or above 0.
            result = op.And(result, op.Or(op.Less(item, 1), op.Greater(item, 0)))
        elif np.isnan(item).any():
            result = op.And(result, ~np.isnan(item))
    return result
