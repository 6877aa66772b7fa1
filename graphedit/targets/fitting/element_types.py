"""Giving a model the element types that a target has.

Floats change before any lowering, since lowerings choose their arithmetic by the type. Integers
change after, since lowerings make indices.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

import numpy as np
from onnx import TensorProto

from graphedit.core.check import dump
from graphedit.core.ir import order, scopes
from graphedit.core.mutate.declaring import keeping_output_ranks
from graphedit.core.mutate.editing import edit, note, recurring_part
from graphedit.errors import EditError, RunError, VerificationError, warn
from graphedit.passes.precision import float32, int32
from graphedit.passes.precision.half import float16
from graphedit.passes.precision.half.measuring import Measures
from graphedit.passes.precision.judging import Judge
from graphedit.passes.precision.retyping import inline_calls
from graphedit.passes.precision.slots import TypeChange, dtype_of
from graphedit.runtime.interpreter import Interpreter, Watcher
from graphedit.storage import arrays
from graphedit.targets import applying, legality
from graphedit.targets.blockers import Blockers

if TYPE_CHECKING:
    from graphedit import Graph, Target
    from graphedit.targets.fitting.checking import Check
    from graphedit.targets.legality import Cause

_FLOATS = (TensorProto.FLOAT, *float32.OTHER_FLOATS)


class ElementTypes:
    """Use it inside a step. Until it has a `Check`, it runs nothing and takes values to fit."""

    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self._allowed = set(map(arrays.elem_type, target.dtypes or ()))
        self._check: Check | None = None
        # Why each type could not be changed.
        self._failed: dict[int, str] = {}

    def _present(self, elems: tuple[int, ...]) -> tuple[int, ...]:
        """Those of these types that the target objects to somewhere."""
        lacking = [elem for elem in elems if elem not in self._allowed]
        if not lacking or self.target.dtypes is None:
            return ()
        graph, dtypes = self.graph, list(map(dtype_of, lacking))
        tensors = [t for scope in scopes.all_scopes(graph) for t in scopes.tensors_of(scope)]
        suspects = [t for t in tensors if t.dtype is not None and t.dtype in dtypes]
        causes = [cause for t in suspects for cause in legality.tensor_causes(self.target, t)]
        if graph.functions:
            found = Blockers(graph, self.target)
            causes += (c for n in order.walk(graph) if found.looks_into(n) for c in found.of(n))
        summaries = {cause.summary for cause in causes}
        return tuple(e for e in lacking if legality.dtype_summary(dtype_of(e)) in summaries)

    def _float_change(self) -> TypeChange | None:
        best = next((e for e in (TensorProto.FLOAT, TensorProto.FLOAT16) if e in self._allowed), 0)
        if not best or not self._present(_FLOATS):
            return None
        return TypeChange(tuple(elem for elem in _FLOATS if elem not in self._allowed), best)

    @contextmanager
    def _attempt(self, change: TypeChange) -> Iterator[None]:
        label = f"to_{change.dtype}"
        try:
            with (
                recurring_part(self.graph, label),
                edit(self.graph, label),
                keeping_output_ranks(self.graph),
            ):
                yield
        except (EditError, RunError) as error:
            self._failed |= dict.fromkeys(change.sources, str(error).rstrip("."))

    def _convert(self, change: TypeChange, measures: Measures | None) -> None:
        if change.target == TensorProto.FLOAT:
            float32.planned(self.graph, change.sources).apply()
        else:
            float16.halve_everything(self.graph, change.sources, measures)

    def change_floats(self) -> None:
        """For a forecast, and for the float32 that a pass or a lowering has brought in."""
        if self._failed or (change := self._float_change()) is None:
            return
        with self._attempt(change):
            inline_calls(self.graph, change)
            measures = None
            if self._check is not None and change.target == TensorProto.FLOAT16:
                with Interpreter(self.graph) as interpreter:
                    feeds = self._check.suitable_feeds()
                    float16.measured_judge(interpreter, feeds, measures := Measures())
            self._convert(change, measures)

    @contextmanager
    def floats_changed(self, check: Check) -> Iterator[None]:
        """Around the rest of `fit`, which `check` then compares with the converted model."""
        self._check, graph = check, self.graph
        if (change := self._float_change()) is None:
            yield
            return
        with check.confirming():  # What came before is exact.
            is_half, verifies = change.target == TensorProto.FLOAT16, check.reference is not None
            is_fine = not is_half and self._present(change.sources) == (TensorProto.DOUBLE,)
        with ExitStack() as stack:
            interpreter, judge = stack.enter_context(Interpreter(graph)), None
            with self._attempt(change):
                inline_calls(graph, change)
                measures, feeds = Measures() if is_half else None, check.suitable_feeds()
                if measures is not None:
                    judge = float16.measured_judge(interpreter, feeds, measures)
                elif verifies:
                    try:
                        judge = Judge(interpreter, feeds, Watcher())
                    except RunError as error:
                        warn(
                            f"The model in float32 could not be compared with the original. {error}"
                        )
                self._convert(change, measures)
            judge = judge if verifies and not self._failed else None
            bound = float32.MOST_ERROR if is_fine else float16.MOST_ERROR
            if judge is not None:
                self._require_close(judge, change.dtype, bound, "")
            check.start_again(stack.enter_context(dump.copy(graph)) if verifies else None)
            start = applying.mark(graph)
            yield
            # `check` has run float16 in onnxruntime, which hides an overflow in what was lowered.
            if judge is not None and is_half and applying.mark(graph) > start:
                self._require_close(judge, change.dtype, bound, " and lowered")

    def _require_close(
        self, judge: Judge, dtype: np.dtype[np.generic], bound: float, how: str
    ) -> None:
        if (error := judge.error()).share > bound:
            raise VerificationError(
                f"In {dtype}{how}, {error}, and {bound:g} is allowed. So nothing was fitted. Pass "
                "feeds like those that the model will get, or verify=False to accept that."
            )
        if error.share:
            note(self.graph, f"In {dtype}{how}, {error}, the most of any.")

    def tolerated_at_first(self) -> tuple[int, ...]:
        """Types that go only once all is lowered: int64 is narrowed, and flags cancel out."""
        return self._present((TensorProto.INT64, TensorProto.BOOL))

    def detour(self) -> tuple[int, ...]:
        """Some lowerings work in float32 alone. What they make can become float16 afterwards."""
        has_only_half = self._allowed & {TensorProto.FLOAT, TensorProto.FLOAT16} == {
            TensorProto.FLOAT16
        }
        return (TensorProto.FLOAT,) if has_only_half and not self._failed else ()

    def change_integers(self) -> None:
        check, is_possible = self._check, TensorProto.INT32 in self._allowed
        if not is_possible or not self._present((TensorProto.INT64,)):
            return
        with self._attempt(TypeChange((TensorProto.INT64,), TensorProto.INT32)):
            feeds = None if check is None else check.suitable_feeds()
            runs = check is not None and check.reference is not None
            int32.narrow_integers(self.graph, feeds, runs=runs)

    def lenient(self, *more: int) -> Target:
        """The target with these types, and with those that no lowering need try to get rid of."""
        if not (elems := {*more, *self._failed}):
            return self.target
        return self.target.replace(dtypes=list(map(dtype_of, sorted(elems | self._allowed))))

    def why(self, cause: Cause) -> str:
        """Why the type that this is about could not be changed, if that was tried."""
        summaries = {legality.dtype_summary(dtype_of(e)): why for e, why in self._failed.items()}
        return summaries.get(cause.summary, "")
