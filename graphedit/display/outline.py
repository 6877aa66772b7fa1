"""Nodes as a tree of name scopes, repeats, bodies and parts, and which branches to show open."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, pairwise, takewhile
from typing import TYPE_CHECKING, Literal, TypeAlias

from graphedit.core.ir import order, scopes
from graphedit.display import words
from graphedit.display.stacks import Stack, stacks
from graphedit.errors import EditError
from graphedit.structure.sizes import shape_arithmetic

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node

Item: TypeAlias = "Node | Group"
Prefixes = tuple[str, ...]
# A group with more members than this is divided into parts of about `_PART` members.
_WIDEST, _PART, _MOST_PARTS = 24, 40, 12
_ENOUGH_GROUPS = 4


@dataclass(eq=False)
class Group:
    """`path` is what `Graph.draw` takes to open it. A repeat's members are its copies."""

    kind: Literal["scope", "body", "part", "repeat", "copy"]
    path: str
    members: list[Item]
    body: Graph | None = None

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for member in self.members for node in _nodes(member)]

    @property
    def groups(self) -> list[Group]:
        return [member for member in self.members if isinstance(member, Group)]

    def walk(self) -> Iterator[Group]:
        yield self
        for group in self.groups:
            yield from group.walk()


def _nodes(item: Item) -> list[Node]:
    return item.nodes if isinstance(item, Group) else [item]


def prefixes(name: str) -> tuple[str, ...]:
    """The name scopes that a name lies in, outermost first."""
    ends = [found.start() for found in re.finditer("(?<=[^/])/", name)]
    return tuple(name[:end] for end in ends[:16])


def _name_scopes(nodes: Sequence[Node]) -> dict[Node, tuple[str, ...]]:
    """The prefixes of each name. A stray with none, such as `Cast_7`, goes with its readers.

    An edit names what it builds around a node after that, so the node joins the scope of its name.
    """
    mostly_scoped = 2 * sum("/" in node._name for node in nodes) > len(nodes)
    found: dict[Node, tuple[str, ...]] = {}
    parents = {node._name.rpartition("/")[0] for node in nodes} - {""}
    for node in reversed(nodes):
        name = node._name
        found[node] = prefixes(name)
        if name in parents and not node._bodies:
            found[node] += (name,)
        elif mostly_scoped and "/" not in name:
            readers = (n for t in scopes.present(node._outputs) for n in scopes.dependents(t))
            found[node] = _shared(found[n] for n in readers if n in found)
    return found


def common_scope(nodes: Iterable[Node], default: Graph) -> Graph:
    """The innermost scope around all the nodes."""
    homes = list({node._graph: None for node in nodes}) or [default]
    for scope in scopes.chain(homes[0]):
        if all(scopes.encloses(scope, home) for home in homes):
            return scope
    raise EditError("These nodes are of different models or functions. Draw each by itself.")


def outline(
    nodes: Iterable[Node], top: Graph, path: str = "", *, flat: bool = False, repeats: bool = True
) -> Group:
    """The tree of these nodes, which lie in `top` or its bodies. `flat` groups by body alone.

    If the nodes are those of one group, `path` is that group's.
    """
    builder = _Builder(set(nodes), top, flat=flat, repeats=repeats and not flat)
    return Group("scope", path, builder.members(top, path))


class _Builder:
    def __init__(self, chosen: set[Node], top: Graph, *, flat: bool, repeats: bool) -> None:
        self._chosen, self._flat = chosen, flat
        self._entered = {s for graph in {n._graph for n in chosen} for s in scopes.chain(graph)}
        found = stacks(top, chosen, shape_arithmetic(top)) if repeats else ()
        self._stacks = {node: stack for stack in found for node in stack.nodes}
        self._taken: set[str] = set()

    def members(self, graph: Graph, path: str) -> list[Item]:
        present = [
            node
            for node in order.nodes(graph)
            if node in self._chosen or not self._entered.isdisjoint(scopes.bodies(node))
        ]
        paths = dict.fromkeys(present, ()) if self._flat else _name_scopes(present)
        placed: list[tuple[Prefixes, list[Item]]] = []
        # A repeat goes where it ends, after all that it reads.
        ends = {id(self._stacks[node]): node for node in present if node in self._stacks}
        sizes = Counter(prefix for within in paths.values() for prefix in within)
        ends = {key: n for key, n in ends.items() if not _tears(self._stacks[n], paths, sizes)}
        for node in present:
            if (stack := self._stacks.get(node)) is None or id(stack) not in ends:
                placed.append((paths[node], self._items(node)))
            elif node is ends[id(stack)]:
                placed.append(self._repeat(stack, paths))
        # What all copies share may be named after the first, whose scope is in the repeat now.
        placed = [(tuple(takewhile(self._is_left, within)), items) for within, items in placed]
        return self._nested(placed, path)

    def _is_left(self, prefix: str) -> bool:
        return prefix not in self._taken

    def _items(self, node: Node) -> list[Item]:
        found: list[Item] = []
        for name, body in scopes.named_bodies(node).items():
            if body in self._entered:
                inner = f"{words.node_name(node)}/{name}"
                found.append(Group("body", inner, self.members(body, inner), body))
        return found + [node] * (node in self._chosen)

    def _repeat(self, stack: Stack, paths: Mapping[Node, Prefixes]) -> tuple[Prefixes, list[Item]]:
        """It lies in the scope that its copies share. Each goes by its own scope, if all can."""
        copies = {copy.path: [n for n in copy.nodes if n in paths] for copy in stack.copies()}
        homes = [_shared(paths[node] for node in nodes) for nodes in copies.values()]
        around = _shared(homes)
        has_names = len({*homes, around}) > len(homes)
        groups: list[Item] = []
        for (numbered, nodes), home in zip(copies.items(), homes, strict=True):
            path = home[-1] if has_names else numbered
            self._taken.add(path)
            placed = [(paths[node][len(home) :], self._items(node)) for node in nodes]
            groups.append(Group("copy", path, self._nested(placed, path)))
        return around, [Group("repeat", stack.title, groups)]

    def _nested(self, placed: Iterable[tuple[Prefixes, list[Item]]], path: str) -> list[Item]:
        root = Group("scope", path, [])
        named: dict[str, Group] = {}
        for within, items in placed:
            home = root
            for prefix in within:
                if prefix not in named:
                    named[prefix] = Group("scope", prefix, [])
                    home.members.append(named[prefix])
                home = named[prefix]
            home.members += items
        if not self._flat:
            for group in (*reversed(named.values()), root):
                group.members = _divided(group.members, group.path)
        return root.members


