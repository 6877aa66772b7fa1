"""What a pattern is made of: terms, which stand for tensors, and calls, which stand for nodes."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import constants
from graphedit.edits import truth
from graphedit.edits.arithmetic import Arithmetic
from graphedit.edits.comparisons import MIRRORED
from graphedit.errors import EditError
from graphedit.ops import registry, schemas
from graphedit.ops.registry import NEWEST_OPSET, Trait
from graphedit.rewrite.indexed import indexed
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.node import Node

# What each capture, call and output of a pattern stands for so far.
Bound = dict[object, Any]
# Under this key are the nodes that arithmetic took in, since no call stands for each.
CROSSED = object()
# A commutative node with more inputs than this is matched in its own order alone.
MOST_PERMUTED = 6


class _Constant:
    """As the default of a pattern's parameter, has it match constants alone.

    >>> linear = ge.rule(lambda op, x, w=ge.constant: x @ w)(lambda op, x, w: x @ (w.value * 2))
    >>> len(ge.example().matches(linear)), len(ge.example().find("MatMul"))
    (6, 8)
    """

    def __repr__(self) -> str:
        return "ge.constant"


constant: Any = _Constant()


class _NoRankError(EditError, AttributeError):
    """An `AttributeError` too, for NumPy, which asks anything for its `ndim`."""


class Term(Arithmetic):
    """Stands for a tensor. `a | b` matches what either does."""

    _is_comparison = False

    def _build(self, op_type: str, *inputs: Any) -> Any:
        return _node(op_type, *inputs)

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
        return indexed(_OP, self, key, lambda item: isinstance(item, Term))

    @property
    def T(self) -> Any:
        return self._build("Transpose", self)

    def astype(self, dtype: Any) -> Any:
        return _node("Cast", self, to=dtype if isinstance(dtype, Term) else arrays.elem_type(dtype))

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
    is_constant: bool = False


@dataclass(eq=False)
class Variadic(Term):
    """`*xs` or `...`: any number of a node's inputs."""

    name: str

    def misused(self) -> EditError:
        return EditError(
            f"*{self.name} stands for all its inputs at once, so a pattern cannot pick or wrap "
            f"single ones. Write op.Concat(*{self.name}), and look at each in the replacement."
        )


@dataclass(eq=False)
class OtherAttributes:
    """`**attrs`: the attributes that a call does not name."""

    name: str


@dataclass(eq=False)
class Either(Term):
    options: tuple[Any, ...]
    # From `op.maybe`: the first option is a node, and the second what that reads.
    is_maybe: bool = False


@dataclass(eq=False)
class Output(Term):
    call: Call
    index: int


@dataclass(frozen=True)
class Family:
    """Operators by domain and name. Without members, all that the registry calls element-wise."""

    members: tuple[tuple[str, str], ...] = ()

    def __str__(self) -> str:
        return " or ".join(name for _, name in self.members) or "an element-wise operator"

    def op_types(self) -> set[str]:
        """Not to be kept: `define` adds element-wise operators."""
        return {name for _, name in self.members} or {
            name for _, name, _, entry in registry.entries() if entry.has(Trait.ELEMENTWISE)
        }

    def has(self, node: Node) -> bool:
        if self.members:
            return (node.domain, node.op_type) in self.members
        return constants.entry_of(node).has(Trait.ELEMENTWISE) and not node.is_random


class Call:
    """Stands for a node of one operator, or of any in a family."""

    def __init__(
        self,
        operator: str | Family,
        domain: str,
        inputs: tuple[Any, ...],
        attrs: dict[str, Any],
        outputs: int | None = None,
        others: OtherAttributes | None = None,
    ) -> None:
        self.family = operator if isinstance(operator, Family) else None
        self.op_type, self.domain, self.outputs = str(operator), domain, outputs
        self.inputs, self.attrs, self.others = inputs, attrs, others
        self.commutes = registry.lookup(self.op_type, NEWEST_OPSET, domain).has(Trait.COMMUTATIVE)
        self.is_variadic = any(isinstance(term, Variadic) for term in inputs)
        # Whether it is one operator on so many inputs, and no more.
        self.is_bare = not (attrs or others or self.family or self.is_variadic)
        self.is_unary = self.is_bare and len(inputs) == 1 and outputs is None
        self._spellings: dict[schemas.Schema, tuple[list[Any], dict[str, Any]]] = {}

    def op_types(self) -> set[str]:
        return self.family.op_types() if self.family else {self.op_type}

    def spelled_for(self, schema: schemas.Schema | None) -> tuple[Sequence[Any], dict[str, Any]]:
        """The inputs and attributes, as one opset divides them."""
        if schema is None:
            return self.inputs, self.attrs
        if schema not in self._spellings:
            self._spellings[schema] = schemas.respell(schema, self.inputs, self.attrs)
        return self._spellings[schema]


def require_input(item: object) -> None:
    """Refuse what would be taken for a constant, and never match."""
    if item is constant:
        cure = "It is a parameter's default, as in lambda op, x, w=ge.constant: x * w."
    elif isinstance(item, dict):
        cure = "Pass attributes as **attrs."
    elif isinstance(item, list | tuple) and any(isinstance(each, Term) for each in item):
        cure = "Unpack it with *."
    elif callable(item):
        cure = 'Call an operator on its inputs, as in op.one_of("Relu", "Tanh")(x).'
    else:
        return
    what = "ge.constant" if item is constant else f"A {type(item).__name__}"
    raise EditError(f"{what} cannot be an input in a pattern. {cure}")


def _node(op_type: str, *inputs: Any, **attrs: Any) -> Output:
    """What Python's own syntax builds."""
    for item in inputs:
        if isinstance(item, Variadic):
            raise item.misused()
        require_input(item)
    return Output(Call(op_type, "", inputs, attrs), 0)


_OP = SimpleNamespace(
    **{name: partial(_node, name) for name in ("Gather", "Identity", "Slice", "Unsqueeze")}
)


def heads(term: Any) -> Iterator[Output]:
    """The outputs that a term can be."""
    if isinstance(term, Output):
        yield term
    elif not isinstance(term, Either):
        raise EditError("A pattern must return the output of an operator, such as op.Relu(x).")
    elif term.is_maybe and not isinstance(term.options[1], Output | Either):
        raise EditError(
            "A pattern of op.maybe alone would match every tensor. Leave `maybe` out, or put an "
            "operator inside it, as in op.maybe.Cast(op.Relu(x))."
        )
    else:
        for option in term.options:
            yield from heads(option)


def parts(term: Any) -> tuple[Any, ...]:
    if isinstance(term, Output):
        return (*term.call.inputs, *term.call.attrs.values())
    return term.options if isinstance(term, Either) else ()


def walk(terms: Sequence[Any]) -> list[Term]:
    """These terms and all inside them, each once."""
    found: dict[Term, None] = {}
    pending = list(terms)
    while pending:
        term = pending.pop()
        if isinstance(term, Term) and term not in found:
            found[term] = None
            pending += parts(term)
    return list(found)
