"""Types as users see them, and declarations as they are written."""

from __future__ import annotations

from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

from onnx import ValueInfoProto

from graphedit.core.infer import assumptions, engine, inference
from graphedit.core.ir import scopes
from graphedit.core.ir.state import Declaration
from graphedit.ops import facts
from graphedit.ops.facts import Fact
from graphedit.storage import wire
from graphedit.symbolic import Expr, Size
from graphedit.symbolic.functions import as_extreme, minimum, with_plain_broadcasts

if TYPE_CHECKING:
    from graphedit.tensor import Tensor

# States nothing, and so is written as whatever is known at the time.
AUTOMATIC = Declaration(ValueInfoProto(), engine.NOTHING_KNOWN)


def shown(tensor: Tensor) -> Fact:
    """The believed type, with the symbols of an input or of `set_type` as they were given."""
    if tensor._exports and (declaration := tensor._exports[0][1].declaration).forced:
        return _in_words_of(tensor, declaration)
    return plainly(tensor, inference.fact(tensor))


def shown_as_proved(tensor: Tensor) -> Fact:
    return plainly(tensor, inference.proved(tensor))


def plainly(tensor: Tensor, fact: Fact) -> Fact:
    """One of the tensor's facts, with its sizes as a reader would want them."""
    doc = tensor._graph._doc
    if tensor._input is not None and tensor._graph is doc.main and tensor._weight is None:
        return facts.fill_gaps(facts.from_type(tensor._input.declaration.proto.type), fact)
    is_proved = tensor._types is not None and fact is tensor._types.proved
    compound = [size for size in fact.dims or () if isinstance(size, Expr) and not size.is_leaf]
    if not compound or (is_proved and not any(map(_has_plainer_form, compound))):
        return fact

    def plain(size: Size | None) -> Size | None:
        if not isinstance(size, Expr) or size.is_leaf or not size.is_named:
            return size
        # A name that only a declaration has would mean nothing inside an expression.
        if any(leaf.name not in assumptions.input_symbols(doc) for leaf in size.leaves):
            return None
        if not _has_plainer_form(size):
            return size
        is_positive = inference.lower_bounds(doc).is_at_least
        if _is_at_most_one(size) and is_positive(size):
            return 1
        return with_plain_broadcasts(size, is_positive)

    return facts.map_dims(fact, plain)


@lru_cache(maxsize=4096)
def _has_plainer_form(size: Expr) -> bool:
    """Whether it may be spelt more simply, given that no output is empty."""
    return size.has_broadcast or _is_at_most_one(size)


def _is_at_most_one(size: Expr) -> bool:
    """As the length of `x[-1:]` is."""
    extreme = as_extreme(size)
    return extreme is not None and extreme[0] is minimum and 1 in extreme[1]


def _in_words_of(tensor: Tensor, declaration: Declaration) -> Fact:
    """The believed type, with the declaration's names for the sizes that are not numbers."""
    known = plainly(tensor, inference.fact(tensor))
    stated = engine.still_stated(tensor, declaration, inference.types(tensor))
    return known if facts.conflict(known, stated) else facts.refine(stated, known)


def with_type(proto: ValueInfoProto, fact: Fact) -> ValueInfoProto:
    """A copy of another type. Axes that do not change keep their spelling and denotation."""
    old = facts.from_type(proto.type)
    if (old.elem, old.shape, old.other) == (fact.elem, fact.shape, fact.other):
        return proto
    fresh = wire.clone(proto, "type")
    if fact.is_typed or fact.dims is not None:
        fresh.type.CopyFrom(facts.type_proto(fact))
    if proto.type.denotation:
        wire.set_text(fresh.type, "denotation", wire.text(proto.type.denotation))
    if old.shape and fact.shape and len(old.shape) == len(fact.shape):
        before, after = proto.type.tensor_type.shape.dim, fresh.type.tensor_type.shape.dim
        for axis, dim in enumerate(fact.shape):
            if dim == old.shape[axis]:
                after[axis].CopyFrom(before[axis])
            elif before[axis].denotation and (dim is None or dim not in old.shape):
                wire.set_text(after[axis], "denotation", wire.text(before[axis].denotation))
    return fresh


def refreshed(tensor: Tensor, declaration: Declaration) -> ValueInfoProto:
    """The declaration as it was made, unless an edit has changed the tensor's type since."""
    proto = declaration.proto
    inference.refresh(tensor._graph._doc)
    if isinstance(declaration.basis, int) and not engine.may_be_outdated(tensor, declaration):
        return proto
    if not facts.from_type(proto.type).is_typed:
        if isinstance(declaration.basis, int):
            return proto
    elif not _is_outdated(tensor, declaration) or _steers_a_loop(tensor):
        return proto
    return with_type(proto, _in_words_of(tensor, declaration))


def _steers_a_loop(tensor: Tensor) -> bool:
    """onnxruntime makes the turn's number and the condition in the shape that the body states."""
    scope = tensor._graph
    is_in_loop = tensor._input is not None and scopes.is_op(scope._owner, "Loop")
    return is_in_loop and any(port.tensor is tensor for port in islice(scope._inputs, 2))


def _is_outdated(tensor: Tensor, declaration: Declaration) -> bool:
    return engine.may_be_outdated(tensor, declaration) and bool(
        engine.outdated_basis(tensor, declaration, inference.types(tensor))
    )


def is_worth_writing(tensor: Tensor, declaration: Declaration) -> bool:
    if not declaration.quiet:
        return True
    types = inference.types(tensor)
    return not types.inferred.is_typed and types.believed.is_typed


def still_fits(tensor: Tensor, proto: ValueInfoProto) -> bool:
    """For a loaded entry that repeats another, or that describes an outer tensor."""
    inference.refresh(tensor._graph._doc)
    return not _is_outdated(tensor, Declaration(proto, tensor._serial))


def stating(fact: Fact) -> Declaration:
    """For a new input."""
    return Declaration(with_type(ValueInfoProto(), fact), None)
