"""The value of a setting that a node leaves out."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import attributes, constants
from graphedit.ops import schemas
from graphedit.rewrite import defaults

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_VALUES: dict[tuple[str, str], Callable[[Node], Any]] = {}
# How Resize worked before it had these attributes.
_FIRST_RESIZE = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


class NotProvedError(Exception):
    """Its text goes on from a setting's name: "is not known"."""


def value(node: Node, name: str) -> Any:
    """`None` where there is no default."""
    schema, op_type = constants.schema_of(node), node.op_type
    if not node.domain:
        if (op_type, name) in _VALUES:
            return _VALUES[op_type, name](node)
        if op_type == "Resize" and name in _FIRST_RESIZE and schema and schema.since < 11:
            return _FIRST_RESIZE[name]
    # A setting that came later has the default that keeps the earlier behaviour.
    for each in (schema, schemas.latest(op_type, node.domain)):
        if each is not None and name in each.defaults:
            return attributes.decode(each.defaults[name])
    if defaults.has_default(node, name):
        return next((n for n in (0, 1, -1, 0.5) if defaults.is_default(node, name, n)), None)
    return None


def shape(tensor: Tensor | None) -> tuple[Any, ...]:
    found = None if tensor is None else tensor.proved_shape
    if found is None:
        raise NotProvedError("is not known")
    return found


def rank(node: Node) -> int:
    return len(shape(next(iter(node.inputs), None)))


def sizes(tensor: Tensor | None, axes: slice = slice(None)) -> list[int]:
    found = shape(tensor)[axes]
    if not all(isinstance(size, int) for size in found):
        raise NotProvedError("follows from sizes that are not fixed")
    return list(found)


def _enter(op_types: str, names: str, read: Callable[[Node], Any]) -> None:
    _VALUES.update(
        {(op_type, name): read for op_type in op_types.split() for name in names.split()}
    )


def _kernel(node: Node) -> list[int]:
    weights = node.inputs[3 if node.op_type == "QLinearConv" else 1]
    return sizes(weights, slice(2, None))


def _spatial(node: Node) -> int:
    return len(node.attrs.get("kernel_shape", ())) or rank(node) - 2


def _pads(node: Node) -> list[int]:
    mode, count = node.argument("auto_pad", "NOTSET"), _spatial(node)
    if not mode.startswith("SAME") and "output_shape" not in node.attrs:
        return [0] * 2 * count
    kernel = node.attrs.get("kernel_shape") or _kernel(node)
    strides, dilations = (node.attrs.get(name, [1] * count) for name in ("strides", "dilations"))
    totals = [(size - 1) * gap for size, gap in zip(kernel, dilations, strict=False)]
    if set(strides) != {1} or "output_shape" in node.attrs:
        wide, narrow = (sizes(t, slice(2, None)) for t in (node.inputs[0], node.outputs[0]))
        if node.op_type == "ConvTranspose":
            extra = node.attrs.get("output_padding", [0] * count)
            wide, narrow = [n - more for n, more in zip(narrow, extra, strict=False)], wide
        steps = zip(totals, strides, narrow, wide, strict=False)
        totals = [max(0, span + 1 + stride * (few - 1) - many) for span, stride, few, many in steps]
    less, more = [total // 2 for total in totals], [total - total // 2 for total in totals]
    return less + more if mode == "SAME_UPPER" else more + less


def _every_axis(node: Node) -> list[int]:
    return [] if node.argument("noop_with_empty_axes") else list(range(rank(node)))


def _sliced_axes(node: Node) -> list[int]:
    starts = node.attrs.get("starts")
    return list(range(sizes(node.inputs[1])[0] if starts is None else len(starts)))


def _resized(node: Node, change: Callable[[int, int], float]) -> list[float]:
    before, after = sizes(node.inputs[0]), sizes(node.outputs[0])
    return [change(before[i], after[i]) for i in node.attrs.get("axes", range(len(before)))]


def _parts(node: Node) -> list[int]:
    axis = node.argument("axis", 0) % max(rank(node), 1)
    return [size for part in node.outputs for size in sizes(part, slice(axis, axis + 1))]


def _activations(node: Node) -> list[str]:
    gates = {"RNN": [], "GRU": ["Sigmoid"], "LSTM": ["Sigmoid", "Tanh"]}[node.op_type]
    return [*gates, "Tanh"] * (2 if node.argument("direction") == "bidirectional" else 1)


def _heads(slot: int) -> Callable[[Node], list[int]]:
    return lambda node: sizes(node.inputs[slot], slice(1, 2))


_CONVS = "Conv ConvInteger ConvTranspose DeformConv QLinearConv"
_WINDOWS = f"{_CONVS} AveragePool LpPool MaxPool MaxUnpool"
_REDUCTIONS = "L1 L2 LogSum LogSumExp Max Mean Min Prod Sum SumSquare".split()

_enter(_CONVS, "kernel_shape", _kernel)
_enter(_WINDOWS, "strides dilations", lambda node: [1] * _spatial(node))
_enter(_WINDOWS, "pads", _pads)
_enter("ConvTranspose", "output_padding", lambda node: [0] * _spatial(node))
_enter(" ".join(f"Reduce{name}" for name in _REDUCTIONS), "axes", _every_axis)
_enter("CenterCropPad Pad Resize", "axes", _every_axis)
_enter("Squeeze", "axes", lambda node: [i for i, n in enumerate(sizes(node.inputs[0])) if n == 1])
_enter("Slice", "axes", _sliced_axes)
_enter("Slice", "steps", lambda node: [1] * len(_sliced_axes(node)))
_enter("Transpose", "perm", lambda node: list(range(rank(node)))[::-1])
_enter("Split", "split", _parts)
_enter("Split", "num_outputs", lambda node: len(node.outputs))
_enter("Shape", "end", rank)
_enter("Resize", "scales", lambda node: _resized(node, lambda old, new: new / max(old, 1)))
_enter("Resize", "sizes", lambda node: _resized(node, lambda _, new: new))
_enter("Clip", "min", lambda _: -math.inf)
_enter("Clip", "max", lambda _: math.inf)
_enter("DFT", "axis", lambda node: -2 if node.graph.opset >= 20 else 1)
_enter("GRU LSTM RNN", "activations", _activations)
_enter("GRU LSTM RNN", "hidden_size", lambda node: sizes(node.inputs[2], slice(2, None)))
_enter("Attention", "q_num_heads", _heads(0))
_enter("Attention", "kv_num_heads", _heads(1))
_enter("RotaryEmbedding", "num_heads", _heads(0))
