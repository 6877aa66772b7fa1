"""The ways to read the arithmetic that ends at a tensor. Each stops at other leaves.

A leaf may itself be a sum or a product: the `x` of a GELU often is one. So a region is not simply
all the arithmetic upstream, and the pattern's size is what bounds the search.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator
from fractions import Fraction
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.ir import constants, reading, scopes
from graphedit.rewrite import values
from graphedit.rewrite.algebra import forms
from graphedit.rewrite.algebra.forms import Sum
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.rewrite.algebra.formulas import Formula
    from graphedit.tensor import Tensor

# How many more nodes a region may have than a pattern reads tensors.
SPARE_NODES = 32
# How many more times it may read a tensor, as `x + x` does for `2 * x`.
_SPARE_READS = 8
_MOST_NUMBERS = 256
CONVERSIONS = ("Cast", "CastLike", "Identity")


class Number(NamedTuple):
    value: Any
    rank: int
    # The Cast that makes it of a constant, if one does.
    nodes: tuple[Node, ...]


class Region(NamedTuple):
    form: Sum
    leaves: tuple[Tensor, ...]
    nodes: list[Node]
    # The constants that went into the form's numbers, exponents included.
    numbers: dict[Tensor, Number]
    # A node and a slot at which each tensor is read.
    readers: dict[Tensor, tuple[Node, int]]

    def adding_axes(self) -> Tensor | None:
        """A number that is not proved to leave the result's rank to the leaves."""
        widest = max(self.numbers, key=lambda tensor: self.numbers[tensor].rank, default=None)
        rank = 0 if widest is None else self.numbers[widest].rank
        is_safe = not rank or any(len(leaf.proved_shape or ()) >= rank for leaf in self.leaves)
        return None if is_safe else widest


class Surroundings:
    """What lies upstream of one tensor, each fact worked out once."""

    def __init__(self, root: Tensor) -> None:
        self.root, self.dtype = root, _dtype(root)
        self.is_float = arrays.is_float(self.dtype)
        self._numbers: dict[Tensor, Number | None] = {}
        self._operands: dict[Tensor, list[Tensor] | None] = {}

    def number(self, tensor: Tensor) -> Number | None:
        if tensor not in self._numbers:
            self._numbers[tensor] = _number(tensor)
        return self._numbers[tensor]

    def operands(self, tensor: Tensor) -> list[Tensor] | None:
        """None unless arithmetic makes it. An exponent is not among them."""
        if tensor not in self._operands:
            node, found = tensor.producer, None
            if node is not None and _is_arithmetic(node, self.is_float):
                found = list(node.inputs)
                if node.op_type == "Pow":
                    exponent = self.number(found.pop())
                    is_known = exponent and forms.is_exponent(exponent.value, self.is_float)
                    found = found if is_known else None
            self._operands[tensor] = found
        return self._operands[tensor]

    def regions(
        self,
        formula: Formula,
        stops: Collection[Tensor],
        may_be_made: Callable[[Tensor], bool],
        may_go_on: Callable[[int], bool],
    ) -> Iterator[Region]:
        """Those that could be the formula, going by how many leaves it has of each kind."""
        most_leaves, most_nodes = len(formula.leaves), formula.reads + SPARE_NODES

        def extend(
            pending: tuple[Tensor, ...],
            leaves: tuple[Tensor, ...],
            inner: tuple[Tensor, ...],
            captures_left: int,
        ) -> Iterator[tuple[Tensor, ...]]:
            if not may_go_on(1):
                return
            if not pending:
                if (
                    len(leaves) + captures_left > most_leaves - len(formula.made)
                    or not formula.made
                ):
                    yield leaves
                return
            tensor, rest = pending[0], pending[1:]
            branches = []
            if (
                len(leaves) < most_leaves
                and (left := captures_left - (not may_be_made(tensor))) >= 0
            ):
                branches.append((rest, (*leaves, tensor), inner, left))
            if tensor in stops:
                pass
            elif self.number(tensor):
                branches.insert(0, (rest, leaves, (*inner, tensor), captures_left))
            elif len(inner) < 2 * most_nodes and (operands := self.operands(tensor)):
                seen = {*pending, *leaves, *inner}
                wider = (*[t for t in dict.fromkeys(operands) if t not in seen], *rest)
                width = len(leaves) + sum(not self.number(t) for t in wider)
                if width <= formula.reads + 2 and sum(map(self._is_opened, inner)) < most_nodes:
                    # Once there are enough tensors, the nearest reading is the likeliest.
                    place = 0 if width <= most_leaves and len(wider) > len(pending) else 1
                    branches.insert(place, (wider, leaves, (*inner, tensor), captures_left))
            for branch in branches:
                yield from extend(*branch)

        first = tuple(dict.fromkeys(self.operands(self.root) or ()))
        if first and len(first) <= formula.reads + SPARE_NODES:
            for leaves in extend(first, (), (self.root,), most_leaves - len(formula.made)):
                region = self._region(leaves, formula.reads + _SPARE_READS)
                if region is not None and may_go_on(len(region.nodes)):
                    yield region

    def _is_opened(self, tensor: Tensor) -> bool:
        return self._operands.get(tensor) is not None

    def _region(self, leaves: tuple[Tensor, ...], most_reads: int) -> Region | None:
        region = Region((), leaves, [], {}, {})
        # With each form, how often it reads a leaf and a number: squaring doubles both.
        known = {leaf: (forms.of_leaf(leaf), 1, 0) for leaf in leaves}
        entered: set[Tensor] = set()

        def as_number(tensor: Tensor) -> tuple[Sum, int, int]:
            number = self.number(tensor)
            assert number is not None
            region.numbers[tensor] = number
            region.nodes.extend(number.nodes)
            return forms.of_number((float if self.is_float else Fraction)(number.value)), 0, 1

        def read(tensor: Tensor) -> tuple[Sum, int, int]:
            if tensor in known:
                return known[tensor]
            if self.number(tensor):
                return known.setdefault(tensor, as_number(tensor))
            node, operands = tensor.producer, self.operands(tensor)
            if node is None or operands is None or tensor in entered:  # The last is a cycle.
                raise ArithmeticError
            entered.add(tensor)
            parts, times = [read(operand) for operand in operands], 1
            reads, numbers = sum(part[1] for part in parts), sum(part[2] for part in parts)
            if node.op_type == "Pow":
                parts.append(as_number(node.inputs[1]))
                times = math.ceil(abs(parts[1][0][0].coefficient))
            if reads * times > most_reads or numbers * times > _MOST_NUMBERS:
                raise ArithmeticError
            region.nodes.append(node)
            region.readers.update({operand: (node, slot) for slot, operand in enumerate(operands)})
            form = forms.of_operator(node.op_type, [part[0] for part in parts])
            return known.setdefault(tensor, (form, reads * times, numbers * times))

        try:
            return region._replace(form=read(self.root)[0])
        except ArithmeticError:
            return None


