"""Applying rules until they settle, and passes in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import order, reading
from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate.editing import group, part
from graphedit.edits.transactions import transaction
from graphedit.errors import EditError, VerificationError
from graphedit.rewrite.match import Match
from graphedit.rewrite.rules import Rule
from graphedit.rewrite.worklist import Worklist
from graphedit.verify.pairing import ManyFeeds

if TYPE_CHECKING:
    from graphedit.graph import Graph


def _rules(given: Sequence[Rule | Iterable[Rule]]) -> list[Rule]:
    rules: list[Any] = [
        rule for item in given for rule in (item if isinstance(item, list | tuple) else [item])
    ]
    for rule in rules:
        if not isinstance(rule, Rule):
            raise EditError(
                f"{rule!r:.80} is not a rule. Make one with rule(), or use apply() for a pass."
            )
    return rules


def matches(graph: Graph, *rules: Rule) -> list[Match]:
    """Where the rules fit and would not decline, bodies included. Nothing is changed.

    >>> relu = ge.rule(lambda op, x: op.Relu(x))(lambda op, x: op.Max(x, 0))
    >>> [match["x"].name for match in ge.example().matches(relu)]
    ['Add_1_output']
    """
    found: dict[object, Match] = {}
    chosen = _rules(rules)
    for node in order.walk(graph):
        for rule in chosen:
            if node.op_type in rule._op_types:
                match = next((m for m in rule._fits(node) if rule._objection(m) is None), None)
                if match is not None:  # A symmetric pattern fits once from each of its outputs.
                    found.setdefault((rule, frozenset(match.outputs)), match)
    return list(found.values())


def rewrite(graph: Graph, *rules: Rule) -> Graph:
    """Apply the rules, in bodies too, until none matches. It is all one undo step.

    Nodes are tried in order, and at each the rules in the order given. Rules that never settle
    raise `EditError`.
    """
    chosen = _rules(rules)
    with group(graph, ", ".join(rule.name for rule in chosen), always=True), collector_paused():
        worklist = Worklist(graph, chosen)
        # The worklist follows what a pattern can see. A `require` can see anything, so look again.
        while worklist.sweep():
            pass
    return graph


def apply(
    graph: Graph, *passes: Callable[[Graph], object], verify: bool = False, feeds: ManyFeeds = None
) -> Graph:
    """Run passes in turn, as one undo step. A pass is a rule, or any function of a graph.

    With `verify=True`, a pass that changes the outputs is named in a `VerificationError`, and all
    is rolled back. `history` shows what each pass did.

    >>> g = ge.example().apply(ge.passes.matmul_to_conv, ge.passes.cancel_transposes, verify=True)
    >>> g.history[-1].parts[0].removed
    Counter({'MatMul': 6, 'Add': 1})
    """
    steps = [
        step for item in passes for step in (item if isinstance(item, list | tuple) else [item])
    ]
    for step in steps:
        if not callable(step):
            raise EditError(
                f"{step!r:.80} is not a pass. Give a function of a graph, such as one in passes."
            )
    names = [
        getattr(getattr(step, "func", step), "__name__", type(step).__name__) for step in steps
    ]
    with group(graph, ", ".join(names), always=True):
        for step, name in zip(steps, names, strict=True):
            try:
                with part(graph, name), transaction(graph, verify, feeds):
                    result = step(graph)
            except VerificationError as error:
                message = f"After the pass {name}, which was rolled back: {error}"
                raise VerificationError(message, error.first_divergence) from None
            if isinstance(result, type(graph)) and not reading.same_model(result, graph):
                raise EditError(
                    f"The pass {name} returned another graph. A pass edits its own in place."
                )
    return graph