def _tears(stack: Stack, paths: Mapping[Node, Prefixes], sizes: Counter[str]) -> bool:
    """Whether much of it is small shares of name scopes, which then tell a reader more."""
    own = [paths[node] for node in stack.nodes if node in paths]
    depth = len(_shared(own))
    taken = Counter(within[depth] for within in own if len(within) > depth)
    return 4 * sum(n for prefix, n in taken.items() if 2 * n < sizes[prefix]) > len(own)


def _shared(paths: Iterable[Prefixes]) -> Prefixes:
    levels = zip(*set(paths), strict=False)
    return tuple(level[0] for level in levels if len(set(level)) == 1)


def _divided(members: list[Item], path: str) -> list[Item]:
    """At most `_WIDEST` items: the loose nodes between groups are bundled, or else everything."""
    if len(members) <= _WIDEST:
        return members
    runs: list[list[Item]] = []
    for grouped, items in groupby(members, lambda member: isinstance(member, Group)):
        run = list(items)
        runs += [[item] for item in run] if grouped or len(run) < 3 else [run]
    if not 1 < len(runs) <= _WIDEST:
        runs = _cut(members)
    divided: list[Item] = []
    number = 0
    for run in runs:
        number += len(run) > 1
        inner = f"{path}{'/' * bool(path)}#{number}"
        divided.append(Group("part", inner, _divided(run, inner)) if len(run) > 1 else run[0])
    return divided


def _cut(members: list[Item]) -> list[list[Item]]:
    """Runs of about one length, parted where the fewest tensors cross."""
    place = {node: index for index, member in enumerate(members) for node in _nodes(member)}
    steps = [0] * (len(members) + 1)
    for node, start in place.items():
        for tensor in scopes.present(node._outputs):
            end = max((place.get(user, start) for user in tensor._uses), default=start)
            if end > start:
                steps[start + 1] += 1
                steps[end + 1] -= 1
    crossing = list(accumulate(steps))
    parts = min(max(math.ceil(len(members) / _PART), 2), _MOST_PARTS)
    slack = len(members) // parts // 4
    cuts = [
        min((crossing[i], abs(i - even), i) for i in range(even - slack, even + slack + 1))[2]
        for even in (len(members) * part // parts for part in range(1, parts))
    ]
    return [members[start:end] for start, end in pairwise([0, *cuts, len(members)])]


def pieces(root: Group) -> list[Group]:
    """The root's members, in sets that no tensor joins."""
    import networkx

    place = {node: index for index, member in enumerate(root.members) for node in _nodes(member)}
    joined: networkx.Graph[int] = networkx.Graph()
    joined.add_nodes_from(place.values())
    for node, index in place.items():
        near = [node._graph._owner, *(tensor._producer for tensor in scopes.reads(node))]
        joined.add_edges_from((index, place[other]) for other in near if other in place)
    found = sorted(map(sorted, networkx.connected_components(joined)))
    return [Group("scope", root.path, [root.members[i] for i in piece]) for piece in found]


def opened(root: Group, limit: int | None) -> set[Group]:
    """Every group, if the nodes fit `limit`. Else those that would hide most of the picture."""
    if limit is None or len(root.nodes) <= limit:
        return set(root.walk())
    found, waiting, boxes = {root}, root.groups, len(root.members)
    while waiting := [group for group in waiting if group.kind != "repeat"]:
        # Twins, such as an If's branches, have one size: they open together or not at all.
        size = max(len(group.nodes) for group in waiting)
        batch = [group for group in waiting if len(group.nodes) == size]
        more = sum(len(group.members) - 1 for group in batch)
        named = all(group.kind != "part" for group in batch) and not any(
            len(group.members) == sum(inner.kind == "part" for inner in group.groups)
            for group in batch
        )
        worthwhile = named and size > len(root.nodes) / 4 and boxes + more <= limit * 0.4
        if len(waiting) >= _ENOUGH_GROUPS:  # Those tell the story, unless one hides the layers.
            repeats = (inner for inner in batch[0].walk() if inner.kind == "repeat")
            worthwhile &= any(len(inner.nodes) > len(root.nodes) / 2 for inner in repeats)
        if more and boxes > 1 and not worthwhile:
            break
        found.update(batch)
        waiting = [group for group in waiting if group not in found]
        waiting += [inner for group in batch for inner in group.groups]
        boxes += more
    while lone := [group for group in waiting if len(group.nodes) == 1]:
        found.update(lone)
        waiting = [inner for group in lone for inner in group.groups]
    return found
