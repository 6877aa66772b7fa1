"""And, Or, Xor and Not, through each other and as arithmetic."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.elementwise.flags import as_flags, as_numbers, complement
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node


@lowering("Not", makes="Equal!")
def not_as_equal(op: Builder, node: Node) -> Any:
    """`x == false`"""
    return op.Equal(node.inputs[0], False)


@lowering("Not", makes="Xor!")
def not_as_xor(op: Builder, node: Node) -> Any:
    """`x xor true`"""
    return op.Xor(node.inputs[0], True)


@lowering("Not", makes="Cast Cast Sub")
def not_as_difference(op: Builder, node: Node) -> Any:
    """`1 - x`"""
    return as_flags(op, node, complement(as_numbers(op, node.inputs[0])))


@lowering("And", makes="Or! Not Not Not", cost=2)
def and_as_or(op: Builder, node: Node) -> Any:
    """`not (not a or not b)`"""
    return op.Not(op.Or(*map(op.Not, node.inputs)))


@lowering("And", makes="Cast Cast Cast Mul")
def and_as_product(op: Builder, node: Node) -> Any:
    """`a * b`"""
    a, b = (as_numbers(op, flags) for flags in node.inputs)
    return as_flags(op, node, a * b)


@lowering("Or", makes="And! Not Not Not")
def or_as_and(op: Builder, node: Node) -> Any:
    """`not (not a and not b)`"""
    return op.Not(op.And(*map(op.Not, node.inputs)))


@lowering("Or", makes="Cast Cast Cast Max!")
def or_as_max(op: Builder, node: Node) -> Any:
    """`max(a, b)`"""
    require(node.graph.opset >= 8, "Max broadcasts only from opset 8")
    return as_flags(op, node, op.Max(*(as_numbers(op, flags) for flags in node.inputs)))


@lowering("Or", makes="Cast Cast Cast Sub Sub Mul")
def or_as_product(op: Builder, node: Node) -> Any:
    """`1 - (1 - a) * (1 - b)`"""
    a, b = (complement(as_numbers(op, flags)) for flags in node.inputs)
    return as_flags(op, node, 1 - a * b)


@lowering("Xor", makes="Equal! Not")
def xor_as_unequal(op: Builder, node: Node) -> Any:
    """`not a == b`"""
    return op.Not(op.Equal(*node.inputs))


@lowering("Xor", makes="Or And And Not")
def xor_as_or(op: Builder, node: Node) -> Any:
    """`(a or b) and not (a and b)`"""
    return op.And(op.Or(*node.inputs), op.Not(op.And(*node.inputs)))


@lowering("Xor", makes="Cast Cast Cast Sub Mul")
def xor_as_square(op: Builder, node: Node) -> Any:
    """`(a - b) ** 2`"""
    a, b = (as_numbers(op, flags) for flags in node.inputs)
    difference = a - b
    return as_flags(op, node, difference * difference)
