"""Moving a model to another opset.

onnx's converter sees one node at a time. So it has nothing to drop, handles stay valid, and a
refusal can name its node.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from onnx import IR_VERSION, AttributeProto, GraphProto, NodeProto, TensorProto, version_converter

from graphedit.core.check.ir_version import need
from graphedit.core.infer import inference, onnx_inference
from graphedit.core.ir import attributes, constants, order, reading, scopes
from graphedit.core.mutate import build, header, primitives, wiring
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.graft import Graft
from graphedit.edits.files import require_model
from graphedit.edits.replace import Replacement
from graphedit.errors import EditError
from graphedit.ops import facts, schemas
from graphedit.storage import arrays, wire

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# The opsets at which an operator began to compute something else from the same arguments.
_NEW_MEANING = {
    **dict.fromkeys(("Softmax", "LogSoftmax", "Hardmax"), 13),
    "Scan": 9,
    "Resize": 11,
    "RoiAlign": 16,
    "DFT": 20,
    "GridSample": 20,
    "GroupNormalization": 21,
}
# Attribute values that came later than their attribute.
_NEW_VALUES = {"wrap": 19, "half_pixel_symmetric": 19, "max": 18, "min": 18}
_FIRST_NEGATIVE_AXES = 11
_FLOAT_MODULUS = 28
_DECOMPOSABLE = {"Gelu": "gelu", "LayerNormalization": "layer_norm", "HardSwish": "hard_swish"}


def convert_opset(graph: Graph, version: int, *, ir_version: int | None = None) -> Graph:
    """Move the model, its bodies and its functions to another version of ONNX's operators.

    The IR version becomes one that fits, or `ir_version`. A refusal names the node.

    >>> g = ge.example().convert_opset(17)
    >>> g.opset, g.ir_version
    (17, 8)
    """
    require_model(graph, "convert_opset()")
    with edit(graph, f"convert_opset {version}"):
        fitting, (needed, cause) = header.least_ir_version(version), need(graph)
        if ir_version is None:
            ir_version = max(fitting, needed, graph.ir_version if version >= graph.opset else 0)
        elif not isinstance(ir_version, int) or not needed <= ir_version <= IR_VERSION:
            raise EditError(
                f"This model cannot have IR version {ir_version!r}. For {cause}, give one "
                f"from {needed} to {IR_VERSION}."
            )
        roots = (graph, *graph.functions.values())
        planner = _Planner(version)
        nodes = [n for root in roots for n in order.walk(root) if not n.domain and not n.function]
        plans = {node: plan for node in nodes if (plan := planner.plan(node)) is not None}
        sound = [node for node in plans if not inference.objection(node)]
        header.set_ir_version(graph, ir_version)
        for root in roots:
            if root is graph or root.opset:
                header.set_opset(root, "", version)
        for node, plan in plans.items():
            with Replacement(node) as replacement:
                _carry_out(plan, replacement)
        for node in sound:
            if not node.is_removed and (
                problem := build.violation(node) or inference.objection(node)
            ):
                raise _refusal(node, version, problem)
    return graph


def _refusal(node: Node, version: int, cause: str) -> EditError:
    cure = "Replace that node first, or choose another opset."
    if node.op_type in _DECOMPOSABLE:
        cure = f"Apply passes.decompose_{_DECOMPOSABLE[node.op_type]} first."
    elif scopes.is_function(scopes.root_of(node.graph)):
        cure = "Apply passes.inline_functions first."
    return EditError(
        f"{scopes.label(node)} cannot move to opset {version}: {cause.rstrip('.')}. {cure}"
    )


class _Planner:
    """A plan is a graph that computes `out0`, ... from `in0`, ... at the new opset."""

    def __init__(self, version: int) -> None:
        self.version = version
        self.converted: dict[bytes, GraphProto] = {}

    def plan(self, node: Node) -> GraphProto | None:
        source = node.graph.opset
        old, new = constants.schema_of(node), schemas.lookup(node.op_type, self.version)
        if old is new:
            return None
        if old is None or build.violation(node):
            raise _refusal(node, self.version, build.violation(node) or "it is unknown")
        low, high = sorted((source, self.version))
        keeps_meaning = not low < _NEW_MEANING.get(node.op_type, 0) <= high
        is_opaque = bool(node.subgraphs) or any(a.ref_attr_name for a in _attributes(node))
        # Downwards the converter mostly gives up, though few operators changed after opset 11.
        is_simple = is_opaque or low >= _FIRST_NEGATIVE_AXES or node.op_type == "Constant"
        if (
            new
            and keeps_meaning
            and is_simple
            and (plan := _respelled(node, old, new, self.version))
        ):
            return plan
        if is_opaque or (self.version < source and (new is None or (keeps_meaning and is_simple))):
            cause = "does not exist there" if new is None else "cannot take these arguments there"
            raise _refusal(node, self.version, f"{node.op_type} {cause}")
        plan = self._converted(node)
        if source < _NEW_MEANING["Resize"] <= self.version and node.op_type in (
            "Resize",
            "Upsample",
        ):
            plan = self._with_old_sampling(node, plan)
        return plan

    def _converted(self, node: Node) -> GraphProto:
        model = onnx_inference.model_around(
            node, tuple(None if t is None else _plain(t) for t in node.inputs)
        )
        for index, tensor in enumerate(node.outputs):
            if tensor is not None:
                model.graph.output.add(name=f"out{index}", type=facts.type_proto(_plain(tensor)))
        model.graph.node[0].ClearField("doc_string")
        model.graph.node[0].ClearField("metadata_props")
        key = model.SerializeToString()
        if key not in self.converted:
            try:
                self.converted[key] = version_converter.convert_version(model, self.version).graph
            except Exception as error:  # onnx's C++ raises many kinds.
                cause = " ".join(str(error).rpartition("failed: ")[2].split())
                raise _refusal(node, self.version, f"onnx's converter says: {cause}") from error
        return self.converted[key]

    def _with_old_sampling(self, node: Node, plan: GraphProto) -> GraphProto:
        """From opset 11, Resize samples at pixel centres unless it is told otherwise."""
        settings = {"coordinate_transformation_mode": "asymmetric"}
        if constants.attribute(node, "mode") == "nearest":
            scales = [1]  # Upsample only enlarges.
            if node.op_type == "Resize":
                scales = node.inputs[1].value.tolist() if node.inputs[1].is_constant else []
            if not scales or min(scales) < 1 < max(scales):
                cause = "its rounding depends on its scales, which are mixed or computed"
                raise _refusal(node, self.version, cause)
            settings["nearest_mode"] = "ceil" if min(scales) < 1 else "floor"
        plan = wire.clone(plan)
        for proto in plan.node:
            if proto.op_type == "Resize":
                build.with_attributes(node.graph, proto, None, settings, {})
        return plan


def _attributes(node: Node) -> Sequence[AttributeProto]:
    return reading.node_proto(node).attribute


def _plain(tensor: Tensor) -> facts.Fact:
    known = inference.fact(tensor)
    return known._replace(values=known.values if tensor.is_constant else None)


def _respelled(
    node: Node, old: schemas.Schema, new: schemas.Schema, version: int
) -> GraphProto | None:
    """The same node under the new schema, if that needs no more than moving arguments."""
    is_float_modulus = node.op_type == "Mod" and arrays.is_float(node.inputs[0].dtype)
    if is_float_modulus and not node.argument("fmod") and version < _FLOAT_MODULUS:
        return None
    proto = onnx_inference.stand_in(node)
    own = {attribute.name: attribute for attribute in _attributes(node)}
    differing = {
        n: a for n, a in old.defaults.items() if n in new.attributes and new.defaults.get(n) != a
    }
    settings: dict[str, Any] = {}
    for name, attribute in {**differing, **own}.items():
        if _NEW_VALUES.get(wire.text(attribute.s), 0) > version and node.op_type != "RoiAlign":
            return None
        if name in new.attributes or new.input_for_attribute(name) is not None:
            settings[name] = attribute
        elif not _is_default(node, old, attribute):
            return None
    if "num_outputs" in new.attributes and "split" not in own and not any(node.inputs[1:]):
        settings.setdefault("num_outputs", len(node.outputs))
    inputs, settings = schemas.respell(new, [name or None for name in proto.input], settings)
    plan = GraphProto()
    for name, value in settings.items():
        if isinstance(value, str):  # The name of an input that has become an attribute.
            tensor = node.inputs[int(value.removeprefix("in"))]
            if not tensor.is_constant:
                return None
            settings[name] = tensor.value if tensor.value.size else None
    for index, value in enumerate(inputs):
        if isinstance(value, AttributeProto):
            if value.ref_attr_name:
                return None
            elems = new.allowed_elems(new.type_of_input(index))
            dtype = arrays.numpy_dtype(elems[0] if len(elems) == 1 else TensorProto.FLOAT)
            array = constants.from_python(attributes.decode(value), dtype, value.name)
            plan.initializer.append(arrays.to_proto(array))
            plan.initializer[-1].name = inputs[index] = value.name
    result = NodeProto(
        op_type=node.op_type, input=[name or "" for name in inputs], output=proto.output
    )
    for name, value in settings.items():
        if value is not None:
            result.attribute.append(
                attributes.encode(node.op_type, name, value, new.attributes[name])
            )
    plan.node.append(result)
    return None if new.violation(inputs, len(result.output), result.attribute) else plan


def _is_default(node: Node, schema: schemas.Schema, attribute: AttributeProto) -> bool:
    if attribute.ref_attr_name:
        return False
    name, value = attribute.name, attributes.decode(attribute)
    if name == "num_outputs":  # Before it, the parts had to be equal.
        shape = node.inputs[0].proved_shape
        size = shape[constants.attribute(node, "axis")] if shape else None
        return not isinstance(size, int) or size % value == 0
    if name in schema.defaults and attributes.decode(schema.defaults[name]) == value:
        return True
    return constants.is_implied(node, name, value)


def _carry_out(plan: GraphProto, replacement: Replacement) -> None:
    """A node that keeps its operator and its outputs is changed in place."""
    node = replacement.node
    known = {f"in{index}": tensor for index, tensor in enumerate(node.inputs)}
    graft = Graft(node.graph, known, replacement.prefix)
    read = {name for proto in plan.node for name in proto.input}
    for weight in plan.initializer:
        if weight.name not in known and weight.name in read:
            graft.constant(weight)
    *earlier, last = plan.node
    outputs = list(onnx_inference.stand_in(node).output)
    if last.op_type != node.op_type or list(last.output) != outputs:
        made = [graft.node(proto) for proto in plan.node]
        successor = next((new for new in made if new.op_type == node.op_type), made[-1])
        replacement.finish([graft.resolve(name) for name in outputs], successor=successor)
        return
    for proto in earlier:
        graft.node(proto)
    inputs = tuple(map(graft.resolve, last.input))
    if inputs != node.inputs:
        wiring.connect(node, inputs)
    if {a.name: a for a in last.attribute} != {a.name: a for a in _attributes(node)}:
        primitives.set_attribute_protos(node, last.attribute)
