"""Copying a node's bodies into its own scope."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphedit.core.check import dump
from graphedit.core.infer import control_flow
from graphedit.core.ir import reading, scopes
from graphedit.core.ir.load import weights_of
from graphedit.core.mutate import graft
from graphedit.rewrite.rules import require
from graphedit.storage.wire import text
from graphedit.targets.lowerings.control.known import Known
from graphedit.targets.lowerings.operands import afford

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


def taken_from(node: Node) -> dict[str, Body]:
    """The node loses its bodies, which frees their names for the copies."""
    problem = control_flow.misfit(node)
    require(problem is None, str(problem))
    bodies = {name: Body(node, body) for name, body in node.subgraphs.items()}
    graft.attach(node, reading.node_proto(node), {})
    return bodies


def new_input(body: Graph, dtype: Any, rank: int | None) -> Tensor:
    shape = None if rank is None else [None] * rank
    return body.add_input(scopes.fresh_tensor_name(body, "step"), dtype, shape)


def _unrolled_count(body: Graph) -> int:
    """Its nodes, with those of inner loops as often as they surely run."""
    total = 0
    for node in body.nodes:
        turns = sure_turns(node) if scopes.is_op(node, "Loop") else None
        inner = sum(map(_unrolled_count, node.subgraphs.values()))
        total += (node.op_type != "Constant") + inner * (1 if turns is None else turns)
    return total


def is_whole(loop: Node) -> bool:
    """Whether it and its body have an input and an output for all that it carries."""
    has_ports = 0 <= len(loop.inputs) - 2 <= len(loop.outputs) and None not in loop.inputs[2:]
    return has_ports and "body" in loop.subgraphs and not control_flow.misfit(loop)


def sure_turns(loop: Node) -> int | None:
    """Its trip count, if that is known and no condition can end it sooner."""
    if not is_whole(loop):
        return None
    known, body = Known(), loop.subgraphs["body"]
    limit, condition = loop.inputs[:2]
    if condition is not None and not known.number(condition):
        return None
    goes_on = body.outputs[0]
    while (maker := goes_on.producer) is not None and scopes.is_op(maker, "Identity"):
        goes_on = maker.inputs[0]
    turns = known.number(limit) if goes_on is body.inputs[1] or known.number(goes_on) else None
    return None if turns is None else max(turns, 0)


class Body:
    """All its copies share its constants."""

    def __init__(self, owner: Node, body: Graph) -> None:
        has_defaults = any(
            reading.is_initializer(port.tensor) for port in reading.input_ports(body)
        )
        require(not has_defaults, "an input of its body has a default")
        self._scope, self._name = owner.graph, owner.name or owner.op_type
        self._proto, self._count = dump.graph_proto(body), _unrolled_count(body)
        self._constants: dict[str, Tensor | None] | None = None

    def afford(self, copies: int, more_each: int = 0) -> None:
        afford(nodes=copies * max(self._count + more_each, 1))

    def _shared_constants(self) -> dict[str, Tensor | None]:
        if self._constants is None:
            proto, copier = self._proto, graft.Graft(self._scope)
            for weight in weights_of(proto):
                copier.constant(weight)
            held = [
                i for i, n in enumerate(proto.node) if (n.domain, n.op_type) == ("", "Constant")
            ]
            for index in reversed(held):
                copier.node(proto.node.pop(index))
            # What is declared may suit only some turns.
            for field in ("initializer", "sparse_initializer", "value_info"):
                proto.ClearField(field)
            self._constants = dict(copier.known)
        return self._constants

    def once(self) -> list[Tensor]:
        """The outputs of the only copy of a branch, which keeps its names."""
        return graft.Graft(self._scope).contents(self._proto)

    def inside(self, body: Graph, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The outputs of the only copy, which goes into another body."""
        return graft.Graft(body, self._bound(inputs)).contents(self._proto)

    def _bound(self, inputs: Sequence[Any]) -> dict[str, Any]:
        return dict(zip((text(info.name) for info in self._proto.input), inputs, strict=True))

    def copy(self, turn: int, inputs: Sequence[Any]) -> list[Tensor]:
        """The outputs of a copy that reads these."""
        known = {**self._shared_constants(), **self._bound(inputs)}
        return graft.Graft(self._scope, known, f"{self._name}/{turn}/").contents(self._proto)
