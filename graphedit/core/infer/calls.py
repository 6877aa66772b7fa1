"""Types across a call of a local function, whose nodes are inferred anew for each set of inputs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING

from graphedit import limits
from graphedit.core.infer import control_flow
from graphedit.core.infer.labels import labelled
from graphedit.core.ir import order, scopes
from graphedit.ops import facts
from graphedit.ops.apply import Outcome
from graphedit.ops.facts import UNKNOWN, Fact
from graphedit.storage import wire
from graphedit.symbolic import Expr

if TYPE_CHECKING:
    from onnx import AttributeProto, NodeProto

    from graphedit.core.infer.operators import Given, Inferred
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.symbolic import Size
    from graphedit.symbolic.conditions import Condition
    from graphedit.tensor import Tensor

    Infer = Callable[[Node, NodeProto, Given, Sequence[object]], Inferred]

_entered: ContextVar[tuple[Graph, ...]] = ContextVar("entered", default=())


def outcome(function: Graph, call: NodeProto, given: Given, count: int, infer: Infer) -> Outcome:
    entered = _entered.get()
    if function in entered or len(entered) > limits.NESTING:
        return Outcome((UNKNOWN,) * count)
    defaults = getattr(function._proto, "attribute_proto", ())
    walk = _Walk({a.name: a for a in (*defaults, *call.attribute)}, infer)
    token = _entered.set((*entered, function))
    try:
        results = walk.through(function, given)
    finally:
        _entered.reset(token)
    sizes = (s for fact in given if fact for s in (*(fact.dims or ()), *(fact.values or ())))
    known = {leaf for size in sizes if isinstance(size, Expr) for leaf in size.leaves}

    def outside(size: Size | None) -> Size | None:
        """A label made inside would be the same for every call."""
        return None if isinstance(size, Expr) and not known.issuperset(size.leaves) else size

    outputs = [
        fact
        if fact.other
        else facts.map_dims(fact, outside)._replace(
            values=fact.values and tuple(map(outside, fact.values))
        )
        for fact in (*results, *[UNKNOWN] * count)[:count]
    ]
    conditions = tuple(c for c in walk.conditions if known.issuperset(c.leaves))
    return Outcome(tuple(outputs), conditions, tuple(walk.presumed), was_cautious=True)


class _Walk:
    def __init__(self, attributes: dict[str, AttributeProto], infer: Infer) -> None:
        self.attributes, self.infer = attributes, infer
        # An input that the call omits is None.
        self.known: dict[Tensor, Fact | None] = {}
        self.conditions: list[Condition] = []
        self.presumed: list[Expr] = []

    def fact(self, tensor: Tensor | None) -> Fact | None:
        if tensor is None or tensor in self.known:
            return None if tensor is None else self.known[tensor]
        return UNKNOWN if tensor._weight is None else facts.from_constant(tensor._weight.proto)

    def through(self, scope: Graph, given: Sequence[Fact | None]) -> list[Fact]:
        """The facts of the scope's outputs."""
        for index, port in enumerate(scope._inputs):
            self.known[port.tensor] = given[index] if index < len(given) else None
        for node in order.nodes(scope):
            for tensor, fact in zip(node._outputs, self._results(node), strict=False):
                if tensor is not None:
                    self.known[tensor] = labelled(fact, tensor)
        return [self.fact(port.tensor) or UNKNOWN for port in scope._outputs]

    def _results(self, node: Node) -> Sequence[Fact]:
        given, proto = tuple(map(self.fact, node._inputs)), self._bound(node._proto)
        if not node._bodies:
            found = self.infer(node, proto, given, node._outputs).outcome
            self.presumed += found.presumed
            if node._graph._owner is None:
                self.conditions += found.conditions
            return found.outputs
        if proto is not node._proto:
            return (UNKNOWN,) * len(node._outputs)
        returned = [
            self.through(
                body,
                [
                    labelled(control_flow.body_input(node, index, given), port.tensor)
                    for index, port in enumerate(body._inputs)
                ],
            )
            for body in scopes.bodies(node)
        ]
        return control_flow.outputs(node, given, returned)

    def _bound(self, proto: NodeProto) -> NodeProto:
        """With the call's values for the attributes that refer to them."""
        if not any(attribute.ref_attr_name for attribute in proto.attribute):
            return proto
        bound = wire.clone(proto, "attribute")
        for attribute in proto.attribute:
            source = attribute.ref_attr_name
            if not source or source in self.attributes:
                bound.attribute.append(self.attributes[source] if source else attribute)
                bound.attribute[-1].name = attribute.name
        return bound


def called_functions(nodes: Sequence[Node]) -> list[Graph]:
    """The local functions that these nodes call, directly or not."""
    found: dict[Graph, None] = {}
    pending = list(nodes)
    while pending:
        function = scopes.callee(pending.pop())
        if function is not None and function not in found:
            found[function] = None
            pending += order.walk(function)
    return list(found)
