"""Following a gap inside the models to where it ends, to tell if other inputs could show it."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.ops import Kind, Trait, facts
from graphedit.verify import bounds
from graphedit.verify.closeness import Deviation, default_rtol
from graphedit.verify.delta import seen_through, source
from graphedit.verify.divergence import side_by_side
from graphedit.verify.local import Bench
from graphedit.verify.watch import APART, ROUNDING, gap_between

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor
    from graphedit.verify.delta import Both, Delta
    from graphedit.verify.pairing import Pair
    from graphedit.verify.trials import Trial

# A gap counts as hidden where it falls by the first factor in one node, and as gone by the second.
_FALL, _DROP = 30.0, 1e3
# Multiples of the tolerance from which a gap is no approximation.
_WIDE = 100.0
# Scores this far below the best one are masked: their share of a Softmax is 0.
_MASKED = 1e3


class Hidden(NamedTuple):
    """A tensor of the edited model that has other values, where the outputs have the same."""

    tensor: Tensor
    gap: Deviation
    # The kept node that gives the same for both. None if the gap only shrinks on its way.
    node: Node | None = None
    # Whether the values are scores that rank differently.
    is_misranked: bool = False

    def __str__(self) -> str:
        how = (
            f"{scopes.label(self.node)} hides that" if self.node else "the later nodes shrink that"
        )
        return f"{self.tensor._name!r} {self.gap.problem}, and {how}"


def _rounds_nothing(node: Node) -> bool:
    """Whether it quantizes what was dequantized with the same scale, and then only moved."""
    if node._op_type != "QuantizeLinear" or len(node._inputs) < 2:
        return False
    maker = node._inputs[0] and node._inputs[0]._producer
    while maker and maker._inputs and constants.entry_of(maker).has(Trait.MOVES_DATA):
        maker = maker._inputs[0] and maker._inputs[0]._producer
    return bool(
        maker and maker._op_type == "DequantizeLinear" and maker._inputs[1:] == node._inputs[1:]
    )


def _can_hide(node: Node, delta: Delta) -> bool:
    if _rounds_nothing(node):
        return False
    entry, flow = constants.entry_of(node), delta.flows[1]
    selectors = [t for t in scopes.present(node._inputs) if flow.varies(t)]
    if entry.has(Trait.LOOKS_UP) or scopes.is_op(node, "GatherND"):
        return node._inputs[1] in selectors
    is_gate = scopes.is_op(node, "Mul") and len(set(selectors)) == 2
    return (
        is_gate or entry.has(Trait.PIECEWISE) or entry.kind is Kind.CONTROL or not entry.is_built_in
    )


def _readers(delta: Delta, parted: Collection[Both]) -> dict[Node, list[Both]]:
    """The kept nodes that these joints lead to with no change between, and what each reads."""
    reached, found = set(parted), {}
    for node in order.nodes(delta.new):
        if node in delta.kept.back and not constants.entry_of(node).has(Trait.READS_SHAPE):
            slots = seen_through(scopes.reads(delta.kept.back[node]), scopes.reads(node))
            if read := [both for both in slots if both in reached]:
                found[node] = read
                reached.update(_made(delta, node))
    return found


def behind_kept_nodes(
    pair: Pair, bench: Bench, trial: Trial, parted: Collection[Both]
) -> Iterator[Hidden]:
    delta = bench.delta
    reading = _readers(delta, parted)
    rankers = (node for node in reading if constants.entry_of(node).has(Trait.RANKS))
    ranking = {both: node for node in rankers for both in reading[node]}
    wanted = [both for node in reading for both in (*reading[node], *_made(delta, node))]
    gaps: dict[Both, Deviation] = {}
    ranks: dict[Both, str] = {}
    for both, expected, actual in side_by_side(pair, trial.feeds, wanted):
        gaps[both] = gap_between(actual, expected)
        if both in ranking and APART < gaps[both].excess < np.inf:
            ranks[both] = _rank_relation(ranking[both], actual, expected)
    # For each pair that a wide gap has come to, the joint at which that began.
    origins = {both: both for both in parted if both in gaps and _WIDE < gaps[both].excess < np.inf}
    for node, read in reading.items():
        both, made = max(read, key=lambda both: gaps[both].excess), _made(delta, node)
        before, after = gaps[both].excess, max(gaps[each].excess for each in made)
        is_wide = before > APART
        # Two inputs that differ may make up for each other.
        differing = {each for each in read if gaps[each].excess > APART}
        is_alone = len(differing) == 1
        if before == np.inf or not (is_alone or differing.isdisjoint(parted)):
            continue
        if is_wide and after <= min(1.0, before / _FALL) and _can_hide(node, delta):
            if is_alone and ranks.get(both) != "affine" and not _is_absorbed(bench, node, reading):
                is_discrete = inference.fact(made[-1][1]).elem in facts.INTEGERS
                is_misranked = is_discrete and ranks.get(both) == "misranked"
                yield Hidden(both[1], gaps[both], node, is_misranked)
        elif not is_wide or after > min(1.0, max(2 * ROUNDING, before / _DROP)):
            came = [origins[each] for each in read if each in origins]
            origins |= dict.fromkeys(made, came[0]) if came else {}
    # Where only one model's output is this tensor, the other has a change yet to come.
    ends = [{source(port.tensor) for port in graph._outputs} for graph in (delta.old, delta.new)]
    arrived = (both for both in origins if both[0] in ends[0] and both[1] in ends[1])
    for origin in dict.fromkeys(origins[both] for both in arrived):
        yield Hidden(origin[1], gaps[origin])


def _made(delta: Delta, node: Node) -> list[Both]:
    return [(delta.twins.back[tensor], tensor) for tensor in scopes.present(node._outputs)]


def _is_absorbed(bench: Bench, node: Node, reading: Collection[Node]) -> bool:
    """Whether it gives the same for any values, as ArgMax does with and without a Softmax."""
    delta = bench.delta
    if len({t for t in scopes.reads(node) if delta.flows[1].sources([t])}) > 1:
        return False
    through = {*reading, *(delta.kept.back[each] for each in reading)}
    regions = [bench.region(both, through) for both in _made(delta, node)]
    return all(
        region is not None
        and not any(
            each.new in region.nodes[1] and bounds.has_weights(each.new) for each in delta.retuned
        )
        and bench.agrees(region)
        for region in regions
    )


def _rank_relation(node: Node, actual: Any, expected: Any) -> str:
    """`"affine"` if each row of scores is only shifted and stretched, `"misranked"` or neither."""
    axis = constants.attribute(node, "axis", -1)
    if not isinstance(axis, int) or not -expected.ndim <= axis < expected.ndim:
        return ""
    ours, theirs = (np.moveaxis(a.astype(np.float64), axis, -1) for a in (expected, actual))
    with np.errstate(all="ignore"):
        if constants.entry_of(node).kind is Kind.ACTIVATION:
            is_masked = np.logical_and(
                *(a < a.max(-1, keepdims=True) - _MASKED for a in (ours, theirs))
            )
            ours, theirs = (
                np.where(is_masked, a.max(-1, keepdims=True), a) for a in (ours, theirs)
            )
        ours, theirs = (a - a.mean(-1, keepdims=True) for a in (ours, theirs))
        allowed = APART * default_rtol(expected.dtype) * max(np.abs(theirs).mean(), 1e-30)
        # One slope for all rows: two scores would fit any.
        slope = (ours * theirs).sum() / max((ours * ours).sum(), 1e-300)
        slope = 1.0 if scopes.is_op(node, "Softmax", "LogSoftmax") else slope
        if slope > 0 and np.all(np.abs(theirs - slope * ours) <= allowed + 1e-4 * np.abs(theirs)):
            return "affine"
        ranked = np.take_along_axis(theirs, np.lexsort((theirs, ours)), -1)
        return "misranked" if np.any(np.diff(ranked) < -allowed) else ""
