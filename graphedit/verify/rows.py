"""Finding the indices at which a changed lookup gives something else."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.errors import GraphEditError
from graphedit.runtime import sample_values
from graphedit.runtime.sample_values import Lookup
from graphedit.verify import operands
from graphedit.verify.closeness import distances

if TYPE_CHECKING:
    from graphedit.storage.arrays import Array
    from graphedit.tensor import Tensor
    from graphedit.verify.delta import Delta
    from graphedit.verify.local import Bench

_MOST_RUNS = 1 << 14


def changed_rows(bench: Bench, fed: Tensor, like: Array) -> list[int]:
    """Values for this input of the reference. `like` is what the bench feeds it."""
    delta = bench.delta
    changed = [each for each in sample_values.lookups(fed) if each.node not in delta.kept]
    rivals = sample_values.lookups(delta.twins[fed]) if changed and fed in delta.twins else []
    found: list[int] = []
    for lookup in changed:
        rows = _from_tables(
            delta, lookup, [each for each in rivals if not delta.kept.has(each.node)]
        )
        found += _by_trying_all(bench, lookup, fed, like) if rows is None else rows
    return found


def _table(delta: Delta, lookup: Lookup) -> Tensor | None:
    """If it is constant, and has its entries in rows."""
    table = lookup.node._inputs[0]
    is_by_row = (
        scopes.is_op(lookup.node, "Gather") and constants.attribute(lookup.node, "axis") == 0
    )
    return table if table and is_by_row and not delta.flow_of(table).varies(table) else None


def _from_tables(delta: Delta, lookup: Lookup, rivals: list[Lookup]) -> list[int] | None:
    """None if the edited model has no table like it."""
    ours = _table(delta, lookup)
    for rival in sorted(rivals, key=lambda each: each.node is not delta.alike.get(lookup.node)):
        theirs = _table(delta, rival)
        if ours is None or theirs is None or rival.offset != lookup.offset:
            continue
        first, second = inference.fact(ours), inference.fact(theirs)
        if first.elem == second.elem and (first.dims or ())[1:] == (second.dims or ())[1:]:
            known = [e.contrast for e in delta.retuned if e[:3] == (lookup.node, rival.node, 0)]
            (contrast,) = known or operands.contrasts([(ours, theirs)])
            return [row - lookup.offset for row in contrast.rows] if contrast else []
    return None


def _by_trying_all(bench: Bench, lookup: Lookup, fed: Tensor, like: Array) -> list[int]:
    """The indices of the run in which the nodes up to the end of the change differ most."""
    after = (j[:2] for j in bench.delta.joints if j.old._graph is fed._graph)
    regions = (bench.region(both) for both in dict.fromkeys(after))
    region = next((r for r in regions if r and lookup.node in r.nodes[0]), None)
    valid = sample_values.index_range(fed)
    if region is None or valid is None:
        return []
    runs = min(-(-len(valid) // like.size), _MOST_RUNS)
    every = np.resize(
        np.linspace(valid[0], valid[-1], min(len(valid), runs * like.size)), (runs, like.size)
    )
    every, gaps = every.round().astype(like.dtype), []
    try:
        if (given := bench.entry_values(region)) is None or fed not in given:
            return []
        with bench.running(region, given) as run:
            for indices in every:
                expected, actual = run(given | {fed: indices.reshape(like.shape)})
                if np.shape(actual) != np.shape(expected):
                    return []
                gaps.append(distances(actual.reshape(-1), expected.reshape(-1)).max(initial=0))
    except GraphEditError:
        return list(every[len(gaps)].tolist())
    return list(every[np.argmax(gaps)].tolist())