def _is_arithmetic(node: Node, is_float: bool) -> bool:
    inputs = node.inputs
    if not forms.is_arithmetic(node.op_type, len(inputs), is_float) or None in inputs:
        return False
    # Before opset 7, attributes said how to broadcast.
    is_plain = not node.domain and not reading.node_proto(node).attribute
    return is_plain and len(node.outputs) == 1 and scopes.callee(node) is None


def _dtype(root: Tensor) -> np.dtype[Any] | None:
    """A constant tells it without inference, and also where the inputs have no type."""
    alike = [root]
    for tensor in alike:
        if (held := constants.held(tensor)) is not None:
            return arrays.numpy_dtype(arrays.dense_part(held).data_type)
        node = tensor.producer
        if node is None or node.domain or len(alike) > SPARE_NODES:
            continue
        schema = constants.schema_of(node)
        if schema and len(schema.output_types) == 1 and not schema.has_variadic_outputs:
            (kind,) = schema.output_types
            alike += [t for i, t in enumerate(node.inputs) if t and schema.type_of_input(i) == kind]
    return root.dtype


def _number(tensor: Tensor) -> Number | None:
    node, source = tensor.producer, tensor
    if node is not None and node.op_type != "Constant" and node.op_type not in CONVERSIONS:
        return None
    if node is not None and scopes.is_op(node, *CONVERSIONS) and node.inputs:
        source = node.inputs[0]
    if source is None or not values.is_one_number(source):
        return None
    array = source.value
    dtype = array.dtype if source is tensor else tensor.dtype
    if dtype is None or not all(arrays.is_float(d) or d.kind in "iu" for d in (dtype, array.dtype)):
        return None
    value = array.item()
    if dtype != array.dtype:
        with np.errstate(all="ignore"):
            value = array.astype(dtype).item()
    # How a Cast to integers rounds or wraps is the runtime's affair.
    if not math.isfinite(value) or (dtype.kind in "iu" and value != array.item()):
        return None
    return Number(value, array.ndim, (node,) if node and source is not tensor else ())
