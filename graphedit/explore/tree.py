"""The groups that open and close: an outline, with the ports and the hidden nodes put in."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from graphedit.core.ir import constants, order, scopes, weight_counts
from graphedit.display.card import count, plain
from graphedit.display.outline import Group, outline
from graphedit.explore.keys import Keys
from graphedit.structure.naming import headline

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# A picture cuts a long list of nodes into parts. Here one can scroll, so fewer are cut.
_MOST_MEMBERS = 80
_MOST_PORTS, _MOST_AT_FIRST = 6, 20


class Port(NamedTuple):
    role: Literal["input", "output"]
    tensor: Tensor
    scope: Graph


@dataclass(eq=False)
class _Branch:
    kind: str
    title: str
    path: str = ""
    # Itself and those around it, outermost first.
    line: tuple[_Branch, ...] = ()
    # A node or a port goes by its key.
    members: list[_Branch | str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    key: str = ""

    def add(self, kind: str, title: str, path: str = "") -> _Branch:
        inner = _Branch(kind, title, path)
        inner.line = (*self.line, inner)
        self.members.append(inner)
        return inner


def _around(branches: Iterable[_Branch], top: _Branch) -> _Branch:
    """The innermost branch that holds them all, and no wider than `top`."""
    lines = {branch.line for branch in branches}
    shared = [level[0] for level in zip(*lines, strict=False) if len(set(level)) == 1]
    return shared[-1] if top in shared else top


def _members(group: Group) -> list[Node | Group]:
    """With the parts dissolved, if that leaves few enough, and any group that holds one thing."""

    def loose(members: Iterable[Node | Group], dissolves: bool) -> list[Node | Group]:
        found: list[Node | Group] = []
        for member in members:
            if isinstance(member, Group) and member.kind in ("part", "scope"):
                inner = loose(member.members, dissolves)
                is_lone = len(inner) == 1
                found += inner if is_lone or (dissolves and member.kind == "part") else [member]
            else:
                found.append(member)
        return found

    if group.kind == "repeat":
        return _in_stretches(group.groups)
    flat = loose(group.members, True)
    has_repeats = any(isinstance(member, Group) and member.kind == "repeat" for member in flat)
    is_short = len(flat) <= _MOST_MEMBERS and not has_repeats
    return flat if is_short else loose(group.members, False)


def _in_stretches(copies: list[Group]) -> list[Node | Group]:
    """Hundreds of copies open a stretch at a time."""
    if len(copies) <= _MOST_MEMBERS:
        return [*copies]
    step = 10 ** len(str((len(copies) - 1) // _MOST_MEMBERS))
    runs = (copies[start : start + step] for start in range(0, len(copies), step))
    return [Group("repeat", f"{_last(run[0])} to {_last(run[-1])}", [*run]) for run in runs]


def _last(group: Group) -> str:
    return group.path.rpartition("/")[2]


class Tree:
    """`roots` are the graph, and then its functions. `hidden` nodes go with their readers."""

    def __init__(self, roots: Sequence[Graph], hidden: Collection[Node], keys: Keys) -> None:
        self._hidden, self._keys = hidden, keys
        self._homes: dict[Node, _Branch] = {}
        self._scopes: dict[Graph, _Branch] = {}
        self._taken = Counter[str]()
        self.ports: dict[str, Port] = {}
        graph, *functions = roots
        top = _Branch("scope", "")
        top.line = (top,)
        self._plant(graph, top)
        if functions:
            shelf = top.add("functions", count(len(functions), "function"))
            for function in functions:
                domain, name, _ = scopes.function_key(function)
                self._plant(function, shelf.add("function", name, f"function {domain}.{name}"))
        self.root = self._plain_data(top)
        self.definitions = {function: self._scopes[function].key for function in functions}
        self.opened = [branch.key for branch in _opened_at_first(top, self._drawn)]

    def _plant(self, root: Graph, branch: _Branch) -> None:
        nodes = order.walk(root)
        self._scopes[root] = branch
        self._grow(branch, outline([node for node in nodes if node not in self._hidden], root))
        for node in reversed(nodes):
            if node not in self._homes:
                top = self._branch_of(node.graph)
                readers = (n for t in scopes.present(node.outputs) for n in scopes.dependents(t))
                self._place(node, _around((self._homes.get(n, top) for n in readers), top))
        for scope in scopes.all_scopes(root):
            fed = [Port("input", tensor, scope) for tensor in scope.inputs]
            if scope is root:
                # A body by itself is also fed by the scopes around it.
                read = dict.fromkeys(t for node in root.nodes for t in scopes.reads(node))
                outer = (t for t in read if t.graph is not root and constants.held(t) is None)
                fed += (Port("input", tensor, scope) for tensor in outer)
                self._add_ports([Port("output", t, scope) for t in dict.fromkeys(scope.outputs)])
            self._add_ports(fed)

    def _branch_of(self, scope: Graph) -> _Branch:
        """A body with nothing to draw has no branch of its own."""
        return next(self._scopes[each] for each in scopes.chain(scope) if each in self._scopes)

    def _grow(self, branch: _Branch, group: Group) -> None:
        for member in _members(group):
            if not isinstance(member, Group):
                self._place(member, branch)
                continue
            inner = branch.add(member.kind, _title(member, branch), member.path)
            if member.body is not None:
                self._scopes[member.body] = inner
            self._grow(inner, member)

    def _place(self, node: Node, branch: _Branch) -> None:
        self._homes[node] = branch
        branch.members.append(self._keys.node(node))
        for holder in branch.line:
            holder.nodes.append(node)

    def _add_ports(self, ports: list[Port]) -> None:
        """Of many, those that are numbered by layer, as a cache's are, go into their layers."""
        if not ports:
            return
        top, left = self._branch_of(ports[0].scope), list[str]()
        stems = [re.sub(r"\d+", "#", port.tensor.name) for port in ports]
        families = Counter(stems if len(ports) > _MOST_PORTS else ())
        for port, stem in zip(ports, stems, strict=True):
            key = self._keys.port(port.role, port.tensor)
            self.ports[key] = port
            near = scopes.readers(port.tensor) if port.role == "input" else [port.tensor.producer]
            homes = (self._homes[n] for n in near if n in self._homes and n not in self._hidden)
            home = _around(homes, top) if families[stem] > 1 else top
            (left if home is top else home.members).append(key)
        shown = len(left) if len(left) <= _MOST_PORTS + 2 else _MOST_PORTS - 2
        top.members += left[:shown]
        if rest := left[shown:]:
            title = count(len(rest), f"more {ports[0].role}")
            top.add("ports", title, f"more {ports[0].role}s").members += rest

    def _drawn(self, branch: _Branch) -> int:
        """How many boxes it shows when it is open."""
        hidden = sum(self._homes[n] is branch for n in branch.nodes if n in self._hidden)
        return len(branch.members) - hidden

    def _plain_data(self, branch: _Branch) -> dict[str, Any]:
        # An edit may renumber parts and repeats, so those are known by their first node.
        is_named = branch.kind in ("scope", "body", "function", "ports") or not branch.nodes
        name = (
            f"{branch.kind} {plain(branch.path) if is_named else self._keys.node(branch.nodes[0])}"
        )
        self._taken[name] += 1
        branch.key = f"{name} {self._taken[name]}"
        usual = _usual(branch)
        operators = headline(node for node in usual.nodes if node not in self._hidden)
        read = {tensor for node in branch.nodes for tensor in scopes.present(node.inputs)}
        return {
            "key": branch.key,
            "kind": branch.kind,
            "title": plain(branch.title),
            "path": plain(branch.path),
            "operators": plain("each " * (usual is not branch) + operators),
            "bytes": sum(map(weight_counts.weight_bytes, read)),
            "members": [m if isinstance(m, str) else self._plain_data(m) for m in branch.members],
        }


