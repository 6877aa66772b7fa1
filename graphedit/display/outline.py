"""Nodes as a tree of name scopes, bodies and numbered parts, and which branches to show open."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from typing import TYPE_CHECKING, Literal, TypeAlias

from graphedit.core.ir import order, scopes
from graphedit.display import words

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node

Item: TypeAlias = "Node | Group"
# A group with more members than this is divided into parts of about `_PART` members.
_WIDEST, _PART, _MOST_PARTS = 24, 40, 12


@dataclass(eq=False)
class Group:
    """`path` is what `Graph.draw` takes to open it."""

    kind: Literal["scope", "body", "part"]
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
    """The prefixes of each name. A stray with none, such as `Cast_7`, goes with its readers."""
    mostly_scoped = 2 * sum("/" in node._name for node in nodes) > len(nodes)
    found: dict[Node, tuple[str, ...]] = {}
    for node in reversed(nodes):
        name = node._name
        found[node] = prefixes(name)
        if mostly_scoped and "/" not in name:
            readers = (n for t in scopes.present(node._outputs) for n in scopes.dependents(t))
            levels = zip(*(found[n] for n in readers if n in found), strict=False)
            found[node] = tuple(level[0] for level in levels if len(set(level)) == 1)
    return found


def outline(nodes: Iterable[Node], top: Graph, *, flat: bool = False) -> Group:
    """The tree of these nodes, which lie in `top` or its bodies. `flat` groups by body alone."""
    chosen = set(nodes)
    entered = {scope for graph in {n._graph for n in chosen} for scope in scopes.chain(graph)}

    def members(graph: Graph, path: str) -> list[Item]:
        present = [
            node
            for node in order.nodes(graph)
            if node in chosen or not entered.isdisjoint(scopes.bodies(node))
        ]
        paths = {} if flat else _name_scopes(present)
        root = Group("scope", path, [])
        named: dict[str, Group] = {}
        for node in present:
            home = root
            for prefix in paths.get(node, ()):
                if prefix not in named:
                    named[prefix] = Group("scope", prefix, [])
                    home.members.append(named[prefix])
                home = named[prefix]
            for name, body in scopes.named_bodies(node).items():
                if body in entered:
                    inner = f"{words.node_name(node)}/{name}"
                    home.members.append(Group("body", inner, members(body, inner), body))
            home.members += [node] * (node in chosen)
        if not flat:
            for group in (*reversed(named.values()), root):
                group.members = _divided(group.members, group.path)
        return root.members

    return Group("scope", "", members(top, ""))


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
    while waiting:
        # Twins, such as an If's branches, have one size: they open together or not at all.
        size = max(len(group.nodes) for group in waiting)
        batch = [group for group in waiting if len(group.nodes) == size]
        more = sum(len(group.members) - 1 for group in batch)
        named = all(group.kind != "part" for group in batch) and not any(
            len(group.members) == sum(inner.kind == "part" for inner in group.groups)
            for group in batch
        )
        worthwhile = named and size > len(root.nodes) / 4 and boxes + more <= limit * 0.4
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
