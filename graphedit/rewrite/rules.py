"""Rules, and applying one at one node."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import scopes
from graphedit.core.ir.state import NodeState, ScopeState
from graphedit.core.mutate import build, wiring
from graphedit.core.mutate.editing import edit, trial, unless_unused
from graphedit.display import words
from graphedit.display.card import brief, count
from graphedit.edits.replace import Replacement
from graphedit.errors import EditError, listing
from graphedit.rewrite.match import Match
from graphedit.rewrite.matcher import Matcher
from graphedit.rewrite.pattern import Pattern
from graphedit.rewrite.reasons import Reasons

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.storage.arrays import Array
    from graphedit.tensor import Tensor


class DeclinedError(EditError):
    """Caught by the driver. Outside a rule it is a refusal like any other."""


def require(condition: object, message: str = "a requirement is not met") -> None:
    """In a rule's replacement, decline the match unless `condition` holds.

    `Rule.explain` shows the message. Outside a rule, this raises it as an `EditError`.
    """
    if not condition:
        raise DeclinedError(message)


def rule(*patterns: Callable[..., Any]) -> Callable[[Callable[..., Any]], Rule]:
    """Make a `Rule` of the decorated replacement. Several patterns are alternatives.

    A pattern takes `op`, then names that capture tensors, then keyword-only names that capture
    attributes. The replacement takes `op`, any of those names, and optionally `match`.

    >>> @ge.rule(lambda op, x: op.Relu(x))
    ... def relu_as_max(op, x):
    ...     return op.Max(x, 0)
    >>> ge.example().rewrite(relu_as_max).node("Relu_0").op_type
    'Max'
    """
    if not patterns or not all(map(callable, patterns)):
        raise EditError("rule() takes one or more patterns, such as lambda op, x: op.Relu(x).")
    recorded = [Pattern(pattern) for pattern in patterns]
    return lambda replacement: Rule(recorded, replacement)


class Rule:
    """Patterns and their replacement, made by `rule`. Calling it on a graph rewrites that."""

    def __init__(self, patterns: list[Pattern], replacement: Callable[..., Any]) -> None:
        functools.update_wrapper(self, replacement, updated=())
        self._patterns, self._replacement = patterns, replacement
        self._label = str(getattr(replacement, "__name__", "rule"))
        self._matchers = [Matcher(pattern) for pattern in patterns]
        parameters = list(inspect.signature(replacement).parameters.values())[1:]
        known = {"match", *(capture.name for p in patterns for capture in p.captures)}
        self._takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters)
        parameters = [p for p in parameters if p.kind != p.VAR_KEYWORD]
        self._defaults = {p.name: None if p.default is p.empty else p.default for p in parameters}
        self._tensor_names = {c.name for p in patterns for c in p.captures if not c.is_attribute}
        for parameter in parameters:
            if parameter.name not in known and parameter.default is parameter.empty:
                raise EditError(
                    f"The replacement {self.name} takes {parameter.name!r}, which no pattern "
                    f"captures. It can take {listing(sorted(known))}."
                )
        self._op_types = {anchor.call.op_type for p in patterns for anchor in p.anchors}

    @property
    def name(self) -> str:
        """The replacement function's name."""
        return self._label

    def __repr__(self) -> str:
        return f"<Rule {self.name}, at {' or '.join(sorted(self._op_types))}>"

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
        reasons = []
        for pattern in self._patterns:
            failures, declined = Reasons(), ""
            for bound in Matcher(pattern, failures).at(scopes.live_node(node)):
                match = Match(self.name, pattern, bound, node)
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

    def _fits(self, node: Node) -> Iterator[Match]:
        for matcher in self._matchers:
            for bound in matcher.at(node):
                yield Match(self._label, matcher.pattern, bound, node)

    def _objection(self, match: Match) -> str | None:
        """Try the replacement and take it back."""
        try:
            with trial(match.root.graph):
                self._replace(match)
        except DeclinedError as declined:
            return str(declined)
        return None

    def _rewrite_at(self, node: Node) -> Match | None:
        for matcher in self._matchers:
            for bound in matcher.at(node):
                match = Match(self._label, matcher.pattern, bound, node)
                try:
                    with edit(node.graph, self._label):
                        self._replace(match)
                except DeclinedError:
                    continue
                return match
        return None

    def _arguments(self, match: Match) -> dict[str, Any]:
        arguments = self._defaults.copy()
        for name, value in match._captures.items():
            if name not in arguments and not self._takes_all:
                continue
            if isinstance(value, np.ndarray) and name in self._tensor_names:
                value = _as_constant(match.root.graph, value, name)
            arguments[name] = value
        if "match" in arguments:
            arguments["match"] = match
        return arguments

    def _replace(self, match: Match) -> None:
        root, olds = match._root, match._tensors
        if not any(map(scopes.is_used, olds)):
            require(wiring.is_dead(root), "nothing uses the matched output")
        with Replacement(root) as replacement:
            returned = self._replacement(root.graph.op, **self._arguments(match))
            results = self._results(returned, olds)
            if not replacement.has_edited:
                require(not all(map(_is_no_change, olds, results)), "it would change nothing")
            try:
                replacement.finish_match(olds, results, match._nodes)
            except wiring.CycleError as error:
                # Outputs that depend on each other cannot all come from one new node.
                require(len(olds) == 1, str(error))
                raise

    def _results(self, returned: Any, olds: list[Tensor]) -> list[Tensor]:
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


def _as_constant(scope: Graph, value: Array, name: str) -> Tensor:
    """For a tensor that the pattern captured where this opset has an attribute."""
    value = value.astype(np.float32) if value.dtype == np.float64 else value
    return unless_unused(build.loose_constant(scope, value, name))


def _is_no_change(old: Tensor, new: Tensor) -> bool:
    """Also where an Identity would only give way to another, to keep an output's name."""
    maker = old.producer
    copies = maker is not None and scopes.is_op(maker, "Identity") and maker.inputs[0] is new
    return old is new or (copies and old.is_output and not wiring.can_become_output(new, old.graph))
