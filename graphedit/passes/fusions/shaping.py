"""Building the nodes that bring a tensor to given sizes, each of them once in a pass."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import reading
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.tracing import Sizes
from graphedit.rewrite.rules import DeclinedError
from graphedit.symbolic import Expr, Size, product_of, spell
from graphedit.symbolic.expression import from_terms

if TYPE_CHECKING:
    from graphedit import Graph, Tensor
    from graphedit.passes.fusions.views import View

Shared = dict[Hashable, "Tensor"]
# From here on, a Shape has a start and an end.
_FIRST_SHAPE_RANGE = 15
_FIRST_ALLOWZERO = 14


def padded(sizes: Sizes, rank: int) -> Sizes:
    """As they broadcast at this rank."""
    return (1,) * (rank - len(sizes)) + sizes


def extra_ones(longer: Sizes, shorter: Sizes) -> list[int] | None:
    """The axes of size 1 that are all the difference between the two."""
    left, extra = list(shorter), []
    for axis, size in enumerate(longer):
        if left and left[0] == size:
            del left[0]
        else:
            extra.append(axis)
    return extra if not left and all(longer[axis] == 1 for axis in extra) else None


def reshape_settings(scope: Graph, old: Sizes, new: Sizes) -> tuple[Sizes, dict[str, int]]:
    """A Reshape's target and attributes, which hold for an empty cache on any axis.

    The target is all numbers where that is safe: a -1 stands for nothing beside a size of 0.
    """
    kept = [axis for axis, size in enumerate(new) if old[axis : axis + 1] == (size,)]
    unstated = [axis for axis, size in enumerate(new) if not isinstance(size, int) or not size]
    moved = [axis for axis in unstated if axis not in kept]
    doubtful = unstated
    if moved and len(unstated) > 1:
        bounds = inference.lower_bounds(reading.document(scope))
        doubtful = [axis for axis in unstated if not bounds.is_at_least(new[axis])]
    if not moved or (len(moved) == 1 and set(doubtful) <= set(moved)):
        return tuple(-1 if a in moved else 0 if a in unstated else n for a, n in enumerate(new)), {}
    if scope.opset >= _FIRST_ALLOWZERO:
        return new, {"allowzero": 1}
    # Here a computed 0 would copy another size.
    return tuple(-1 if [a] == doubtful and a in moved else n for a, n in enumerate(new)), {}


class Shaper:
    """Free sizes are read from the scope's inputs, or else from the `nearby` tensors."""

    def __init__(self, scope: Graph, nearby: Sequence[Tensor], shared: Shared) -> None:
        self.scope, self.op = scope, scope.op
        self._nearby, self._shared = nearby, shared

    def once(self, key: Hashable, build: Callable[[], Tensor]) -> Tensor:
        """What an earlier layer built under this key, if it is still there."""
        known = self._shared.get((self.scope, key))
        if known is None or reading.is_removed(known):
            known = self._shared[self.scope, key] = build()
        return known

    def _size_along(self, tensor: Tensor, axis: int) -> Tensor:
        if self.scope.opset >= _FIRST_SHAPE_RANGE:
            measured: Tensor = self.op.Shape(tensor, start=axis, end=axis + 1)
        else:
            measured = self.op.Slice(self.op.Shape(tensor), starts=[axis], ends=[axis + 1])
        return measured

    def _measured(self, size: Expr) -> Tensor:
        for tensor in (*self.scope.inputs, *self._nearby):
            dims = () if reading.is_removed(tensor) else inference.proved(tensor).dims or ()
            if size in dims:
                axis = dims.index(size)
                return self._size_along(tensor, axis)
        if size.atom is not None:
            raise DeclinedError(f"no tensor near it has the size {spell(size)}, which it needs")
        return self._sum(size)

    def _sum(self, size: Expr) -> Tensor:
        terms = []
        for atoms, count in size.terms:
            factors = [self._size(from_terms({(atom,): 1})) for atom in atoms]
            terms.append(reduce(operator.mul, factors + [count] * (count != 1 or not atoms)))
        total: Tensor = reduce(operator.add, terms)
        return total

    def _size(self, size: Size) -> Any:
        if isinstance(size, int):
            return np.array([size], np.int64)
        return self.once(size, lambda: self._measured(size))

    def shape(self, sizes: Sizes) -> Any:
        """An operand that lists these sizes."""
        if all(isinstance(size, int) for size in sizes):
            return np.array(sizes, np.int64)
        if len(sizes) == 1:
            return self._size(sizes[0])
        return self.once(sizes, lambda: self.op.Concat(*map(self._size, sizes), axis=0))

    def reshape(self, tensor: Tensor, sizes: Sizes) -> Any:
        own = tracing.sizes_of(tensor)
        if own == sizes:
            return tensor
        if (axes := extra_ones(sizes, own)) is not None:
            return self.op.Unsqueeze(tensor, axes=axes)
        if (axes := extra_ones(own, sizes)) is not None:
            return self.op.Squeeze(tensor, axes=axes)
        target, attrs = reshape_settings(self.scope, own, sizes)
        return self.op.Reshape(tensor, self.shape(target), **attrs)

    def expand(self, tensor: Tensor, sizes: Sizes) -> Any:
        """`sizes` are the last ones, and the tensor must broadcast to them."""
        own = padded(tracing.sizes_of(tensor), len(sizes))[-len(sizes) :]
        if own == sizes:
            return tensor
        missing = tuple(1 if has == wants else wants for has, wants in zip(own, sizes, strict=True))
        return self.op.Expand(tensor, self.shape(missing))

    def cast(self, tensor: Tensor, dtype: Any) -> Any:
        return tensor if tensor.dtype == dtype else self.op.Cast(tensor, to=dtype)

    def arrange(self, view: View) -> Any:
        tensor = view.tensor
        if view.is_transposed:
            tensor = self.op.Transpose(tensor, perm=list(view.order))
        return self.reshape(tensor, view.sizes)

    def restore(self, tensor: Tensor, view: View) -> Any:
        """The way back: from a tensor of the view's sizes to one laid out as the view's tensor."""
        if view.transposed_sizes != view.sizes:
            tensor = self.reshape(tensor, view.transposed_sizes)
        back = np.argsort(view.order).tolist()
        return self.op.Transpose(tensor, perm=back) if view.is_transposed else tensor

    def regroup(self, tensor: Tensor, old: Sizes, new: tuple[Size, Size], rest: int) -> Any:
        """Have it broadcast against two leading axes as it did against the `old` ones.

        It has `rest` axes after those. It is copied only along a new axis on which it varies.
        """
        own = padded(tracing.sizes_of(tensor), len(old) + rest)
        lead, tail = own[: len(old)], own[len(old) :]
        cut = next((i for i in range(len(old) + 1) if product_of(old[:i]) == new[0]), None)
        if set(lead) <= {1}:
            full, merged = lead, padded((), 2)
        elif cut is None:
            full, merged = old, new
        else:
            parts = slice(cut), slice(cut, None)
            groups = [lead[part] if set(lead[part]) <= {1} else old[part] for part in parts]
            full, merged = groups[0] + groups[1], tuple(map(product_of, groups))
        tensor = self.expand(tensor, full + tail)
        is_ready = padded(tracing.sizes_of(tensor), 2 + rest) == merged + tail
        return tensor if is_ready else self.reshape(tensor, merged + tail)
