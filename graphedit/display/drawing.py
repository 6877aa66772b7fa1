"""Pictures of a graph, of the surroundings of a node, and of a selection."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from functools import partial
from typing import TYPE_CHECKING

from graphedit.core.ir import order, scopes
from graphedit.display.atlas import Atlas
from graphedit.display.card import count, plain
from graphedit.display.graphviz import graphviz
from graphedit.display.outline import Group, common_scope, opened, outline, pieces
from graphedit.display.picture import Picture
from graphedit.display.scene import Scene, is_inlined
from graphedit.display.sketch import Sketch, fitted
from graphedit.errors import EditError
from graphedit.structure.sizes import leading_to, shape_arithmetic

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


def _picture(
    root: Group, limit: int | None, hidden: Collection[Node], *, whole: Graph | None = None
) -> Picture:
    return fitted(partial(_sketched, root, limit, hidden, whole))


def _sketched(
    root: Group, limit: int | None, hidden: Collection[Node], whole: Graph | None, sketch: Sketch
) -> Picture:
    summary = count(len(root.nodes), "node") + f" in {plain(root.path)}" * bool(root.path)
    notes = [] if root.nodes else ["No nodes."]
    if root.kind == "repeat" and limit is not None:
        first, second = root.groups[:2]
        notes.append(f"The first of {root.path}. See the next with draw({second.path!r}).")
        root, summary = first, f"{summary}, drawn once"
    elif root.path:
        notes.append(f"In {root.path}.")
    unfolded = opened(root, limit)
    folded: list[Group] = []
    for panel in [root] if whole or root.path else pieces(root):
        scene = Scene(sketch, whole=whole, hidden=hidden)
        scene.draw(panel, unfolded)
        folded += scene.folded
        sketch.end_panel()
    if folded:
        largest = max(folded, key=lambda group: len(group.nodes))
        summary += f", with {count(len(folded), 'group')} folded"
        path = largest.path.rpartition(" ")[0] if largest.kind == "repeat" else largest.path
        notes.append(f"Open a box with draw({path!r}).")
    if leading_to(root.nodes, hidden):
        notes.append("Shape arithmetic is hidden: shapes=True shows it.")
    return sketch.picture(summary, "\n".join(notes), columns=3)


def draw_graph(
    graph: Graph, scope: str | None = None, *, limit: int | None = LIMIT, shapes: bool = False
) -> Picture:
    """A picture of the graph, with its weights inside their nodes. Needs `graphedit[draw]`.

    Past `limit` nodes it folds into a box for each repeat, name scope or body, or else into
    numbered parts. Give a box's title as `scope` to open it: `"layer"`, `"/encoder/layer.0"` or
    `"#2"`. `limit=None` folds nothing, which is slow for thousands of nodes. Shape arithmetic shows
    as the sizes that it computes, unless `shapes=True`.

    >>> g = ge.example()
    >>> _ = g.find("MatMul").rename(lambda node: f"/products/{node.name}")
    >>> g.draw("/products")
    <Picture of 8 nodes in /products>
    """
    prepare(limit, graph)
    hidden = frozenset() if shapes else shape_arithmetic(graph)
    is_whole = scope is None or not scope.strip("/")
    root = Atlas(_drawn(order.walk(graph)), graph, hidden).open(scope or "")
    return _picture(root, limit, hidden.difference(root.nodes), whole=graph if is_whole else None)


def draw_selection(
    selection: Selection,
    scope: str | None = None,
    *,
    limit: int | None = LIMIT,
    shapes: bool = False,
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
    top = common_scope(nodes, selection._graph)
    hidden = frozenset() if shapes else shape_arithmetic(top)
    # What was picked stays, unless another picked node can show its result.
    picked = hidden.intersection(nodes)
    hidden -= picked - leading_to((node for node in nodes if node not in picked), picked)
    shown = [node for node in nodes if node not in hidden]
    # Scattered nodes would each sit in frames of their own, so scopes serve only to fold.
    if not scope and (limit is None or len(shown) <= limit):
        return _picture(outline(shown, top, flat=True), limit, hidden)
    root = Atlas(nodes, top, hidden).open(scope or "")
    return _picture(root, limit, hidden.difference(root.nodes))


def before(node: Node) -> list[Node]:
    """The nodes that feed it, less the constants that are drawn inside it."""
    return _drawn(tensor._producer for tensor in scopes.reads(node) if tensor._producer)


def after(node: Node) -> list[Node]:
    """The nodes of its scope that it feeds."""
    users = {user for tensor in scopes.present(node._outputs) for user in scopes.dependents(tensor)}
    return sorted(users, key=scopes.position)


def draw_node(
    node: Node, depth: int = 2, *, limit: int | None = LIMIT, shapes: bool = False
) -> Picture:
    """A picture of the node and its bodies, with what lies up to `depth` steps before and after.

    Of more than `limit` nodes, the nearest are shown. Shape arithmetic is drawn if the node is
    part of it, or with `shapes=True`.

    >>> ge.example().node("Relu_0").draw(depth=1)
    <Picture of 3 nodes around Relu_0>
    """
    prepare(limit, scopes.live_node(node)._graph)
    if depth < 0:
        raise EditError(f"depth is {depth}. Give a number of steps from 0 up.")
    hidden = frozenset() if shapes else shape_arithmetic(node._graph)
    hidden = frozenset() if node in hidden else hidden
    found = {node: None}
    fronts: dict[Callable[[Node], list[Node]], list[Node]] = {before: [node], after: [node]}
    for _ in range(depth):
        for step, front in fronts.items():
            beside = (near for start in front for near in step(start))
            reached = {near: None for near in beside if near not in found and near not in hidden}
            found |= reached
            fronts[step] = list(reached)
        if not any(fronts.values()):
            break
    near = list(found)[:limit]
    top = common_scope(near, node._graph)
    root = outline(near + [n for n in _inside(node) if n not in hidden], top, flat=True)
    # Only the node's own bodies may fold, so that the node itself stays in sight.
    own = [group for group in root.walk() if group.body in scopes.bodies(node)]
    crowded = limit is not None and len(root.nodes) > limit
    unfolded = set(root.walk()).difference(own if crowded else ())

    def draw(sketch: Sketch) -> Picture:
        Scene(sketch, hidden=hidden, focus=node).draw(root, unfolded)
        return sketch.picture(
            f"{count(len(root.nodes), 'node')} around {plain(node._name or node._op_type)}",
            f"The nearest {len(near):,} of {len(found):,} nodes." * (len(near) < len(found)),
        )

    return fitted(draw)
