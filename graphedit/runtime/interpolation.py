"""Resize in NumPy, as vision transformers apply it to their table of positions."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphedit.storage.arrays import Array


def _sources(before: int, after: int, scale: Any, mapping: str) -> Any:
    """Where each new element lies among the old ones. onnxruntime works that out in float32."""
    places = np.arange(after, dtype=np.float32)
    if mapping == "asymmetric":
        return places / scale
    if mapping == "align_corners":
        return places * (before - 1) / max(after - 1, 1)
    if mapping == "pytorch_half_pixel" and after == 1:
        return places
    if mapping in ("half_pixel", "pytorch_half_pixel"):
        return (places + 0.5) / scale - 0.5
    raise ValueError


def _cubic(distance: Array, a: float) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    far = a * (((distance - 5) * distance + 8) * distance - 4)
    return np.where(distance <= 1, near, far)


def resize(
    x: Array, roi: Any = None, scales: Any = None, sizes: Any = None, **settings: Any
) -> Any:
    """Linear or cubic, over the last two of four axes."""
    mode, mapping = settings["mode"], settings["coordinate_transformation_mode"]
    is_special = any(map(settings.get, ("antialias", "axes", "exclude_outside")))
    is_special |= settings.get("keep_aspect_ratio_policy", "stretch") != "stretch"
    is_plain = x.ndim == 4 and x.dtype == np.float32 and x.size and np.isfinite(x).all()
    if is_special or not is_plain or mode not in ("linear", "cubic"):
        raise ValueError
    before = np.array(x.shape, np.float32)
    if sizes is None:
        sizes = (scales * before).astype(np.int64)
    else:
        scales = sizes.astype(np.float32) / before
    if scales[:2].tolist() != [1, 1] or sizes.min() < 1 or tuple(sizes) == x.shape:
        raise ValueError
    for axis in 3, 2:
        sources = _sources(x.shape[axis], int(sizes[axis]), scales[axis], mapping)
        total: Any = 0
        for offset in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
            neighbors = np.floor(sources) + offset
            distance = np.abs(sources - neighbors)
            share = (
                1 - distance if mode == "linear" else _cubic(distance, settings["cubic_coeff_a"])
            )
            taken = x.take(neighbors.astype(np.intp), axis, mode="clip")
            total += taken * (share if axis == 3 else share[:, None])
        x = total
    return x
