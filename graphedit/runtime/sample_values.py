"""Values that suit an input, going by its type, its name and what reads it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.ops import Kind, Trait

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

Spread = Literal["plain", "wide", "positive"]
# Plain indices stay below this, since an early token or class is seldom a special case.
_PLAIN_INDICES = 10


class Lookup(NamedTuple):
    """A node that takes an input's values, plus `offset`, as positions among `rows`."""

    node: Node
    rows: int
    offset: int


def lookups(tensor: Tensor) -> list[Lookup]:
    found, pending, seen = [], [(tensor, 0)], {tensor}
    while pending:
        index, offset = pending.pop()
        for node in scopes.readers(index):
            data, result = node._inputs[0], node._outputs[0] if node._outputs else None
            if constants.entry_of(node).has(Trait.LOOKS_UP) and data and node._inputs[1] is index:
                dims, axis = inference.fact(data).dims or (), constants.attribute(node, "axis")
                is_axis = isinstance(axis, int) and -len(dims) <= axis < len(dims)
                size = dims[axis] if is_axis else None
                found.append(Lookup(node, size if isinstance(size, int) and size else 2, offset))
            elif result and result not in seen and (shift := _shift(node, index)) is not None:
                seen.add(result)
                pending.append((result, offset + shift))
    return found


def _shift(node: Node, index: Tensor) -> int | None:
    """What the node adds to the indices that it passes on. None if it makes others of them."""
    entry = constants.entry_of(node)
    if entry.has(Trait.MOVES_DATA):
        return 0 if node._inputs[0] is index else None
    if not entry.has(Trait.ELEMENTWISE) or node._outputs[0] is None:
        return None
    if entry.kind is Kind.CONVERSION:
        return 0 if node._inputs[0] is index else None
    if entry.has(Trait.PIECEWISE):  # Such as a Clip into the table's range.
        return 0 if inference.fact(node._outputs[0]).elem == inference.fact(index).elem else None
    other = [inference.fact(t).values for t in scopes.present(node._inputs) if t is not index]
    step = other[0][0] if len(other) == 1 and other[0] and len(other[0]) == 1 else None
    if isinstance(step, int) and scopes.is_op(node, "Add"):
        return step
    is_lowered = scopes.is_op(node, "Sub") and node._inputs[0] is index
    return -step if isinstance(step, int) and is_lowered else None


def index_range(tensor: Tensor) -> range | None:
    """The values at which every table that the input indexes has a row."""
    found = lookups(tensor)
    if not found:
        return None
    first = max(0, *(-each.offset for each in found))
    return range(first, max(first + 1, min(each.rows - each.offset for each in found)))


def is_mask(name: str) -> bool:
    return "mask" in name.lower()


def draw(
    tensor: Tensor,
    dtype: np.dtype[Any],
    shape: tuple[int, ...],
    spread: Spread,
    seed: int,
    random: np.random.Generator,
) -> Any:
    if dtype.kind == "b":  # A lone flag alternates, so that both of its branches run.
        is_flag = math.prod(shape) == 1
        return np.full(shape, seed % 2 == 0) if is_flag else random.random(shape) < 0.5
    if dtype.kind == "O":
        return random.choice(["a", "b", "the", "graph"], shape)
    is_integer = "int" in dtype.name
    if is_integer and (valid := index_range(tensor)) is not None:
        valid = valid if spread == "wide" else valid[:_PLAIN_INDICES]
        return random.integers(valid.start, valid.stop, shape)
    # A float that is called a mask may hold weights or offsets too.
    if is_mask(tensor._name) and (is_integer or spread != "wide"):
        return np.ones(shape) if seed == 0 else _mask_with_zeros(shape, random)
    if not is_integer:
        values = random.standard_normal(shape, np.float32)
        if values.size > 1 and (values.min() > 0 or values.max() < 0):
            values.flat[0] *= -1
        return np.abs(values) + 0.1 if spread == "positive" else values
    if dtype in (np.uint8, np.int8):
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape)
    if spread == "wide":
        return random.choice([1, 2, 3, 5] + [-3, -2, -1] * (dtype.kind == "i"), shape)
    divides = any(constants.entry_of(node).has(Trait.DIVIDES) for node in tensor._uses)
    return (
        random.integers(1, 3, shape) if len(shape) <= 1 or divides else random.integers(0, 2, shape)
    )


def _mask_with_zeros(shape: tuple[int, ...], random: np.random.Generator) -> Any:
    """It has a 0, and each row keeps a 1: what follows from a row with none is seldom defined."""
    mask = np.asarray(random.random(shape) < 0.8)
    if mask.size > 1:
        width = next(size for size in reversed(shape) if size > 1)
        rows = mask.reshape(-1, width)
        rows[-1, -1] = False
        rows[~rows.any(axis=1), 0] = True
    return mask if mask.size > 1 else np.ones(shape)