def _usual(branch: _Branch) -> _Branch:
    """Of a repeat's copies, the first and the last are the likeliest to be odd."""
    copies = [m for m in branch.members if branch.kind == "repeat" and isinstance(m, _Branch)]
    return _usual(copies[len(copies) // 2]) if copies else branch


def _title(group: Group, outer: _Branch) -> str:
    if group.kind == "body":
        return _last(group)
    if group.kind == "part":
        return f"part {group.path.rpartition('#')[2]}"
    around = next((b.path for b in reversed(outer.line) if b.kind in ("scope", "copy")), "")
    return group.path.removeprefix(f"{around}/").strip("/")


def _opened_at_first(top: _Branch, drawn: Callable[[_Branch], int]) -> list[_Branch]:
    """All of a small model. Of a large one, the scopes that would hide most of it."""
    found: list[_Branch] = []
    waiting, boxes = [top], 1
    while waiting:
        branch = max(waiting, key=lambda each: len(each.nodes))
        waiting.remove(branch)
        grown = boxes + drawn(branch) - 1
        is_large = branch.kind == "scope" and 2 * len(branch.nodes) > len(top.nodes)
        is_small = len(top.nodes) <= 2 * _MOST_AT_FIRST and branch.kind in ("scope", "body")
        if branch is top or is_small or (is_large and (boxes <= 8 or grown <= _MOST_AT_FIRST)):
            found.append(branch)
            waiting += [member for member in branch.members if isinstance(member, _Branch)]
            boxes = grown
    return found
