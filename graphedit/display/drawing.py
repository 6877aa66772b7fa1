"""Pictures of a graph, of the surroundings of a node, and of a selection."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from graphedit.core.ir import order, scopes
from graphedit.display.card import count, plain
from graphedit.display.graphviz import graphviz
from graphedit.display.outline import Group, opened, outline, pieces
from graphedit.display.picture import Picture
from graphedit.display.scene import Scene, is_inlined
from graphedit.display.sketch import Sketch
from graphedit.errors import EditError, NotFoundError, suggestion

if TYPE_CHECKING:
    from graphedit.edits.selection import Selection
    from graphedit.graph import Graph
    from graphedit.node import Node

LIMIT = 60


def prepare(limit: int | None, *graphs: Graph) -> None:
    """Refuse what cannot be drawn, before any work is done."""
    graphviz()
    if limit is not None and limit < 1:
        raise EditError(f"limit is {limit}. Give a number of nodes from 1 up, or None for all.")
    for graph in graphs:
        graph._doc.require_open()
        if not graph._alive:
            raise EditError("This body or function was removed. undo() that edit to draw it.")


def _drawn(nodes: Iterable[Node]) -> list[Node]:
    return [node for node in nodes if not is_inlined(node)]


def _inside(node: Node) -> list[Node]:
    return _drawn(inner for body in scopes.bodies(node) for inner in order.walk(body))


def _at(root: Group, scope: str) -> Group:
    groups = list(root.walk())[1:]
    found: list[Group] = []
    for group in groups:
        fits = group.path.strip("/") == scope.strip("/")
        if fits and not any(group in other.walk() for other in found):
            found.append(group)
    if not found:
        near = suggestion(scope, dict.fromkeys(group.path for group in groups))
        raise NotFoundError(f"No scope is named {scope!r}.{near or ' This graph has none.'}")
    return Group("scope", scope, list(found))


def _picture(
    root: Group, panels: list[Group], limit: int | None, whole: Graph | None = None
) -> Picture:
    sketch, unfolded = Sketch(), opened(root, limit)
    folded: list[Group] = []
    for panel in panels:
        scene = Scene(sketch, whole=whole)
        scene.draw(panel, unfolded)
        folded += scene.folded
        sketch.end_panel()
    summary = count(len(root.nodes), "node") + f" in {plain(root.path)}" * bool(root.path)
    caption = "" if root.nodes else "No nodes."
    if folded:
        largest = max(folded, key=lambda group: len(group.nodes))
        summary += f", with {count(len(folded), 'group')} folded"
        caption = f"Open a box with draw({largest.path!r}). Counts leave out Constant nodes."
    return sketch.picture(summary, caption, columns=3)


def draw_graph(graph: Graph, scope: str | None = None, *, limit: int | None = LIMIT) -> Picture:
    """A picture of the graph, with its weights inside their nodes. Needs `graphedit[draw]`.

    Past `limit` nodes it folds into a box for each name scope or body, or else into numbered
    parts. Give a box's title as `scope` to open it: `"/encoder/layer.0"`, say, or `"#2"`.
    `limit=None` folds nothing, which is slow for thousands of nodes.

    >>> g = ge.example()
    >>> _ = g.find("MatMul").rename(lambda node: f"/products/{node.name}")
    >>> g.draw("/products")
    <Picture of 8 nodes in /products>
    """
    prepare(limit, graph)
    root = outline(_drawn(order.walk(graph)), graph)
    if scope is None or not scope.strip("/"):
        return _picture(root, [root], limit, graph)
    root = _at(root, scope)
    return _picture(root, [root], limit)


def draw_selection(
    selection: Selection, scope: str | None = None, *, limit: int | None = LIMIT
) -> Picture:
    """A picture of these nodes and their bodies, which folds as `Graph.draw` does.

    >>> ge.example().nodes[-5:].draw()
    <Picture of 5 nodes>
    """
    prepare(limit, selection._graph)
    chosen = dict.fromkeys(map(scopes.live_node, selection))
    read = {tensor._producer for node in chosen for tensor in scopes.reads(node)}
    nodes = [node for node in chosen if node not in read or not is_inlined(node)]
    nodes += [inner for node in chosen for inner in _inside(node)]
    # Scattered nodes would each sit in frames of their own, so scopes serve only to fold.
    flat = not scope and (limit is None or len(nodes) <= limit)
    root = outline(nodes, common_scope(nodes, selection._graph), flat=flat)
    root = _at(root, scope) if scope else root
    return _picture(root, pieces(root), limit)


def common_scope(nodes: Iterable[Node], default: Graph) -> Graph:
    """The innermost scope around all the nodes."""
    homes = list({node._graph: None for node in nodes}) or [default]
    for scope in scopes.chain(homes[0]):
        if all(scopes.encloses(scope, home) for home in homes):
            return scope
    raise EditError("These nodes are of different models or functions. Draw each by itself.")


def before(node: Node) -> list[Node]:
    """The nodes that feed it, less the constants that are drawn inside it."""
    return _drawn(tensor._producer for tensor in scopes.reads(node) if tensor._producer)


def after(node: Node) -> list[Node]:
    """The nodes of its scope that it feeds."""
    users = {user for tensor in scopes.present(node._outputs) for user in scopes.dependents(tensor)}
    return sorted(users, key=scopes.position)


def draw_node(node: Node, depth: int = 2, *, limit: int | None = LIMIT) -> Picture:
    """A picture of the node and its bodies, with what lies up to `depth` steps before and after.

    Of more than `limit` nodes, the nearest are shown.

    >>> ge.example().node("Relu_0").draw(depth=1)
    <Picture of 3 nodes around Relu_0>
    """
    prepare(limit, scopes.live_node(node)._graph)
    if depth < 0:
        raise EditError(f"depth is {depth}. Give a number of steps from 0 up.")
    found = {node: None}
    fronts: dict[Callable[[Node], list[Node]], list[Node]] = {before: [node], after: [node]}
    for _ in range(depth):
        for step, front in fronts.items():
            reached = {near: None for start in front for near in step(start) if near not in found}
            found |= reached
            fronts[step] = list(reached)
        if not any(fronts.values()):
            break
    near = list(found)[:limit]
    top = common_scope(near, node._graph)
    root = outline(near + _inside(node), top, flat=True)
    # Only the node's own bodies may fold, so that the node itself stays in sight.
    own = [group for group in root.walk() if group.body in scopes.bodies(node)]
    crowded = limit is not None and len(root.nodes) > limit
    sketch = Sketch()
    Scene(sketch, focus=node).draw(root, set(root.walk()).difference(own if crowded else ()))
    return sketch.picture(
        f"{count(len(root.nodes), 'node')} around {plain(node._name or node._op_type)}",
        f"The nearest {len(near):,} of {len(found):,} nodes." * (len(near) < len(found)),
    )
