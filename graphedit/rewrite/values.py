"""Whether a value in a model is the one that a pattern spells."""

from __future__ import annotations

import math
from itertools import dropwhile
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants, scopes
from graphedit.core.ir.state import TensorState
from graphedit.ops import Kind, Trait
from graphedit.rewrite import defaults
from graphedit.rewrite.indexed import Scalar
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor


class Folded(np.ndarray[Any, Any]):
    """A captured constant that the model does not hold, such as the 0.25 of `x / 4`."""

    is_constant = True

    @property
    def value(self) -> arrays.Array:
        return np.asarray(self)


def same_constant(wanted: Any, actual: arrays.Array) -> bool:
    """Floats may be rounded either way to their dtype. A number also matches shape `[1]`."""
    is_plain = wanted.__class__ in (int, float) and actual.dtype.kind in "if"
    if is_plain and actual.shape in ((), (1,)):  # The usual case, without NumPy's cost.
        number = actual.item()
        if number == wanted or abs(number - wanted) > abs(number) / 256 + 1e-7:
            return bool(number == wanted)
    expected = np.asarray(wanted)
    if expected.shape != actual.shape and not (expected.shape == () and actual.shape == (1,)):
        return False
    if not arrays.is_float(actual.dtype) or expected.dtype.kind in "OSU":
        return bool(np.all(expected.astype(object) == actual.astype(object)))
    exact, stored = expected.astype(np.float64), actual.astype(np.float64)
    with np.errstate(all="ignore"):
        step = np.abs(np.spacing(actual).astype(np.float64))
        # Past the largest number, the next step is infinite.
        last_step = np.abs(stored) * float(arrays.number_range(actual.dtype).epsneg)
        near = np.abs(stored - exact) < np.where(np.isfinite(step), step, last_step)
    return bool(np.all(near | (stored == exact)))


def same_setting(node: Node, name: str, wanted: Any, actual: Any) -> bool:
    if isinstance(wanted, np.dtype | type):
        wanted = arrays.elem_type(wanted)
    if wanted is None or actual is None:
        other = wanted if actual is None else actual
        return other is None or defaults.is_default(node, name, other)
    stored = np.asarray(actual)
    if stored.dtype == np.float64 and not isinstance(actual, np.ndarray):
        stored = stored.astype(np.float32)  # What a float attribute is stored as.
    if same_constant(wanted, stored):
        return True
    if name not in ("axis", "axes") or np.size(wanted) != stored.size or stored.dtype.kind != "i":
        return False
    rank = _rank(node)
    if not rank or np.asarray(wanted).dtype.kind != "i":
        return False
    # Not a remainder: a Flatten's axis may equal the rank.
    ours, theirs = ([a + rank * (a < 0) for a in np.ravel(axes)] for axes in (wanted, stored))
    # Where other settings list a value for each of the axes, as a Slice's do, the order counts.
    is_set = constants.entry_of(node).kind is Kind.REDUCTION or scopes.is_op(
        node, "Squeeze", "Unsqueeze"
    )
    return sorted(ours) == sorted(theirs) if is_set else ours == theirs


def is_literal(wanted: Any, tensor: Tensor | None, reader: Node, slot: int) -> bool:
    """Whether this input of `reader` is the constant that the pattern spells. None is omitted."""
    held = None if tensor is None else constants.held(tensor)
    if tensor is not None and (held is None or constants.is_overridable(tensor)):
        return False
    name = input_name(reader, slot)
    if tensor is None or held is None or wanted is None:
        if not defaults.has_default(reader, name):
            return tensor is wanted
        return same_setting(reader, name, wanted, tensor and tensor.value)
    if isinstance(wanted, Scalar) and held.dims:
        return False
    # Going by the shape first spares reading a large weight.
    if math.prod(held.dims) != np.size(wanted):
        may_repeat = np.ndim(wanted) == 0 and defaults.has_default(reader, name)
        return may_repeat and bool(
            defaults.is_default(reader, name, wanted) and np.all(tensor.value == wanted)
        )
    return same_setting(reader, name, wanted, tensor.value) or (
        differs_in_rank_alone(wanted, tensor)
        and keeps_rank(reader, max(len(held.dims), np.ndim(wanted)))
    )


def input_name(node: Node, slot: int) -> str:
    schema = constants.schema_of(node)
    return schema.inputs[slot] if schema and slot < len(schema.inputs) else ""


def differs_in_rank_alone(wanted: Any, tensor: Tensor) -> bool:
    """Whether the constant is the wanted one, but for leading axes of 1."""
    held, shape = constants.held(tensor), np.shape(wanted)
    if held is None or [*dropwhile(_is_one, held.dims)] != [*dropwhile(_is_one, shape)]:
        return False
    return same_constant(wanted, tensor.value.reshape(shape))


def _is_one(size: int) -> bool:
    return size == 1


def may_add_axis(wanted: Any, tensor: Tensor, reader: Node) -> bool:
    """Whether a number that matched shape `[1]` is not proved to meet a tensor with an axis."""
    held = constants.held(tensor)
    has_more = held is not None and wanted is not None and len(held.dims) > np.ndim(wanted)
    return has_more and broadcasts(reader) and not keeps_rank(reader, 1)


def broadcasts(node: Node) -> bool:
    return constants.entry_of(node).has(Trait.BROADCASTS)


def keeps_rank(reader: Node, rank: int) -> bool:
    """Whether it is proved that a constant input of this rank adds no axis to the result."""
    # Another constant that begins with an axis of 1 may be one that the pattern spells too.
    others = (t for t in reader.inputs if t is not None and not _may_be_stretched(t))
    return broadcasts(reader) and any(len(t.proved_shape or ()) >= rank for t in others)


def _may_be_stretched(tensor: Tensor) -> bool:
    held = constants.held(tensor)
    return held is not None and held.dims[:1] == [1] and not constants.is_overridable(tensor)


def is_one_number(tensor: Tensor) -> bool:
    held = constants.held(tensor)
    return held is not None and math.prod(held.dims) == 1 and not constants.is_overridable(tensor)


def agree(first: Any, second: Any) -> bool:
    """Whether one capture can stand for both."""
    if isinstance(first, TensorState) or isinstance(second, TensorState):
        return first is second
    return first is second or bool(np.array_equal(first, second))


def _rank(node: Node) -> int:
    """The rank that the node's axes count in, or 0 if unknown."""
    slots = node.outputs if constants.entry_of(node).has(Trait.ADDS_AXES) else node.inputs
    return len(slots[0].proved_shape or ()) if slots and slots[0] else 0
