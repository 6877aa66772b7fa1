"""Version steps of the reductions, and of Softmax and its kin."""

from __future__ import annotations

from graphedit.ops.versions.changes import (
    became_input,
    negative_axes,
    new_attribute,
    new_default,
    shape_of,
)
from graphedit.ops.versions.draft import Draft, Value
from graphedit.ops.versions.table import Change, step

_SOFTMAXES = "Hardmax LogSoftmax Softmax"
_OTHER_REDUCTIONS = (
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
    "ReduceSumSquare"
)
# What is left of a reduction over no axes, where that is more than a copy.
_OVER_NO_AXES = {"ReduceL1": "Abs", "ReduceL2": "Abs", "ReduceLogSum": "Log"}


def _without_noop(draft: Draft) -> None:
    """Before this attribute, no axes meant all of them."""
    axes, x = draft.input(1), draft.inputs[0]
    is_referred = axes and axes.reference and all(axes.reference.values)
    if not is_referred and not (axes and draft.constant(1).size):
        draft.set_input(1, None)
    if draft.input(1) or not draft.get("noop_with_empty_axes"):
        draft.attrs.pop("noop_with_empty_axes", None)
    elif draft.op_type == "ReduceSumSquare":
        draft.become("Mul", x, x)
    else:
        draft.become(_OVER_NO_AXES.get(draft.op_type, "Identity"), x)


def _is_innermost(draft: Draft) -> bool:
    """Whether nothing follows the axis, so that it alone and all from it on are the same."""
    dims = draft.fact().dims
    return all(
        axis == -1 or (dims is not None and set(dims[axis:][1:]) <= {1})
        for axis in draft.options("axis")
    )


def _restore_shape(draft: Draft, shape: Value) -> None:
    reshape = draft.then("Reshape", shape)
    if draft.target >= 14:  # A size may be 0.
        reshape.version, reshape.attrs["allowzero"] = 14, 1


def _along_one_axis(draft: Draft) -> None:
    """Before opset 13, the axis and all after it were taken together."""
    if not _is_innermost(draft):
        _restore_shape(draft, shape_of(draft, 0))
        draft.inputs[0] = draft.emit("Flatten", draft.inputs[0], axis=draft.get("axis"))
        draft.attrs["axis"] = -1


def _along_the_last_axes(draft: Draft) -> None:
    if _is_innermost(draft):
        return
    axis, x = draft.get("axis"), draft.inputs[0]
    if draft.fact().dims is None and axis >= 0:  # All that follows the axis becomes one.
        _restore_shape(draft, shape_of(draft, 0))
        x, rank = draft.emit("Reshape", x, [0] * (axis + 1) + [-1]), axis + 2
    else:
        rank = draft.rank()
    perm = list(range(rank))
    perm[axis], perm[-1] = perm[-1], perm[axis]
    draft.inputs[0] = draft.emit("Transpose", x, perm=perm)
    draft.attrs["axis"] = rank - 1
    draft.then("Transpose", perm=perm)


_AXES_AS_INPUT = Change("noop_with_empty_axes", down=_without_noop), became_input("axes", 1)

step(f"ArgMax ArgMin {_SOFTMAXES}", 11, negative_axes("axis"))
step("ArgMax ArgMin", 12, new_attribute("select_last_index"))
step(_SOFTMAXES, 13, new_default("axis"), Change("axis", _along_one_axis, _along_the_last_axes))
step(f"ReduceSum {_OTHER_REDUCTIONS}", 11, negative_axes("axes"))
step("ReduceSum", 13, *_AXES_AS_INPUT)
step(_OTHER_REDUCTIONS, 18, *_AXES_AS_INPUT)
