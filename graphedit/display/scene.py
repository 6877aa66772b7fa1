"""Putting an outline's nodes, and the tensors between them, into a sketch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Literal, NamedTuple

from graphedit.core.ir import constants, scopes, weight_counts
from graphedit.core.ir.state import NodeState
from graphedit.display import labels, palette, words
from graphedit.display.card import brief, byte_count, count
from graphedit.display.outline import Group
from graphedit.display.sketch import Room, Sketch
from graphedit.display.stacks import TIMES
from graphedit.structure.naming import headline

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_SIGNS = {"added": "+", "removed": "\N{MINUS SIGN}", "changed": "~"}
_MOST_DETAILS, _MOST_ENDS, _SHORT_NAME, _HEIGHTS = 6, 8, 20, 3


class Mark(NamedTuple):
    """How a diff shows a node or a port. Notes take the place of its attributes."""

    kind: Literal["added", "removed", "changed"]
    notes: Sequence[str] = ()


def is_inlined(node: Node) -> bool:
    """A Constant node is drawn inside its readers, as an initializer is."""
    return constants.held_by_node(node) is not None and any(
        tensor._uses and not tensor._exports for tensor in scopes.present(node._outputs)
    )


class Scene:
    """Draws one outline. `whole` is the graph, if all of it is shown, with every input.

    `hidden` is the shape arithmetic that was left out, whose results are written in their readers.
    """

    def __init__(
        self,
        sketch: Sketch,
        *,
        whole: Graph | None = None,
        hidden: Collection[Node] = (),
        focus: Node | None = None,
        marks: Mapping[Node | Tensor, Mark] | None = None,
    ) -> None:
        self._sketch, self._whole, self._focus, self._marks = sketch, whole, focus, marks
        self._hidden, self._room = hidden, sketch.room
        # The boxes at the picture's edge, and whether each states its type.
        self._rim: dict[str, bool] = {}
        self._boxes: dict[Node, str] = {}
        self._shown: set[Node] = set()
        self._bodies: set[Graph] = set()
        self._ports: dict[Tensor, str] = {}
        self._arrows: dict[tuple[str, str], dict[Tensor, bool]] = {}
        self.folded: list[Group] = []

    def draw(self, root: Group, opened: Collection[Group]) -> None:
        self._shown = set(root.nodes)
        self._bodies = {group.body for group in root.walk() if group.body is not None}
        self._members(root, opened, root.path, is_framed=bool(root.path))
        self._connect()
        fans = Counter(tuple(tensors) for tensors in self._arrows.values())
        labelled, spokes = set(), Counter[tuple[str, bool]]()
        for (source, target), tensors in self._arrows.items():
            first, *others = carried = tuple(tensors)
            label = f"{len(tensors)} tensors" if others else labels.shape(first)
            # What fans out widely, such as an attention mask, says its shape once.
            is_known = carried in labelled and (fans[carried] > 3 or self._room >= Room.TIGHT)
            if self._room >= Room.TIGHT and (self._rim.get(source) or self._rim.get(target)):
                is_known = True
            else:
                labelled.add(carried)
            if self._room >= Room.CRAMPED and not others and first._producer in self._boxes:
                read = scopes.present(first._producer._inputs)
                is_known |= any(self._flows(t) and labels.shape(t) == label for t in read)
            length = 1
            if self._room >= Room.CRAMPED and (source in self._rim or target in self._rim):
                hub = (target, True) if source in self._rim else (source, False)
                length, spokes[hub] = 1 + spokes[hub] % _HEIGHTS, spokes[hub] + 1
            label *= not is_known and self._room < Room.BARE
            tip = brief(f"{tensor._name}: {words.type_of(tensor)}" for tensor in tensors)
            self._sketch.arrow(
                source, target, label, dashed=all(tensors.values()), tip=tip, length=length
            )

    def _members(
        self, group: Group, opened: Collection[Group], around: str, *, is_framed: bool
    ) -> None:
        """`around` is the nearest name scope that the reader has been told of."""
        for member in group.members:
            if not isinstance(member, Group):
                self._boxes[member] = self._node(member)
            elif member not in opened:
                self._fold(member)
            elif member.body is not None:
                with self._sketch.frame(member.path.rpartition("/")[2], strong=True):
                    for tensor, _ in member.body._inputs:
                        if not self._shown.isdisjoint(tensor._uses):
                            self._ports[tensor] = self._port(tensor)
                    self._members(member, opened, "", is_framed=True)
            else:
                is_alone = is_framed and len(group.members) == 1
                is_scope = member.kind == "scope" or (member.kind == "copy" and "/" in member.path)
                has_frame = member.kind == "repeat" or (
                    is_scope and len(member.members) > 1 and not is_alone and not self._room
                )
                is_inner = around and member.path.startswith(f"{around}/")
                title = member.path.removeprefix(around).lstrip("/") if is_inner else member.path
                with self._sketch.frame(title) if has_frame else nullcontext():
                    told = member.path if is_scope and (has_frame or is_alone) else around
                    self._members(member, opened, told, is_framed=has_frame or is_alone)

    def _tail(self, name: str) -> str:
        return labels.tail(name, _SHORT_NAME if self._room else labels.LONGEST_ROW)

    def _marked(self, subject: Node | Tensor, title: str) -> tuple[str, Mark | None]:
        mark = (self._marks or {}).get(subject)
        return f"{_SIGNS[mark.kind]} {title}" if mark else title, mark

    def _node(self, node: Node) -> str:
        title, mark = self._marked(node, words.operator(node))
        details = labels.operands(node, self._hidden) + labels.settings(node)
        if self._marks is None:
            paint = palette.paint_of(constants.entry_of(node).kind)
        elif mark is None:
            paint, details = palette.OTHER, []
        else:
            paint = palette.MARKS[mark.kind]
            if mark.notes:
                details = [*mark.notes, *labels.operands(node, self._hidden, sizes_alone=True)]
        if len(details) > _MOST_DETAILS:
            details[_MOST_DETAILS - 1 :] = [f"… {len(details) - _MOST_DETAILS + 1} more"]
        return self._sketch.box(
            title,
            self._tail(node._name),
            details,
            paint=paint,
            bold=node is self._focus or mark is not None,
            dashed=mark is not None and mark.kind == "removed",
            tip=scopes.label(node),
        )

    def _port(self, tensor: Tensor) -> str:
        title, mark = self._marked(tensor, tensor._name)
        key = self._sketch.box(
            title,
            words.type_of(tensor),
            form="port",
            paint=palette.MARKS[mark.kind] if mark else palette.PORT,
            bold=mark is not None,
            dashed=mark is not None and mark.kind == "removed",
            tip=f"{tensor._name}: {words.type_of(tensor)}",
        )
        self._rim[key] = True
        return key

    def _family(self, title: str, tensors: list[Tensor]) -> str:
        if len(tensors) == 1:
            return self._port(tensors[0])
        kind, *others = set(map(words.type_of, tensors))
        key = self._sketch.box(
            f"{title} {TIMES}{len(tensors)}",
            "" if others else kind,
            form="port",
            paint=palette.PORT,
            tip=brief((tensor._name for tensor in tensors), 12),
        )
        self._rim[key] = True
        return key

    def _fold(self, group: Group) -> None:
        self.folded.append(group)
        ranked = Counter(node._op_type for node in group.nodes).most_common()
        # Of a repeat's copies, the first and the last are the likeliest to be odd.
        usual = group.groups[len(group.members) // 2] if group.kind == "repeat" else group
        common = "each " * (usual is not group) + headline(usual.nodes)
        read = {tensor for node in group.nodes for tensor in scopes.present(node._inputs)}
        size = sum(map(weight_counts.weight_bytes, read))
        key = self._sketch.box(
            group.path,
            count(len(group.nodes), "node") + f", {byte_count(size)}" * (size >= 1000),
            labels.lines(common),
            form="folded",
            paint=palette.FOLDED,
            tip=f"{group.path}: {words.tally(dict(ranked), 12)}",
        )
        self._boxes.update(dict.fromkeys(group.nodes, key))
        for inner in group.walk():
            if inner.body is not None:
                self._ports.update((port.tensor, key) for port in inner.body._inputs)

    def _source(self, tensor: Tensor) -> str | None:
        return self._boxes.get(tensor._producer) if tensor._producer else self._ports.get(tensor)

    def _flows(self, tensor: Tensor) -> bool:
        return constants.held(tensor) is None and tensor._producer not in self._hidden

    def _reads(self, node: Node) -> Iterable[tuple[Tensor, bool]]:
        """What flows into the node's box, and whether implicitly. A body's results do too."""
        for tensor in scopes.present(node._inputs):
            if self._flows(tensor):
                yield tensor, tensor._graph is not node._graph
        bodies = scopes.bodies(node)
        for body in bodies:
            for tensor, _ in body._outputs:
                if self._source(tensor) is not None:
                    yield tensor, tensor._graph is not body
        for tensor in scopes.implicit_inputs(node) if bodies else ():
            shown = self._shown.intersection(tensor._uses)
            drawn = any(scopes.lift(user, node._graph) is node for user in shown)
            if not drawn and self._flows(tensor):
                yield tensor, True

    def _ends(self, tensors: Iterable[Tensor], noun: str) -> dict[Tensor, str]:
        """A box for each input or output, or one for all past the first few."""
        everything = sorted(dict.fromkeys(tensors), key=lambda t: t not in (self._marks or ()))
        if len(everything) <= _MOST_ENDS:
            return {tensor: self._port(tensor) for tensor in everything}
        kin = list(labels.families([t for t in everything if t not in (self._marks or ())]).items())
        kin[:0] = [(t._name, [t]) for t in everything if t in (self._marks or ())]
        found: dict[Tensor, str] = {}
        for title, family in kin if len(kin) <= _MOST_ENDS else kin[: _MOST_ENDS - 1]:
            found |= dict.fromkeys(family, self._family(title, family))
        if rest := [tensor for tensor in everything if tensor not in found]:
            title, names = count(len(rest), f"more {noun}"), (tensor._name for tensor in rest)
            key = self._sketch.box(title, form="port", paint=palette.PORT, tip=brief(names, 12))
            found.update(dict.fromkeys(rest, key))
        return found

    def _beyond(self, tensors: Iterable[Tensor]) -> dict[Tensor, str]:
        """The names of tensors that cross the picture's edge, unless they would crowd it."""
        everything = dict.fromkeys(tensors)
        if len(everything) > _MOST_ENDS:
            return {}
        box = self._sketch.box
        found = {t: box(self._tail(t._name), form="beyond", tip=t._name) for t in everything}
        self._rim |= dict.fromkeys(found.values(), False)
        return found

    def _link(self, source: str | None, target: str, tensor: Tensor, implicit: bool) -> None:
        if source is not None and source != target:
            self._arrows.setdefault((source, target), {})[tensor] = implicit

    def _connect(self) -> None:
        flows = [(t, key, dashed) for n, key in self._boxes.items() for t, dashed in self._reads(n)]
        made = [tensor for node in self._boxes for tensor in scopes.present(node._outputs)]
        results = [t for t in made if any(s not in self._bodies for s, _ in t._exports)]
        needed = [tensor for tensor, _, _ in flows if self._source(tensor) is None]
        marked = [subject for subject in self._marks or () if not isinstance(subject, NodeState)]
        results += [tensor for tensor in marked if tensor._exports]
        fed = [tensor for tensor in (*needed, *marked) if tensor._input]
        if self._marks is not None:  # An input that only a neighbour reads has no part in a change.
            fed = [t for t in fed if t in self._marks or not self._marks.keys().isdisjoint(t._uses)]
        if self._whole is not None:
            fed = [t for t, _ in self._whole._inputs if constants.held(t) is None] + fed
            results = [tensor for tensor, _ in self._whole._outputs]
        ends = self._ends(fed, "input")
        # A diff's neighbours are context enough, without the tensors past them.
        if self._marks is None:
            ends |= self._beyond(tensor for tensor in needed if tensor not in ends)
            leaving = (t for t in made if not t._exports and self._leaves(t))
            for tensor, key in self._beyond(leaving).items():
                self._link(self._source(tensor), key, tensor, False)
        for tensor, key, implicit in flows:
            self._link(self._source(tensor) or ends.get(tensor), key, tensor, implicit)
        for tensor, key in self._ends(results, "output").items():
            self._link(self._source(tensor) or ends.get(tensor), key, tensor, False)

    def _leaves(self, tensor: Tensor) -> bool:
        """Whether something out of the picture reads it."""
        return any(
            user not in self._shown and scopes.lift(user, tensor._graph) not in self._shown
            for user in scopes.readers(tensor)
            if user not in self._hidden
        )
