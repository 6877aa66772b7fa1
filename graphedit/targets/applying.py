"""Carrying out one lowering at one node, and folding what comes out constant."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit import limits
from graphedit.core.infer import inference
from graphedit.core.ir import reading, scopes
from graphedit.core.ir.state import NodeState
from graphedit.core.mutate import build, wiring
from graphedit.core.mutate.editing import edit
from graphedit.edits.replace import Replacement, is_standard
from graphedit.errors import RunError
from graphedit.ops import facts
from graphedit.passes.cleanup.constants import computing, storing
from graphedit.passes.common import SMALL_BYTES, byte_count, is_built_in, replacing
from graphedit.rewrite.rules import require
from graphedit.storage import arrays
from graphedit.targets.lowerings.registry import Lowering
from graphedit.transforms.quantized import mending, units

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

_MOST_FOLDED_MAKERS = 200


def mark(graph: Graph) -> int:
    """Where the open step stands."""
    return len(reading.document(graph).journal.records)


def added_since(graph: Graph, start: int) -> list[Node]:
    return mending.fresh_since(graph, start)


def touched_since(graph: Graph, start: int) -> set[Node]:
    """The nodes that were added, changed or removed."""
    records = reading.document(graph).journal.records[start:]
    return {record[1] for record in records if _is_node(record[1])}


def _is_node(subject: object) -> bool:
    return isinstance(subject, NodeState)


def drop_unused_makers(tensors: list[Tensor]) -> None:
    makers = [tensor.producer for tensor in tensors if not reading.is_removed(tensor)]
    wiring.drop_if_dead(makers, upstream=True)


def _as_result(old: Tensor | None, given: Any) -> Tensor | None:
    if old is None or given is None:
        require(old is None or not scopes.is_used(old), f"its output {old and old.name!r} is used")
        return None
    if build.is_reference(given) or not old.is_output:
        return build.in_place_of(old, given)
    result: Tensor = old.graph.op.Constant(value=np.asarray(given, old.dtype))
    return result


def results_of(lowering: Lowering, replacement: Replacement) -> list[Tensor | None]:
    """Builds what is to stand for each output of the node that is being replaced."""
    node = replacement.node
    if node.subgraphs and not is_standard(node):
        replacement.before_losing_bodies()
    built = lowering.build(node.graph.op, node)
    given = list(built) if isinstance(built, tuple | list) else [built]
    given += [None] * (len(node.outputs) - len(given))
    return list(map(_as_result, node.outputs, given))


def apply(lowering: Lowering, node: Node) -> None:
    """Inside a step, which has to be rolled back if this raises."""
    scope, read = node.graph, scopes.reads(node)
    for tensor in scopes.present(node.inputs):
        is_typed = inference.fact(tensor).is_typed
        require(is_typed, f"the element type of {tensor.name!r} is not known")
    start, is_quantized = mark(scope), any(map(units.dequantizer_of, read))
    with replacing(node) as replacement:
        results = results_of(lowering, replacement)
        kept = {t.producer for t in (*results, *node.outputs) if t is not None}
        spare = [each for each in added_since(scope, start) if each not in kept]
        replacement.finish(results)
    wiring.drop_if_dead([each for each in spare if not reading.is_removed(each)], upstream=True)
    for each in added_since(scope, start):
        if not reading.is_removed(each):
            fold(each, SMALL_BYTES)
    if is_quantized:
        with edit(scope, "lay weights out"):
            mending.lay_out_weights(added_since(scope, start))
    drop_unused_makers(list(read))


def _inferred_value(node: Node) -> Any:
    """Of a node that computes with sizes which are all numbers."""
    if len(node.outputs) != 1 or node.outputs[0] is None:
        return None
    fact = inference.proved(node.output)
    values, sizes = facts.integers(fact.values), facts.integers(fact.dims)
    if values is None or sizes is None:
        return None
    return np.array(values, arrays.numpy_dtype(fact.elem)).reshape(sizes)


def _computed_values(node: Node, growth: int) -> list[Any] | None:
    inputs = scopes.present(node.inputs)
    if not all(t.is_constant for t in inputs) or not computing.is_ready(node, ()):
        return None
    allowed = growth + sum(map(byte_count, inputs))
    if sum(map(byte_count, scopes.present(node.outputs))) > allowed:
        return None
    try:
        values = node.evaluate()
    except RunError:
        return None
    are_arrays = all(value is None or isinstance(value, np.ndarray) for value in values)
    return (
        values if are_arrays and sum(v.nbytes for v in values if v is not None) <= allowed else None
    )


def fold(node: Node, growth: int | None = None) -> bool:
    """Put its values in its place, if they are known and at most `growth` bytes past its inputs."""
    if node.op_type == "Constant" or not is_built_in(node) or not storing.can_hold_results(node):
        return False
    values = _computed_values(node, limits.LOWERED_BYTES if growth is None else growth)
    if values is None and (value := _inferred_value(node)) is not None:
        values = [value]
    if values is None:
        return False
    read = scopes.present(node.inputs)
    storing.store(node, values)
    drop_unused_makers(read)
    return True


def is_known(node: Node, known: Collection[Node]) -> bool:
    """Whether its values follow from constants, fixed sizes and the values of `known` nodes."""
    if node.op_type == "Constant" or not is_built_in(node):
        return False
    return computing.is_ready(node, known) or _inferred_value(node) is not None


def fold_operands(node: Node) -> None:
    """Make constants of those of its inputs that are known before the model runs."""
    for tensor in scopes.present(node.inputs):
        if not reading.is_removed(tensor):
            for maker in scopes.in_order(_known_makers(tensor)):
                if not reading.is_removed(maker):
                    fold(maker)


def _known_makers(tensor: Tensor) -> set[Node]:
    """The nodes that make it, if nothing but constants and fixed sizes goes into them."""
    pending, found = [tensor], set["Node"]()
    while pending:
        maker = (tensor := pending.pop()).producer
        if tensor.is_constant or maker in found:
            continue
        if maker is None or len(found) > _MOST_FOLDED_MAKERS or not is_built_in(maker):
            return set()
        found.add(maker)
        if _inferred_value(maker) is None:
            pending += scopes.reads(maker)
    return found
