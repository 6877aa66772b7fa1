"""Mending an input that gives the result's sizes, and has the old batch size among them."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from graphedit.core.infer import inference
from graphedit.core.ir import constants
from graphedit.core.mutate import wiring
from graphedit.ops import Trait, facts
from graphedit.ops.call import Dims
from graphedit.ops.facts import Sizes
from graphedit.symbolic import Size, exact_quotient, product_of
from graphedit.transforms.batch.tracking import Batch, batch_axis, dims_of, emit, has_batch, refusal

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def mend(batch: Batch, node: Node) -> None:
    entry = constants.entry_of(node)
    slot = entry.sizes_input
    if slot is None or slot >= len(node.inputs) or node.inputs[slot] is None:
        return
    sizes = _SizesInput(batch, node, slot)
    axis = batch_axis(node.inputs[0]) if slot else None
    if not slot or (node in batch.axes and batch.axes[node].broadcasts):
        _mend_filling(sizes, axis)
    elif axis is not None and entry.has(Trait.MOVES_DATA):
        _mend_reshaping(sizes, axis)
    elif axis is not None:
        _mend_resampling(sizes, axis)


def spell_out(batch: Batch) -> None:
    """With a fixed batch, the mended sizes can be plain numbers again."""
    for node, slot in batch.mended.items():
        sizes, dims = _SizesInput(batch, node, slot), dims_of(node.output)
        result = [dims[axis] for axis in _named_axes(node, len(dims))]
        if numbers := facts.integers(result) or facts.integers(sizes.values):
            sizes.replace(numbers)


def _named_axes(node: Node, rank: int) -> list[int]:
    """The axes that the sizes are for: all, unless the node names some, as a Resize may."""
    named = constants.attribute(node, "axes") or range(rank)
    return [axis % rank for axis in named] if rank else []


class _SizesInput:
    def __init__(self, batch: Batch, node: Node, slot: int) -> None:
        self.batch, self.node, self.slot = batch, node, slot

    @property
    def values(self) -> Sizes:
        return inference.fact(self.node.inputs[self.slot]).values or ()

    def is_baked(self, index: int) -> bool:
        return index >= 0 and self.values[index : index + 1] == (self.batch.size,)

    def replace(self, sizes: Tensor | list[int]) -> None:
        old = self.node.inputs[self.slot]
        self.node.set_input(self.slot, sizes)
        wiring.drop_if_dead([old.producer], upstream=True)

    def set_entry(self, index: int, entry: int | Tensor) -> None:
        middle = [entry] if isinstance(entry, int) else entry
        pieces = self._part(0, index), middle, self._part(index + 1, len(self.values))
        lists = [piece for piece in pieces if isinstance(piece, list)]
        if len(lists) == len(pieces):
            self.replace([size for piece in lists for size in piece])
        else:
            self.replace(emit(self.node, "Concat", *[p for p in pieces if p != []], axis=0))
        self.batch.mended[self.node] = self.slot

    def _part(self, start: int, end: int) -> Tensor | list[int]:
        if (numbers := facts.integers(self.values[start:end])) is not None:
            return numbers
        return emit(self.node, "Slice", self.node.inputs[self.slot], starts=[start], ends=[end])


def _mend_filling(sizes: _SizesInput, axis: int | None) -> None:
    """As Expand and ConstantOfShape. A batch of 1 broadcasts, or is repeated where it is needed."""
    if sizes.batch.size == 1:
        return
    if axis is None:
        if sizes.is_baked(0):
            sizes.set_entry(0, sizes.batch.vector())
    elif sizes.is_baked(index := axis + len(sizes.values) - len(dims_of(sizes.node.inputs[0]))):
        sizes.set_entry(index, 1)


def _mend_resampling(sizes: _SizesInput, axis: int) -> None:
    """As Resize."""
    named = _named_axes(sizes.node, len(dims_of(sizes.node.inputs[0])))
    if axis in named and sizes.is_baked(named.index(axis)):
        sizes.set_entry(named.index(axis), sizes.batch.vector())


def _mend_reshaping(sizes: _SizesInput, axis: int) -> None:
    """As Reshape. The entry that holds the batch becomes the -1, or else is computed."""
    batch, node, data = sizes.batch, sizes.node, sizes.node.inputs[0]
    source, result = (_old_dims(batch, tensor) for tensor in (data, node.output))
    target = sizes.values
    if source is None or result is None or len(target) != len(result):
        return
    if any(map(has_batch, target)):
        return
    before = product_of(source[:axis]) * batch.interleaved.get(dims_of(data)[axis], 1)
    found = _place(batch.size, target, result, before, shrinks=len(result) < len(source))
    if found is None:
        if -1 in target or None in target:  # It may work as it is. Running will tell.
            return
        raise refusal(node, f"no axis of {facts.describe_shape(target)} can hold the batch")
    place, repeats = found
    copies = target[place] == 0 and place == axis and not constants.attribute(node, "allowzero")
    if target[place] not in (-1, None) and not copies:
        _free_entry(sizes, place, result)
    if dims := dims_of(node.output):
        batch.interleaved[dims[place]] = repeats


def _old_dims(batch: Batch, tensor: Tensor) -> Dims | None:
    """None if a size is missing or 0, which leaves nothing to divide by."""
    dims = batch.before.get(tensor, facts.UNKNOWN).dims
    return None if dims is None or None in dims or 0 in dims else cast("Dims", dims)


def _place(
    size: int, target: Sizes, result: Dims, before: Size, *, shrinks: bool
) -> tuple[int, Size] | None:
    """The result's axis that holds the batch, and how often the batch repeats within it.

    `before` is how often the batch repeats in the data as a whole.
    """
    options = []
    for axis, length in enumerate(result):
        repeats = exact_quotient(before, product_of(result[:axis]))
        if repeats is not None and exact_quotient(length, repeats * size) is not None:
            # A batch of 1 fits several places. Best is an axis of its own, then the -1. Else it
            # joins the axes before it if the rank shrinks, and those after it if not.
            is_own = length == size and repeats == 1
            preference = not is_own, target[axis] != -1, (repeats != 1) != shrinks, axis
            options.append((preference, (axis, repeats)))
    return min(options, key=lambda option: option[0])[1] if options else None


def _free_entry(sizes: _SizesInput, place: int, result: Dims) -> None:
    gap = sizes.values.index(-1) if -1 in sizes.values else None
    if gap is None:
        sizes.set_entry(place, -1)
    elif isinstance(filled := result[gap], int):
        sizes.set_entry(gap, filled)
        sizes.set_entry(place, -1)
    elif isinstance(share := exact_quotient(result[place], sizes.batch.size), int):
        count = sizes.batch.vector()
        sizes.set_entry(place, count if share == 1 else emit(sizes.node, "Mul", count, share))
    else:
        raise refusal(sizes.node, "two of its sizes would be unknown")
