"""Making declarations, and bringing them up to date as they are written."""

from __future__ import annotations

from typing import TYPE_CHECKING

from onnx import ValueInfoProto

from graphedit.core.infer import inference
from graphedit.core.ir.state import Declaration
from graphedit.ops import facts
from graphedit.ops.facts import UNKNOWN, Basis, Fact
from graphedit.storage import wire

if TYPE_CHECKING:
    from graphedit.tensor import Tensor

# States nothing, and so is written as whatever is known at the time.
AUTOMATIC = Declaration(ValueInfoProto(), Basis(UNKNOWN))


def shown(tensor: Tensor) -> Fact:
    """The tensor's type, with the symbols that its declaration as an output has."""
    known = inference.fact(tensor)
    return _in_words_of(tensor, tensor._exports[0][1].declaration) if tensor._exports else known


def _in_words_of(tensor: Tensor, declaration: Declaration) -> Fact:
    known = inference.fact(tensor)
    stated = inference.believed(tensor, declaration)
    return known if facts.conflict(known, stated) else facts.refine(stated, known)


def with_type(proto: ValueInfoProto, fact: Fact) -> ValueInfoProto:
    """A copy of another type. Axes that do not change keep their spelling and denotation."""
    old = facts.from_type(proto.type)
    if old.type == (fact.elem, fact.shape, fact.other):
        return proto
    fresh = wire.clone(proto, "type")
    if fact.is_typed or fact.dims is not None:
        fresh.type.CopyFrom(facts.to_type(fact.elem, fact.shape, fact.other))
    if proto.type.denotation:
        wire.set_text(fresh.type, "denotation", wire.text(proto.type.denotation))
    if old.dims and fact.shape and len(old.dims) == len(fact.shape):
        before, after = proto.type.tensor_type.shape.dim, fresh.type.tensor_type.shape.dim
        for axis, dim in enumerate(fact.shape):
            if dim == old.dims[axis]:
                after[axis].CopyFrom(before[axis])
            elif before[axis].denotation and (dim is None or dim not in old.dims):
                wire.set_text(after[axis], "denotation", wire.text(before[axis].denotation))
    return fresh


def refreshed(tensor: Tensor, declaration: Declaration) -> ValueInfoProto:
    """The declaration as it was made, unless an edit has changed the tensor's type since."""
    proto = declaration.proto
    if not tensor._graph._doc.journal.position:
        return proto
    stated = facts.from_type(proto.type)
    if not stated.is_typed and isinstance(declaration.basis, int):
        return proto
    inference.fact(tensor)
    if stated.is_typed and inference.outdated_basis(tensor, declaration, stated) is None:
        return proto
    return with_type(proto, _in_words_of(tensor, declaration))


def is_worth_writing(tensor: Tensor, declaration: Declaration) -> bool:
    if not declaration.quiet:
        return True
    return not inference.basis(tensor).inferred.is_typed and inference.fact(tensor).is_typed


def still_fits(tensor: Tensor, proto: ValueInfoProto) -> bool:
    """For a loaded entry that repeats another, or that describes an outer tensor."""
    if not tensor._graph._doc.journal.position:
        return True
    inference.fact(tensor)
    stated = facts.from_type(proto.type)
    return inference.outdated_basis(tensor, Declaration(proto, tensor._serial), stated) is None


def stating(fact: Fact) -> Declaration:
    """For a new input."""
    return Declaration(with_type(ValueInfoProto(), fact), None)
