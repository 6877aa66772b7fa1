"""DFT and STFT, as products with a table of sines and cosines."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.linear import conv
from graphedit.targets.lowerings.linear.arranging import (
    RESHAPES,
    length,
    lengths,
    moved,
    padded,
    reshaped,
    size_at,
)
from graphedit.targets.lowerings.linear.windows import WINDOWED, Convolution, Window
from graphedit.targets.lowerings.movement.cutting import cut
from graphedit.targets.lowerings.operands import (
    afford,
    axis_of,
    float_type,
    optional_input,
    rank_of,
    setting,
    size_of,
)
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

# From this opset on, a DFT's axis is an input, and its default another.
_AXIS_AS_INPUT = 20


def _number(node: Node, name: str, default: int | None = None) -> int | None:
    value = setting(node, name, default)
    require(np.size(value) == 1, f"its {name!r} is not one number")
    return None if value is None else int(np.ravel(value)[0])


def _parts(signal: Tensor) -> int:
    parts = size_of(signal, -1)
    require(parts in (1, 2), f"{signal.name!r} is neither real nor complex")
    return parts


def _table(period: int, inputs: int, outputs: int, signal: Tensor, sign: int = -1) -> Any:
    """`[inputs, 2, outputs, 2]`: what the real and the imaginary part of each add to each."""
    require(period > 0, "its length is not positive")
    afford(size=inputs * outputs * 2 * _parts(signal) * float_type(signal).itemsize)
    turns = np.outer(np.arange(inputs), np.arange(outputs)) % period
    roots = np.exp(sign * 2j * np.pi * np.arange(period) / period).round(15)
    rows = np.stack([roots, roots * 1j][: _parts(signal)], axis=1)
    pairs = np.stack([rows.real, rows.imag], axis=2).astype(float_type(signal))
    return pairs[turns].transpose(0, 2, 1, 3)


@lowering("DFT", makes=f"MatMul Transpose? Pad? {RESHAPES}")
def dft_as_matmul(op: Builder, node: Node) -> Any:
    """A MatMul with the matrix of the transform."""
    x = node.inputs[0]
    rank, parts = rank_of(x), _parts(x)
    axis = axis_of(x, _number(node, "axis", 1 if node.graph.opset < _AXIS_AS_INPUT else -2) or 0)
    require(axis < rank - 1, "its axis is the one of the real and imaginary parts")
    is_inverse, is_onesided = (bool(setting(node, name, 0)) for name in ("inverse", "onesided"))
    gives_reals = is_inverse and is_onesided
    require(not is_onesided or parts == 1 + is_inverse, "a one-sided spectrum is of a real signal")
    if (period := _number(node, "dft_length")) is None:
        period = 2 * (size_of(x, axis) - 1) if gives_reals else size_of(x, axis)
    bins = period // 2 + 1 if is_onesided else period
    inputs, outputs = (bins, period) if is_inverse else (period, bins)
    if isinstance(size := size_at(x, axis), int):
        inputs = min(inputs, size)
    else:
        x = padded(op, x, [0] * rank, [inputs * (each == axis) for each in range(rank)])
    table = _table(period, inputs, outputs, x, 1 if is_inverse else -1)
    if gives_reals:  # A bin stands for its mirror image too, unless it is its own.
        times = np.where(2 * np.arange(inputs) % period, 2, 1).astype(table.dtype)
        table = table[..., :1] * times.reshape(-1, 1, 1, 1)
    if is_inverse:
        table = (table / np.float64(period)).astype(table.dtype)
    x = moved(op, cut(op, x, axis, 0, inputs), rank, axis, -2)
    outer = lengths(op, x, rank - 2)
    rows = reshaped(op, x, [*(outer or [1]), inputs * parts])
    result = op.MatMul(rows, table.reshape(inputs * parts, outputs * table.shape[3]))
    return moved(op, reshaped(op, result, [*outer, outputs, table.shape[3]]), rank, -2, axis)


@lowering("STFT", makes=f"Conv? MatMul? Transpose {WINDOWED}")
def stft_as_conv(op: Builder, node: Node) -> Any:
    """A strided Conv whose filters are the window times each frequency."""
    signal, window = node.inputs[0], optional_input(node, 2)
    if rank_of(signal) == 2:  # onnxruntime takes this for a real one.
        signal = op.Unsqueeze(signal, axes=[2])
    require(rank_of(signal) == 3, f"{signal.name!r} does not have three axes")
    step, taps = _number(node, "frame_step") or 0, _number(node, "frame_length")
    require(step > 0, "its step is not positive")
    if taps is None:
        taps = size_of(signal, 1) if window is None else size_of(window, 0)
    is_onesided = setting(node, "onesided", 1)
    require(not is_onesided or _parts(signal) == 1, "a one-sided spectrum is of a real signal")
    bins = taps // 2 + 1 if is_onesided else taps
    table = _table(taps, taps, bins, signal).transpose(2, 3, 1, 0).reshape(2 * bins, -1, taps)
    filters = node.graph.constant(table)
    framing = Convolution(
        op.Transpose(signal, perm=[0, 2, 1]),
        filters if window is None else op.Mul(filters, window),
        None,
        (Window(taps, step),),
    )
    # Runtimes have no Conv in float64.
    spectra = conv.as_product(op, framing) if table.dtype == np.float64 else framing.build(op)
    sizes = [length(op, spectra, 0), length(op, spectra, 2), bins, 2]
    return reshaped(op, op.Transpose(spectra, perm=[0, 2, 1]), sizes)
