"""Convolutions and pools: telling their rank, and giving a height of 1 to those without one."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.core.ir import scopes
from graphedit.core.mutate import wiring
from graphedit.passes.common import replacing
from graphedit.passes.fusions import tracing
from graphedit.passes.layout.channels import weights
from graphedit.passes.layout.channels.building import Maker
from graphedit.passes.layout.channels.converting import Stored, converted
from graphedit.passes.layout.channels.forms import HEIGHT, Form, plain
from graphedit.rewrite.rules import DeclinedError

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# Where each has its kernel.
_CONVS = {"Conv": 1, "ConvTranspose": 1, "ConvInteger": 1, "QLinearConv": 3}
_POOLS = ("AveragePool", "MaxPool", "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
WINDOWS = (*_CONVS, *_POOLS)
# The settings with an entry for each spatial axis, and the entry that does nothing.
_NEUTRAL = {"kernel_shape": 1, "strides": 1, "dilations": 1, "output_padding": 0, "output_shape": 1}


def spatial_rank(node: Node) -> int | None:
    """For one of `WINDOWS`, if anything proves it."""
    if not tracing.is_op(node, *WINDOWS):
        return None
    shapes = (node.inputs[index].proved_shape for index in (0, _CONVS.get(node.op_type, 0)))
    ranks = [len(shape) - 2 for shape in shapes if shape is not None]
    return next(iter(ranks), len(node.attrs.get("kernel_shape", ())) or None)


def is_2d(node: Node) -> bool:
    return spatial_rank(node) == 2


def _with_height(maker: Maker, tensor: Tensor) -> Tensor:
    """Weights get it at once, and quantized data before it is dequantized."""
    if weights.is_weight(tensor) or tracing.maker(tensor, "DequantizeLinear"):
        try:
            form = plain(tracing.sizes_of(tensor))
            wanted = Form((*form.slots[:HEIGHT], (), *form.slots[HEIGHT:]))
            return converted(maker, Stored(form, (tensor,)), wanted).pieces[0]
        except DeclinedError:
            pass
    return maker.once("Unsqueeze", tensor, axes=(HEIGHT,))


def _settings(node: Node) -> dict[str, Any]:
    attrs = dict(node.attrs)
    for name in attrs.keys() & _NEUTRAL.keys():
        *before, length = attrs[name] or [None]
        attrs[name] = length if length is None else [*before, _NEUTRAL[name], length]
    if attrs.get("pads"):
        attrs["pads"] = [pad for side in attrs["pads"] for pad in (0, side)]
    return attrs


def lift_to_2d(graph: Graph) -> list[Node]:
    """Each 1-D convolution and pool, between an Unsqueeze and a Squeeze. Gives the new ones."""
    lifted = []
    for node in graph.find(WINDOWS, where=lambda node: spatial_rank(node) == 1):
        maker, inputs = Maker(node.graph), list(node.inputs)
        suppliers = [tensor.producer for tensor in scopes.present(inputs)]
        with replacing(node) as replacement:
            for index in {0, _CONVS.get(node.op_type, 0)}:
                inputs[index] = _with_height(maker, inputs[index])
            new = maker.node(node.op_type, inputs, _settings(node), outputs=len(node.outputs))
            pairs = zip(node.outputs, new.outputs, strict=True)
            results = [old and maker.once("Squeeze", made, axes=(HEIGHT,)) for old, made in pairs]
            replacement.finish(results, successor=new)
            wiring.drop_if_dead(suppliers, upstream=True)
        lifted.append(new)
    return lifted
