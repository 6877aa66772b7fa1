"""Chains of nodes that only rearrange axes."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from graphedit.core.infer import inference
from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.no_ops import bypass
from graphedit.passes.common import replacing
from graphedit.passes.fusions import tracing, views
from graphedit.passes.fusions.shaping import extra_ones
from graphedit.passes.fusions.tracing import RESHAPES, Sizes
from graphedit.passes.layout.changes import LAYOUT_OPS, NO_CHANGE, change_of
from graphedit.passes.steps import at

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

_LONGEST = 8
_REDUCTIONS = tuple(
    f"Reduce{kind}"
    for kind in (
        "L1",
        "L2",
        "LogSum",
        "LogSumExp",
        "Max",
        "Mean",
        "Min",
        "Prod",
        "Sum",
        "SumSquare",
    )
)


class Move(NamedTuple):
    """A node of one computed input, before it is built."""

    op_type: str
    settings: dict[str, Any]


def reshaping(old: Sizes, new: Sizes, near: Tensor) -> list[Move] | None:
    """No node or one, which needs no size to be computed. None if there is no such node."""
    if old == new:
        return []
    if (axes := extra_ones(new, old)) is not None:
        return [Move("Unsqueeze", {"axes": axes})]
    if (axes := extra_ones(old, new)) is not None:
        return [Move("Squeeze", {"axes": axes})]
    target = [
        size if isinstance(size, int) and size else 0 if old[axis : axis + 1] == (size,) else -1
        for axis, size in enumerate(new)
    ]
    # A -1 cannot be worked out beside an empty axis.
    copied = (size for size, entry in zip(new, target, strict=True) if entry == 0)
    if -1 in target and (
        target.count(-1) > 1 or not all(known.is_positive(n, near) for n in copied)
    ):
        return None
    return [Move("Reshape", {"shape": target})]


def built(scope: Graph, source: Tensor, moves: list[Move]) -> Tensor:
    for op_type, settings in moves:
        if op_type == "Reshape":
            source = scope.op.Reshape(source, settings["shape"])
        else:
            source = scope.op(op_type, source, **settings)
    return source


def rebuild(node: Node, source: Tensor, moves: list[Move]) -> None:
    if moves:
        with replacing(node) as replacement:
            replacement.finish([built(node.graph, source, moves)])
    else:
        bypass(node, source)


def _copies_no_other_size(node: Node, source: Tensor) -> bool:
    """Whether a Reshape's target means the same for `source`. An entry of 0 copies a size."""
    if node.argument("allowzero"):
        return True
    middle, target = node.inputs[0], inference.proved(node.inputs[1]).values
    return target is not None and all(
        entry == -1
        or known.size_along(middle, axis) == known.size_along(source, axis) is not None
        or (entry is not None and known.is_positive(entry, middle))
        for axis, entry in enumerate(target)
    )


@at(*RESHAPES)
def two_reshapes(node: Node) -> None:
    if (earlier := known.link(node, node.inputs[0], *RESHAPES)) is None:
        return
    source = earlier.inputs[0]
    old, new = tracing.known_sizes(source), tracing.known_sizes(node.output)
    if old is not None and new is not None and (moves := reshaping(old, new, source)) is not None:
        rebuild(node, source, moves)
    elif node.op_type == "Reshape" and _copies_no_other_size(node, source):
        node.set_input(0, source)


@at(*LAYOUT_OPS)
def two_layout_changes(node: Node) -> None:
    """This needs no sizes, and often no rank."""
    earlier = known.link(node, node.inputs[0], *LAYOUT_OPS)
    if earlier is None or not (first := change_of(earlier)) or not (second := change_of(node)):
        return
    # A Transpose that something else reads is not worth doing twice.
    is_shared = known.private_link(node, node.inputs[0], *LAYOUT_OPS) is None
    if (both := first.then(second)) is None or (
        is_shared and both.is_transpose > second.is_transpose
    ):
        return
    rebuild(node, earlier.inputs[0], [] if both == NO_CHANGE else [Move(both.op_type, both.attrs)])


def _ways(place: views.Place, goal: list[views.Digit]) -> Iterator[list[Move] | None]:
    """From a tensor on the trail to the trail's first, with one Transpose at most."""
    source, new = place.tensor, tuple(digit.size for digit in goal)
    old, digits = tracing.sizes_of(source), views.flattened(place.layout)
    if digits == views.axis_of(goal):
        yield reshaping(old, new, source)
        return
    if (view := views.view_of(place, goal)) is not None:
        after = reshaping(view.transposed_sizes, new, source)
        yield None if after is None else [Move("Transpose", {"perm": list(view.order)}), *after]
    if set(digits) <= set(goal):
        roles = iter(digit.role for digit in digits)
        order = [digit.role if digit.size == 1 else next(roles) for digit in goal]
        before = reshaping(old, tuple(new[role] for role in order), source)
        perm = [order.index(role) for role in sorted(order)]
        yield None if before is None else [*before, Move("Transpose", {"perm": perm})]


def _needs_both(node: Node, earlier: Node) -> bool:
    """A quick answer for the usual pair, which splits or joins heads."""
    swap = node if node.op_type == "Transpose" else earlier
    before = known.sizes(swap.inputs[0])
    order = [axis for axis in views.permutation(swap, len(before)) or () if before[axis] != 1]
    keeps_rank = len(known.sizes(earlier.inputs[0])) == len(known.sizes(node.output))
    return order != sorted(order) and not keeps_rank


@at(*RESHAPES, "Transpose")
def reshapes_and_transposes(node: Node) -> None:
    """Such as Reshape, Transpose, Reshape, which is how the last two of four axes are swapped."""
    chain = [node]
    while earlier := known.private_link(node, chain[-1].inputs[0], *RESHAPES, "Transpose"):
        chain.append(earlier)
        if len(chain) == _LONGEST:
            break
    if len(chain) < 2 or all(link.op_type != "Transpose" for link in chain):
        return
    if len(chain) == 2 and _needs_both(*chain):
        return
    goal = [views.Digit(*pair) for pair in enumerate(tracing.sizes_of(node.output))]
    trail = islice(views.trail(node.output, views.layout_of(goal)), len(chain) + 1)
    for length, place in reversed(list(enumerate(trail))[2:]):
        for moves in _ways(place, goal):
            if moves is not None and len(moves) < length:
                rebuild(node, place.tensor, moves)
                return


@at("Squeeze", "Unsqueeze")
def reduction_and_its_axes(node: Node) -> None:
    """`keepdims` does what the second node does."""
    earlier = known.private_link(node, node.inputs[0], *_REDUCTIONS, "ArgMax", "ArgMin")
    keeps = node.op_type == "Unsqueeze"
    if earlier is None or bool(earlier.argument("keepdims")) == keeps:
        return
    source, name = earlier.inputs[0], "axes" if earlier.op_type in _REDUCTIONS else "axis"
    reduced, named = (
        sorted(known.axis_of(source, axis) for axis in known.fixed(*setting))
        for setting in [(earlier, name), (node, "axes")]
    )
    if reduced and reduced == named:
        node.replace(earlier.op_type, *earlier.inputs, **{**earlier.attrs, "keepdims": int(keeps)})
