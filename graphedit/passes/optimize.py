"""`optimize`: the passes that make a model smaller and never other, until none finds more."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from graphedit import passes
from graphedit.core.ir import reading
from graphedit.core.mutate.editing import group, note_part
from graphedit.edits.transactions import transaction
from graphedit.errors import EditError, listing, suggestion
from graphedit.passes.steps import Step, settle

if TYPE_CHECKING:
    from graphedit import Graph
    from graphedit.verify.pairing import ManyFeeds

_MOST_ROUNDS = 50


class _Whole(NamedTuple):
    """A pass that looks at more than one place at a time, and the opset that it needs."""

    run: Callable[[Graph], object]
    opset: int = 0

    @property
    def name(self) -> str:
        return self.run.__name__


# These leave what the fusions look for as it is.
_TIDYING: list[Step] = []
_FUSING = [
    _Whole(passes.inline_constant_ifs),
    _Whole(passes.fuse_layer_norm, 17),
    _Whole(passes.fuse_gelu, 20),
    _Whole(passes.fuse_hard_swish, 14),
    _Whole(passes.fuse_rms_norm, 23),
    _Whole(passes.fuse_rotary_embedding, 23),
    _Whole(passes.fuse_attention, 23),
]
# These would take the ends off what has not been fused yet.
_ABSORBING: list[Step] = []
_FINISHING = [
    _Whole(passes.fold_constants),
    _Whole(passes.remove_identities),
    _Whole(passes.merge_duplicate_constants),
    _Whole(passes.merge_duplicate_nodes),
    _Whole(passes.fold_batch_norm),
    _Whole(passes.cancel_transposes),
    _Whole(passes.remove_unused),
]
_STEPS: list[Step | _Whole] = [*_TIDYING, *_FUSING, *_ABSORBING, *_FINISHING]
NAMES = tuple(step.name for step in _STEPS)


def _skipped(given: object) -> set[str]:
    items = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    names = [getattr(item, "__name__", item) for item in items]
    for name in names:
        if name not in NAMES:
            raise EditError(
                f"optimize() has no step {name!r:.80}.{suggestion(str(name), NAMES)} "
                f"Its steps are {listing(NAMES, len(NAMES))}."
            )
    return set(map(str, names))


def _round(scope: Graph, skipped: set[str]) -> None:
    records = reading.document(scope).journal.records
    for steps, wholes in (_TIDYING, _FUSING), (_TIDYING + _ABSORBING, _FINISHING):
        settle(scope, [step for step in steps if step.name not in skipped], notes_parts=True)
        for whole in wholes:
            if whole.name not in skipped and (scope.opset or 0) >= whole.opset:
                mark = len(records)
                whole.run(scope)
                note_part(scope, whole.name, mark)


def optimize(
    graph: Graph, *, skip: Iterable[str] = (), verify: bool = False, feeds: ManyFeeds = None
) -> Graph:
    """Remove the nodes that an export can do without, as one undo step."""
    skipped = _skipped(skip)
    with group(graph, "optimize", always=True), transaction(graph, verify, feeds):
        records = reading.document(graph).journal.records
        for _ in range(_MOST_ROUNDS):
            mark = len(records)
            _round(graph, skipped)
            if len(records) == mark:
                break
    return graph
