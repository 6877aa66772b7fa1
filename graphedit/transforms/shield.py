"""The model that onnxsim is shown, and the way back from its result.

onnxsim folds the defaults of inputs, merges random nodes, believes stale declarations and refuses
an input or output of unknown rank. It leaves alone the nodes of a domain that it does not know.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, defs, helper

from graphedit.core.check import dump
from graphedit.core.infer import declarations, inference
from graphedit.core.ir import constants, reading, scopes
from graphedit.core.ir.load import bodies_in
from graphedit.edits.replace import is_standard
from graphedit.ops import facts
from graphedit.storage import arrays, wire
from graphedit.transforms.quantized import units

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.storage.skeleton import Skeleton
    from graphedit.tensor import Tensor

_DOMAIN = "graphedit.shield"
# The attribute that tells the shielded nodes apart.
_NUMBER = "graphedit_number"


class Shield:
    """`weights` go to onnxsim as inputs, and `nodes` as operators that it does not know."""

    def __init__(self, graph: Graph, weights: Collection[Tensor], nodes: Collection[Node]) -> None:
        self._nodes = nodes
        self._operators: list[tuple[str, str]] = []
        # By the number of the node that stands for it: an input or output of unknown rank.
        self._inputs: dict[int, str] = {}
        self._outputs: dict[int, str] = {}
        # The outputs of the Identity nodes that `lift` adds, where onnxsim has renamed such a port.
        self.copies: list[str] = []
        model = dump.model_proto(graph)
        self._cover(graph, model.graph)
        defaults = filter(reading.is_initializer, constants.feedable(graph))
        _as_inputs(model.graph, {tensor.name for tensor in (*weights, *defaults)})
        self._cover_ports(model.graph)
        if self._operators:
            model.opset_import.add(domain=_DOMAIN, version=1)
        self.skeleton: Skeleton = reading.loaded_skeleton(graph).with_model(model)

    def _cover(self, scope: Graph, proto: GraphProto) -> None:
        tensors = {tensor.name: tensor for tensor in scope.tensors}
        stated = {wire.text(info.name) for info in (*proto.value_info, *proto.output)}
        for node, own in zip(scope.nodes, proto.node, strict=True):
            for attribute in own.attribute:
                bodies = reading.attribute_bodies(node, wire.text(attribute.name))
                for body, inner in zip(bodies, bodies_in(attribute), strict=False):
                    self._cover(body, inner)
            if _is_plain_transpose(node) and any(
                map(_is_plain_transpose, [node.inputs[0].producer, *node.output.consumers])
            ):
                # onnxsim fails on such a pair behind a node with several outputs.
                shape = node.inputs[0].proved_shape or ()
                if len(shape) > 1:
                    own.attribute.append(helper.make_attribute("perm", range(len(shape))[::-1]))
            if node in self._nodes or _misleads(node) or _could_lose_its_unit(node):
                self._disguise(own)
                for tensor in scopes.present(node.outputs):
                    if tensor.name not in stated and inference.fact(tensor).is_typed:
                        wire.set_text(proto.value_info.add(), "name", tensor.name)
        carried = () if reading.is_main(scope) else proto.input
        for info in (*carried, *proto.value_info, *proto.output):
            name = wire.text(info.name)
            if declared := tensors.get(name) or scopes.visible(scope, name):
                _restate(info, declared)

    def _disguise(self, node: NodeProto) -> int:
        number = len(self._operators)
        self._operators.append((wire.text(node.domain), wire.text(node.op_type)))
        node.domain, node.op_type = _DOMAIN, "Shielded"
        node.attribute.append(helper.make_attribute(_NUMBER, number))
        return number

    def _cover_ports(self, proto: GraphProto) -> None:
        """A port of unknown rank becomes an inner tensor, which a node makes or reads."""
        for info in filter(_lacks_rank, proto.output):
            node = proto.node.add(op_type="Identity")
            wire.set_text(node, "input", name := wire.text(info.name))
            self._outputs[number := self._disguise(node)] = name
            node.output.append(f"{_DOMAIN}.{number}")
            proto.value_info.append(info)
            info.CopyFrom(helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, []))
        for info in filter(_lacks_rank, proto.input):
            node = NodeProto(op_type="Identity")
            wire.set_text(node, "output", name := wire.text(info.name))
            self._inputs[number := self._disguise(node)] = name
            node.input.append(f"{_DOMAIN}.{number}")
            proto.node.insert(0, node)
            proto.value_info.append(info)
            info.CopyFrom(helper.make_tensor_value_info(node.input[0], TensorProto.FLOAT, []))

    def lift(self, model: ModelProto) -> None:
        """Turn onnxsim's result into a model with the original's operators, inputs and outputs."""
        stand_ins = []
        for node in wire.messages_in(model.graph, "NodeProto") if self._operators else ():
            if node.domain == _DOMAIN:
                (place,) = (i for i, a in enumerate(node.attribute) if a.name == _NUMBER)
                number = node.attribute.pop(place).i
                domain, op_type = self._operators[number]
                wire.set_text(node, "op_type", op_type)
                node.ClearField("domain")
                if domain:
                    wire.set_text(node, "domain", domain)
                for side, ports in ("input", self._inputs), ("output", self._outputs):
                    if number in ports:
                        node.ClearField(side)
                        wire.set_text(node, side, ports[number])
                        stand_ins.append(node)
        self.copies = [wire.text(n.output[0]) for n in stand_ins if n.input[0] != n.output[0]]
        if stand_ins:
            self._lift_ports(model.graph)

    def _lift_ports(self, proto: GraphProto) -> None:
        for index in reversed(range(len(proto.node))):
            if proto.node[index].input[:] == proto.node[index].output[:]:
                del proto.node[index]
        names = {f"{_DOMAIN}.{number}": name for number, name in self._outputs.items()}
        for info in proto.output:
            if info.name in names:
                wire.set_text(info, "name", names[info.name])
                info.ClearField("type")


def _misleads(node: Node) -> bool:
    """A random node, or a namesake of one of ONNX's: some passes go by the name alone."""
    is_namesake = (
        node.domain and not constants.entry_of(node).is_built_in and defs.has(node.op_type)
    )
    return not node.subgraphs and bool(is_namesake or node.is_random)


