"""Transposes that merging does not bring within the bound, and those that only serve picks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise, permutations
from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import scopes
from graphedit.core.mutate import wiring
from graphedit.ops import facts
from graphedit.ops.axes import Labels, labels, positions
from graphedit.passes.common import replacing
from graphedit.passes.fusions import tracing
from graphedit.passes.layout.rank.building import RankMaker
from graphedit.passes.layout.rank.merging import Merger
from graphedit.passes.layout.rank.plans import sliced
from graphedit.rewrite.rules import require

if TYPE_CHECKING:
    from graphedit import Node, Tensor

_MOST_PICKS = 4
# The search grows fast with the axes that one step moves, and four reach any order.
_MOST_PARTS = 5
_MANY_AXES = 8


def _breaks(order: Labels) -> int:
    """How many neighbours are not yet as they have to be."""
    return sum(later != earlier + 1 for earlier, later in pairwise(order))


def _moves(order: Labels, bound: int) -> Iterator[Labels]:
    """The orders that one Transpose of at most `bound` axes leads to."""
    joints = [i for i in range(1, len(order)) if order[i] != order[i - 1] + 1]
    most = min(bound, _MOST_PARTS if len(order) <= _MANY_AXES else 4, len(joints) + 1)
    for count in range(1, most):
        for chosen in combinations(joints, count):
            parts = [order[start:end] for start, end in pairwise((0, *chosen, len(order)))]
            yield from (sum(moved, ()) for moved in permutations(parts))


def steps_to_sort(order: Labels, bound: int) -> list[Labels]:
    """The orders on a short way from this one to the sorted one, which is the last."""
    steps = []
    while _breaks(order):
        first, last = order[0], order[-1]
        # Rows that stay whole are copied fastest, and a batch is best left in front.
        best = min(
            _moves(order, bound),
            key=lambda new: (_breaks(new), new[-1] != last, new[0] != first),
            default=order,
        )
        require(_breaks(best) < _breaks(order), f"no Transposes of rank {bound} give its order")
        steps.append(order := best)
    return steps


def in_steps(maker: RankMaker, node: Node, merger: Merger) -> Sequence[Tensor]:
    """Transposes of the same rank, each of which moves few enough runs of axes."""
    grouping = merger.coarsest()
    goal = merger.result.groups(grouping)
    start = tuple(map(goal.index, merger.data.groups(grouping)))
    units = [label for label in merger.data.sizes if label not in grouping]
    steps = steps_to_sort(start, maker.bound)[:-1]
    orders = [(*units, *(label for place in step for label in goal[place])) for step in steps]
    x = node.inputs[0]
    for old, new in pairwise([tuple(merger.data.sizes), *orders, tuple(merger.result.sizes)]):
        x = maker.op.Transpose(x, perm=positions(new, old))
    return [x]


def _picked_axis(reader: Node, tensor: Tensor) -> int | None:
    """The one axis of which each of its results has a single position."""
    if not tracing.is_op(reader, "Gather", "Slice", "Split") or reader.graph is not tensor.graph:
        return None
    axes, results = inference.axes(reader), reader.outputs
    if axes is None or len(axes.worked_on) != 1 or None in results or tensor in reader.inputs[1:]:
        return None
    (axis,) = axes.worked_on
    if reader.op_type == "Gather":
        return None if _position(reader, axis) is None else axis
    shapes = map(tracing.known_sizes, results)
    return axis if all(shape and shape[axis] == 1 for shape in shapes) else None


def _position(gather: Node, axis: int) -> int | None:
    """Counted from the front, if it is one number."""
    size, index = tracing.sizes_of(gather.inputs[0])[axis], inference.proved(gather.inputs[1])
    values = facts.integers(index.values)
    if not isinstance(size, int) or index.dims != () or not values:
        return None
    return values[0] % size if -size <= values[0] < size else None


def pick_first(maker: RankMaker, node: Node) -> None:
    """Where only a few positions of one axis are read, as of fused Q, K and V, transpose those."""
    x, result, axes = node.inputs[0], node.output, inference.axes(node)
    readers = tracing.readers(result)
    if axes is None or result.is_output or tracing.known_sizes(result) is None:
        return
    picked, perm = {_picked_axis(reader, result) for reader in readers}, axes.outputs[0]
    axis = picked.pop() if len(picked) == 1 else None
    if axis is None or sum(len(reader.outputs) for reader in readers) > _MOST_PICKS:
        return
    source = tuple(positions(labels(len(perm)), perm))
    for reader in readers:
        own = inference.axes(reader)
        assert own is not None and own.follow is not None
        with replacing(reader) as replacement:
            position = _position(reader, axis) if reader.op_type == "Gather" else None
            if position is None:
                pick = maker.like(reader, [x, *reader.inputs[1:]], own.follow(source, source))
            else:
                pick = sliced(maker, x, {perm[axis]: (position, position + 1, 1)})
            parts = [maker.op.Transpose(t, perm=perm) for t in scopes.present(pick.outputs)]
            if position is not None:
                parts = [maker.op.Squeeze(parts[0], axes=[axis])]
            replacement.finish(parts, successor=pick)
    wiring.drop_if_dead([node])
