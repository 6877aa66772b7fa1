"""A diff as a picture: each changed place, before and after, side by side."""

from __future__ import annotations

import textwrap
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from graphedit.core.ir import reading, scopes
from graphedit.core.ir.state import NodeState, ScopeState
from graphedit.display import drawing
from graphedit.display.card import brief, count
from graphedit.display.outline import common_scope, outline
from graphedit.display.picture import Picture
from graphedit.display.scene import Mark, Scene
from graphedit.display.sketch import Sketch, fitted
from graphedit.errors import EditError
from graphedit.reports.diff_folding import folded
from graphedit.structure.sizes import leading_to, shape_arithmetic

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.reports.change import Change
    from graphedit.reports.diff import Diff
    from graphedit.tensor import Tensor

Subject: TypeAlias = "Node | Tensor"
_MOST_NEIGHBOURS = 2


def boxes_of(change: Change, handle: Node | Tensor | Graph | None) -> list[Subject]:
    """The boxes that show one side of a change."""
    if handle is None or isinstance(handle, ScopeState):
        return []
    if reading.is_removed(handle):
        raise EditError(f"{change.name!r} was removed after this diff was made. Call diff() again.")
    if isinstance(handle, NodeState) or change.kind != "constant":
        return [handle]
    # A constant is drawn inside its readers. If it came or went, they have a change of their own.
    return [*scopes.readers(handle)] if change.before and change.after else []


def _notes(change: Change) -> list[str]:
    """Its details in short lines, less the wiring, which the arrows show."""
    lead = "weight " * (change.kind == "constant")
    said = (d for d in change.details if not d.field.startswith(("input", "output")))
    notes = [lead + str(detail).removeprefix("attribute ") for detail in said]
    return [line for note in notes for line in textwrap.wrap(note, 36)] or ["rewired"]


def _marks(changes: Iterable[Change]) -> dict[Subject, Mark]:
    marks: dict[Subject, Mark] = {}
    for change in changes:
        # Another operator under the old name reads best as one node gone and one come.
        swapped = any(detail.field == "operator" for detail in change.details)
        for handle, alone in (change.before, Mark("removed")), (change.after, Mark("added")):
            for subject in boxes_of(change, handle):
                if swapped or change.before is None or change.after is None:
                    marks[subject] = alone
                elif (known := marks.get(subject, Mark("changed"))).kind == "changed":
                    notes = _notes(change) if handle is change.after else []
                    marks[subject] = Mark("changed", [*known.notes, *notes])
    return marks


def _neighbours(subject: Subject, hidden: Collection[Node]) -> list[Node]:
    if isinstance(subject, NodeState):
        sides = drawing.before(subject), drawing.after(subject)
    elif reading.is_removed(subject):
        return []
    else:
        sides = [*filter(None, [subject.producer])], scopes.readers(subject)
    shown = ((node for node in side if node not in hidden) for side in sides)
    return [node for side in shown for node in islice(side, _MOST_NEIGHBOURS)]


def _outputs(subject: Subject) -> list[Tensor]:
    if isinstance(subject, NodeState) and not subject.is_removed:
        return scopes.present(subject.outputs)
    return []


def _is_hub(subject: Subject) -> bool:
    """What feeds many nodes, as an attention mask does, does not make them one place."""
    return sum(len(reading.uses(tensor)) for tensor in _outputs(subject)) > _MOST_NEIGHBOURS


