"""Teaching graphedit an operator of the user's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphedit.errors import EditError
from graphedit.ops import registry, schemas
from graphedit.ops.registry import NEWEST_OPSET, Operator, Trait

# What follows from an operator's shapes and axes alone.
_BORROWED = Trait.ELEMENTWISE | Trait.BROADCASTS


def define(
    op_type: str,
    domain: str,
    *,
    like: str | None = None,
    infer: Callable[[Any], Sequence[tuple[Any, Any]]] | None = None,
) -> None:
    """Teach graphedit an operator of your own, for every graph. A later call replaces this one.

    `like` names an operator of ONNX whose types, shapes and axes it shares, so that sizes and
    layouts pass through it. Nothing is taken for granted about what it computes. `infer(node)`
    returns a `(dtype, shape)` for each output; a size may be an expression, such as `"2*batch"`.

    >>> ge.define("Snake", "my.org", like="Relu")
    >>> def doubled(node):
    ...     *outer, last = node.inputs[0].shape
    ...     return [(node.inputs[0].dtype, (*outer, 2 * last))]
    >>> ge.define("Widen", "my.org", infer=doubled)
    >>> op = ge.example().op
    >>> op("Widen", op("Snake", "x", domain="my.org"), domain="my.org").shape
    ('batch', 'length', 32)
    """
    if not isinstance(op_type, str) or not op_type or not isinstance(domain, str):
        raise EditError("define() takes an operator's name and its domain, such as 'Op', 'my.org'.")
    domain = "" if domain == "ai.onnx" else domain
    if registry.lookup(op_type, NEWEST_OPSET, domain).is_built_in or schemas.is_official(
        op_type, domain
    ):
        raise EditError(
            f"{op_type} of {domain or 'ai.onnx'!r} is defined already, and its meaning is not "
            "yours to change. Give your operator a domain of your own."
        )
    if infer is not None and not callable(infer):
        raise EditError(f"infer= takes a function of a node, not {infer!r:.80}.")
    model, schema = (Operator(), None) if like is None else _model_for(like)
    entry = Operator(
        model.kind,
        model.traits & _BORROWED,
        model.shape,
        model.elems,
        axes=model.axes,
        like=schema,
        infer=infer,
        is_built_in=False,
    )
    registry.register_one(op_type, entry, domain)
    schemas.defined.add((domain, op_type))


def _model_for(like: str) -> tuple[Operator, schemas.Schema]:
    schema = schemas.lookup(like, NEWEST_OPSET) if isinstance(like, str) else None
    if schema is None:
        near = schemas.nearest(str(like))
        raise EditError(f"like={like!r} is no operator of ONNX.{near} Name one, or use infer=.")
    entry = registry.lookup(like, NEWEST_OPSET)
    if entry.shape is None:
        raise EditError(f"{like} has no shape rule to borrow. Use infer= instead.")
    return entry, schema
