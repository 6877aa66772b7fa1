"""`optimize`: the passes that make a model smaller and never other, until none finds more."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from graphedit import passes
from graphedit.core.check import dump
from graphedit.core.infer import inference
from graphedit.core.ir import reading
from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate.editing import group, note_part
from graphedit.edits.transactions import transaction
from graphedit.errors import EditError, listing, suggestion
from graphedit.passes.cleanup.branches import INLINE_CONSTANT_IFS
from graphedit.passes.cleanup.chains.merge import CHAINS
from graphedit.passes.cleanup.constants.step import FOLD_CONSTANTS
from graphedit.passes.cleanup.duplicates import REPEATED_NODES, merge_small_constants
from graphedit.passes.cleanup.heads import HEADS
from graphedit.passes.cleanup.no_ops import NO_OPS
from graphedit.passes.cleanup.shapes import SHAPES, SIZE_OPERANDS
from graphedit.passes.fusions.weights.fold import BATCH_NORMS, INTO_WEIGHTS
from graphedit.passes.steps import Step, never_settles, sweep

if TYPE_CHECKING:
    from graphedit import Graph
    from graphedit.verify.pairing import ManyFeeds

_MOST_ROUNDS = 50
_MOST_GROWTH = 1.01


class _Whole(NamedTuple):
    """A pass that looks at more than one place at a time, and the opset that it needs."""

    run: Callable[[Graph], object]
    opset: int = 0
    label: str = ""

    @property
    def name(self) -> str:
        return self.label or self.run.__name__


# These leave what the fusions look for as it is.
_TIDYING: list[Step] = [
    FOLD_CONSTANTS,
    INLINE_CONSTANT_IFS,
    NO_OPS,
    SHAPES,
    REPEATED_NODES,
]
_FUSING = [
    _Whole(passes.fuse_layer_norm, 17),
    _Whole(passes.fuse_gelu, 20),
    _Whole(passes.fuse_hard_swish, 14),
    _Whole(passes.fuse_rms_norm, 23),
    _Whole(passes.fuse_rotary_embedding, 23),
    _Whole(passes.fuse_attention, 23),
]
# These would take the ends off what has not been fused yet.
_ABSORBING: list[Step] = [
    CHAINS,
    BATCH_NORMS,
    INTO_WEIGHTS,
    HEADS,
]
_FINISHING = [
    _Whole(passes.remove_unused),
    _Whole(merge_small_constants, label="merge_duplicate_constants"),
    _Whole(passes.cancel_transposes),
]
_STEPS: list[Step | _Whole] = [*_TIDYING, *_FUSING, *_ABSORBING, *_FINISHING]
NAMES = tuple(dict.fromkeys(step.name for step in _STEPS))
_ONLY_REMOVING = {
    "remove_unused",
    "remove_no_ops",
    "merge_duplicate_nodes",
    "merge_duplicate_constants",
}
_SPARED_IN_TURN: list[set[str]] = [set(), {"fold_constants"}, {*NAMES} - _ONLY_REMOVING]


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


class _Optimizer:
    """For one scope. No step runs again on a graph in which it has found nothing."""

    def __init__(self, scope: Graph, skipped: set[str]) -> None:
        self.scope, self.skipped = scope, skipped
        self.records = reading.document(scope).journal.records
        # Where the journal stood when each was last done.
        self.done: dict[Step | _Whole, int] = {}
        self.inferred_at = len(self.records)

    def _is_due(self, step: Step | _Whole) -> bool:
        if isinstance(step, _Whole) and (self.scope.opset or 0) < step.opset:
            return False
        return step.name not in self.skipped and self.done.get(step) != len(self.records)

    def _sweep(self, steps: Sequence[Step], nearby: Sequence[Step] = ()) -> None:
        due = list(filter(self._is_due, steps))
        others = [step for step in nearby if step.name not in self.skipped]
        if due and not sweep(self.scope, due, others, notes_parts=True):
            self.done |= dict.fromkeys(due, len(self.records))

    def _run(self, wholes: Sequence[_Whole]) -> None:
        for whole in wholes:
            if self._is_due(whole):
                mark = len(self.records)
                whole.run(self.scope)
                note_part(self.scope, whole.name, mark)
                self.done[whole] = len(self.records)

    def run(self) -> None:
        self._run([_Whole(passes.remove_unused)])
        self._sweep([SIZE_OPERANDS])
        self._sweep(_TIDYING)
        self._run(_FUSING)
        self._sweep(_ABSORBING, _TIDYING)
        for _ in range(_MOST_ROUNDS):
            self._run(_FINISHING + _FUSING)
            mark = len(self.records)
            self._sweep(_TIDYING + _ABSORBING)
            if len(self.records) == mark and self._is_finished():
                return
        raise never_settles(name for name in NAMES if name not in self.skipped)

    def _is_finished(self) -> bool:
        if any(self._is_due(whole) for whole in _FINISHING + _FUSING):
            return False
        # A second run, on the saved model, would start without what inference has given up on.
        is_edited, self.inferred_at = self.inferred_at != len(self.records), len(self.records)
        if is_edited and inference.reconsider(reading.document(self.scope)):
            self.done.clear()
            return False
        return True


def _optimize_scopes(graph: Graph, skipped: set[str]) -> None:
    """A function that gets shorter may tell more of its callers' sizes, so those come last."""
    for function in reading.local_functions(graph) if reading.is_main(graph) else ():
        if function in reading.local_functions(graph):
            _Optimizer(function, skipped).run()
    _Optimizer(graph, skipped).run()


class _GrowthError(EditError):
    """Takes an attempt back."""


def _optimize_model(graph: Graph, skipped: set[str]) -> None:
    """Each step keeps the file from growing. Names and declarations could still add up."""
    # After an edit, the declarations would have the loaded model inferred as well.
    for tensor in graph.outputs:
        inference.proved(tensor)
    limit = dump.skeleton(graph).size * _MOST_GROWTH
    for spared in _SPARED_IN_TURN:
        with suppress(_GrowthError), group(graph, "optimize"):
            _optimize_scopes(graph, skipped | spared)
            if dump.size(graph) > limit:
                raise _GrowthError
            return


def optimize(
    graph: Graph, *, skip: Iterable[str] = (), verify: bool = False, feeds: ManyFeeds = None
) -> Graph:
    """Remove the nodes that an export can do without, as one undo step.

    It folds constants and shape arithmetic, removes no-ops, merges chains and duplicates, folds
    scales into weights, and makes the fusions that the opset has. The opset, the inputs and
    outputs, every free size and Q/DQ units stay, and the file grows by 1% at most. Local functions
    are optimized too, and stay functions.

    The steps are in `passes`. `skip` names some to leave out, and `history` shows what each did.
    With `verify=True`, or with `feeds`, a change of the outputs raises and is rolled back.

    >>> g = ge.example()
    >>> _ = g.node("Relu_0").insert_after("Identity").insert_after("Mul", 1)
    >>> g.optimize().history[-1].removed["Identity"]
    1
    """
    skipped, checks = _skipped(skip), verify or feeds is not None
    with (
        group(graph, "optimize", always=True),
        transaction(graph, checks, feeds),
        collector_paused(),
    ):
        _optimize_model(graph, skipped)
    return graph
