"""How much of a declaration still holds after edits, and what it adds to inference.

A declaration remembers what inference said when it was made, and is believed for as long as
inference says the same. So an edit does no work on declarations, and undoing one loses none.
"""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from graphedit.core.infer import assumptions
from graphedit.ops import facts
from graphedit.ops.facts import UNKNOWN, Fact, Sizes
from graphedit.symbolic import Expr, Size, parse, spell

if TYPE_CHECKING:
    from graphedit.core.ir.memo import Types
    from graphedit.core.ir.state import Declaration, Document
    from graphedit.tensor import Tensor


def declarations(tensor: Tensor) -> list[Declaration]:
    ports = [tensor._input, *(port for _, port in tensor._exports)]
    return [*(port.declaration for port in ports if port), *filter(None, [tensor._info])]


def read(declaration: Declaration, doc: Document) -> Fact:
    """For a computed tensor, where a name may be an expression of the inputs' symbols."""
    stated = facts.from_type(declaration.proto.type)
    if all(not isinstance(s, Expr) or spell(s).isidentifier() for s in stated.dims or ()):
        return stated
    symbols = assumptions.input_symbols(doc)

    def meaning(size: Size | None) -> Size | None:
        if isinstance(size, Expr) and spell(size) not in symbols:
            with suppress(ValueError):
                parsed = parse(spell(size))
                if isinstance(parsed, Expr) and all(a.name in symbols for a in parsed.leaves):
                    return parsed
        return size

    return facts.map_dims(stated, meaning)


def has_changed(then: Types, now: Types) -> bool:
    """Whether inference says something else of a tensor, or has lost sight of other inputs."""
    return then.inferred.type != now.inferred.type or then.given != now.given


def what_remains(stated: Fact, before: Fact, now: Fact, *, is_output: bool) -> Fact:
    """Of a declaration that was made when inference said `before`."""
    if now.other or (stated.other and now.elem):
        return UNKNOWN
    if now.dims is None or stated.dims is None:
        # Nothing better is to be had for an output, whose declaration runtimes rely on.
        dims = stated.dims if now.is_opaque and is_output else None
        return stated._replace(elem=now.elem or stated.elem, dims=dims, is_opaque=now.is_opaque)
    return Fact(now.elem or stated.elem, _carried_over(stated.dims, before.dims, now.dims))


def _carried_over(stated: Sizes, before: Sizes | None, now: Sizes) -> Sizes:
    """The declaration's word for each size that is still there, wherever it has moved to."""
    if before is None or len(before) != len(stated):
        before = (None,) * len(stated)
    pairs = zip(before, stated, strict=True)
    words: dict[object, Size | None] = {old: word for old, word in pairs if isinstance(old, Expr)}
    dims = [words.get(size) for size in now]
    if len(now) == len(stated):
        for axis, (word, old, new) in enumerate(zip(stated, before, now, strict=True)):
            # One unknown size that gave way to another is taken to keep its symbol.
            unknowns = not facts.is_known(old) and not facts.is_known(new)
            if old == new or (
                unknowns and isinstance(word, Expr) and new not in words and old not in now
            ):
                dims[axis] = word
    return tuple(dims)
