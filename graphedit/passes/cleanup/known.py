"""What the clean-up rewrites may take as known of a node's settings and operands."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, reading
from graphedit.ops import facts
from graphedit.passes.common import is_built_in, is_quantized
from graphedit.passes.fusions.tracing import RESHAPES, Sizes, maker, setting_values
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.storage import arrays
from graphedit.symbolic import Size, at_most

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# Before it, operators broadcast by an attribute, and Dropout trains unless it is told not to.
FIRST_OPSET = 7
# Exporters write "to the end" as this number or a larger one.
TO_THE_END = 2**31 - 1
# A larger constant is a weight, and is not read on the chance that it is all 0 or all 1.
_LEAST_WEIGHT_BYTES = 1024
_KEEPING_VALUES = (*RESHAPES, "Expand", "Identity", "Slice", "Split", "Tile", "Transpose")
_OF_ONE_VALUE = ("ConstantOfShape", "Cast", "Not", *_KEEPING_VALUES)
_FURTHEST = 8


class Cut(NamedTuple):
    """What a Slice takes along one axis."""

    start: Size
    end: Size
    step: Size

    def indices(self, size: Size | None) -> range | None:
        """Those that it takes, if they are fixed and run forward."""
        numbers = facts.integers((*self, size))
        if numbers is None or numbers[2] < 1:
            return None
        return range(numbers[3])[numbers[0] : numbers[1] : numbers[2]]

    def is_whole(self, size: Size | None) -> bool:
        if (taken := self.indices(size)) is not None:
            return len(taken) == size
        reaches_end = at_most(TO_THE_END, self.end) or (size and at_most(size, self.end))
        from_start = self.start == 0 or at_most(self.start, -TO_THE_END)
        return self.step == 1 and from_start and bool(reaches_end)


def dims(tensor: Tensor) -> facts.Sizes | None:
    return inference.proved(tensor).dims


def elem(tensor: Tensor) -> int:
    return inference.proved(tensor).elem


def sizes(tensor: Tensor) -> Sizes:
    """Declines unless each size can be compared with others. It may be 0."""
    found: Any = dims(tensor)
    if found is None or None in found:
        raise DeclinedError("a shape is not proved")
    return tuple(found)


def count(tensor: Tensor) -> float:
    """How many elements it has, or infinity if that is not fixed."""
    numbers = facts.integers(dims(tensor))
    return math.inf if numbers is None else math.prod(numbers)


def same_shape(first: Tensor, second: Tensor) -> bool:
    own = dims(first)
    return own is not None and own == dims(second) and None not in own


def is_positive(size: Size, near: Tensor) -> bool:
    """Whether it is 1 or more in each run that gives no empty output. A cache's length is not."""
    if isinstance(size, int) or at_most(1, size):
        return at_most(1, size)
    return inference.lower_bounds(reading.document(near.graph)).is_at_least(size)


def axis_of(tensor: Tensor, axis: Any) -> int:
    """Counted from the front. Declines if that takes a rank which is not proved."""
    own = dims(tensor)
    require(isinstance(axis, int), "an axis is computed")
    require(axis >= 0 if own is None else -len(own) <= axis < len(own), "no such axis is proved")
    return int(axis if axis >= 0 else axis + len(own or ()))


def size_along(tensor: Tensor, axis: int) -> Size | None:
    own = dims(tensor) or ()
    return own[axis] if axis < len(own) else None


def listed(node: Node, name: str) -> tuple[Any, ...]:
    """An attribute or an input as a flat list, empty if left out. Declines if it is not known."""
    found = setting_values(node.argument(name, ()))
    if found is None:
        raise DeclinedError(f"{name} is computed")
    require(not found or not isinstance(found[0], list), f"{name} is no flat list")
    return found


def fixed(node: Node, name: str) -> tuple[int, ...]:
    """As `listed`. Declines unless they are whole numbers."""
    found = listed(node, name)
    require(facts.integers(found) is not None, f"{name} is not fixed")
    return found


