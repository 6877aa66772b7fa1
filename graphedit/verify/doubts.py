"""What a comparison that found no gap in the outputs has not shown, in words."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from graphedit.core.ir import scopes
from graphedit.errors import RunError, listing
from graphedit.verify import hidden, unreached
from graphedit.verify.coverage import Coverage
from graphedit.verify.divergence import after_changes
from graphedit.verify.local import Bench
from graphedit.verify.watch import APART

if TYPE_CHECKING:
    from graphedit.verify.examination import Examination
    from graphedit.verify.hidden import Hidden
    from graphedit.verify.trials import Trial

_MOST_TRACED = 2


class Doubts:
    def __init__(self, found: Examination) -> None:
        self.found, self.pair, self.delta = found, found.pair, found.delta

    def _bench(self, trial: Trial) -> Bench:
        return Bench(self.pair, self.delta, trial.feeds, self.found.tolerance)

    @cached_property
    def hidden(self) -> list[tuple[Trial, Hidden]]:
        watch, tolerance = self.found.watch, self.found.tolerance
        if any(output.noisy for output in self.found.outputs.values()):
            return []
        # With a tolerance of their own, users expect gaps inside too.
        least = APART * max(tolerance.rtol or 0, tolerance.atol or 0)
        joints = {joint[:2] for joint in self.delta.joints}
        parted = {
            b: at
            for b, (at, gap) in watch.parted.items()
            if b in joints and gap.largest > least * max(gap.scale, 1)
        }
        widest = sorted(parted, key=lambda both: -watch.parted[both][1].excess)
        trials = list({id(parted[both]): parted[both] for both in widest}.values())
        # Those of another shape too, since one that differs may make up for another.
        apart = [both for both in joints if watch.excess.get(both, 0) == math.inf] + list(parted)
        found = []
        for trial in trials[:_MOST_TRACED]:
            with suppress(RunError):
                behind = hidden.behind_kept_nodes(self.pair, self._bench(trial), trial, apart)
                found += [(trial, each) for each in behind]
        return found

    def misranked(self) -> dict[str, str]:
        """The outputs behind scores that rank differently, each with the problem in words."""
        found: dict[str, str] = {}
        for trial, each in self.hidden if not self.found.tolerance.is_users else ():
            problem = f"agrees only by chance: its scores rank differently, on {trial}. {each}"
            for tensor, _ in self.pair.graph._outputs if each.is_misranked else ():
                if each.tensor in scopes.ancestors([tensor]):
                    found.setdefault(tensor._name, problem)
        return found

    def messages(self) -> Iterator[str]:
        yield from self.about_the_runs()
        if not self.delta.is_empty:
            yield from self._about_changes()

    def about_the_runs(self) -> Iterator[str]:
        """Those that take no further run of the edited model."""
        if self.found.fallback_cause:
            yield (
                "Compared in onnx.reference, since onnxruntime cannot load a model: "
                f"{self.found.fallback_cause}"
            )
        if self.pair.is_reordered:
            ours, theirs = (
                [p.tensor._name for p in g._outputs] for g in (self.pair.graph, self.pair.reference)
            )
            yield (
                f"The outputs are in another order: {listing(ours)}, where the reference has "
                f"{listing(theirs)}. A caller who takes them by position gets the wrong ones."
            )
        yield from self._about_outputs()
        yield from self._blanks()

    def _about_outputs(self) -> Iterator[str]:
        outputs = self.found.outputs
        if noisy := {name: output.noisy for name, output in outputs.items() if output.noisy}:
            name, (gap, noise) = next(iter(noisy.items()))
            cause = (
                "every changed tensor agrees up to rounding"
                if noise is None
                else f"the reference's own roundings move it by up to {noise:.3g}"
            )
            yield (
                f"Output {name!r} {gap.problem}, but {cause}. Rounding noise explains the gap, so "
                "it says nothing against the edit, and could hide a small error."
                + (f" The same holds for {listing(list(noisy)[1:], 3)}." if len(noisy) > 1 else "")
            )
        for name, output in outputs.items():
            if output.strained:
                trial, gap, _ = output.strained
                yield (
                    f"The tolerance holds for everyday values only. Output {name!r} "
                    f"{gap.problem}, on {trial}."
                )
                return

    def _blanks(self) -> Iterator[str]:
        tensors = {t._name: t for t, _ in self.pair.graph._outputs if t._name in self.found.outputs}
        theirs = {t._name: t for t, _ in self.pair.reference._outputs}
        scored = self.found.watch.excess and all(
            j[:2] in self.found.watch.excess for j in self.delta.joints
        )
        blank = {}
        for name in tensors:
            variety, original = self.found.outputs[name].variety, theirs[self.pair.outputs[name]]
            if variety.is_empty and self.delta.flows[0].varies(original):
                blank[name] = "empty"
            elif (
                variety.constant
                and self.delta.flows[0].sources([original])
                and not (scored and variety.is_discrete)
            ):
                blank[name] = f"{variety.constant} throughout"
        if blank and len(blank) < len(tensors):
            reached = after_changes(self.delta)
            blank = {name: state for name, state in blank.items() if tensors[name] in reached}
        for state in dict.fromkeys(blank.values()):
            names = [name for name in blank if blank[name] == state]
            yield (
                f"Output {listing(names)} is {state} in both models, which proves nothing. "
                "Pass feeds or dims for which it is not."
            )

    def _about_changes(self) -> Iterator[str]:
        found, outputs = self.found, self.found.excess_at_outputs
        coverage = Coverage(self.pair, self.delta, [trial.feeds for trial in found.tried])
        unentered = list(coverage.doubts())
        yield from unentered
        if found.lengths_out_of_reach:
            yield (
                f"The models may differ from a length of {min(found.lengths_out_of_reach):,} on, "
                "which was not tried for want of memory. Give dims to try it."
            )
        for trial, each in self.hidden[:1]:
            yield (
                f"The outputs agree, but on {trial}, {each}. Other inputs may bring it out: "
                "pass feeds like those that the model will get."
            )
        if not unentered and (unread := unreached.constants_of(found.watch, outputs)):
            names = [t._name for each in unread if (t := each.new._inputs[each.slot])]
            readers = scopes.labels(dict.fromkeys(each.new for each in unread))
            yield (
                f"The models differ in {listing(dict.fromkeys(names), 4)}, and no input tried made "
                f"that show in the result of {readers}. Pass feeds that reach the changed values."
            )
            return
        if self.hidden:
            return
        bench = self._bench(found.tried[0])
        for nodes, parting in unreached.on_other_values(
            bench, found.watch, outputs, coverage.entered
        ):
            ours = [node for node in nodes if self.delta.flow_of(node) is self.delta.flows[1]]
            yield (
                f"The change at {scopes.labels(ours[::-1] or nodes[::-1])} holds only for the "
                f"values that the inputs tried brought there. Given {parting.values}, its result "
                f"{parting.problem}."
            )
            return
