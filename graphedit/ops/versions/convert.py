"""Taking a draft across all the steps to an opset, and checking what arrives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from onnx import AttributeProto, TensorProto, TypeProto

from graphedit.ops import facts, schemas
from graphedit.ops.facts import Fact
from graphedit.ops.versions.draft import BlockedError, Draft, Value
from graphedit.ops.versions.table import steps

# An element type and a serialized TypeProto, as in a fact. None is a slot that is left out.
_Types = tuple[tuple[int, bytes] | None, ...]


def convert(draft: Draft, target: int) -> list[Draft]:
    """The nodes that compute the same at opset `target`, in order. The draft is one of them."""
    # A node whose types its own opset does not allow is made no worse by moving.
    was_ill_typed = _type_problem(draft) is not None
    try:
        _cross(draft, target)
    except BlockedError as error:
        if draft.op_type == draft.origin:
            raise
        raise _in_rewrite(draft.op_type, error) from None
    except (IndexError, TypeError, ValueError, ZeroDivisionError) as error:
        # Steps are written for nodes that can run, and a schema does not say which those are.
        raise BlockedError(f"its arguments do not fit together ({error})") from error
    if problem := _misfit(draft) or (None if was_ill_typed else _type_problem(draft)):
        raise BlockedError(f"there, {draft.op_type} {problem}")
    return [*_added(draft.before, target), draft, *_added(draft.after, target)]


@cache
def takes_any_node(op_type: str, source: int, target: int) -> bool:
    """Whether the operator only gained types on the way, so that a node's need not be inferred."""
    old, new = (schemas.definition(op_type, version) for version in (source, target))
    if old is None or new is None or any(step.changes for step in steps(op_type, source, target)):
        return False
    if (old.input_types, old.output_types) != (new.input_types, new.output_types):
        return False
    allowed = _constraints(new)
    return all(types <= allowed.get(name, set()) for name, types in _constraints(old).items())


def _constraints(schema: schemas.Schema) -> dict[str, set[str]]:
    return {c.type_param_str: set(c.allowed_type_strs) for c in schema.raw.type_constraints}


def _cross(draft: Draft, target: int) -> None:
    draft.target = target
    while pending := steps(draft.op_type, draft.version, target):
        (since, changes), start = pending[0], (draft.op_type, draft.version)
        is_up = draft.version < target
        for change in changes:
            if crossing := change.up if is_up else change.down:
                crossing(draft)
            if (draft.op_type, draft.version) != start:  # It has become another operator.
                break
        else:
            draft.version = since if is_up else since - 1
    draft.version = target


def _added(drafts: Sequence[Draft], target: int) -> Iterator[Draft]:
    for draft in drafts:
        try:
            yield from convert(draft, target)
            if problem := _type_problem(draft):
                raise BlockedError(f"there, {draft.op_type} {problem}")
        except BlockedError as error:
            raise _in_rewrite(draft.origin, error) from None


def _in_rewrite(op_type: str, error: BlockedError) -> BlockedError:
    return BlockedError(f"rewriting it takes a {op_type} node, but {error}")


def _cases(draft: Draft) -> Iterator[tuple[_Types, _Types]]:
    """The types of the inputs and of the outputs, at each call of the draft's function."""

    def types(values: Sequence[Value | None], case: int) -> _Types:
        found = (v.cases[case % len(v.cases)] if v else None for v in values)
        return tuple([fact and (fact.elem, fact.other) for fact in found])

    present = filter(None, (*draft.inputs, *draft.outputs))
    for case in range(max((len(value.cases) for value in present), default=1)):
        yield types(draft.inputs, case), types(draft.outputs, case)


def _misfit(draft: Draft) -> str | None:
    schema = schemas.lookup(draft.op_type, draft.version)
    if schema is None:
        return None
    named = [AttributeProto(name=name) for name in draft.attrs]
    problems = (schema.violation(inputs, len(draft.outputs), named) for inputs, _ in _cases(draft))
    return next(filter(None, problems), None)


def _type_problem(draft: Draft) -> str | None:
    schema = schemas.definition(draft.op_type, draft.version)
    if schema is None:
        return None
    return next(filter(None, (_why_ill_typed(schema, *case) for case in _cases(draft))), None)


@lru_cache(maxsize=4096)
def _why_ill_typed(schema: schemas.Schema, inputs: _Types, outputs: _Types) -> str | None:
    raw, constraints = schema.raw, _constraints(schema)
    tied: dict[str, tuple[str, str]] = {}
    for formals, given in ((raw.inputs, inputs), (raw.outputs, outputs)):
        for index, kind in enumerate(given if formals else ()):
            fact = Fact(kind[0], other=kind[1]) if kind else facts.UNKNOWN
            spelt = _spelt(facts.type_proto(fact))
            if spelt is None:
                continue
            formal = formals[min(index, len(formals) - 1)]
            if spelt not in constraints.get(formal.type_str, {formal.type_str}):
                return f"cannot have {facts.describe(facts.without_shape(fact))} as {formal.name!r}"
            if formal.is_homogeneous:
                first, other = tied.setdefault(formal.type_str, (spelt, formal.name))
                if spelt != first:
                    return f"needs one type for {other!r} and {formal.name!r}"
    return None


def _spelt(proto: TypeProto) -> str | None:
    """As schemas write a type. None if part of it is unknown."""
    kind = proto.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        inner = _spelt(getattr(proto, kind).elem_type)
        return inner and f"{'seq' if kind == 'sequence_type' else 'optional'}({inner})"
    elem = proto.tensor_type.elem_type
    if not elem or elem not in facts.ELEMS:
        return None
    return f"tensor({TensorProto.DataType.Name(elem).lower()})"