def _could_lose_its_unit(node: Node) -> bool:
    """onnxsim merges equal nodes, and each quantized unit needs its own."""
    if units.is_dequantizer(node) or units.is_quantizer(node):
        return True
    if not units.is_unit(node) or node.subgraphs:
        return False
    others = (other for other in reading.uses(node.inputs[0]) if other is not node)
    return any(other.op_type == node.op_type for other in others)


def _is_plain_transpose(node: Node | None) -> bool:
    if node is None or not scopes.is_op(node, "Transpose"):
        return False
    return (
        len(scopes.present(node.inputs)) == len(scopes.present(node.outputs)) == 1
        and not node.attrs
    )


def _restate(info: ValueInfoProto, tensor: Tensor) -> None:
    """A declaration counts only behind an operator of which nothing else is known."""
    shown, proved = declarations.shown(tensor), declarations.shown_as_proved(tensor)
    if shown.elem:
        maker = tensor.producer
        is_foreign = maker is not None and maker.function is None and not is_standard(maker)
        dims = shown.dims if is_foreign and inference.proved(tensor).is_opaque else proved.dims
        info.type.CopyFrom(facts.type_proto(facts.Fact(shown.elem, dims)))
    elif shown.other and not info.HasField("type"):
        info.type.CopyFrom(facts.type_proto(shown))


def _lacks_rank(info: ValueInfoProto) -> bool:
    stated = facts.from_type(info.type)
    return not stated.other and (stated.dims is None or not stated.elem)


def _as_inputs(proto: GraphProto, names: Collection[str]) -> None:
    listed = {info.name for info in proto.input}
    for weights in proto.initializer, proto.sparse_initializer:
        for index in reversed(range(len(weights))):
            weight = weights[index]
            dense = arrays.dense_part(weight)
            if wire.text(dense.name) not in names:
                continue
            if dense.name not in listed:
                # onnx takes a vector of known length for a shape, and tracks each element.
                dims = (None,) if len(weight.dims) == 1 else tuple(weight.dims)
                info = proto.input.add(type=facts.to_type(dense.data_type, dims))
                wire.set_text(info, "name", wire.text(dense.name))
            del weights[index]
