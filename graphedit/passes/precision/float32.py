"""`to_float32`."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np
from onnx import TensorProto

from graphedit.core.mutate.declaring import keeping_output_ranks
from graphedit.core.mutate.editing import edit, note
from graphedit.errors import EditError, RunError, warn
from graphedit.passes.precision.judging import Judge
from graphedit.passes.precision.retyping import (
    Retyping,
    described,
    fill_of,
    inline_calls,
    note_unchanged,
    require_convertible,
)
from graphedit.passes.precision.slots import TypeChange
from graphedit.runtime.interpreter import Interpreter, Watcher
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit import Graph, Tensor

OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
# As a share of an output's largest value. Past it, the model needed its float64.
MOST_ERROR = 1e-3


def to_float32(graph: Graph) -> Graph:
    """Turn float16, bfloat16 and float64 into float32, in the inputs and outputs too.

    Casts that then do nothing go. A float64 constant that float32 cannot hold is refused, and a
    float64 model whose results change on samples gives a `VerificationWarning`.

    >>> ge.example().to_float16(keep_io=False).to_float32().inputs[0].dtype
    dtype('float32')
    """
    require_convertible(graph, "to_float32()")
    with edit(graph, "to_float32"), keeping_output_ranks(graph), Interpreter(graph) as interpreter:
        retyping, judge = planned(graph, OTHER_FLOATS), None
        if TensorProto.DOUBLE in retyping.elems.values():
            with suppress(RunError):
                judge = Judge(interpreter, None, Watcher())
        # 16-bit floats round by more than that themselves.
        has_only_doubles = set(retyping.elems.values()) == {TensorProto.DOUBLE}
        retyping.apply()
        note_unchanged(retyping)
        if judge and (error := judge.error()).share > (MOST_ERROR if has_only_doubles else 0.05):
            note(graph, text := f"In float32, on samples, {error}. The model may need float64.")
            warn(text)
    return graph


def planned(graph: Graph, sources: Collection[int]) -> Retyping:
    """Inside an edit: the change of these types to float32, ready to apply."""
    change = TypeChange(tuple(sources), TensorProto.FLOAT)
    inline_calls(graph, change)
    retyping = Retyping(graph, change)
    retyping.choose(retyping.nodes, retyping.interface)
    for tensor, elem in retyping.elems.items():
        if elem == TensorProto.DOUBLE and retyping.is_converted(tensor):
            _require_fit(tensor)
    return retyping


def _require_fit(tensor: Tensor) -> None:
    """The extremes of float64 stand for "as far as can be", and become those of float32."""
    fill = fill_of(tensor)
    for piece in () if fill is None else arrays.pieces(arrays.dense_part(fill)):
        sizes = np.abs(piece)
        if (past := (sizes > np.finfo(np.float32).max) & (sizes < np.finfo(np.float64).max)).any():
            raise EditError(
                f"{described(tensor)} holds {piece[past][0]:.3g}, which does not fit float32. "
                "Change it with map_value()."
            )
