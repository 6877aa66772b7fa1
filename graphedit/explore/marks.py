"""What to mark as added, removed or changed: since the last view, or in a diff."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from graphedit.core.ir import constants, reading, scopes
from graphedit.core.ir.state import NodeState
from graphedit.display import words
from graphedit.display.card import plain
from graphedit.display.scene import is_inlined
from graphedit.explore.description import Description
from graphedit.reports import diff_drawing

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.reports.diff import Diff


@dataclass
class Marks:
    by_key: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The changes that have no box to mark.
    unmarked: list[str] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)

    def mark(self, key: str, kind: str, notes: list[str]) -> None:
        self.by_key[key] = {"kind": kind, "notes": [plain(note, 400) for note in notes]}
        self.counts[kind] += 1

    def mention(self, kind: str, text: str) -> None:
        self.unmarked.append(plain(f"{kind}: {text}", 400))
        self.counts[kind] += 1

    def plain_data(self) -> dict[str, Any]:
        said = ", ".join(f"{number:,} {kind}" for kind, number in sorted(self.counts.items()))
        return {"marks": self.by_key, "unmarked": self.unmarked, "changes": said}


class _State(NamedTuple):
    """A node or a port as it was. Stored protos never change, so holding them is enough."""

    operator: str
    name: str
    attributes: object
    inputs: object
    outputs: object
    weights: object


_NOTES = {
    "attributes": "Its settings changed.",
    "inputs": "It reads other tensors.",
    "outputs": "Its outputs changed.",
    "weights": "A constant that it reads changed.",
}


def _state(node: Node) -> _State:
    inputs, proto = node.inputs, reading.node_proto(node)
    weights = [constants.held(tensor) for tensor in scopes.present(inputs)]
    attributes = [each for each in proto.attribute if not (each.HasField("g") or each.graphs)]
    return _State(
        words.operator(node), node.name, attributes, inputs.names, node.outputs.names, weights
    )


def _notes(old: _State, new: _State) -> list[str]:
    notes = [f"It was {old.operator}."] * (old.operator != new.operator)
    notes += [f"Its name was {old.name!r}."] * (old.name != new.name)
    return notes + [
        note for part, note in _NOTES.items() if getattr(old, part) != getattr(new, part)
    ]


class Snapshot:
    """What a later state of the same graph is held against."""

    def __init__(self, description: Description) -> None:
        self._nodes = {k: _state(n) for k, n in description.nodes.items() if not is_inlined(n)}
        self._ports = {
            key: (port.role, port.tensor.name, words.type_of(port.tensor))
            for key, port in description.ports.items()
        }

    def marks_since(self, earlier: Snapshot) -> Marks:
        """An edit may build a node anew under its old name. That counts as the same node."""
        marks = Marks()
        gone = {key: old for key, old in earlier._nodes.items() if key not in self._nodes}
        by_name = {old.name or str(old.outputs): key for key, old in gone.items()}
        for key, new in self._nodes.items():
            namesake = (
                "" if key in earlier._nodes else by_name.get(new.name or str(new.outputs), "")
            )
            old = earlier._nodes.get(key) or gone.pop(namesake, None)
            if old is None:
                marks.mark(key, "added", [])
            elif old != new:
                marks.mark(key, "changed", _notes(old, new))
        for old in gone.values():
            marks.mention("removed", f"{old.operator} {old.name}".strip())
        types = {(role, name): kind for role, name, kind in earlier._ports.values()}
        for key, (role, name, kind) in self._ports.items():
            if (was := types.pop((role, name), None)) is None:
                marks.mark(key, "added", [])
            elif was != kind:
                marks.mark(key, "changed", [f"It was {was}."])
        for role, name in types:
            marks.mention("removed", f"{role} {name}")
        return marks


def of_diff(diff: Diff, description: Description) -> Marks:
    """For one of its two sides. The counts are the whole diff's."""
    marks, is_after = Marks(), description.graph is diff.after
    keys: dict[object, list[str]] = {node: [key] for key, node in description.nodes.items()}
    for key, port in description.ports.items():
        keys.setdefault((port.role, port.tensor), []).append(key)
    for change in diff:
        notes = [str(detail) for detail in change.details]
        kind = "changed" if change.action == "renamed" else change.action
        subjects = diff_drawing.boxes_of(change, change.after if is_after else change.before)
        drawn = [s for s in subjects if not (isinstance(s, NodeState) and is_inlined(s))]
        found = [k for s in drawn for k in keys.get(s, []) or keys.get((change.kind, s), [])]
        if change.kind == "constant":
            notes = [f"{change.name}: {note}" for note in notes]
        for key in found:
            known = marks.by_key.get(key, {"kind": kind, "notes": []})
            marks.mark(
                key, kind if change.kind == "node" else known["kind"], known["notes"] + notes
            )
        if not found:
            marks.mention(kind, f"{change.kind} {change.name}: {'; '.join(notes)}")
    marks.counts = Counter(change.action for change in diff)
    return marks
