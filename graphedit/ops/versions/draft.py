"""A node on its way to another opset, as plain data that the steps can change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, helper

from graphedit.ops import facts, schemas
from graphedit.ops.facts import Fact, Sizes
from graphedit.storage import arrays
from graphedit.storage.arrays import Array
from graphedit.symbolic import Expr, Size, at_most

# Rewrites spell their nodes as this opset does, or as the first that has the operator. Those nodes
# are then converted in their turn.
REWRITE_OPSET = 13


class BlockedError(Exception):
    """Why a node cannot cross a step, as the end of a sentence."""


class Reference(NamedTuple):
    """An attribute that a function takes from its calls, as `axis=@name`."""

    name: str
    kind: int
    # What each call gives, with None where it gives nothing.
    values: tuple[Any, ...]


@dataclass(eq=False)
class Value:
    """A tensor that a draft reads or makes."""

    # Its proved fact. In a function there is one for each call, or None where that omits it.
    cases: Sequence[Fact | None] = ()
    # Gives a constant's elements.
    load: Callable[[], Array] | None = None
    # For the result of `Constant<value_ints=@name>` and the like.
    reference: Reference | None = None
    is_used: bool = True

    @classmethod
    def of(cls, given: Any, dtype: Any = None) -> Value:
        """A new constant."""
        with np.errstate(over="ignore"):
            array = np.asarray(given, dtype)
        return cls([Fact(arrays.elem_type(array.dtype), array.shape)], lambda: array)

    @property
    def fact(self) -> Fact:
        """What holds in every case."""
        known = [case for case in dict.fromkeys(self.cases) if case is not None]
        if len(known) == 1:
            return known[0]
        common = reduce(facts.common, known) if known else facts.UNKNOWN
        return common if len({case.elem for case in known}) == 1 else common._replace(elem=0)

    @property
    def array(self) -> Array | None:
        """Its elements, if they are known before the model runs."""
        if None in self.cases:
            return None
        if self.load is not None:
            return self.load()
        fact = self.fact
        dims, dtype = facts.integers(fact.dims), arrays.numpy_dtype(fact.elem)
        values = () if dims and 0 in dims else fact.values
        if dims is None or values is None or any(v is None or isinstance(v, Expr) for v in values):
            return None
        return np.array(values, dtype).reshape(dims)

    @property
    def is_never_negative(self) -> bool:
        if (array := self.array) is not None:
            return bool((array >= 0).all())
        least = self.fact.values or (self.fact.extent or (None,))[:1]
        return all(isinstance(each, int | Expr) and at_most(0, each) for each in least)


@dataclass(eq=False)
class Draft:
    """The getters raise `BlockedError`, so a step can be written as if all were known."""

    op_type: str
    # The opset that it is spelt for now.
    version: int
    inputs: list[Value | None]
    outputs: list[Value | None]
    # Python values and references. Tensors and bodies may stay protos.
    attrs: dict[str, Any] = field(default_factory=dict)
    # For each body, the facts of its outputs.
    returned: Sequence[Sequence[Fact]] = ()
    # The nodes that rewrites have put around it, in order.
    before: list[Draft] = field(default_factory=list)
    after: list[Draft] = field(default_factory=list)
    # The operator that it began as, and the opset that it is bound for.
    origin: str = ""
    target: int = 0

    def __post_init__(self) -> None:
        self.origin = self.op_type

    def input(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def set_input(self, index: int, value: Value | None) -> None:
        self.inputs += [None] * (index + 1 - len(self.inputs))
        self.inputs[index] = value
        while self.inputs and self.inputs[-1] is None:
            self.inputs.pop()

    def fact(self, index: int = 0) -> Fact:
        return value.fact if (value := self.input(index)) else facts.UNKNOWN

    def shape(self, index: int = 0) -> Sizes:
        dims = self.fact(index).dims
        if dims is None:
            raise BlockedError(f"the rank of its input {self.role(index)} is not proved")
        return dims

    def rank(self, index: int = 0) -> int:
        return len(self.shape(index))

    def size(self, axis: int, index: int = 0) -> Size | None:
        dims = self.fact(index).dims or ()
        return dims[axis] if -len(dims) <= axis < len(dims) else None

    def dtype(self, index: int = 0) -> np.dtype[Any]:
        dtype = arrays.numpy_dtype(self.fact(index).elem)
        if dtype is None:
            raise BlockedError(f"the element type of its input {self.role(index)} is not known")
        return dtype

    def known(self, index: int) -> Array | None:
        return value.array if (value := self.input(index)) else None

    def constant(self, index: int) -> Array:
        array = self.known(index)
        if array is None:
            raise BlockedError(f"its input {self.role(index)} has to be a constant")
        return array

    def role(self, index: int) -> str:
        schema = schemas.definition(self.op_type, self.version)
        return repr(schema.inputs[index] if schema and index < len(schema.inputs) else index)

    def default(self, name: str) -> Any:
        schema = schemas.definition(self.op_type, self.version)
        return default_of(schema, name) if schema else None

    def options(self, name: str) -> list[Any]:
        """The attribute's value or default. For a reference, that of each call."""
        given = self.attrs.get(name)
        values = given.values if isinstance(given, Reference) else (given,)
        return [self.default(name) if value is None else value for value in values]

    def get(self, name: str) -> Any:
        """The attribute's value or default. For a reference, the one that all calls give."""
        options = self.options(name)
        if not options or any(other != options[0] for other in options[1:]):
            raise BlockedError(f"its {name!r} depends on the call of its function")
        return options[0]

    def pop(self, name: str) -> Any:
        value = self.get(name)
        self.attrs.pop(name, None)
        return value

    def emit(self, op_type: str, *inputs: Any, elem: int | None = None, **attrs: Any) -> Value:
        """Put a node before this one. Its result has the element type `elem` or its first input's.

        An input is a `Value`, an array, or whole numbers, which become int64.
        """
        given = _values(inputs)
        if elem is None:
            elem = attrs.get("to", given[0].fact.elem if given and given[0] else 0)
        result = Value([Fact(elem)])
        version = max(REWRITE_OPSET, schemas.versions(op_type)[0])
        self.before.append(Draft(op_type, version, given, [result], attrs))
        return result

    def then(self, op_type: str, *inputs: Any, **attrs: Any) -> Draft:
        """Pass the first output through a new node, ahead of those that were put after it."""
        final = self.outputs[0]
        self.outputs[0] = inner = Value([Fact(final.fact.elem if final else 0)])
        self.after.insert(
            0, Draft(op_type, REWRITE_OPSET, _values((inner, *inputs)), [final], attrs)
        )
        return self.after[0]

    def become(self, op_type: str, *inputs: Any, **attrs: Any) -> None:
        """Turn into the last node of a rewrite, whose others were emitted."""
        self.op_type, self.version = op_type, REWRITE_OPSET
        self.inputs, self.attrs = _values(inputs), attrs


def _values(given: Sequence[Any]) -> list[Value | None]:
    return [
        item
        if item is None or isinstance(item, Value)
        else Value.of(item, getattr(item, "dtype", np.int64))
        for item in given
    ]


def default_of(schema: schemas.Schema, name: str) -> Any:
    attribute = schema.defaults.get(name)
    if attribute is None:
        return None
    value = helper.get_attribute_value(attribute)
    return value.decode() if attribute.type == AttributeProto.STRING else value


def require(condition: object, cause: str) -> None:
    if not condition:
        raise BlockedError(cause)


def are_proved_equal(first: Sizes, second: Sizes) -> bool:
    return first == second and None not in first
