"""Control flow whose course is known before the model runs."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.check import dump
from graphedit.core.infer import control_flow, inference
from graphedit.core.ir import reading, scopes
from graphedit.core.mutate import graft
from graphedit.edits.replace import is_standard
from graphedit.ops import facts
from graphedit.passes.common import replacing
from graphedit.passes.steps import Step, at
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


def _number(tensor: Tensor | None) -> int | None:
    """Its one element, if inference proves it."""
    values = facts.integers(inference.proved(tensor).values) if tensor else None
    return values[0] if values and len(values) == 1 else None


@at("If")
def _decided_if(node: Node) -> None:
    condition = _number(node.inputs[0])
    if condition is not None and not control_flow.misfit(node):
        node.inline("then_branch" if condition else "else_branch")


def _is_used(tensor: Tensor | None) -> bool:
    return tensor is not None and scopes.is_used(tensor)


def _can_run_once(body: Graph) -> bool:
    """onnxruntime gives the counter and the condition the rank that the body declares."""
    ports = reading.input_ports(body)
    shapes = (facts.from_type(p.declaration.proto.type).dims for p in ports[:2] if _is_used(p[0]))
    has_defaults = any(reading.is_initializer(port.tensor) for port in ports)
    return not has_defaults and all(shape == () for shape in shapes)


def _run_once(node: Node, body: Graph) -> None:
    scope, starts, proto = node.graph, node.inputs[2:], dump.graph_proto(body)
    firsts = zip(body.inputs, (np.array(0, np.int64), np.array(True)), strict=False)
    with replacing(node) as replacement:
        if not is_standard(node):
            replacement.before_losing_bodies()
        given = [scope.constant(value) if _is_used(t) else None for t, value in firsts]
        known = dict(zip((text(i.name) for i in proto.input), [*given, *starts], strict=True))
        graft.attach(node, reading.node_proto(node), {})
        del proto.output[0]
        results = graft.Graft(scope, known).contents(proto)
        scanned = zip(node.outputs[len(starts) :], results[len(starts) :], strict=True)
        stacked = [scope.op.Unsqueeze(t, axes=[0]) if _is_used(old) else None for old, t in scanned]
        replacement.finish([*results[: len(starts)], *stacked])


@at("Loop")
def _short_loop(node: Node) -> None:
    """After no turn, the shape of what a Loop stacks is each runtime's own choice."""
    (limit, condition), starts = [*node.inputs, None, None][:2], node.inputs[2:]
    turns, begins = _number(limit), _number(condition) if condition else 1
    is_idle = begins == 0 or (turns is not None and turns <= 0)
    if not (is_idle or turns == begins == 1) or control_flow.misfit(node):
        return
    body = node.subgraphs["body"]
    carried = [*starts, *body.inputs[2:], *node.outputs[: len(starts)]]
    if len(node.outputs) < len(starts) or not all(t and t.dtype is not None for t in carried):
        return
    if is_idle and not any(map(_is_used, node.outputs[len(starts) :])):
        with replacing(node) as replacement:
            replacement.finish(starts)
    elif not is_idle and _can_run_once(body):
        _run_once(node, body)


INLINE_CONSTANT_IFS = Step("inline_constant_ifs", _decided_if, _short_loop)
