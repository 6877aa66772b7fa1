"""Putting an entry's rules together into the facts of a node's outputs."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np
from onnx import TensorProto

from graphedit.ops import facts
from graphedit.ops.call import Call, UnknownError
from graphedit.ops.facts import FLOATS, INTEGERS, MOST_VALUES, Fact, Sizes, Values
from graphedit.ops.registry import Operator, Trait
from graphedit.ops.schemas import Schema
from graphedit.symbolic import ContradictionError, Expr, Size
from graphedit.symbolic.conditions import Condition

T = TypeVar("T")
# Past this length, an expression costs more than it tells.
_LONGEST_SIZE = 48
_RANGES: dict[int, tuple[int, int]] = {
    TensorProto.INT64: (-(2**63), 2**63),
    TensorProto.INT32: (-(2**31), 2**31),
    TensorProto.BOOL: (0, 2),
}
# The element types whose small values are computed.
_COMPUTED = {*_RANGES, TensorProto.FLOAT, TensorProto.DOUBLE}
# A loaded node may have any settings at all, such as a list that is too short for its input.
_MALFORMED = (ArithmeticError, LookupError, TypeError, ValueError)


class Outcome(NamedTuple):
    """The result of inferring one node."""

    outputs: tuple[Fact, ...]
    conditions: tuple[Condition, ...] = ()
    # The sizes that it took to be 1 or more.
    presumed: tuple[Expr, ...] = ()
    # Whether there was one that it could not take to be.
    was_cautious: bool = False
    cannot_run: bool = False


def attempt(rule: Callable[[Call], T] | None, call: Call) -> T | None:
    """The rule's answer, or None if there is no rule, it cannot tell, or the node cannot run."""
    try:
        return None if rule is None else rule(call)
    except (UnknownError, *_MALFORMED):
        return None


def apply(entry: Operator, schema: Schema | None, call: Call) -> Outcome:
    """For an entry that has a shape rule."""
    assert entry.shape is not None
    shapes: Any = None
    cannot_run = is_malformed = False
    try:
        _require_floats_in_place(schema, call)
        shapes = entry.shape(call)
    except UnknownError:
        pass
    except _MALFORMED as error:
        is_malformed, cannot_run = True, isinstance(error, ContradictionError | ZeroDivisionError)
    is_opaque = is_malformed or any(fact.is_opaque for fact in call.inputs if fact is not None)
    shapes = shapes if isinstance(shapes, list) else [shapes] * call.outputs
    outputs = []
    for index, elem in enumerate(_elems(entry, schema, call)):
        shape = shapes[index] if index < len(shapes) else None
        dims = None if shape is None else tuple(map(_kept_size, shape))
        outputs.append(Fact(elem, dims, is_opaque=is_opaque and dims is None))
    for index, fact in enumerate(outputs if entry.values else outputs[:1]):
        if fact.dims is not None:
            outputs[index] = _with_contents(fact, entry, call, index)
    return Outcome(
        tuple(outputs), tuple(call.conditions), tuple(call.presumed), call.was_cautious, cannot_run
    )


def _require_floats_in_place(schema: Schema | None, call: Call) -> None:
    """A rule would take them for sizes, where the operator wants integers."""
    has_floats = any(fact and fact.values and fact.elem in FLOATS for fact in call.inputs[1:])
    if (
        schema
        and has_floats
        and _type_violation(schema, tuple([f and f.elem for f in call.inputs]))
    ):
        raise TypeError


_type_violation = lru_cache(maxsize=1024)(Schema.type_violation)


def _kept_size(size: Size | None) -> Size | None:
    if isinstance(size, Expr):
        return size if size.length <= _LONGEST_SIZE else None
    return size if isinstance(size, int) and 0 <= size < 2**63 else None


def _elems(entry: Operator, schema: Schema | None, call: Call) -> list[int]:
    if entry.elems is not None:
        stated = attempt(entry.elems, call) or 0
        found = [*stated, *[0] * call.outputs] if isinstance(stated, list) else [stated]
        return [e if e in facts.ELEMS else 0 for e in found * call.outputs][: call.outputs]
    if schema is None:
        return [call.fact().elem] * call.outputs
    return schema.output_elems([fact and fact.elem for fact in call.inputs], call.outputs)


def _with_contents(fact: Fact, entry: Operator, call: Call, index: int) -> Fact:
    dims = facts.integers(fact.dims)
    values = None
    if entry.values is not None and dims is not None and fact.elem in _COMPUTED:
        values = _values(entry, call, fact.elem, math.prod(dims), index)
    extent = None
    if fact.elem in INTEGERS and (values is None or None in values):
        extent = attempt(Call.extent if entry.has(Trait.MOVES_DATA) else entry.extent, call)
        extent = extent if extent and _is_brief(extent) else None
    return fact._replace(values=values, extent=extent) if values or extent else fact


def _is_brief(sizes: Sizes) -> bool:
    return all(not isinstance(size, Expr) or size.length <= _LONGEST_SIZE for size in sizes)


def _values(entry: Operator, call: Call, elem: int, count: int, index: int) -> Values | None:
    found = attempt(entry.values, call) if count <= MOST_VALUES else None
    found = found.get(index) if isinstance(found, dict) else None if index else found
    if found is None:
        return None
    flat = found if isinstance(found, tuple) else np.asarray(found, object).reshape(-1).tolist()
    values = tuple([_kept_value(value, elem) for value in flat])
    return values if len(values) == count and values.count(None) < count else None


def _kept_value(value: Any, elem: int) -> Any:
    """The value as this type holds it. None if it would overflow."""
    if value is None or isinstance(value, Expr):
        return value if elem != TensorProto.BOOL and _is_brief((value,)) else None
    if elem in FLOATS:
        with np.errstate(over="ignore"):
            rounded = float(np.float32(value)) if elem == TensorProto.FLOAT else float(value)
        return rounded if math.isfinite(rounded) else None
    low, high = _RANGES[elem]
    return int(value) if low <= value < high else None
