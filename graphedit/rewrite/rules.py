"""Rules, and applying one at one node."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import reading, scopes
from graphedit.core.ir.state import NodeState, ScopeState
from graphedit.core.mutate import build, wiring
from graphedit.core.mutate.editing import edit, group, trial
from graphedit.display import words
from graphedit.display.card import brief, count
from graphedit.edits.replace import Replacement
from graphedit.errors import EditError
from graphedit.rewrite import retyping
from graphedit.rewrite.algebra.matcher import AlgebraicMatcher
from graphedit.rewrite.arguments import Caller
from graphedit.rewrite.match import Match
from graphedit.rewrite.matcher import Matcher
from graphedit.rewrite.pattern import Pattern
from graphedit.rewrite.reasons import Reasons
from graphedit.rewrite.retyping import Retypings
from graphedit.rewrite.terms import Either

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_LARGE_PATTERN = 100


class DeclinedError(EditError):
    """Caught by the driver. Outside a rule it is a refusal like any other."""


def require(condition: object, message: str = "a requirement is not met") -> None:
    """In a rule's replacement, decline the match unless `condition` holds.

    `Rule.explain` shows the message. Outside a rule, this raises it as an `EditError`.
    """
    if not condition:
        raise DeclinedError(message)


def rule(
    *patterns: Callable[..., Any], algebraic: bool = False
) -> Callable[[Callable[..., Any]], Rule]:
    """Make a `Rule` of the decorated replacement. Several patterns are alternatives.

    A pattern takes `op`, then names that capture tensors, then keyword-only names that capture
    attributes. `*xs` captures any number of inputs, and `**attrs` the attributes that are not
    named. Its `op` also has `one_of`, `elementwise` and `maybe`. The replacement takes `op`, any of
    those names, and optionally `match`. With `algebraic=True`, sums and products match in any order
    and association, and wherever their numbers stand.

    >>> @ge.rule(lambda op, x: op.Relu(x))
    ... def relu_as_max(op, x):
    ...     return op.Max(x, 0)
    >>> ge.example().rewrite(relu_as_max).node("Relu_0").op_type
    'Max'
    """
    if not patterns or not all(map(callable, patterns)):
        raise EditError("rule() takes one or more patterns, such as lambda op, x: op.Relu(x).")
    recorded = [Pattern(pattern, algebraic) for pattern in patterns]
    return lambda replacement: Rule(recorded, replacement)


@contextmanager
def refusing_deep_patterns(rules: Sequence[Rule]) -> Iterator[None]:
    """Matching takes a few of Python's frames for each node on a path of the pattern."""
    try:
        yield
    except RecursionError:
        sizes = {rule: max(len(pattern.terms) for pattern in rule._patterns) for rule in rules}
        if sizes[largest := max(sizes, key=sizes.__getitem__)] < _LARGE_PATTERN:
            raise
        raise EditError(
            f"The pattern of {largest.name} is too deep to match. Keep its paths to about "
            f"{_LARGE_PATTERN} nodes, or raise sys.setrecursionlimit()."
        ) from None


