"""Stating how the inputs' sizes relate."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from graphedit.core.infer import assumptions
from graphedit.core.ir import reading
from graphedit.core.mutate import resizing
from graphedit.core.mutate.editing import edit
from graphedit.edits.files import require_model
from graphedit.errors import EditError, UnknownNameError, listing, suggestion
from graphedit.symbolic import Size, parse, symbol
from graphedit.symbolic.conditions import Condition
from graphedit.symbolic.solve import eliminate

if TYPE_CHECKING:
    from graphedit.graph import Graph


def assume(
    graph: Graph, relations: Mapping[str, int | str] | None = None, /, **more: int | str
) -> Graph:
    """State that symbols of the inputs always equal these expressions of the others.

    Shapes, samples and `fix_dims` rely on it from then on, and it is saved with the model. The
    inputs keep their symbols. In an expression, write `dim("a.b")` for a name with odd characters.

    >>> g = ge.new()
    >>> old, new, mask = (g.add_input(n, np.float32, [n]) for n in ("past", "length", "total"))
    >>> g = g.add_output(g.op.Concat(old, new, axis=0) * mask).assume(total="past + length")
    >>> g.outputs[0].shape, g.fix_dims(past=3, length=2).inputs[2].shape
    (('length + past',), (5,))
    """
    stated = {**(relations or {}), **more}
    label = ", ".join(f"{name}={value}" for name, value in stated.items())
    with edit(require_model(graph, "assume()"), f"assume {label}"):
        doc = reading.document(graph)
        kept, names = list(assumptions.stored(doc)), assumptions.input_symbols(doc)
        if len(kept) + len(stated) > assumptions.MOST_RELATIONS:
            raise EditError(f"A model holds at most {assumptions.MOST_RELATIONS:,} assumptions.")
        for name, value in stated.items():
            relation = Condition(symbol(str(name)), "==", _size(name, value, names))
            _require_symbols(relation, names)
            _require_possible(relation, kept)
            kept.append(relation)
        resizing.store_assumptions(graph, kept)
    return graph


def _size(name: str, value: object, names: Mapping[str, None]) -> Size:
    if isinstance(value, str) and value in names:
        return symbol(value)
    try:
        return parse(str(value))
    except ValueError as error:
        raise EditError(
            f"{value!r:.80} cannot be the size of {name!r}: {error}. Give an expression of the "
            "inputs' symbols, such as 'past + length'."
        ) from None


def _require_symbols(relation: Condition, names: Mapping[str, None]) -> None:
    for leaf in relation.leaves:
        if leaf.name not in names:
            near = suggestion(leaf.name, names)
            raise UnknownNameError(
                f"The inputs have no symbol {leaf.name!r}."
                f"{near if 'mean' in near else f' They have {listing(names, 20)}.'} For a size "
                "without a name, give it one with fix_shape()."
            )


def _require_possible(relation: Condition, earlier: list[Condition]) -> None:
    values = eliminate(earlier)
    if relation.fails_at(values) or relation.at(values).has_no_whole_solution:
        shared = [r for r in earlier if not set(r.leaves).isdisjoint(relation.leaves)]
        beside = f" beside {' and '.join(map(resizing.describe, shared[:3]))}" if shared else ""
        raise EditError(
            f"{resizing.describe(relation)} cannot hold{beside}. Correct it, or undo() the "
            "assumption that is wrong."
        )
