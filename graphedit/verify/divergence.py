"""Comparing two models tensor by tensor, a few at a time, to find where they part."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import constants, order, scopes
from graphedit.runtime.footprint import Footprint, shapes_of
from graphedit.runtime.parts import Stepper
from graphedit.storage import arrays
from graphedit.verify.closeness import Deviation, Tolerance, deviation
from graphedit.verify.watch import ROUNDING, rough_excess

if TYPE_CHECKING:
    from graphedit.runtime.sampling import Feeds
    from graphedit.tensor import Tensor
    from graphedit.verify.delta import Both, Delta
    from graphedit.verify.pairing import Pair

# Bytes of results and weights in one stage of one model.
_STAGE = 16 << 20
_FAR = 10.0


def side_by_side(
    pair: Pair, feeds: Feeds, wanted: Sequence[Both]
) -> Iterator[tuple[Both, Any, Any]]:
    """Each pair with the reference's value and the edited model's, in the latter's order."""
    places: dict[object, int] = {node: at for at, node in enumerate(order.nodes(pair.graph))}
    wanted = sorted(dict.fromkeys(wanted), key=lambda both: places.get(both[1]._producer, -1))
    olds, news = ([both[side] for both in wanted] for side in (0, 1))
    steppers = (
        Stepper(pair.reference, pair.for_reference(feeds), olds),
        Stepper(pair.graph, feeds, news),
    )
    sizes = Footprint(pair.graph, shapes_of(feeds)).estimates(news)
    start, used = 0, 0
    for end, (tensor, size) in enumerate(zip(news, sizes, strict=True), 1):
        used += size + _weight_bytes(tensor)
        if used > _STAGE or end == len(news):
            values = steppers[0].take(olds[start:end]), steppers[1].take(news[start:end])
            yield from zip(wanted[start:end], *values, strict=True)
            start, used = end, 0


def _weight_bytes(tensor: Tensor) -> int:
    read = scopes.present(tensor._producer._inputs) if tensor._producer else ()
    return sum(arrays.byte_size(proto) for proto in map(constants.held, read) if proto is not None)


def after_changes(delta: Delta) -> set[Tensor]:
    """The tensors of the edited main graph that a change leads to."""
    found = {joint.new for joint in delta.joints}
    for node in order.nodes(delta.new):
        is_changed = not delta.kept.has(node) and any(
            map(delta.varies, scopes.present(node._outputs))
        )
        if is_changed or not found.isdisjoint(scopes.reads(node)):
            found.update(scopes.present(node._outputs))
    return found


def counterparts(pair: Pair, delta: Delta, among: set[Tensor]) -> list[Both]:
    """What each tensor of the edited model may stand for. A shared name alone proves nothing."""
    olds = {tensor._name: tensor for tensor in scopes.tensors_of(delta.old)}
    found = [joint[:2] for joint in delta.joints if joint.old._graph is delta.old]
    found += [(olds[pair.outputs[t._name]], t) for t, _ in delta.new._outputs]
    found += delta.twins.items()
    paired = set(found)
    for node in order.nodes(delta.new):
        for new in scopes.present(node._outputs):
            old = olds.get(new._name)
            if old and old._producer and not (delta.twins.has(old) or delta.twins.has(new)):
                ours, theirs = (
                    list(filter(delta.varies, scopes.reads(n))) for n in (old._producer, node)
                )
                if any((a, b) in paired for a in ours for b in theirs):
                    paired.add((old, new))
                    found.append((old, new))
    return [both for both in found if both[1] in among and both[1]._graph is delta.new]


def first_divergence(
    pair: Pair, delta: Delta, feeds: Feeds, failed: Sequence[str], tolerance: Tolerance
) -> tuple[Tensor, Deviation] | None:
    """The earliest tensor that differs, among those whose difference reaches a failed output."""
    pending = [port.tensor for port in pair.graph._outputs if port.tensor._name in failed]
    among = scopes.ancestors(pending)
    if scopes.opsets(delta.old) == scopes.opsets(delta.new):
        among &= after_changes(delta) | set(pending)
    among = {t for t in among if t in pending or delta.varies(t)}
    gaps: dict[Tensor, Deviation] = {}
    wanted = counterparts(pair, delta, among)
    for (old, new), expected, actual in side_by_side(pair, feeds, wanted):
        if new in pending and pair.outputs[new._name] != old._name:
            continue
        # What follows a tensor that differs cannot be the first, so needs no exact measure.
        read = scopes.reads(new._producer) if new._producer else []
        cause = next((gaps[t] for t in read if t in gaps and gaps[t].problem), None)
        is_far = cause and (rough := rough_excess(actual, expected)) and rough > _FAR
        gap = cause if cause and is_far else deviation(actual, expected, tolerance)
        # It differs only if it is none of the tensors that it may stand for.
        if new not in gaps or gap.excess < gaps[new].excess:
            gaps[new] = gap
    differing: set[Tensor] = set()
    seen = set(pending)
    while pending:
        tensor = pending.pop()
        if (found := gaps.get(tensor)) is not None:
            # A tensor within tolerance may still carry the start of the difference.
            if found.problem:
                differing.add(tensor)
            elif found.excess <= ROUNDING:
                continue
        upstream = (
            [t for t in scopes.reads(tensor._producer) if t not in seen] if tensor._producer else []
        )
        seen.update(upstream)
        pending += upstream
    made = (t for node in order.nodes(pair.graph) for t in scopes.present(node._outputs))
    outputs = (port.tensor for port in pair.graph._outputs)
    return next(((t, gaps[t]) for t in (*made, *outputs) if t in differing), None)
