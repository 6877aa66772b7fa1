"""Operators that have a layout of their own, and take it at rank 4 as well as at any other."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants
from graphedit.ops.axes import labels, reordered
from graphedit.passes.fusions import tracing
from graphedit.passes.layout.channels.converting import Stored
from graphedit.passes.layout.channels.forms import BATCH, CHANNELS, HEIGHT, WIDTH, repeats
from graphedit.passes.layout.channels.frames import Operand
from graphedit.rewrite.rules import DeclinedError, require

if TYPE_CHECKING:
    from graphedit import Node
    from graphedit.passes.layout.channels.workspace import Workspace

CHANNEL_NORMS = ("BatchNormalization", "GroupNormalization", "InstanceNormalization")
RESIZES = ("Resize", "Upsample")


def _data(node: Node) -> Operand:
    return Operand(node.inputs[0], labels(len(tracing.sizes_of(node.inputs[0]))))


def cross_channel_norm(space: Workspace, node: Node) -> None:
    data = _data(node)
    frame, is_pointwise = data.frame(space), node.op_type == "BatchNormalization"
    require(len(node.outputs) == 1 and len(data.labels) > 1 and node.argument("spatial", 1))
    require(not frame.form.apart and not repeats(frame.form, frame.sizes))
    for axis in (CHANNELS,) if is_pointwise else (BATCH, CHANNELS):
        wanted = (frame.whole(axis),) if data.varies_along(axis) else ()
        require(frame.form.slots[axis] == wanted, "its channels are not the convolution's")
    others = [tensor and space.restore(tensor) for tensor in node.inputs[1:]]
    made = space.maker.like(node, [*frame.fetch(space, data), *others])
    space.put(node.output, Stored(frame.form, (made.output,)))


def cross_resize(space: Workspace, node: Node) -> None:
    """Only where it comes to work on the height and the width, as every runtime can."""
    axes, data, schema = inference.axes(node), _data(node), constants.schema_of(node)
    if axes is None or schema is None or "scales" not in schema.inputs:
        raise DeclinedError("its sizes are not known")
    require(node.argument("keep_aspect_ratio_policy", "stretch") == "stretch")
    frame = data.frame(space).isolating(axes.worked_on, may_part=False)
    form = frame.form_of(Operand(node.output, data.labels))
    require(axes.worked_on <= {frame.labels()[HEIGHT], frame.labels()[WIDTH]} and not form.apart)
    require(space.is_free(data.tensor, frame.form_of(data)))
    (piece,) = frame.fetch(space, data)
    inputs: list[Any] = [piece, *(t and space.restore(t) for t in node.inputs[1:])]
    scales, named = node.argument("scales"), node.argument("axes") or data.labels
    if node.argument("sizes") is not None:
        inputs[schema.inputs.index("sizes")] = space.maker.shape(form.sizes, [piece])
    else:
        require(isinstance(scales, list) and len(scales) == len(named), "its scales are computed")
        by_label = {axis % len(data.labels): s for axis, s in zip(named, scales, strict=True)}
        moved = reordered(by_label, frame.labels(), 1)
        inputs[schema.inputs.index("scales")] = space.maker.numbers(moved, np.float32)
    attrs = {name: value for name, value in node.attrs.items() if name != "axes"}
    space.put(node.output, Stored(form, (space.maker.node(node.op_type, inputs, attrs).output,)))
