"""A pattern function, called once on placeholders to record what it describes."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from graphedit.errors import EditError
from graphedit.rewrite.recorder import Recorder
from graphedit.rewrite.terms import (
    Capture,
    Either,
    OtherAttributes,
    Output,
    Variadic,
    constant,
    heads,
    walk,
)


class Pattern:
    def __init__(self, fn: Callable[..., Any], is_algebraic: bool = False) -> None:
        self.is_algebraic = is_algebraic
        self.captures: list[Capture] = []
        self.variadic: Variadic | None = None
        self.others: OtherAttributes | None = None
        result = self._record(fn)
        self.outputs: tuple[Any, ...] = (
            tuple(result) if isinstance(result, tuple | list) else (result,)
        )
        anchors = [list(heads(output)) for output in self.outputs or (None,)]
        self.anchors = anchors[0]
        self.anchor_indices = sorted({anchor.index for anchor in self.anchors})
        self.terms = walk(self.outputs)
        self.ends_in_maybe = _ends_in_maybe(self.outputs[0])
        self.names = [each.name for each in (*self.captures, self.variadic, self.others) if each]
        if "match" in self.names:
            raise EditError("A pattern takes `op` and then names other than `match`.")
        self._find_tensors_among_keywords()

    def _record(self, fn: Callable[..., Any]) -> Any:
        positional: list[Any] = []
        keywords: dict[str, Any] = {}
        parameters = list(inspect.signature(fn).parameters.values())
        if not parameters or parameters[0].kind > inspect.Parameter.POSITIONAL_OR_KEYWORD:
            raise EditError("A pattern takes `op` first, as in lambda op, x: op.Relu(x).")
        for p in parameters[1:]:
            if p.kind == p.VAR_POSITIONAL:
                self.variadic = Variadic(p.name)
                positional.append(self.variadic)
            elif p.kind == p.VAR_KEYWORD:
                self.others = keywords[f"**{p.name}"] = OtherAttributes(p.name)
            else:
                is_keyword = p.kind == p.KEYWORD_ONLY
                capture = Capture(p.name, is_keyword, p.default is None, p.default is constant)
                self.captures.append(capture)
                if is_keyword:
                    keywords[p.name] = capture
                else:
                    positional.append(capture)
        try:
            return fn(Recorder(), *positional, **keywords)
        except KeyError as error:
            if self.others is None:
                raise
            raise EditError(
                f"A pattern can only pass **{self.others.name} on. To use the attribute {error}, "
                "capture it with a keyword-only parameter."
            ) from error

    def _find_tensors_among_keywords(self) -> None:
        """Python makes all after `*xs` keyword-only, so there a name's use tells what it is."""
        calls = [term.call for term in self.terms if isinstance(term, Output)]
        settings = walk([value for call in calls for value in call.attrs.values()])
        for capture in self.captures:
            if (self.variadic or capture.is_constant) and capture not in settings:
                capture.is_attribute = False


def _ends_in_maybe(term: Any) -> bool:
    return isinstance(term, Either) and (term.is_maybe or any(map(_ends_in_maybe, term.options)))
