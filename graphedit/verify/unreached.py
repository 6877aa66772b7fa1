"""Changes that no run brought out at all: constants that were not read, corners not turned."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.ops import Kind, Trait, facts
from graphedit.verify.delta import seen_through
from graphedit.verify.watch import APART

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.verify.delta import Both, Delta, Retuned
    from graphedit.verify.local import Bench, Parting
    from graphedit.verify.watch import Watch

# Multiples of the tolerance by which a result must move, for a new constant to have shown.
_SHOWS = 30.0
_MOST_REGIONS = 32


def constants_of(watch: Watch, outputs: dict[Both, float]) -> list[Retuned]:
    """Those that differ, where the node that reads them never gave another result."""
    delta, excess = watch.delta, watch.excess | outputs
    ends = {joint[:2] for joint in delta.joints}

    def is_unreached(old: Node, new: Node) -> bool:
        if new._graph is not delta.new:
            return is_only_change and all(excess.get(both, 0) < _SHOWS for both in ends)
        made = seen_through(old._outputs, new._outputs)
        others = [b for b in seen_through(old._inputs, new._inputs) if any(map(delta.varies, b))]
        # Another input that differs may make up for the constant.
        return (
            not ends.isdisjoint(made)
            and watch.made_finite.isdisjoint(made)
            and all(excess.get(both, np.inf) < _SHOWS for both in made)
            and all(both not in ends and excess.get(both, 0) <= APART for both in others)
        )

    # What happens in a body or a function shows only in the results of the node that runs it.
    plain = [node for node in delta.changed if not (node._bodies or scopes.callee(node))]
    is_only_change = len(plain) == 2
    return [
        each
        for each in delta.retuned
        if each.contrast.is_material and _is_data(each.old, each.slot)
        if _may_vary(each.new, delta) and is_unreached(each.old, each.new)
    ]


def _may_vary(node: Node, delta: Delta) -> bool:
    """False if all that it reads is constant, or is a size that is fixed."""
    read = (inference.proved(t).values for t in scopes.present(node._inputs) if delta.varies(t))
    return any(not values or not all(isinstance(n, int) for n in values) for values in read)


def _is_data(node: Node, slot: int) -> bool:
    """Other integers are settings, such as a shape, of which several may mean the same."""
    tensor, entry = node._inputs[slot], constants.entry_of(node)
    if tensor is not None and inference.fact(tensor).elem not in facts.INTEGERS:
        return True
    return slot == 0 or entry.has(Trait.ELEMENTWISE) or entry.kind is Kind.LINEAR


def on_other_values(
    bench: Bench, watch: Watch, outputs: dict[Both, float], entered: Collection[Graph]
) -> Iterator[tuple[list[Node], Parting]]:
    """The changed nodes that agreed in some run, and part when they are run alone."""
    delta, excess = watch.delta, watch.least | outputs
    # Where some joint differs by design, a twin after it may too, and equal entries prove nothing.
    are_twins_equal = all(excess.get(joint[:2], np.inf) <= APART for joint in delta.joints)
    seen: set[Hashable] = {None}
    for both in dict.fromkeys(joint[:2] for joint in delta.joints):
        scope = both[1]._graph
        if excess.get(both, 0) > APART or (scope is not delta.new and scope not in entered):
            continue
        if (region := bench.region(both)) is not None and (kind := bench.kind(region)) not in seen:
            seen.add(kind)
            found = bench.parting(region, must_agree_first=not are_twins_equal)
            if found is not None:
                yield bench.changed_in(region), found
        if len(seen) > _MOST_REGIONS:
            return
