"""Relations between the inputs' symbols that the user has stated, and how they are stored."""

from __future__ import annotations

import json
from collections.abc import Container, Iterable, Mapping
from functools import lru_cache
from typing import TYPE_CHECKING

from graphedit.core.ir import scopes
from graphedit.errors import EditError
from graphedit.ops import facts
from graphedit.storage.wire import text
from graphedit.symbolic import parse
from graphedit.symbolic.conditions import Condition
from graphedit.symbolic.text import spell_expression

if TYPE_CHECKING:
    from graphedit.core.ir.state import Document

VERSION = 1
MOST_RELATIONS = 1000


def encode(relations: Iterable[Condition]) -> str:
    pairs = [[spell_expression(r.left), spell_expression(r.right)] for r in relations]
    return json.dumps({"version": VERSION, "equal": pairs})


@lru_cache(maxsize=16)
def decode(entry: str) -> tuple[Condition, ...]:
    cure = f"Or delete it: del metadata[{scopes.ASSUMPTIONS_KEY!r}]."
    try:
        stored = json.loads(entry)
        version = stored["version"]
        if version == VERSION and len(stored["equal"]) <= MOST_RELATIONS:
            return tuple(Condition(parse(a), "==", parse(b)) for a, b in stored["equal"])
        problem = f"it has over {MOST_RELATIONS:,} relations"
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        version, problem = VERSION, str(error)
    if version != VERSION:
        raise EditError(
            f"The model's assumptions are in format {version!r:.20}. Upgrade graphedit. {cure}"
        )
    raise EditError(f"The model's assumptions cannot be read: {problem}. Mend the entry. {cure}")


def stored(doc: Document) -> tuple[Condition, ...]:
    entries = [text(e.value) for e in doc.header.metadata_props if e.key == scopes.ASSUMPTIONS_KEY]
    return decode(entries[-1]) if entries else ()


def in_force(doc: Document) -> list[Condition]:
    """Those about the inputs as they are now. An entry that cannot be read assumes nothing."""
    try:
        relations = stored(doc)
    except EditError:
        return []
    names: Container[str] = input_symbols(doc) if relations else ()
    return [r for r in relations if all(leaf.name in names for leaf in r.leaves)]


def input_symbols(doc: Document) -> Mapping[str, None]:
    """The names in the inputs' declarations, in order."""
    cached = doc.main._cache.get("symbols")
    if cached is None or cached[0] != doc.journal.version:
        declared = (facts.from_type(port.declaration.proto.type) for port in doc.main._inputs)
        names = dict.fromkeys(name for fact in declared for name in facts.symbols(fact))
        cached = doc.main._cache["symbols"] = doc.journal.version, names
    found: dict[str, None] = cached[1]
    return found
