"""Putting an outline's nodes, and the tensors between them, into a sketch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Literal, NamedTuple

from graphedit.core.infer import declarations
from graphedit.core.ir import attributes, constants, scopes, weight_counts
from graphedit.core.ir.state import NodeState
from graphedit.display import palette, words
from graphedit.display.card import brief, byte_count, count, plain
from graphedit.display.outline import Group
from graphedit.display.sketch import Sketch
from graphedit.ops import facts

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_SIGNS = {"added": "+", "removed": "\N{MINUS SIGN}", "changed": "~"}
_MOST_DETAILS, _MOST_ENDS, _LONGEST_NAME = 6, 8, 32
_PER_AXIS = {"strides": 1, "dilations": 1, "pads": 0}


class Mark(NamedTuple):
    """How a diff shows a node or a port. Notes take the place of its attributes."""

    kind: Literal["added", "removed", "changed"]
    notes: Sequence[str] = ()


def is_inlined(node: Node) -> bool:
    """A Constant node is drawn inside its readers, as an initializer is."""
    return constants.held_by_node(node) is not None and any(
        tensor._uses and not tensor._exports for tensor in scopes.present(node._outputs)
    )


def _tail(name: str) -> str:
    """A long scoped name is told apart by its end."""
    cuts = (i for i, letter in enumerate(name) if letter == "/" and len(name) - i <= _LONGEST_NAME)
    start = next(cuts, 0) if len(name) > _LONGEST_NAME else 0
    return "…" * bool(start) + name[start:]


def _shape(tensor: Tensor) -> str:
    shape = declarations.shown(tensor).shape
    if shape is None:
        return words.type_of(tensor).strip("?")
    short = tuple(plain(dim, 16) if isinstance(dim, str) else dim for dim in shape)
    return facts.describe_shape(short) if shape else "scalar"


def _details(node: Node) -> list[str]:
    """Its constants, and the attributes that differ from their defaults."""
    schema = constants.schema_of(node)
    roles = schema.inputs if schema else ()
    rows = []
    for index, tensor in enumerate(node._inputs):
        if tensor is not None and (held := constants.held(tensor)) is not None:
            fixed = index < len(roles) and not (
                schema and schema.is_variadic and index == len(roles) - 1
            )
            rows.append(f"{roles[index] if fixed else f'input {index}'}: {words.constant(held)}")
    defaults = schema.defaults if schema else {}
    for proto, (name, value) in zip(node._proto.attribute, words.attribute_rows(node), strict=True):
        usual = name in defaults and attributes.stored(defaults[name]) == attributes.stored(proto)
        implied = schema and proto.ints and name in _PER_AXIS
        if name not in (node._bodies or ()) and not usual:
            rows += [f"{name} = {value}"] * (not implied or set(proto.ints) != {_PER_AXIS[name]})
    return rows


class Scene:
    """Draws one outline. `whole` is the graph, if all of it is shown, with every input."""

    def __init__(
        self,
        sketch: Sketch,
        *,
        whole: Graph | None = None,
        focus: Node | None = None,
        marks: Mapping[Node | Tensor, Mark] | None = None,
    ) -> None:
        self._sketch, self._whole, self._focus, self._marks = sketch, whole, focus, marks
        self._boxes: dict[Node, str] = {}
        self._shown: set[Node] = set()
        self._bodies: set[Graph] = set()
        self._ports: dict[Tensor, str] = {}
        self._arrows: dict[tuple[str, str], dict[Tensor, bool]] = {}
        self.folded: list[Group] = []

    def draw(self, root: Group, opened: Collection[Group]) -> None:
        self._shown = set(root.nodes)
        self._bodies = {group.body for group in root.walk() if group.body is not None}
        self._members(root, opened)
        self._connect()
        fans = Counter(tuple(tensors) for tensors in self._arrows.values())
        labelled = set()
        for (source, target), tensors in self._arrows.items():
            label = _shape(next(iter(tensors))) if len(tensors) == 1 else f"{len(tensors)} tensors"
            # What fans out widely, such as an attention mask, says its shape once.
            if fans[carried := tuple(tensors)] > 3 and carried in labelled:
                label = ""
            labelled.add(carried)
            tip = brief(f"{tensor._name}: {words.type_of(tensor)}" for tensor in tensors)
            self._sketch.arrow(source, target, label, dashed=all(tensors.values()), tip=tip)

    def _members(self, group: Group, opened: Collection[Group], around: str = "") -> None:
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
                    self._members(member, opened)
            else:
                framed = member.kind == "scope" and len(member.members) > 1
                title = member.path.removeprefix(around).lstrip("/") if around else member.path
                with self._sketch.frame(title) if framed else nullcontext():
                    self._members(member, opened, member.path if framed else around)

    def _marked(self, subject: Node | Tensor, title: str) -> tuple[str, Mark | None]:
        mark = (self._marks or {}).get(subject)
        return f"{_SIGNS[mark.kind]} {title}" if mark else title, mark

    def _node(self, node: Node) -> str:
        title, mark = self._marked(node, words.operator(node))
        if self._marks is None:
            paint, details = palette.paint_of(constants.entry_of(node).kind), _details(node)
        elif mark is None:
            paint, details = palette.OTHER, []
        else:
            paint, details = palette.MARKS[mark.kind], list(mark.notes) or _details(node)
        if len(details) > _MOST_DETAILS:
            details[_MOST_DETAILS - 1 :] = [f"… {len(details) - _MOST_DETAILS + 1} more"]
        return self._sketch.box(
            title,
            _tail(node._name),
            details,
            paint=paint,
            bold=node is self._focus or mark is not None,
            dashed=mark is not None and mark.kind == "removed",
            tip=scopes.label(node),
        )

    def _port(self, tensor: Tensor) -> str:
        title, mark = self._marked(tensor, tensor._name)
        return self._sketch.box(
            title,
            words.type_of(tensor),
            form="port",
            paint=palette.MARKS[mark.kind] if mark else palette.PORT,
            bold=mark is not None,
            dashed=mark is not None and mark.kind == "removed",
            tip=f"{tensor._name}: {words.type_of(tensor)}",
        )

    def _fold(self, group: Group) -> None:
        self.folded.append(group)
        ranked = Counter(node._op_type for node in group.nodes).most_common()
        common = ", ".join(f"{n:,} {op_type}" for op_type, n in ranked[:3])
        read = {tensor for node in group.nodes for tensor in scopes.present(node._inputs)}
        size = sum(map(weight_counts.weight_bytes, read))
        key = self._sketch.box(
            group.path,
            count(len(group.nodes), "node") + f", {byte_count(size)}" * (size >= 1000),
            [common + ", …" * (len(ranked) > 3)],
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

    def _reads(self, node: Node) -> Iterable[tuple[Tensor, bool]]:
        """What flows into the node's box, and whether implicitly. A body's results do too."""
        for tensor in scopes.present(node._inputs):
            if constants.held(tensor) is None:
                yield tensor, tensor._graph is not node._graph
        bodies = scopes.bodies(node)
        for body in bodies:
            for tensor, _ in body._outputs:
                if self._source(tensor) is not None:
                    yield tensor, tensor._graph is not body
        for tensor in scopes.implicit_inputs(node) if bodies else ():
            shown = self._shown.intersection(tensor._uses)
            drawn = any(scopes.lift(user, node._graph) is node for user in shown)
            if not drawn and constants.held(tensor) is None:
                yield tensor, True

    def _ends(self, tensors: Iterable[Tensor], noun: str) -> dict[Tensor, str]:
        """A box for each input or output, or one for all past the first few."""
        everything = sorted(dict.fromkeys(tensors), key=lambda t: t not in (self._marks or ()))
        first = everything if len(everything) <= _MOST_ENDS else everything[: _MOST_ENDS - 1]
        found = {tensor: self._port(tensor) for tensor in first}
        if rest := everything[len(first) :]:
            title, names = count(len(rest), f"more {noun}"), (tensor._name for tensor in rest)
            key = self._sketch.box(title, form="port", paint=palette.PORT, tip=brief(names, 12))
            found.update(dict.fromkeys(rest, key))
        return found

    def _beyond(self, tensors: Iterable[Tensor]) -> dict[Tensor, str]:
        """The names of tensors that cross the picture's edge, unless they would crowd it."""
        everything = dict.fromkeys(tensors)
        if len(everything) > _MOST_ENDS:
            return {}
        return {t: self._sketch.box(_tail(t._name), form="beyond", tip=t._name) for t in everything}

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
        )
