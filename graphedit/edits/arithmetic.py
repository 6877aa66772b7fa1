"""Python's operators as ONNX's, for tensors and for patterns alike."""

from __future__ import annotations

from typing import Any, Self

import numpy as np


class Arithmetic:
    __slots__ = ()
    # Has NumPy leave `array * tensor` to the tensor.
    __array_ufunc__ = None
    # Without this, Python would iterate by indexing with 0, 1, 2 and so on.
    __iter__ = None

    def _build(self, op_type: str, *inputs: Any) -> Self:
        raise NotImplementedError

    def _compare(self, op_type: str, other: Any) -> Self:
        raise NotImplementedError

    def __add__(self, other: Any) -> Self:
        return self._build("Add", self, other)

    def __radd__(self, other: Any) -> Self:
        return self._build("Add", other, self)

    def __sub__(self, other: Any) -> Self:
        return self._build("Sub", self, other)

    def __rsub__(self, other: Any) -> Self:
        return self._build("Sub", other, self)

    def __mul__(self, other: Any) -> Self:
        return self._build("Mul", self, other)

    def __rmul__(self, other: Any) -> Self:
        return self._build("Mul", other, self)

    def __truediv__(self, other: Any) -> Self:
        return self._build("Div", self, other)

    def __rtruediv__(self, other: Any) -> Self:
        return self._build("Div", other, self)

    def __matmul__(self, other: Any) -> Self:
        return self._build("MatMul", self, other)

    def __rmatmul__(self, other: Any) -> Self:
        return self._build("MatMul", other, self)

    def __pow__(self, other: Any) -> Self:
        return self._build("Pow", self, other)

    def __rpow__(self, other: Any) -> Self:
        # Pow does not tie its inputs' types, so a number would not take the exponent's by itself.
        dtype = getattr(self, "dtype", None)
        is_number = dtype is not None and isinstance(other, int | float)
        base = np.asarray(other, np.result_type(dtype, other)) if is_number else other
        return self._build("Pow", base, self)

    def __neg__(self) -> Self:
        return self._build("Neg", self)

    def __invert__(self) -> Self:
        return self._build("Not", self)

    def __and__(self, other: Any) -> Self:
        return self._build("And", self, other)

    def __rand__(self, other: Any) -> Self:
        return self._build("And", other, self)

    def __lt__(self, other: Any) -> Self:
        return self._compare("Less", other)

    def __le__(self, other: Any) -> Self:
        return self._compare("LessOrEqual", other)

    def __gt__(self, other: Any) -> Self:
        return self._compare("Greater", other)

    def __ge__(self, other: Any) -> Self:
        return self._compare("GreaterOrEqual", other)
