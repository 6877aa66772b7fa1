"""`fold_constants` on the worklist of `optimize`.

A node is folded at once if its value takes no more room than what goes with it. The others wait
for the end of the sweep, where they are weighed together with their readers.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.core.ir import constants, order, reading, scopes
from graphedit.core.mutate import graft
from graphedit.core.mutate.editing import edit
from graphedit.errors import LoadError, RunError
from graphedit.passes.cleanup.constants import computing, storing
from graphedit.passes.cleanup.constants.chains import Chains
from graphedit.passes.cleanup.folding import give_range_scalars, sizes_read
from graphedit.passes.steps import Step, at
from graphedit.storage import arrays
from graphedit.storage.blobs import LARGE

if TYPE_CHECKING:
    from graphedit import Graph, Node

# Their results may be far larger than their inputs.
_EXPANDING = {"ConstantOfShape", "Expand", "Pad", "Range", "Resize", "Tile"}


def _is_small(node: Node) -> bool:
    """Whether computing it costs less than asking if that is worth it."""
    held = (constants.held(t) for t in node.inputs if t is not None)
    if sum(arrays.element_count(proto.dims) for proto in held if proto) > LARGE // 4:
        return False
    found = computing.static_type(node.outputs[0]) if node.op_type in _EXPANDING else ((), 0)
    return found is not None and found[1] <= LARGE


def _freed_bytes(node: Node) -> int:
    own = (t for t in set(node.inputs) if t and len(reading.uses(t)) == 1 and t.is_constant)
    return sum(storing.constant_bytes(t) for t in own if not storing.is_pinned(t))


def _stored_if_free(node: Node, values: list[Any]) -> bool:
    if list in map(type, values) or not storing.can_hold_results(node):
        return False
    pairs = [(t, v) for t, v in zip(node.outputs, values, strict=True) if t and scopes.is_used(t)]
    size, room = sum(storing.stored_bytes(*pair) for pair in pairs), storing.node_bytes(node)
    if size > room:
        room += _freed_bytes(node)
    tightly = size > room
    if tightly and sum(storing.stored_bytes(*pair, tightly=True) for pair in pairs) > room:
        return False
    storing.store(node, values, tightly=tightly)
    return True


class _Folding:
    op_types = None

    def __init__(self) -> None:
        self.waiting: list[Node] = []
        self.sizes: dict[Node, Any] = {}

    def apply(self, node: Node) -> None:
        if node.op_type in ("Shape", "Size") and (values := sizes_read(node)):
            if any(node.outputs) and not _stored_if_free(node, values):
                self.sizes[node] = values[0]
                self.waiting.append(node)
            return
        if not reading.reads_only_constants(node):
            return
        if not (inputs := node.inputs) or not computing.is_foldable(node) or not any(node.outputs):
            return
        if node.op_type == "Identity" and not storing.is_pinned(node.output):
            node.remove()  # Its readers get the constant itself.
            return
        if _is_small(node):
            try:
                values = computing.quick_values(node, [t and t.value for t in inputs])
            except (LoadError, RunError):
                return
            if values and _stored_if_free(node, values):
                return
        self.waiting.append(node)

    def finish(self, graph: Graph, is_settled: bool) -> None:
        if self.waiting:
            sizes = {n.output: v for n, v in self.sizes.items() if not reading.is_removed(n)}
            with edit(graph, "fold"):
                Chains(self.waiting, sizes).fold(graph, may_grow=is_settled)
        with edit(graph, "fold"):
            for node in order.walk(graph):
                if node.op_type == "Constant":
                    _make_initializer(node)


def _make_initializer(node: Node) -> None:
    """It takes less room, and a runtime does the same as it loads the model."""
    held, outputs = constants.held_by_node(node), node.outputs
    if held is None or held is not arrays.dense_part(held) or len(outputs) != 1 or node.inputs:
        return
    if outputs[0] and storing.takes_an_initializer(outputs[0]) and scopes.is_used(outputs[0]):
        graft.turn_into_initializers(node, [graft.weight_from(held)])


FOLD_CONSTANTS = Step("fold_constants", at("Range")(give_range_scalars), _Folding)