class _Places:
    """Changes that touch each other, or share a neighbour, in either graph, are one place."""

    def __init__(self, diff: Diff, changes: Iterable[Change], *, shapes: bool) -> None:
        marks = _marks(changes)
        sides = () if shapes else (diff.before, diff.after)
        sizes = {node for side in sides for node in shape_arithmetic(side)}
        # Changed shape arithmetic is drawn, unless a changed reader shows what comes of it.
        readers = [s for s in marks if isinstance(s, NodeState) and s not in sizes]
        self.hidden = sizes.difference(marks) | leading_to(readers, sizes)
        self.marks = {s: mark for s, mark in marks.items() if s not in self.hidden}
        self.is_abridged = len(self.marks) < len(marks)
        pairs: list[tuple[Subject, Subject]] = [*diff.nodes.items(), *diff.tensors.items()]
        self._partners = dict(pairs) | {new: old for old, new in pairs}

    def _both(self, subject: Subject) -> list[Subject]:
        return [subject, *filter(None, [self._partners.get(subject)])]

    def around(self, subject: Subject) -> list[Subject]:
        """It and its neighbours, with their partners in the other graph."""
        near = [node for side in self._both(subject) for node in _neighbours(side, self.hidden)]
        return [side for found in (subject, *near) for side in self._both(found)]

    def _contacts(self, subject: Subject) -> list[Subject]:
        # A node and its replacement may have nothing in common but an output of the graph.
        near = [s for s in self.around(subject) if s in self.marks or not _is_hub(s)]
        return near + [side for tensor in _outputs(subject) for side in self._both(tensor)]

    def __iter__(self) -> Iterator[list[Subject]]:
        """Each place's marked subjects, nearest to its first one first."""
        touching: dict[Subject, list[Subject]] = {}
        for subject in self.marks:
            for contact in self._contacts(subject):
                touching.setdefault(contact, []).append(subject)
        seen = set()
        for start in self.marks:
            if start not in seen:
                seen.add(start)
                place = [start]
                for subject in place:
                    found = (s for c in self._contacts(subject) for s in touching.pop(c, ()))
                    fresh = [s for s in dict.fromkeys(found) if s not in seen]
                    seen.update(fresh)
                    place += fresh
                yield place


class _Place(NamedTuple):
    """`times` is how many places it stands for."""

    finder: _Places
    subjects: list[Subject]
    title: str
    times: int


def _panel(sketch: Sketch, title: str, shown: list[Subject], places: _Places) -> None:
    nodes = [s for s in shown if isinstance(s, NodeState) and not s.is_removed]
    own = {subject: places.marks[subject] for subject in shown if subject in places.marks}
    if nodes or own:
        root = outline(nodes, common_scope(nodes, reading.last_scope(shown[0])), flat=True)
        Scene(sketch, marks=own, hidden=places.hidden.difference(nodes)).draw(
            root, set(root.walk())
        )
    else:
        sketch.box("nothing", form="beyond")
    sketch.end_panel(title)


def draw(diff: Diff, *, limit: int | None = 24, shapes: bool = False) -> Picture:
    """A picture of the changed places with their neighbours, before and after.

    What was added has a `+`, what was removed a minus and a dashed border, and what changed a
    `~`. It stops at `limit` changed boxes: see the rest with `diff[20:]` or `diff.where(...)`.
    Of the copies of a block that changed alike it draws one, unless `limit` is `None`. Shape
    arithmetic shows as the sizes that it computes, unless `shapes=True`.

    >>> edited = ge.example()
    >>> _ = edited.node("Relu_0").replace("Gelu")
    >>> ge.example().diff(edited).draw()
    <Picture of 1 changed place>
    """
    drawing.prepare(limit, diff.before, diff.after)
    alone, folds = folded(diff) if limit else (list(diff), [])
    sections = [(fold.changes, f": {fold.title}", len(fold.copies)) for fold in folds]
    places = [
        _Place(finder, subjects, title, times)
        for changes, title, times in (*sections, (alone, "", 1))
        for finder in [_Places(diff, changes, shapes=shapes)]
        for subjects in finder
    ]
    room = limit or sum(len(place.subjects) for place in places)
    panels: list[tuple[str, list[Subject], _Places]] = []
    for finder, subjects, title, _ in places:
        if panels and len(subjects) > room:
            break
        shown = dict.fromkeys(s for first in islice(subjects, room) for s in finder.around(first))
        for word, graph in (("before", diff.before), ("after", diff.after)):
            side = [s for s in shown if reading.same_model(reading.last_scope(s), graph)]
            panels.append((word + title, side, finder))
        room -= len(subjects)
    left = sum(place.times for place in places[len(panels) // 2 :])
    elsewhere = (c for c in diff if not boxes_of(c, c.before) and not boxes_of(c, c.after))
    # Constants that came or went with their readers are in the picture after all.
    omitted = [f"{c.kind} {c.name}" for c in elsewhere if c.kind != "constant" or not places]
    omitted[:0] = [count(left, "more place")] * bool(left)
    omitted[:0] = ["the rest of this place"] * (room < 0)
    caption = f"Not drawn: {brief(omitted, 3)}." if omitted else "" if diff else "No changes."
    if any(place.finder.is_abridged for place in places):
        caption += "\nChanged shape arithmetic is hidden: shapes=True shows it."
    summary = count(sum(place.times for place in places), "changed place")

    def sketched(sketch: Sketch) -> Picture:
        for panel in panels:
            _panel(sketch, *panel)
        return sketch.picture(summary, caption, columns=2)

    return fitted(sketched)
