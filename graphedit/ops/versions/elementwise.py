"""Version steps of the operators that work element by element, and of the windows."""

from __future__ import annotations

import numpy as np
from onnx import TensorProto

from graphedit.ops import facts
from graphedit.ops.versions.changes import as_float32, new_hint, number_like_input
from graphedit.ops.versions.draft import Draft, Value, require
from graphedit.ops.versions.table import Change, step
from graphedit.storage import arrays

_BOUNDS = {1: "min", 2: "max"}
_HAMMING_17 = {"alpha": float(np.float32(25 / 46)), "beta": float(np.float32(21 / 46))}
# A float64 holds every whole number up to this one.
_EXACT_IN_DOUBLE = 2**53


def _clip_up(draft: Draft) -> None:
    # A bound that is left out was float32's, and is now that of the input's type.
    is_wider = draft.fact().elem == TensorProto.DOUBLE
    for index, name in _BOUNDS.items():
        if name in draft.attrs or is_wider:
            draft.set_input(index, number_like_input(draft, draft.pop(name)))


def _clip_down(draft: Draft) -> None:
    bounds = {name: as_float32(draft.known(i)) for i, name in _BOUNDS.items() if draft.input(i)}
    numbers = [bound for bound in bounds.values() if bound is not None]
    # onnxruntime does not load the older Clip if its bounds cross.
    if len(numbers) == len(bounds) and numbers == sorted(numbers):
        if draft.fact().elem == TensorProto.DOUBLE:
            draft.attrs.update(min=-np.inf, max=np.inf)
        draft.attrs.update(bounds)
        del draft.inputs[1:]
    else:
        _clip_as_extremes(draft)


def _clip_as_extremes(draft: Draft) -> None:
    x, low, high = map(draft.input, range(3))
    if high is None:
        draft.become("Max", x, *filter(None, [low]))
    else:
        draft.become("Min", draft.emit("Max", x, low) if low else x, high)


def _clip_doubles(draft: Draft) -> None:
    """Below opset 12, onnxruntime clips only float32. Max and Min broadcast from opset 8."""
    if draft.fact().elem == TensorProto.DOUBLE and draft.target >= 8:
        _clip_as_extremes(draft)


def _choose_among_integers(draft: Draft) -> None:
    """Before opset 12, Max and Min took only floats. Where came with opset 9."""
    is_whole = draft.fact().elem in (TensorProto.INT32, TensorProto.INT64)
    if is_whole and len(draft.inputs) == 2 and draft.target >= 9:
        first, second = draft.inputs if draft.op_type == "Min" else draft.inputs[::-1]
        is_less = draft.emit("Less", *draft.inputs, elem=TensorProto.BOOL)
        draft.become("Where", is_less, first, second)


def _exponent_like_base(draft: Draft) -> None:
    """Before opset 12, both had one type. An exponent is cast where that keeps its value."""
    base, exponent, known = draft.fact().elem, draft.fact(1).elem, draft.known(1)
    if base not in facts.FLOATS or exponent in (0, base):
        return
    if known is not None:
        cast = Value.of(known, draft.dtype())
        draft.inputs[1] = cast if np.all(cast.array == known) else draft.inputs[1]
    elif np.can_cast(draft.dtype(1), draft.dtype()):
        draft.inputs[1] = draft.emit("Cast", draft.inputs[1], to=base)


def _require_unused_mask(draft: Draft) -> None:
    """Its type changed at opset 10. Runtimes fill it with zeros before opset 12, and then ones."""
    mask = draft.outputs[1] if len(draft.outputs) > 1 else None
    require(not (mask and mask.is_used), "its mask is in use, and differs there")
    if mask:
        mask.cases = [facts.UNKNOWN]


def _dropout_up(draft: Draft) -> None:
    if "ratio" in draft.attrs:
        draft.set_input(1, Value.of(draft.pop("ratio"), np.float32))


def _dropout_down(draft: Draft) -> None:
    require(not draft.input(2) or not draft.constant(2).any(), "training needs opset 12")
    draft.attrs.pop("seed", None)
    if (ratio := draft.known(1)) is not None and ratio.size == 1:
        draft.attrs["ratio"] = float(ratio.item())
    del draft.inputs[1:]


def _require_truncated_floats(draft: Draft) -> None:
    if not all(draft.options("fmod")):
        require(not arrays.is_float(draft.dtype()), "fmod=0 on floats needs opset 28")


def _compare_as_floats(draft: Draft) -> None:
    """Below opset 9, only floats are compared."""
    if draft.fact().elem not in facts.INTEGERS:
        return
    # Rounding keeps the order of any number and one that is well within the exact ones.
    known = map(draft.known, (0, 1))
    has_small = any(k is not None and np.all(abs(k / _EXACT_IN_DOUBLE) < 0.5) for k in known)
    require(has_small or draft.dtype().itemsize < 8, "comparing 64-bit integers needs opset 9")
    draft.inputs = [draft.emit("Cast", value, to=TensorProto.DOUBLE) for value in draft.inputs]


def _hamming_down(draft: Draft) -> None:
    alpha, beta = draft.pop("alpha"), draft.pop("beta")
    if [alpha, beta] == list(_HAMMING_17.values()):
        return
    elem = draft.get("output_datatype")
    require(
        elem not in facts.INTEGERS, "a window of integers with other coefficients needs opset 29"
    )
    # Hann's window is (1 - cos) / 2.
    exact = TensorProto.DOUBLE if elem == TensorProto.DOUBLE else TensorProto.FLOAT
    settings = {**draft.attrs, "output_datatype": exact}
    hann = draft.emit("HannWindow", draft.inputs[0], elem=exact, **settings)
    scale, shift = np.array([2 * beta, alpha - beta], arrays.numpy_dtype(exact))
    scaled = draft.emit("Mul", hann, scale)
    if elem == exact:
        draft.become("Add", scaled, shift)
    else:
        draft.become("Cast", draft.emit("Add", scaled, shift), to=elem)


def _dft_up(draft: Draft) -> None:
    draft.set_input(2, Value.of(draft.pop("axis"), np.int64))


def _dft_down(draft: Draft) -> None:
    draft.attrs["axis"] = int(draft.constant(2).ravel()[0]) if draft.input(2) else -2
    draft.set_input(2, None)


_MASK = Change("", _require_unused_mask, _require_unused_mask)

step("Cast CastLike", 19, new_hint("saturate"))
# Infinities now saturate in the FNUZ types too, as runtimes have them do at every opset.
step("Cast CastLike", 24, new_hint("round_mode"))
step("Clip", 11, Change("min max", _clip_up, _clip_down))
step("Clip", 12, Change(down=_clip_doubles))
step("DFT", 20, Change("axis", _dft_up, _dft_down))
step("Dropout", 10, _MASK)
step("Dropout", 12, _MASK, Change("ratio seed training_mode", _dropout_up, _dropout_down))
step("Greater Less", 9, Change(down=_compare_as_floats))
step(
    "HammingWindow", 29, Change("alpha beta", lambda d: d.attrs.update(_HAMMING_17), _hamming_down)
)
step("Max Min", 12, Change(down=_choose_among_integers))
step("Mod", 28, Change(down=_require_truncated_floats))
step("Pow", 12, Change(down=_exponent_like_base))
step("Range", 27, new_hint("stash_type"))
