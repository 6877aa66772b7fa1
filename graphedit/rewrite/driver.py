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
from graphedit.rewrite.retyping import Retypings
from graphedit.rewrite.rules import Rule, refusing_deep_patterns
from graphedit.rewrite.worklist import Worklist, by_op_type
from graphedit.verify.pairing import ManyFeeds

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor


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
    candidates = by_op_type(chosen := _rules(rules))
    with refusing_deep_patterns(chosen):
        for node in order.walk(graph):
            for rule in candidates.get(node.op_type, ()):
                # A symmetric pattern fits once from each of its outputs.
                if (match := rule._match_at(node)) is not None:
                    found.setdefault((rule, frozenset(match.outputs)), match)
    return list(found.values())


def rewrite(graph: Graph, *rules: Rule, once: bool = False) -> Graph:
    """Apply the rules, in bodies too, until none matches. It is all one undo step.

    Nodes are tried in order, and at each the rules in the order given. Rules that never settle
    raise `EditError`. `once` rewrites the present matches and not what they make; where those
    overlap, the earlier rule wins. A rule that changes a dtype or a rank is named in a warning.

    >>> twice = ge.rule(lambda op, x: op.Relu(x))(lambda op, x: op.Relu(op.Relu(x)))
    >>> len(ge.example().rewrite(twice, once=True).find("Relu"))
    2
    """
    chosen, retypings = _rules(rules), Retypings()
    label = ", ".join(rule.name for rule in chosen)
    with refusing_deep_patterns(chosen), group(graph, label, always=True), collector_paused():
        if once:
            _rewrite_present(graph, chosen, retypings)
        else:
            worklist = Worklist(graph, chosen, retypings)
            # The worklist follows what a pattern sees. A `require` can see anything, so look again.
            while worklist.sweep():
                pass
        retypings.warn()
    return graph


def _rewrite_present(graph: Graph, rules: list[Rule], retypings: Retypings) -> None:
    done: set[Tensor] = set()
    for match in sorted(matches(graph, *rules), key=lambda match: rules.index(match._rule)):
        # A node that stays for another of its outputs is not rewritten twice.
        if done.isdisjoint(match.outputs):
            for now in match._rule._renewed(match):
                if match._rule._rewrite(now, retypings) is None:
                    done.update(match.outputs)
                    break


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