def cuts(node: Node) -> dict[int, Cut]:
    """A Slice's, by axis."""
    starts, ends = listed(node, "starts"), listed(node, "ends")
    named = fixed(node, "axes") or range(len(starts))
    steps = listed(node, "steps") or (1,) * len(starts)
    axes = [axis_of(node.inputs[0], axis) for axis in named]
    require(len(set(axes)) == len(axes) == len(starts) == len(ends) == len(steps), "it is broken")
    require(all(isinstance(n, Size) for n in (*starts, *ends, *steps)), "it is broken")
    return dict(zip(axes, map(Cut, starts, ends, steps), strict=True))


def uniform(tensor: Tensor) -> Any:
    """The one value of all its elements, or None."""
    for _ in range(_FURTHEST):
        if values := inference.proved_values(tensor):
            is_one = isinstance(values[0], int | float) and values.count(values[0]) == len(values)
            return values[0] if is_one else None
        if constants.is_constant(tensor):
            fact = inference.proved(tensor)
            dtype, shape = arrays.numpy_dtype(fact.elem), facts.integers(fact.dims)
            width = 1 if dtype is None else dtype.itemsize
            is_small = shape is not None and math.prod(shape) * width < _LEAST_WEIGHT_BYTES
            return _only_value(tensor.value) if is_small else None
        if (node := maker(tensor, *_OF_ONE_VALUE)) is None:
            return None
        if node.op_type == "ConstantOfShape":
            return _only_value(np.asarray(node.argument("value", 0.0)))
        tensor = node.inputs[0]
        if node.op_type in ("Cast", "Not"):
            return _converted(node, tensor)
    return None


def _only_value(array: Any) -> Any:
    if not array.size or array.dtype.kind in "OSUc":
        return None
    first = array.item(0)
    return first if first == array.item(-1) and (array == array.flat[0]).all() else None


def _converted(node: Node, source: Tensor) -> Any:
    """Only 0 and 1 are the same in every type."""
    is_plain = (dtype := node.output.dtype) is not None and dtype.kind in "biuf"
    value = uniform(source) if is_plain and not maker(source, "Cast", "Not") else None
    if value not in (0, 1):
        return None
    return not value if node.op_type == "Not" else value


def counts_up(indices: Tensor, size: Size | None) -> bool:
    """Whether it holds 0, 1 and so on, `size` of them, in any shape."""
    while (node := maker(indices, *RESHAPES)) is not None:
        indices = node.inputs[0]
    if (node := maker(indices, "Range")) is not None:
        is_plain = uniform(node.inputs[0]) == 0 and uniform(node.inputs[2]) == 1
        return is_plain and size is not None and dims(indices) == (size,)
    if not indices.is_constant or not isinstance(size, int) or count(indices) != size:
        return False
    return np.array_equal(indices.value.ravel(), np.arange(size))


def is_plain(node: Node) -> bool:
    """Whether a rewrite may take it away: it is in no Q/DQ unit, and no annotation names it."""
    first = reading.result_of(node)
    is_usable = first is not None and not reading.is_annotated(first)
    return is_usable and node.graph.opset >= FIRST_OPSET and not is_quantized(node)


def link(node: Node, tensor: Tensor, *op_types: str) -> Node | None:
    """The maker of what the node reads, if it is one of these and the two may be merged."""
    earlier = reading.made_by(tensor, op_types)
    if earlier is None or earlier.graph is not node.graph or not is_built_in(earlier):
        return None
    return earlier if is_plain(node) and is_plain(earlier) else None


def private_link(node: Node, tensor: Tensor, *op_types: str) -> Node | None:
    """As `link`, for a maker that goes once this node no longer reads it."""
    if reading.made_by(tensor, op_types) is None:
        return None
    is_private = len(reading.uses(tensor)) == 1 and not tensor.is_output
    return link(node, tensor, *op_types) if is_private else None
