"""How far two results are apart."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphedit.storage import arrays

_BY_WIDTH = {8: 1e-7, 4: 1e-4, 2: 1e-2, 1: 0.15}
# Elements compared at a time, since a comparison needs several copies in float64.
_PIECE = 1 << 17
# The excess of a gap where none is allowed, or that is infinite.
_FAR = 1e9


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float | None = None
    exact: bool = False
    # Multiplies the defaults.
    slack: float = 1.0
    # The default `atol` follows this quantile of the magnitudes, and is at least that of `floor`.
    quantile: float = 0.5
    floor: float = 0.0
    # Whether any value will do where the reference has NaN or infinity.
    skips_undefined: bool = False

    @property
    def is_users(self) -> bool:
        return self.exact or self.rtol is not None or self.atol is not None


@dataclass(frozen=True)
class Deviation:
    """`problem` is empty if the results count as equal."""

    largest: float = 0.0
    mean: float = 0.0
    problem: str = ""
    # False if both are NaN throughout, which proves nothing.
    conclusive: bool = True
    # The largest gap as a multiple of what is allowed there.
    excess: float = 0.0
    # The mean of log(1 + that multiple): how widely they differ, whatever a few outliers do.
    breadth: float = 0.0
    # The share of the values that are out of tolerance.
    share: float = 0.0
    # The reference's typical magnitude.
    scale: float = 0.0


def _mismatch(problem: str) -> Deviation:
    return Deviation(np.inf, np.inf, problem, excess=np.inf, breadth=np.inf, share=1.0)


def worst(deviations: list[Deviation]) -> Deviation:
    def most(field: str) -> float:
        return max((float(getattr(d, field)) for d in deviations), default=0.0)

    return Deviation(
        most("largest"),
        sum(d.mean for d in deviations) / max(len(deviations), 1),
        next((d.problem for d in deviations if d.problem), ""),
        not deviations or any(d.conclusive for d in deviations),
        *map(most, ("excess", "breadth", "share", "scale")),
    )


def deviation(actual: Any, expected: Any, tolerance: Tolerance) -> Deviation:
    """For arrays, and for the lists, dicts and None that sequences, maps and optionals come as."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        if actual.keys() != expected.keys():
            return _mismatch("has other keys")
        actual, expected = (
            np.array([d[k] for k in actual], np.float32) for d in (actual, expected)
        )
    if isinstance(actual, list) and isinstance(expected, list):
        if len(actual) != len(expected):
            return _mismatch(f"has {len(actual)} items instead of {len(expected)}")
        return worst([deviation(a, e, tolerance) for a, e in zip(actual, expected, strict=True)])
    if not isinstance(actual, np.ndarray) or not isinstance(expected, np.ndarray):
        return Deviation() if actual is expected else _mismatch("is of another kind")
    if actual.dtype != expected.dtype and not differ_in_width(actual.dtype, expected.dtype):
        return _mismatch(f"is {actual.dtype} instead of {expected.dtype}")
    if actual.shape != expected.shape:
        return _mismatch(f"has shape {list(actual.shape)} instead of {list(expected.shape)}")
    if not expected.size:
        return Deviation()
    if expected.dtype.kind in "OSU":
        return Deviation() if np.array_equal(actual, expected) else _mismatch("has other strings")
    return _numeric(actual.reshape(-1), expected.reshape(-1), tolerance)


def distances(actual: arrays.Array, expected: arrays.Array) -> arrays.Array:
    """Absolute differences: 0 where both are NaN, and infinite where one is."""
    wide = np.complex128 if "c" in (actual.dtype.kind, expected.dtype.kind) else np.float64
    a, e = actual.astype(wide), expected.astype(wide)
    with np.errstate(all="ignore"):
        gaps: arrays.Array = np.nan_to_num(np.abs(a - e), nan=np.inf, posinf=np.inf)
    gaps[(a == e) | (np.isnan(a) & np.isnan(e))] = 0
    if expected.dtype.kind in "iu" and actual.dtype == expected.dtype:
        gaps[(gaps == 0) & (actual != expected)] = 1  # float64 merges large integers.
    return gaps


