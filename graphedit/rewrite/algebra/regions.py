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
_FEW_SPARE_NODES = 3
# How many more times it may read a tensor, as `x + x` does for `2 * x`.
_SPARE_READS = 8
# How many more tensors may be open at once, in the hope that they lead to the same leaves.
_SPARE_WIDTH = 2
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

    def place_of(self, leaf: Tensor) -> tuple[Node, int]:
        """A node that reads it, and the slot."""
        return next((node, node.inputs.index(leaf)) for node in self.nodes if leaf in node.inputs)

    def adding_axes(self) -> Tensor | None:
        """A number that is not proved to leave the result's rank to the leaves."""
        widest = max(self.numbers, key=lambda tensor: self.numbers[tensor].rank, default=None)
        rank = 0 if widest is None else self.numbers[widest].rank
        is_safe = not rank or any(len(leaf.proved_shape or ()) >= rank for leaf in self.leaves)
        return None if is_safe else widest


class _Cut(NamedTuple):
    """A region in the making."""

    most_nodes: int
    pending: tuple[Tensor, ...] = ()
    leaves: tuple[Tensor, ...] = ()
    # The results and the numbers that it has crossed, and how many of them are results.
    inner: tuple[Tensor, ...] = ()
    nodes: int = 0
    # How many of the leaves only a capture could be.
    captures: int = 0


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
        most_leaves, most_captures = len(formula.leaves), len(formula.leaves) - len(formula.made)
        # Among many numbers, which one a capture gets matters little: it takes the others too.
        few_nodes = formula.reads + _FEW_SPARE_NODES

        def as_leaf(cut: _Cut, tensor: Tensor) -> _Cut | None:
            captures = cut.captures + (not may_be_made(tensor))
            is_choosy = bool(self.number(tensor)) and len(cut.inner) > cut.nodes
            if len(cut.leaves) >= most_leaves or captures > most_captures:
                return None
            if is_choosy and cut.nodes > few_nodes:
                return None
            most_nodes = few_nodes if is_choosy else cut.most_nodes
            return cut._replace(
                leaves=(*cut.leaves, tensor), captures=captures, most_nodes=most_nodes
            )

        def crossed(cut: _Cut, tensor: Tensor) -> _Cut | None:
            if self.number(tensor):
                return cut._replace(inner=(*cut.inner, tensor))
            if cut.nodes >= cut.most_nodes or not (operands := self.operands(tensor)):
                return None
            seen = {tensor, *cut.pending, *cut.leaves, *cut.inner}
            new = sorted((t for t in dict.fromkeys(operands) if t not in seen), key=self._is_tensor)
            pending, inner = (*new, *cut.pending), (*cut.inner, tensor)
            wider = cut._replace(pending=pending, inner=inner, nodes=cut.nodes + 1)
            return wider if self._width(wider) <= formula.reads + _SPARE_WIDTH else None

        start = crossed(_Cut(most_nodes=formula.reads + SPARE_NODES), self.root)
        stack = [] if start is None else [start]
        while stack and may_go_on(1):
            cut = stack.pop()
            if cut.pending:
                tensor, cut = cut.pending[0], cut._replace(pending=cut.pending[1:])
                options = [as_leaf(cut, tensor), None if tensor in stops else crossed(cut, tensor)]
                # The last is tried first. Once there are enough tensors, the nearest are likeliest.
                if self._is_tensor(tensor) and self._width(cut) + 1 >= most_leaves:
                    options.reverse()
                stack += filter(None, options)
            elif len(cut.leaves) > cut.captures or not formula.made:
                region = self._region(cut.leaves, formula.reads + _SPARE_READS)
                if region is not None and may_go_on(len(region.nodes)):
                    yield region

    def nearest(self) -> Region | None:
        """The last node alone."""
        operands = self.operands(self.root) or []
        return self._region(tuple(filter(self._is_tensor, operands)), _MOST_NUMBERS)

    def _is_tensor(self, tensor: Tensor) -> bool:
        return self.number(tensor) is None

    def _width(self, cut: _Cut) -> int:
        return len(cut.leaves) + sum(map(self._is_tensor, cut.pending))

    def _region(self, leaves: tuple[Tensor, ...], most_reads: int) -> Region | None:
        region = Region((), leaves, [], {})
        # With each form, how often it reads a leaf and a number: squaring doubles both.
        known: dict[Tensor, tuple[Sum, int, int] | None]
        known = {leaf: (forms.of_leaf(leaf), 1, 0) for leaf in leaves}

        def as_number(tensor: Tensor, number: Number) -> Sum:
            region.numbers[tensor] = number
            region.nodes.extend(number.nodes)
            return forms.of_number((float if self.is_float else Fraction)(number.value))

        def read(tensor: Tensor) -> tuple[Sum, int, int]:
            if found := known.get(tensor):
                return found
            if number := self.number(tensor):
                return as_number(tensor, number), 0, 1
            node, operands = tensor.producer, self.operands(tensor)
            if node is None or operands is None or tensor in known:  # The last is a cycle.
                raise ArithmeticError
            known[tensor], parts, reads, numbers = None, [], 0, 0
            for form, its_reads, its_numbers in map(read, operands):
                parts.append(form)
                reads, numbers = reads + its_reads, numbers + its_numbers
            if node.op_type == "Pow" and (exponent := self.number(node.inputs[1])):
                parts.append(as_number(node.inputs[1], exponent))
                reads, numbers = (n * math.ceil(abs(exponent.value)) for n in (reads, numbers))
            if reads > most_reads or numbers > _MOST_NUMBERS:
                raise ArithmeticError
            region.nodes.append(node)
            found = known[tensor] = forms.of_operator(node.op_type, parts), reads, numbers
            return found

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
