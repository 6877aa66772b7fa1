"""Types across a call of a local function, whose nodes are inferred anew for each set of inputs."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar, copy_context
from typing import TYPE_CHECKING

from graphedit import limits
from graphedit.core.infer.walk import Walk
from graphedit.core.ir import order, scopes
from graphedit.ops import facts
from graphedit.ops.apply import Outcome
from graphedit.ops.facts import UNKNOWN
from graphedit.symbolic import Expr

if TYPE_CHECKING:
    from onnx import NodeProto

    from graphedit.core.infer.operators import Given
    from graphedit.core.infer.walk import Infer
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.symbolic import Size

_entered: ContextVar[tuple[Graph, ...]] = ContextVar("entered", default=())


def outcome(function: Graph, call: NodeProto, given: Given, count: int, infer: Infer) -> Outcome:
    entered = _entered.get()
    if function in entered or len(entered) > limits.NESTING:
        return Outcome((UNKNOWN,) * count)
    defaults = getattr(function._proto, "attribute_proto", ())
    walk = Walk({a.name: a for a in (*defaults, *call.attribute)}, infer)
    context = copy_context()  # So that there is nothing to reset, even after an interrupt.
    context.run(_entered.set, (*entered, function))
    results = context.run(walk.through, function, given)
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