class Rule:
    """Patterns and their replacement, made by `rule`. Calling it on a graph rewrites that."""

    def __init__(self, patterns: list[Pattern], replacement: Callable[..., Any]) -> None:
        functools.update_wrapper(self, replacement, updated=())
        self._label = str(getattr(replacement, "__name__", "rule"))
        self._patterns, self._caller = patterns, Caller(replacement, self._label, patterns)
        self._is_algebraic = patterns[0].is_algebraic
        self._matchers = [matcher for pattern in patterns for matcher in _matchers(pattern)]

    @property
    def name(self) -> str:
        """The replacement function's name."""
        return self._label

    def __repr__(self) -> str:
        ends = {anchor.call.op_type for pattern in self._patterns for anchor in pattern.anchors}
        return f"<Rule {self.name}, at {' or '.join(sorted(ends))}>"

    def __call__(self, graph: Graph) -> Graph:
        if not isinstance(graph, ScopeState):
            raise EditError(
                f"A rule rewrites a graph, and was given a {type(graph).__name__}. "
                "To ask about one node, use explain(node)."
            )
        return graph.rewrite(self)

    def explain(self, node: Node) -> str:
        """Why the rule does or does not match with `node` as its last node. Changes nothing.

        >>> halve = ge.rule(lambda op, x: x * 0.5)(lambda op, x: x / 2)
        >>> print(halve.explain(ge.example().node("Mul_0")))  # doctest: +NORMALIZE_WHITESPACE
        <lambda> does not match at Mul node 'Mul_0':
        input 1 of Mul node 'Mul_0' is the constant 0.25, and the pattern has the constant 0.5.
        """
        if not isinstance(node, NodeState):
            raise EditError(
                f"explain() takes a node, and was given a {type(node).__name__}. Pick the node at "
                "which the pattern should end, with node(name). matches(rule) lists where it fits."
            )
        with refusing_deep_patterns([self]):
            return self._explanation(node)

    def _explanation(self, node: Node) -> str:
        reasons = []
        for pattern in self._patterns:
            failures, declined = Reasons(), ""
            matchers = _matchers(pattern, failures)
            for bound in (b for each in matchers for b in each.at(scopes.live_node(node))):
                match = Match(self, pattern, bound, node)
                objection = self._objection(match)
                if objection is None:
                    nodes = brief(map(words.node_name, match.nodes), 12)
                    return f"{self.name} matches at {scopes.label(node)}, taking in {nodes}."
                declined = (
                    declined or f"the pattern fits, but the replacement declines: {objection}"
                )
            reasons.append(declined or failures.best or "it has no such output")
        if len(reasons) > 1:
            reasons = [f"pattern {number}: {reason}" for number, reason in enumerate(reasons, 1)]
        lines = "".join(f"\n  {reason.rstrip('.')}." for reason in reasons)
        return f"{self.name} does not match at {scopes.label(node)}:{lines}"

    def _op_types(self) -> set[str]:
        return {op_type for matcher in self._matchers for op_type in matcher.op_types()}

    def _may_match_among(self, op_types: set[str]) -> bool:
        """False if the model lacks an operator that each algebraic pattern is built around."""
        algebraic = [each for each in self._matchers if isinstance(each, AlgebraicMatcher)]
        return any(each.may_match_among(op_types) for each in algebraic)

    def _fits(self, node: Node) -> Iterator[Match]:
        for matcher in self._matchers:
            for bound in matcher.at(node):
                yield Match(self, matcher.pattern, bound, node)

    def _match_at(self, node: Node) -> Match | None:
        """The one that `rewrite` would take."""
        accepted = (match for match in self._fits(node) if self._objection(match) is None)
        return next((match for match in accepted if not self._reaches_further(match)), None)

    def _reaches_further(self, match: Match) -> bool:
        """Whether a last `op.maybe` was skipped, though each reader is such a node and matches."""
        result = match._tensors[0]
        if not match._pattern.ends_in_maybe or result.is_output or not result.consumers:
            return False
        nodes = set(match._nodes)
        return all(
            any(
                nodes < set(longer._nodes) and self._objection(longer) is None
                for longer in self._fits(reader)
                if longer._pattern is match._pattern
            )
            for reader in result.consumers
        )

    def _objection(self, match: Match) -> str | None:
        """Try the replacement and take it back."""
        try:
            with trial(scope := match.root.graph):
                self._replace(scope, match, None)
        except DeclinedError as declined:
            return str(declined)
        return None

    def _rewrite_at(self, node: Node, retypings: Retypings) -> Match | None:
        for matcher in self._matchers:
            pattern = matcher.pattern
            for bound in matcher.at(node):
                match = Match(self, pattern, bound, node)
                if pattern.ends_in_maybe and self._reaches_further(match):
                    continue
                if self._rewrite(match, retypings) is None:
                    return match
        return None

    def _rewrite(self, match: Match, retypings: Retypings) -> str | None:
        """Gives the replacement's objection, if it has one."""
        try:
            with edit(scope := reading.last_scope(match._root), self._label):
                self._replace(scope, match, retypings)
        except DeclinedError as declined:
            return str(declined)
        return None

    def _renewed(self, match: Match) -> Iterator[Match]:
        """The ways in which the same nodes fit now."""
        if not any(map(reading.is_removed, match._nodes)):
            yield from (now for now in self._fits(match._root) if now._has_nodes_of(match))

    def _apply(self, match: Match) -> Graph:
        scope, retypings = reading.last_scope(match._root), Retypings()
        if (site := reading.document(scope).site) is not None and site.node is match._root:
            raise EditError("A replacement cannot apply its own match. Return the new tensor.")
        with group(scope, self._label):
            now = next((now for now in self._renewed(match) if now._has_captures_of(match)), None)
            if now is None:
                gone = next(filter(reading.is_removed, match._nodes), None)
                cause = f"{scopes.label(gone)} was removed" if gone else "its nodes have changed"
            elif (objection := self._rewrite(now, retypings)) is not None:
                cause = f"the replacement now declines ({objection})"
            else:
                retypings.warn()
                return scope
            raise EditError(
                f"The match of {self.name} at {scopes.label(match._root)} is stale: {cause}. "
                "Call matches() again, or rewrite(rule, once=True) to skip those that overlap."
            )

    def _replace(self, scope: Graph, match: Match, retypings: Retypings | None) -> None:
        root, olds = match._root, match._tensors
        if not scopes.is_used(olds[0]) and not any(map(scopes.is_used, olds)):
            require(wiring.is_dead(root), "nothing uses the matched output")
        with Replacement(root) as replacement:
            results = self._results(scope, self._caller.call(scope, match), olds)
            if not replacement.has_edited:
                require(not all(map(_is_no_change, olds, results)), "it would change nothing")
            change = None
            if retypings is not None and self not in retypings:
                change = retyping.change(olds, results, match._nodes, replacement.last_serial)
            try:
                replacement.finish_match(olds, results, match._nodes)
            except wiring.CycleError as error:
                # Outputs that depend on each other cannot all come from one new node.
                require(len(olds) == 1, str(error))
                raise
        if change and retypings is not None:
            retypings[self] = (
                f"The rule {self.name} gives another dtype or rank than it replaces: {change}. "
                "If that is not meant, Cast or Reshape the result, or decline with require()."
            )

    def _results(self, scope: Graph, returned: Any, olds: list[Tensor]) -> list[Tensor]:
        if len(olds) == 1 and returned.__class__ is olds[0].__class__:
            return [build.as_tensor(scope, returned)]
        several = isinstance(returned, (tuple, list)) and (
            len(olds) > 1 or all(map(build.is_reference, returned))
        )
        if not several and len(olds) == 1 and returned is not None:
            return [build.in_place_of(olds[0], returned)]
        given = list(returned) if several else [returned]
        if len(given) != len(olds) or any(item is None for item in given):
            raise EditError(
                f"The replacement {self.name} must return {count(len(olds), 'tensor')}, "
                f"and gave {returned!r:.80}. To decline a match, use require()."
            )
        return [build.in_place_of(old, item) for old, item in zip(olds, given, strict=True)]


def _matchers(pattern: Pattern, reasons: Reasons | None = None) -> list[Matcher]:
    if not pattern.is_algebraic:
        return [Matcher(pattern, reasons)]
    # As it is spelt goes first, unless that could pass over an `op.maybe` that is spelt otherwise.
    both = [Matcher(pattern), AlgebraicMatcher(pattern, reasons)]
    has_maybe = any(isinstance(term, Either) and term.is_maybe for term in pattern.terms)
    return both[::-1] if has_maybe else both


def _is_no_change(old: Tensor, new: Tensor) -> bool:
    """Also where an Identity would only give way to another, to keep an output's name."""
    maker = old.producer
    copies = maker is not None and scopes.is_op(maker, "Identity") and maker.inputs[0] is new
    return old is new or (copies and old.is_output and not wiring.can_become_output(new, old.graph))
