"""A pattern function, called once on placeholders to record what it describes."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from graphedit.core.ir import scopes
from graphedit.edits import truth
from graphedit.edits.arithmetic import Arithmetic
from graphedit.edits.comparisons import MIRRORED
from graphedit.errors import EditError
from graphedit.ops import schemas
from graphedit.ops.registry import NEWEST_OPSET, Trait, lookup
from graphedit.rewrite.indexed import indexed
from graphedit.storage import arrays

# What each capture, call and output of a pattern stands for so far.
Bound = dict[object, Any]
# A commutative node with more inputs than this is matched in its own order alone.
MOST_PERMUTED = 6


class _NoRankError(EditError, AttributeError):
    """An `AttributeError` too, for NumPy, which asks anything for its `ndim`."""


class Term(Arithmetic):
    """Stands for a tensor. `a | b` matches what either does."""

    _is_comparison = False

    def _build(self, op_type: str, *inputs: Any) -> Any:
        return Recorder()(op_type, *inputs)

    def _compare(self, op_type: str, other: Any) -> Any:
        either = self._build(op_type, self, other) | self._build(MIRRORED[op_type], other, self)
        either._is_comparison = True
        return either

    def __bool__(self) -> bool:
        if self._is_comparison and not truth.is_ours(sys._getframe(1)):
            raise truth.NoTruthError(
                "In a pattern, a comparison stands for a node, and is neither true nor false. "
                "Join two with op.And(), or test values in the replacement with require()."
            )
        return True

    def __getitem__(self, key: object) -> Any:
        return indexed(Recorder(), self, key, lambda item: isinstance(item, Term))

    @property
    def T(self) -> Any:
        return self._build("Transpose", self)

    def astype(self, dtype: Any) -> Any:
        return Recorder().Cast(
            self, to=dtype if isinstance(dtype, Term) else arrays.elem_type(dtype)
        )

    @property
    def ndim(self) -> int:
        raise _NoRankError(
            "A pattern stands for tensors of any rank, so it has no ndim. Count axes from the end, "
            "or test the rank in the replacement, as in require(x.ndim == 3)."
        )

    def __or__(self, other: Any) -> Either:
        return Either((self, other))

    def __ror__(self, other: Any) -> Either:
        return Either((other, self))


@dataclass(eq=False)
class Capture(Term):
    name: str
    is_attribute: bool
    optional: bool


@dataclass(eq=False)
class Either(Term):
    options: tuple[Any, ...]


@dataclass(eq=False)
class Output(Term):
    call: Call
    index: int


class Call:
    """Stands for a node."""

    def __init__(
        self,
        op_type: str,
        domain: str,
        inputs: tuple[Any, ...],
        attrs: dict[str, Any],
        outputs: int | None,
    ) -> None:
        self.op_type, self.domain, self.outputs = op_type, domain, outputs
        self.inputs, self.attrs = inputs, attrs
        self.commutes = lookup(op_type, NEWEST_OPSET, domain).has(Trait.COMMUTATIVE)
        self._spellings: dict[schemas.Schema, tuple[list[Any], dict[str, Any]]] = {}

    def spelled_for(self, schema: schemas.Schema | None) -> tuple[Sequence[Any], dict[str, Any]]:
        """The inputs and attributes, as one opset divides them."""
        if schema is None:
            return self.inputs, self.attrs
        if schema not in self._spellings:
            self._spellings[schema] = schemas.respell(schema, self.inputs, self.attrs)
        return self._spellings[schema]


class Recorder:
    """The `op` that a pattern function gets."""

    def __call__(
        self,
        op_type: str,
        /,
        *inputs: Any,
        domain: str = "",
        version: int | None = None,
        outputs: int | None = None,
        attrs: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Any:
        domain, settings = scopes.plain_domain(domain), {**(attrs or {}), **more}
        schema = schemas.latest(op_type, domain)
        if domain in schemas.OFFICIAL_DOMAINS:
            schemas.require_ever(op_type, domain, settings)
        call = Call(op_type, domain, inputs, settings, outputs)
        count = outputs or max(schema.min_output if schema else 1, 1)
        results = tuple(Output(call, index) for index in range(count))
        return results[0] if count == 1 else results

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return partial(self, op_type)


def heads(term: Any) -> Iterator[Output]:
    """The outputs that a term can be."""
    if isinstance(term, Either):
        for option in term.options:
            yield from heads(option)
    elif isinstance(term, Output):
        yield term
    else:
        raise EditError("A pattern must return the output of an operator, such as op.Relu(x).")


def parts(term: Any) -> tuple[Any, ...]:
    if isinstance(term, Output):
        return (*term.call.inputs, *term.call.attrs.values())
    return term.options if isinstance(term, Either) else ()


class Pattern:
    def __init__(self, fn: Callable[..., Any]) -> None:
        parameters = list(inspect.signature(fn).parameters.values())[1:]
        self.captures = [
            Capture(p.name, p.kind == p.KEYWORD_ONLY, p.default is None) for p in parameters
        ]
        if any(
            p.name == "match" or p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters
        ):
            raise EditError("A pattern takes `op` and then plain names other than `match`.")
        tensors = [capture for capture in self.captures if not capture.is_attribute]
        result = fn(Recorder(), *tensors, **{c.name: c for c in self.captures if c.is_attribute})
        self.outputs: tuple[Any, ...] = (
            tuple(result) if isinstance(result, tuple | list) else (result,)
        )
        anchors = [list(heads(output)) for output in self.outputs or (None,)]
        self.anchors = anchors[0]
        self.anchor_indices = sorted({anchor.index for anchor in self.anchors})
