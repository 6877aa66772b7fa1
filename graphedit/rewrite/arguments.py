"""Handing a match's captures to the replacement, as its signature asks for them."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.mutate import build
from graphedit.core.mutate.editing import unless_unused
from graphedit.errors import EditError, listing
from graphedit.rewrite.pattern import Pattern
from graphedit.rewrite.terms import constant
from graphedit.rewrite.values import Folded

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.rewrite.match import Match
    from graphedit.storage.arrays import Array
    from graphedit.tensor import Tensor


class Caller:
    """`*xs` and `**attrs` go to a parameter of that name, whether or not it has the stars."""

    def __init__(self, replacement: Callable[..., Any], name: str, patterns: list[Pattern]) -> None:
        self.replacement = replacement
        parameters = list(inspect.signature(replacement).parameters.values())[1:]
        known = {"match", *(each for pattern in patterns for each in pattern.names)}
        runs = {pattern.variadic.name for pattern in patterns if pattern.variadic}
        dicts = {pattern.others.name for pattern in patterns if pattern.others}
        self.tensor_names = {c.name for p in patterns for c in p.captures if not c.is_attribute}
        # What each parameter gets where the pattern that matched does not capture it.
        self.defaults: dict[str, Any] = {}
        self.takes_all = False
        # The parameters up to `*xs`, and the name of `**attrs`.
        self.positional: list[str] = []
        self.spread = ""
        for p in parameters:
            if p.kind == p.VAR_KEYWORD and p.name not in dicts:
                self.takes_all = True
                continue
            allowed = runs if p.kind == p.VAR_POSITIONAL else known
            if p.name not in allowed and p.default is p.empty:
                stars = "*" * (p.kind == p.VAR_POSITIONAL)
                raise EditError(
                    f"The replacement {name} takes {stars + p.name!r}, which no pattern "
                    f"captures. It can take {listing(sorted(known))}."
                )
            nothing: Any = () if p.name in runs else {} if p.name in dicts else None
            has_own = p.default is not p.empty and p.default is not constant
            self.defaults[p.name] = p.default if has_own else nothing
            if p.kind == p.VAR_POSITIONAL:
                self.positional = list(self.defaults)
            elif p.kind == p.VAR_KEYWORD:
                self.spread = p.name

    def call(self, scope: Graph, match: Match) -> Any:
        arguments = self.defaults.copy()
        for name, value in match._captures.items():
            if name not in arguments and not self.takes_all:
                continue
            if isinstance(value, np.ndarray) and name in self.tensor_names:
                value = _as_constant(scope, value, name)
            arguments[name] = value
        if "match" in arguments:
            arguments["match"] = match
        if self.spread:
            spread = arguments.pop(self.spread)
            arguments = spread | arguments
        if not self.positional:
            return self.replacement(scope.op, **arguments)
        *fixed, run = map(arguments.pop, self.positional)
        return self.replacement(scope.op, *fixed, *run, **arguments)


def _as_constant(scope: Graph, value: Array, name: str) -> Tensor:
    """For a tensor that the pattern captured where this opset has an attribute, or folded."""
    if isinstance(value, Folded):
        value = value.value
    elif value.dtype == np.float64:
        value = value.astype(np.float32)
    return unless_unused(build.loose_constant(scope, value, name))
