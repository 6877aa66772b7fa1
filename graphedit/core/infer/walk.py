"""Inferring a scope from facts that are given for its inputs, apart from what its tensors hold."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from graphedit.core.infer import control_flow
from graphedit.core.infer.labels import labelled
from graphedit.core.ir import attributes, order, scopes
from graphedit.ops import facts
from graphedit.ops.facts import UNKNOWN, Fact
from graphedit.storage import wire
from graphedit.symbolic import Expr

if TYPE_CHECKING:
    from onnx import AttributeProto, NodeProto

    from graphedit.core.infer.operators import Given, Inferred
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.symbolic.conditions import Condition
    from graphedit.tensor import Tensor

    Infer = Callable[[Node, NodeProto, Given, Sequence[object]], Inferred]


class Walk:
    """`attributes` are those of the call, for a function. Declarations count for nothing."""

    def __init__(self, attributes: dict[str, AttributeProto], infer: Infer) -> None:
        self.attributes, self.infer = attributes, infer
        # An input that the call omits is None.
        self.known: dict[Tensor, Fact | None] = {}
        self.conditions: list[Condition] = []
        self.presumed: list[Expr] = []
        self.cannot_run = False

    def fact(self, tensor: Tensor | None) -> Fact | None:
        if tensor is None or tensor in self.known:
            return None if tensor is None else self.known[tensor]
        if tensor._weight is None:
            return UNKNOWN
        return self.known.setdefault(tensor, facts.from_constant(tensor._weight.proto))

    def through(self, scope: Graph, given: Sequence[Fact | None]) -> list[Fact]:
        """The facts of the scope's outputs."""
        for index, port in enumerate(scope._inputs):
            self.known[port.tensor] = given[index] if index < len(given) else None
        for node in order.nodes(scope):
            self.visit(node)
        return [self.fact(port.tensor) or UNKNOWN for port in scope._outputs]

    def visit(self, node: Node) -> None:
        for tensor, fact in zip(node._outputs, self._results(node), strict=False):
            if tensor is not None:
                self.known[tensor] = labelled(fact, tensor)

    def _results(self, node: Node) -> Sequence[Fact]:
        given, proto = tuple(map(self.fact, node._inputs)), self._bound(node)
        if not node._bodies:
            found = self.infer(node, proto, given, node._outputs).outcome
            self.presumed += found.presumed
            if node._graph._owner is None:
                self.conditions += found.conditions
                self.cannot_run |= found.cannot_run
            return found.outputs
        if proto is not node._proto and node._op_type != "Scan":
            return (UNKNOWN,) * len(node._outputs)
        returned = [
            self.through(
                body,
                [
                    labelled(control_flow.body_input(node, proto, index, given), port.tensor)
                    for index, port in enumerate(body._inputs)
                ],
            )
            for body in scopes.bodies(node)
        ]
        return control_flow.outputs(node, proto, given, returned)

    def _bound(self, node: Node) -> NodeProto:
        """With the call's values for the attributes that refer to them."""
        proto = node._proto
        if not node._graph._doc.functions or not attributes.has_reference(proto):
            return proto
        bound = wire.clone(proto, "attribute")
        for attribute in proto.attribute:
            source = attribute.ref_attr_name
            if not source or source in self.attributes:
                bound.attribute.append(self.attributes[source] if source else attribute)
                bound.attribute[-1].name = attribute.name
        return bound
