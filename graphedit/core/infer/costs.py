"""Multiply-adds and live bytes along a walk through a model, its bodies and its calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from onnx import TensorProto

from graphedit import limits
from graphedit.core.infer import control_flow, operators
from graphedit.core.infer.labels import labelled
from graphedit.core.infer.walk import Walk
from graphedit.core.ir import constants, order, scopes
from graphedit.ops import Kind, Trait, facts
from graphedit.ops.apply import attempt
from graphedit.ops.facts import UNKNOWN, Fact
from graphedit.storage import arrays
from graphedit.symbolic import Size, maximum

if TYPE_CHECKING:
    from onnx import AttributeProto

    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

Given = Sequence[Fact | None]
CANNOT_RUN = "it cannot run at these sizes"
EITHER_BRANCH = "which branch is dearer depends on the sizes"
ONE_TURN = "its turns cannot be told beforehand, so one is counted"
_AT_RUN_TIME = "its sizes are known only when it runs"


class Bill(NamedTuple):
    """For one run of a scope. A node that is missing from `macs` has none that can be told."""

    macs: dict[Node, Size]
    # The bytes of the tensors that are held while each node runs.
    live: dict[Node, int]
    # What was left out, and why.
    unknown: dict[Node, str]
    outputs: list[Fact]

    @property
    def total(self) -> Size:
        return sum(self.macs.values())

    @property
    def peak(self) -> int:
        return max(self.live.values(), default=0)


def _bytes(fact: Fact | None) -> int | None:
    dims = facts.integers(fact.dims) if fact and fact.elem else None
    if fact is None or dims is None or fact.elem == TensorProto.STRING:
        return None
    return arrays.byte_size(TensorProto(data_type=fact.elem, dims=dims))


class Meter(Walk):
    """`stated` gives what the model declares of a tensor, for where no rule can tell."""

    def __init__(
        self,
        stated: Callable[[Tensor], Fact] | None,
        attributes: dict[str, AttributeProto] | None = None,
        callers: tuple[Graph, ...] = (),
    ) -> None:
        super().__init__(attributes or {}, operators.infer)
        self._stated, self._callers = stated, callers
        # A runtime works these out once, as it loads the model.
        self._fixed: set[Tensor] = set()

    def measure(self, scope: Graph, given: Given) -> Bill:
        """The nodes run in their order, and a tensor is held until its last reader has run."""
        for index, port in enumerate(scope._inputs):
            if port.tensor._weight is None or (index < len(given) and given[index]):
                fact = given[index] if index < len(given) else None
                self.known[port.tensor] = fact and labelled(fact, port.tensor)
        nodes, bill = order.nodes(scope), Bill({}, {}, {}, [])
        last: dict[Tensor, Node | None] = {t: node for node in nodes for t in scopes.reads(node)}
        last |= {port.tensor: None for port in scope._outputs}
        # The inputs of a body or a function are held by its caller.
        fed = [t for t, _ in scope._inputs if t._weight is None and scope is scope._doc.main]
        held = {tensor: _bytes(self.fact(tensor)) or 0 for tensor in fed if tensor in last}
        live = sum(held.values())
        for node in nodes:
            inner, read = self._run(node, bill), scopes.reads(node)
            made, before = scopes.present(node._outputs), live
            if self._is_fixed(node, read):
                self._fixed.update(made)
                made = []
            for tensor in made:
                if (size := _bytes(self.fact(tensor))) is None:
                    bill.unknown.setdefault(node, "the size of its result is not known")
                held[tensor] = size or 0
                live += size or 0
            bill.live.update((member, before + size) for member, size in inner.items())
            own = inner.pop(node, 0)
            bill.live[node] = max(live, before + max([own, *inner.values()]))
            for tensor in (*read, *made):
                if last.get(tensor, node) is node:
                    live -= held.pop(tensor, 0)
        bill.outputs.extend(self.fact(port.tensor) or UNKNOWN for port in scope._outputs)
        return bill

    def _is_fixed(self, node: Node, read: list[Tensor]) -> bool:
        is_given = all(tensor._weight is not None or tensor in self._fixed for tensor in read)
        return is_given and not node._bodies and not constants.entry_of(node).has(Trait.RANDOM)

    def _run(self, node: Node, bill: Bill) -> dict[Node, int]:
        """Enters the node in the bill. Gives the bytes that are held inside it, by node."""
        given, inner = tuple(map(self.fact, node._inputs)), dict["Node", int]()
        self.visit(node)
        if (function := scopes.callee(node)) is not None:
            inner = {node: self._call(node, function, given, bill)}
        elif node._bodies:
            inner = self._enter(node, given, bill)
        elif node._op_type != "Constant":
            self._count(node, given, bill)
        for tensor in scopes.present(node._outputs) if self._stated else ():
            if self._stated and not (found := self.fact(tensor) or UNKNOWN).is_complete:
                self.known[tensor] = facts.fill_gaps(found, self._stated(tensor))
        return inner

    def _count(self, node: Node, given: operators.Given, bill: Bill) -> None:
        entry, proto = constants.entry_of(node), self._bound(node)
        if self.infer(node, proto, given, node._outputs).outcome.cannot_run:
            bill.unknown[node] = CANNOT_RUN
        elif entry.macs is not None:
            call = operators.call_of(node, proto, given, len(node._outputs))
            if (macs := attempt(entry.macs, call)) is not None and facts.is_known(macs):
                bill.macs[node] = macs
            else:
                bill.unknown[node] = _AT_RUN_TIME
        elif entry.kind is Kind.LINEAR or (entry.kind is Kind.OTHER and scopes.domain_of(node)):
            bill.unknown[node] = "there is no cost rule for its operator"

    def _call(self, node: Node, function: Graph, given: Given, bill: Bill) -> int:
        if function in self._callers or len(self._callers) > limits.NESTING:
            bill.unknown[node] = "its function calls itself"
            return 0
        defaults = getattr(function._proto, "attribute_proto", ())
        settings = {a.name: a for a in (*defaults, *self._bound(node).attribute)}
        inner = Meter(None, settings, (*self._callers, function)).measure(function, given)
        bill.macs[node] = inner.total
        for culprit, reason in list(inner.unknown.items())[:1]:
            bill.unknown[node] = f"for {scopes.label(culprit)} in its function, {reason}"
        return inner.peak

    def _enter(self, node: Node, given: Given, bill: Bill) -> dict[Node, int]:
        turns: Size | None = None
        if scopes.is_op(node, "If"):
            inner, turns = self._branch(node, given), 1
        elif scopes.is_op(node, "Loop"):
            inner, turns = self._loop(node, given)
        else:
            body, proto = scopes.bodies(node)[0], self._bound(node)
            places = range(len(body._inputs))
            inner = self.measure(
                body, [control_flow.body_input(node, proto, i, given) for i in places]
            )
            turns = control_flow.scan_length(node, proto, given)
        if turns is None or not facts.is_known(turns):
            bill.unknown[node], turns = ONE_TURN, 1
        bill.macs.update((member, macs * turns) for member, macs in inner.macs.items())
        bill.unknown.update(inner.unknown)
        return inner.live

    def _branch(self, node: Node, given: Given) -> Bill:
        """The branch that the sizes choose, or else the dearer one."""
        condition = given[0].values if given and given[0] else None
        bodies = scopes.named_bodies(node)
        taken = {(1,): "then_branch", (0,): "else_branch"}.get(condition or ())
        chosen = [bodies[taken]] if taken in bodies else bodies.values()
        first, *others = (self.measure(body, ()) for body in chosen)
        for other in others:
            most = maximum(first.total, other.total)
            if most not in (first.total, other.total):
                first.unknown[node] = EITHER_BRANCH
            elif most != first.total or (most == other.total and other.peak > first.peak):
                first, other = other, first
            first.unknown.update(other.unknown)
        for tensor, fact in zip(node._outputs, first.outputs, strict=False):
            if tensor is not None and (not (common := self.fact(tensor)) or not common.is_complete):
                self.known[tensor] = Fact(fact.elem, fact.dims, fact.other)
        return first

    def _loop(self, node: Node, given: Given) -> tuple[Bill, Size | None]:
        """Its first turn, and how many there are if all are like that one."""
        limit, condition = [*given, None, None][:2]
        carried = [Fact(f.elem, f.dims, f.other) if f else UNKNOWN for f in given[2:]]
        going = Fact(TensorProto.BOOL, (), values=(1,))
        inner = self.measure(scopes.bodies(node)[0], [Fact(TensorProto.INT64, ()), going, *carried])
        again, *ends = inner.outputs or [UNKNOWN]
        is_steady = all(a.type == b.type for a, b in zip(carried, ends, strict=False))
        runs_out = again.values == (1,) and (condition is None or condition.values == (1,))
        turns = limit.values[0] if limit and limit.values and runs_out else None
        stacked = [
            Fact(f.elem, None if f.dims is None else (turns, *f.dims)) for f in ends[len(carried) :]
        ]
        for tensor, fact in zip(node._outputs, [*carried, *stacked], strict=False):
            if tensor is not None and is_steady:
                self.known[tensor] = labelled(fact, tensor)
        return inner, maximum(turns, 0) if is_steady and turns is not None else None
