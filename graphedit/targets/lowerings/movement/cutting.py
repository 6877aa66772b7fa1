"""Taking parts of one axis with Slice, and joining them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.targets.lowerings.movement.sizes import Length, is_fixed, listing
from graphedit.targets.lowerings.operands import afford

if TYPE_CHECKING:
    from graphedit import Builder, Tensor

END = 2**63 - 1
FIRST_STEPS = 10


def cut(op: Builder, x: Tensor, axis: int, start: Length, end: Length = END) -> Any:
    if is_fixed(start, end):
        size = (x.proved_shape or {axis: None})[axis]
        if not start and end in (END, size):
            return x
        end = size if end == END and isinstance(size, int) else end
    return op.Slice(x, starts=listing(op, [start]), ends=listing(op, [end]), axes=[axis])


def joined(op: Builder, parts: Sequence[Any], axis: int) -> Any:
    return op.Concat(*parts, axis=axis) if len(parts) > 1 else parts[0]


def runs_in(indices: Sequence[int], may_stride: bool) -> list[range]:
    """Evenly spaced stretches, none of which goes from one end of the axis round to the other."""
    runs: list[range] = []
    for index in indices:
        if runs and (index < 0) == (runs[-1][0] < 0):
            last = runs[-1]
            step = index - last[-1]
            is_new_stride = may_stride and step != 0 and len(last) == 1
            if step == last.step or is_new_stride:
                runs[-1] = range(last[0], index + step, step)
                continue
        runs.append(range(index, index + 1))
    return runs


def _run(op: Builder, x: Tensor, axis: int, run: range) -> Any:
    if run.step == 1:
        return cut(op, x, axis, run[0], run[-1] + 1 or END)
    end = run[-1] + 1 or END if run.step > 0 else run[-1] - 1 if run[-1] else -END
    return op.Slice(x, [run[0]], [end], [axis], [run.step])


def pieces(op: Builder, x: Tensor, axis: int, indices: Any, *, strided: bool = False) -> list[Any]:
    """Slices that hold the entries at these indices, in order. One that recurs is built once."""
    runs = runs_in(np.ravel(indices).tolist(), strided and x.graph.opset >= FIRST_STEPS)
    afford(nodes=len(runs))
    built = {run: _run(op, x, axis, run) for run in dict.fromkeys(runs)}
    return [built[run] for run in runs]


def flipped(op: Builder, x: Tensor, axis: int) -> Any:
    return op.Slice(x, [-1], [-END], [axis], [-1])
