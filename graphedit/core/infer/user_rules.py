"""Asking the function that a user gave to `define` for a node's types."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from graphedit.core.infer import assumptions
from graphedit.core.ir import scopes
from graphedit.errors import EditError
from graphedit.ops import facts
from graphedit.ops.facts import UNKNOWN, Fact
from graphedit.storage import arrays
from graphedit.symbolic import Expr, Size, parse, spell

if TYPE_CHECKING:
    from graphedit.node import Node


def output_facts(
    node: Node, infer: Callable[[Node], Sequence[Any]], given: Sequence[Fact | None]
) -> tuple[Fact, ...]:
    """A function that fails for want of an input's type leaves the outputs unknown."""
    try:
        stated = [_fact(dtype, shape) for dtype, shape in infer(node)]
        if len(stated) < len(node._outputs):
            raise ValueError(f"it gave {len(stated)} for {len(node._outputs)} outputs")
    except Exception as error:
        if not all(fact.is_complete for fact in given if fact is not None):
            return (UNKNOWN,) * len(node._outputs)
        raise EditError(
            f"The infer= function of {scopes.label(node)} must return a list of one (dtype, shape) "
            f"for each output, and failed: {error}. Call define() again with one that does."
        ) from error
    sizes = (size for fact in given if fact for size in fact.dims or ())
    seen = {spell(size): size for size in sizes if isinstance(size, Expr) and size.is_named}
    symbols = assumptions.input_symbols(node._graph._doc)

    def meaning(size: Size | None) -> Size | None:
        """A name of the function's own making would be shared by all nodes of the operator."""
        if not isinstance(size, Expr) or spell(size) in symbols:
            return size
        if spell(size) in seen:
            return seen[spell(size)]
        with suppress(ValueError):
            parsed = parse(spell(size))
            if not isinstance(parsed, Expr) or all(a.name in symbols for a in parsed.leaves):
                return parsed
        return None

    return tuple(facts.map_dims(fact, meaning) for fact in stated)


def _fact(dtype: Any, shape: Any) -> Fact:
    elem = 0 if dtype is None else arrays.elem_type(dtype)
    if isinstance(shape, list | tuple):
        shape = list(map(_worked_out, shape))
    return Fact(elem, facts.checked_shape(shape), is_opaque=shape is None)


def _worked_out(size: object) -> object:
    """An expression that is written for symbols may be given numbers, as in `(16)//2`."""
    with suppress(ValueError):
        if isinstance(size, str) and isinstance(number := parse(size), int):
            return number
    return size
