"""Making the nodes of low rank, and the free sizes that their shapes need."""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any

from graphedit.core.infer import inference
from graphedit.core.ir import scopes
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.shaping import Shaper, padded
from graphedit.passes.fusions.tracing import Sizes
from graphedit.passes.layout.channels.building import Maker
from graphedit.rewrite.rules import DeclinedError
from graphedit.symbolic import Expr, at_most, product_of
from graphedit.symbolic.expression import Atom

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


class RankMaker(Maker):
    """`going` are the nodes that are being replaced, whose results must not be measured."""

    def __init__(self, scope: Graph, bound: int, going: Collection[Node] = ()) -> None:
        super().__init__(scope)
        self.bound, self.op, self.going = bound, scope.op, going
        # What free sizes can be read from, with the sizes as the old nodes know them.
        self.seen: dict[Tensor, Sizes] = {}
        # The old nodes that have been passed, of which some state sizes in an operand.
        self.passed: list[Node] = []
        for outer in scopes.chain(scope):
            self.see(*outer.inputs)

    def see(self, *tensors: Tensor) -> None:
        for tensor in tensors:
            self.seen.setdefault(tensor, tracing.known_sizes(tensor) or ())

    def shape(self, sizes: Sizes, nearby: Sequence[Tensor] = ()) -> Tensor:
        if all(isinstance(size, int) for size in sizes):
            return self.numbers(sizes)
        self.see(*nearby)
        listed: Tensor = _Calculator(self).shape(sizes)
        return listed

    def reshaped(self, tensor: Tensor, sizes: Sizes) -> Tensor:
        own = tracing.sizes_of(tensor)
        return tensor if own == sizes else self.reshape(tensor, own, sizes)


class _Calculator(Shaper):
    """Also works out the sizes that no tensor has, such as a count of windows."""

    def __init__(self, maker: RankMaker) -> None:
        super().__init__(maker.scope, (), maker._sizes)
        self._maker = maker

    def _measured(self, size: Expr) -> Any:
        bound, seen = self._maker.bound, self._maker.seen
        holders = [tensor for tensor, sizes in seen.items() if size in sizes]
        holders.sort(key=lambda tensor: len(seen[tensor]) > bound)
        if holders and (size.is_leaf or len(seen[holders[0]]) <= bound):
            return self._size_along(holders[0], seen[holders[0]].index(size))
        if size.atom is None:
            return self._sum(size)
        if size.atom.args:
            return self._function(size.atom)
        for node in self._maker.passed:
            is_stated = tracing.is_op(node, "Reshape", "Expand") and len(node.inputs) > 1
            if is_stated and size in (sizes := tracing.sizes_of(node.output)):
                return self._stated(node, sizes.index(size))
        for tensor in self._upstream():
            if size in (sizes := tracing.known_sizes(tensor) or ()) and len(sizes) <= bound:
                return self._size_along(tensor, sizes.index(size))
        raise DeclinedError("it needs a free size that no tensor within the bound has")

    def _upstream(self) -> Iterator[Tensor]:
        found, known = list(self._maker.seen), set(self._maker.seen)
        for tensor in found:
            if tensor.producer not in self._maker.going:
                yield tensor
            earlier = scopes.reads(tensor.producer) if tensor.producer else []
            found += (t for t in earlier if t not in known)
            known.update(earlier)

    def _function(self, atom: Atom) -> Any:
        op = self.op
        result, *others = map(self._size, atom.args)
        for other in others:
            if atom.kind == "min":
                result = op.Where(op.Less(result, other), result, other)
            elif atom.kind == "broadcast":
                result = self._unless(result, 1, other)
            elif atom.kind == "%":
                result = op.Mod(result, other)
            elif all(at_most(0, arg) for arg in atom.args):
                result = op.Div(result, other)
            else:  # Div rounds towards 0.
                result = op.Div(op.Sub(result, op.Mod(result, other)), other)
        return result

    def _unless(self, size: Any, number: int, instead: Any) -> Any:
        return self.op.Where(self.op.Equal(size, self._size(number)), instead, size)

    def _entry(self, node: Node, axis: int) -> Any:
        """Of a Reshape's shape, with what a 0 copies."""
        own = tracing.sizes_of(node.inputs[0])
        entry = self.op.Gather(node.inputs[1], [axis])
        copies = axis < len(own) and not node.attrs.get("allowzero")
        return self._unless(entry, 0, self._size(own[axis])) if copies else entry

    def _stated(self, node: Node, axis: int) -> Any:
        """A size that only the operand of a Reshape or an Expand tells."""
        op, rank = self.op, tracing.rank_of(node.output)
        own, shape = tracing.sizes_of(node.inputs[0]), node.inputs[1]
        if node.op_type == "Expand":
            (length,) = tracing.sizes_of(shape)
            entry = op.Gather(shape, [axis - rank + length])
            return self._unless(entry, 1, self._size(padded(own, rank)[axis]))
        entry, values = self._entry(node, axis), inference.proved(shape).values
        if values and (value := values[axis]) is not None and at_most(0, value):
            return entry
        others = [self._entry(node, other) for other in range(rank) if other != axis]
        rest = self._unless(reduce(operator.mul, others), 0, self._size(1))
        return self._unless(entry, -1, op.Div(self._size(product_of(own)), rest))
