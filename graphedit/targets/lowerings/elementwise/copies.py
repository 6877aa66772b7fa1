"""CastLike, and an Identity that has to stay since it keeps two names apart."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.elementwise.numbers import wide_type
from graphedit.targets.lowerings.operands import dtype_of, rank_of
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node


@lowering("CastLike", makes="Cast")
def cast_like_as_cast(op: Builder, node: Node) -> Any:
    """Cast, once the type is known."""
    x, like = node.inputs
    return op.Cast(x, to=dtype_of(like), **node.attrs)


@lowering("Identity", makes="Reshape")
def identity_as_reshape(op: Builder, node: Node) -> Any:
    """A Reshape that copies each size."""
    (x,) = node.inputs
    return op.Reshape(x, [0] * rank_of(x))


@lowering("Identity", makes="Mul")
def identity_as_product(op: Builder, node: Node) -> Any:
    """`x * 1`"""
    (x,) = node.inputs
    require(wide_type(x) == x.dtype != bool, f"there is no Mul for {x.dtype}")
    return x * 1


@lowering("Identity", makes="Cast")
def identity_as_cast(op: Builder, node: Node) -> Any:
    """A Cast to the same type."""
    (x,) = node.inputs
    return op.Cast(x, to=dtype_of(x))
