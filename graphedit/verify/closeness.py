"""How far two results are apart."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from graphedit.storage import arrays

_BY_WIDTH = {8: 1e-7, 4: 1e-4, 2: 1e-2, 1: 0.15}


@dataclass(frozen=True)
class Tolerance:
    rtol: float | None = None
    atol: float | None = None
    exact: bool = False


@dataclass(frozen=True)
class Deviation:
    """`problem` is empty if the results count as equal."""

    largest: float = 0.0
    mean: float = 0.0
    problem: str = ""
    # False if both are NaN throughout, which proves nothing.
    conclusive: bool = True


def _mismatch(problem: str) -> Deviation:
    return Deviation(np.inf, np.inf, problem)


def worst(deviations: list[Deviation]) -> Deviation:
    return Deviation(
        max((d.largest for d in deviations), default=0.0),
        sum(d.mean for d in deviations) / max(len(deviations), 1),
        next((d.problem for d in deviations if d.problem), ""),
        not deviations or any(d.conclusive for d in deviations),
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
    if actual.dtype != expected.dtype:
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


def _numeric(actual: arrays.Array, expected: arrays.Array, tolerance: Tolerance) -> Deviation:
    gaps = distances(actual, expected)
    is_complex = expected.dtype.kind == "c"
    sizes = np.abs(expected if is_complex else expected.astype(np.float64))
    finite = sizes[np.isfinite(sizes)]
    rounds = is_complex or arrays.is_float(expected.dtype)
    unit = _BY_WIDTH[expected.itemsize // (1 + is_complex)] if rounds else 0.0
    # Rounding errors follow the typical magnitude, which a few huge values must not set.
    scale = min(finite.max(), max(1.0, float(np.median(finite)))) if finite.size else 0.0
    rtol = 0.0 if tolerance.exact else unit if tolerance.rtol is None else tolerance.rtol
    atol = 0.0 if tolerance.exact else unit * scale if tolerance.atol is None else tolerance.atol
    wrong = (gaps > atol + rtol * np.nan_to_num(sizes, posinf=0)) | np.isinf(gaps)
    largest, problem = float(gaps.max()), ""
    if np.isinf(largest):
        problem = f"has NaN or infinity on one side only, in {int(np.isinf(gaps).sum())} values"
    elif wrong.any():
        problem = (
            f"differs by up to {largest:.3g}, in {int(wrong.sum()):,} of {wrong.size:,} values "
            f"(rtol {rtol:.2g}, atol {atol:.2g})"
        )
    return Deviation(largest, float(gaps.mean()), problem, not np.isnan(sizes).all())
