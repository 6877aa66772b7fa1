"""Rules, and applying one at one node."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import scopes
from graphedit.core.mutate import build, primitives, wiring
from graphedit.core.mutate.editing import edit, focused, trial
from graphedit.display import words
from graphedit.display.card import brief, count
from graphedit.edits.builder import Builder
from graphedit.errors import EditError, listing
from graphedit.rewrite.match import Match
from graphedit.rewrite.matcher import Matcher
from graphedit.rewrite.pattern import Pattern

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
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
        self._parameters = list(inspect.signature(replacement).parameters.values())[1:]
        known = {"match", *(capture.name for p in patterns for capture in p.captures)}
        self._takes_all = any(p.kind == p.VAR_KEYWORD for p in self._parameters)
        self._parameters = [p for p in self._parameters if p.kind != p.VAR_KEYWORD]
        for parameter in self._parameters:
            if parameter.name not in known and parameter.default is parameter.empty:
                raise EditError(
                    f"The replacement {self.name} takes {parameter.name!r}, which no pattern "
                    f"captures. It can take {listing(sorted(known))}."
                )
        self._op_types = {anchor.call.op_type for p in patterns for anchor in p.anchors}

    @property
    def name(self) -> str:
        """The replacement function's name."""
        return str(getattr(self._replacement, "__name__", "rule"))

    def __repr__(self) -> str:
        return f"<Rule {self.name}, at {' or '.join(sorted(self._op_types))}>"

    def __call__(self, graph: Graph) -> Graph:
        return graph.rewrite(self)

    def explain(self, node: Node) -> str:
        """Why the rule does or does not match with `node` as its last node. Changes nothing.

        >>> halve = ge.rule(lambda op, x: x * 0.5)(lambda op, x: x / 2)
        >>> print(halve.explain(ge.example().node("Mul_0")))  # doctest: +NORMALIZE_WHITESPACE
        <lambda> does not match at Mul node 'Mul_0':
        input 1 of Mul node 'Mul_0' is the constant 0.25, and the pattern has the constant 0.5.
        """
        reasons = []
        for pattern in self._patterns:
            matcher, declined = Matcher(pattern, explaining=True), ""
            for bound in matcher.at(scopes.live_node(node)):
                match = Match(self.name, pattern, bound, node)
                objection = self._objection(match)
                if objection is None:
                    nodes = brief(map(words.node_name, match.nodes), 12)
                    return f"{self.name} matches at {scopes.label(node)}, taking in {nodes}."
                declined = (
                    declined or f"the pattern fits, but the replacement declines: {objection}"
                )
            reasons.append(declined or matcher.reason or "it has no such output")
        if len(reasons) > 1:
            reasons = [f"pattern {number}: {reason}" for number, reason in enumerate(reasons, 1)]
        lines = "".join(f"\n  {reason.rstrip('.')}." for reason in reasons)
        return f"{self.name} does not match at {scopes.label(node)}:{lines}"

    def _fits(self, node: Node) -> Iterator[Match]:
        for pattern in self._patterns:
            for bound in Matcher(pattern).at(node):
                yield Match(self.name, pattern, bound, node)

    def _objection(self, match: Match) -> str | None:
        """Try the replacement and take it back."""
        try:
            with trial(match.root._graph):
                self._replace(match)
        except DeclinedError as declined:
            return str(declined)
        return None

    def _rewrite_at(self, node: Node) -> Match | None:
        for match in self._fits(node):
            try:
                with edit(node._graph, self.name):
                    self._replace(match)
            except DeclinedError:
                continue
            return match
        return None

    def _arguments(self, match: Match) -> dict[str, Any]:
        scope, captured = match.root._graph, dict(match._captures)
        for capture in (c for pattern in self._patterns for c in pattern.captures):
            value = captured.get(capture.name)
            if isinstance(value, np.ndarray) and not capture.is_attribute:
                value = value.astype(np.float32) if value.dtype == np.float64 else value
                captured[capture.name] = build.new_constant(scope, value, capture.name)
                scope._doc.orphans.append(captured[capture.name])
        arguments = dict(captured) if self._takes_all else {}
        for parameter in self._parameters:
            default = None if parameter.default is parameter.empty else parameter.default
            name = parameter.name
            arguments[name] = match if name == "match" else captured.get(name, default)
        return arguments

    def _replace(self, match: Match) -> None:
        root, olds = match.root, match._outputs
        scope, doc = root._graph, root._graph._doc
        serial, mark = doc.serials, len(doc.journal.records)
        require(
            any(map(scopes.is_used, olds)) or wiring.is_dead(root),
            "nothing uses the matched output",
        )
        readers = [list(old._uses) for old in olds]
        with focused(scope):
            returned = self._replacement(Builder(scope), **self._arguments(match))
        results = self._results(returned, olds)
        edited = len(doc.journal.records) > mark
        require(edited or not all(map(_is_no_change, olds, results)), "it would change nothing")
        built = primitives.nodes_added_since(doc, mark)
        successor = results[0]._producer if results[0]._serial > serial else None
        try:
            wiring.substitute(tuple(olds), results, serial, readers)
        except wiring.CycleError as error:
            # Outputs that depend on each other cannot all come from one new node.
            require(len(olds) == 1, str(error))
            raise
        kept = [t._producer for t in olds if t._producer in built or t in results]
        wiring.drop_if_dead(node for node in (*match._nodes, *built) if node not in kept)
        if (
            successor is not None
            and successor._key >= 0 > root._key
            and _has_default_name(successor)
        ):
            build.inherit(successor, root)

    def _results(self, returned: Any, olds: list[Tensor]) -> list[Tensor]:
        several = isinstance(returned, tuple | list) and (
            len(olds) > 1 or all(map(build.is_reference, returned))
        )
        given = list(returned) if several else [returned]
        if len(given) != len(olds) or any(item is None for item in given):
            raise EditError(
                f"The replacement {self.name} must return {count(len(olds), 'tensor')}, "
                f"and gave {returned!r:.80}. To decline a match, use require()."
            )
        return [build.in_place_of(old, item) for old, item in zip(olds, given, strict=True)]


def _is_no_change(old: Tensor, new: Tensor) -> bool:
    """Also where an Identity would only give way to another, to keep an output's name."""
    maker = old._producer
    copies = maker is not None and scopes.is_op(maker, "Identity") and maker._inputs[0] is new
    return old is new or (
        copies and bool(old._exports) and not wiring.can_become_output(new, old._graph)
    )


def _has_default_name(node: Node) -> bool:
    base, _, number = node._name.rpartition("_")
    return node._name == node._op_type or (base == node._op_type and number.isdecimal())
