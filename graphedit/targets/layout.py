"""What `layout="nchw"` has against a model, and how `fit` brings that layout about."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from graphedit import passes
from graphedit.core.ir import constants, order, reading, scopes
from graphedit.core.mutate.editing import group, note, recurring_part, trial
from graphedit.errors import EditError
from graphedit.ops import Trait
from graphedit.passes.layout.channels.operators.linear import is_layer
from graphedit.passes.layout.channels.passes import LAYOUT_NODES
from graphedit.passes.layout.channels.propagation import FIRST_FOR_EINSUM
from graphedit.passes.layout.channels.windows import WINDOWS, spatial_rank
from graphedit.rewrite.rules import require
from graphedit.targets.legality import Cause
from graphedit.targets.opset import step_across

if TYPE_CHECKING:
    from graphedit import Graph, Node, Target

# Lowers what `channels_first` has made, and raises if the model fits less well than before.
Settle = Callable[[], object]


def causes(target: Target, node: Node) -> list[Cause]:
    """All that can be told from the node alone."""
    if target.layout is None:
        return []
    name = node.op_type
    if name in ("MatMul", "Gemm") and is_layer(node):
        reason = f"{name} has constant weights, and {target.name} applies those by Conv."
        return [Cause("layout", f"{name}: must be a Conv", reason)]
    if scopes.is_op(node, *WINDOWS) and (rank := spatial_rank(node)) != 2:
        kind = "not proved to be 2-D" if rank is None else f"{rank}-D"
        reason = f"{name} is {kind}, and {target.name} convolves and pools in 2-D."
        return [Cause("layout", f"{name}: must be 2-D", reason)]
    return []


def needless_cause(target: Target, node: Node) -> Cause:
    reason = (
        f"{node.op_type} lies between two Convs, where {target.name} needs no change of layout."
    )
    return Cause("layout", f"{node.op_type}: between two Convs", reason)


def _takes_einsum(target: Target) -> bool:
    """With it, the Softmax is over the channels."""
    limits = target.limits
    is_limited = "axis" in limits.get("Softmax", ()) or "equation" in limits.get("Einsum", ())
    is_listed = target.ops is None or "Einsum" in target.ops
    return is_listed and not is_limited and (target.opset or FIRST_FOR_EINSUM) >= FIRST_FOR_EINSUM


def is_due(graph: Graph, target: Target) -> bool:
    """Whether there are nodes that have to become 2-D Convs and pools."""
    return target.layout is not None and any(causes(target, node) for node in order.walk(graph))


def make_room(graph: Graph, target: Target) -> None:
    """Inside a step: raise the opset to one that has what attention needs."""
    if _takes_einsum(target) and graph.opset < FIRST_FOR_EINSUM and graph.find("Softmax"):
        label = f"convert_opset {FIRST_FOR_EINSUM}"
        with suppress(EditError), recurring_part(graph, label), group(graph, label):
            step_across(graph, FIRST_FOR_EINSUM)
            note(graph, f"The opset rose to {FIRST_FOR_EINSUM}, where Softmax takes any axis.")


def arrange(graph: Graph, target: Target) -> None:
    """Inside a step."""
    with recurring_part(graph, "channels_first"):
        passes.channels_first(graph, einsum=_takes_einsum(target))


def _reached(nodes: list[Node], neighbours: Callable[[Node], Iterable[Node | None]]) -> set[Node]:
    """Those that values reach from a Conv, or the other way, for nodes in that order."""
    found: set[Node] = set()
    for node in nodes:
        is_conv = scopes.is_op(node, *WINDOWS) and "Conv" in node.op_type
        passes_values = not constants.entry_of(node).has(Trait.READS_SHAPE)
        if is_conv or (passes_values and not found.isdisjoint(neighbours(node))):
            found.add(node)
    return found


def _between_convs(graph: Graph) -> list[Node]:
    def makers(node: Node) -> list[Node | None]:
        return [tensor.producer for tensor in scopes.reads(node)]

    def readers(node: Node) -> list[Node]:
        return [reader for t in scopes.present(node.outputs) for reader in reading.uses(t)]

    nodes = order.walk(graph)
    inside = _reached(nodes, makers) & _reached(nodes[::-1], readers)
    return [node for node in graph.find(LAYOUT_NODES) if node in inside]


def improve(graph: Graph, target: Target, settle: Settle) -> bool:
    """Inside a step: arrange and lower again, if fewer layout nodes are left after both.

    A lowering may bring layout nodes that can go, or put back the very ones that went.
    """
    if target.layout is None or not (before := len(graph.find(LAYOUT_NODES))):
        return False
    with suppress(EditError), group(graph, "channels_first"):
        arrange(graph, target)
        require(len(graph.find(LAYOUT_NODES)) < before)
        settle()
        require(len(graph.find(LAYOUT_NODES)) < before)
        return True
    return False


def needless(graph: Graph, target: Target, settle: Settle | None) -> list[Node]:
    """The layout nodes between two Convs that `channels_first` would remove. It changes nothing.

    With `settle`, those that would also stay away once the rest is lowered.
    """
    if target.layout is None or not (nodes := _between_convs(graph)):
        return []
    names = [(node, node.op_type, node.output.name) for node in nodes]
    with suppress(EditError), trial(graph):
        if settle is None:
            arrange(graph, target)
        elif not improve(graph, target, settle):
            return []
        left = {(node.op_type, node.output.name) for node in graph.find(LAYOUT_NODES)}
        return [node for node, *made in names if node.is_removed and tuple(made) not in left]
    return []