def relative_error(actual: Any, expected: Any) -> tuple[float, float]:
    """The largest gap as a share of the largest value, and as it is."""
    if isinstance(expected, dict):
        actual, expected = (
            np.array([each[key] for key in expected]) for each in (actual, expected)
        )
    if isinstance(expected, list):
        if len(actual) != len(expected):
            return np.inf, np.inf
        return max(map(relative_error, actual, expected), default=(0.0, 0.0))
    if not isinstance(expected, np.ndarray) or expected.dtype.kind in "OSU" or not expected.size:
        return 0.0, 0.0
    if actual.shape != expected.shape:
        return np.inf, np.inf
    gap = float(distances(actual.reshape(-1), expected.reshape(-1)).max())
    sizes = _magnitudes(expected)
    return gap / (float(sizes[np.isfinite(sizes)].max(initial=0)) or 1.0), gap


def rounds(dtype: np.dtype[Any] | None) -> bool:
    return dtype is not None and (dtype.kind == "c" or arrays.is_float(dtype))


def differ_in_width(first: np.dtype[Any], second: np.dtype[Any] | None) -> bool:
    """Whether they are two types of float, or int32 and int64, which stand for the same numbers."""
    if second is None or first == second:
        return False
    are_floats = all(arrays.is_float(dtype) and dtype.itemsize > 1 for dtype in (first, second))
    return are_floats or {first.name, second.name} == {"int32", "int64"}


def default_rtol(dtype: np.dtype[Any]) -> float:
    return _BY_WIDTH[dtype.itemsize // (1 + (dtype.kind == "c"))] if rounds(dtype) else 0.0


def _magnitudes(values: arrays.Array) -> arrays.Array:
    return np.abs(values if values.dtype.kind == "c" else values.astype(np.float64))


def _typical(expected: arrays.Array, quantile: float) -> tuple[float, bool]:
    """The magnitude that rounding errors follow, and whether any value is a number."""
    largest, has_numbers, sample = 0.0, False, []
    stride = (expected.size // _PIECE) | 1
    for start in range(0, expected.size, _PIECE):
        sizes = _magnitudes(expected[start : start + _PIECE])
        finite = sizes[np.isfinite(sizes)]
        has_numbers |= bool(finite.size) or not np.isnan(sizes).all()
        largest = max(largest, float(finite.max(initial=0)))
        sample.append(finite[::stride].copy())
    if largest <= 1:
        return largest, has_numbers
    # A few huge values must not set it.
    return min(largest, max(1.0, float(np.quantile(np.concatenate(sample), quantile)))), True


def _largest(actual: np.dtype[Any], expected: np.dtype[Any]) -> float:
    """What a narrower float cannot hold, such as a mask's fill, is undefined there too."""
    is_narrower = actual != expected and arrays.is_float(actual)
    return float(arrays.number_range(actual if is_narrower else np.dtype(np.float64)).max)


def _numeric(actual: arrays.Array, expected: arrays.Array, tolerance: Tolerance) -> Deviation:
    scale, conclusive = _typical(expected, tolerance.quantile)
    unit = max(default_rtol(actual.dtype), default_rtol(expected.dtype)) * tolerance.slack
    rtol = unit if tolerance.rtol is None else tolerance.rtol
    atol = unit * max(scale, tolerance.floor) if tolerance.atol is None else tolerance.atol
    if tolerance.exact:
        rtol = atol = 0.0
    largest = total = excess = breadth = 0.0
    wrong = one_sided = 0
    for start in range(0, expected.size, _PIECE):
        ours, theirs = actual[start : start + _PIECE], expected[start : start + _PIECE]
        if ours.dtype == theirs.dtype and ours.tobytes() == theirs.tobytes():
            continue
        gaps, sizes = distances(ours, theirs), _magnitudes(theirs)
        if tolerance.skips_undefined:
            gaps[~(sizes <= _largest(actual.dtype, expected.dtype))] = 0
        allowed = atol + rtol * np.nan_to_num(sizes, posinf=0)
        with np.errstate(all="ignore"):
            multiples = np.minimum(np.nan_to_num(gaps / allowed), _FAR)
            multiples[np.isinf(gaps)] = _FAR
            total += float(gaps.sum())
        one_sided += int(np.isinf(gaps).sum())
        wrong += int(((gaps > allowed) | np.isinf(gaps)).sum())
        largest, excess = max(largest, float(gaps.max())), max(excess, float(multiples.max()))
        breadth += float(np.log1p(multiples).sum())
    problem, count = "", expected.size
    if one_sided:
        problem = f"has NaN or infinity on one side only, in {one_sided} values"
    elif wrong:
        problem = (
            f"differs by up to {largest:.3g}, in {wrong:,} of {count:,} values "
            f"(rtol {rtol:.2g}, atol {atol:.2g})"
        )
    return Deviation(
        largest, total / count, problem, conclusive, excess, breadth / count, wrong / count, scale
    )
