"""Whether a value in a model is the one that a pattern spells."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants, scopes
from graphedit.ops import Kind, Trait
from graphedit.rewrite.indexed import Scalar
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def same_constant(wanted: Any, actual: arrays.Array) -> bool:
    """Floats may be rounded either way to their dtype. A number also matches shape `[1]`."""
    expected = np.asarray(wanted)
    if expected.shape != actual.shape and not (expected.shape == () and actual.shape == (1,)):
        return False
    if not arrays.is_float(actual.dtype) or expected.dtype.kind in "OSU":
        return bool(np.all(expected.astype(object) == actual.astype(object)))
    exact, stored = expected.astype(np.float64), actual.astype(np.float64)
    with np.errstate(all="ignore"):
        near = np.abs(stored - exact) < np.abs(np.spacing(actual).astype(np.float64))
    return bool(np.all(near | (stored == exact)))


def same_setting(node: Node, name: str, wanted: Any, actual: Any) -> bool:
    if isinstance(wanted, np.dtype | type):
        wanted = arrays.elem_type(wanted)
    if wanted is None or actual is None:
        other = wanted if actual is None else actual
        return other is None or constants.is_implied(node, name, other)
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


def is_literal(wanted: Any, tensor: Tensor, reader: Node, slot: int) -> bool:
    """Whether this input of `reader` is the constant that the pattern spells."""
    held = constants.held(tensor)
    # Going by the shape first spares reading a large weight.
    if held is None or constants.is_overridable(tensor) or math.prod(held.dims) != np.size(wanted):
        return False
    if isinstance(wanted, Scalar) and held.dims:
        return False
    schema = constants.schema_of(reader)
    name = schema.inputs[slot] if schema and slot < len(schema.inputs) else ""
    return same_setting(reader, name, wanted, tensor.value)


def _rank(node: Node) -> int:
    """The rank that the node's axes count in, or 0 if unknown."""
    slots = node.outputs if constants.entry_of(node).has(Trait.ADDS_AXES) else node.inputs
    return len(slots[0].proved_shape or ()) if slots and slots[0] else 0
