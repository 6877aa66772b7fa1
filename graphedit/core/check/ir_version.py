"""The oldest IR version that can express a model."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from onnx import (
    IR_VERSION,
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    TensorProto,
    TypeProto,
)

from graphedit.core.check import dump
from graphedit.core.ir import scopes
from graphedit.core.mutate import header
from graphedit.ops import facts

if TYPE_CHECKING:
    from graphedit.graph import Graph

# Element types are numbered as they came. These are the last of each IR version.
_IR_BY_LAST_ELEM = {15: 3, 16: 4, 20: 9, 22: 10, 23: 11, 24: 12, 26: 13, 28: 14}
# The attributes of ONNX's operators that hold an element type.
_TYPE_ATTRIBUTES = {"to", "dtype", "output_datatype", "output_dtype", "output_type"}
_TYPE_ATTRIBUTES |= {"precision", "softmax_precision", "stash_type"}
_TYPED_DOMAINS = ("", "ai.onnx", "com.microsoft")


class Need(NamedTuple):
    version: int
    # What calls for it, such as "the float8_e4m3fn of 'y'".
    cause: str


def need(graph: Graph) -> Need:
    """What the model's types and features call for, whatever its opset.

    The metadata of nodes and tensors does not count: an older reader skips it and loses nothing.
    """
    model = dump.model_proto(graph)
    least = Need(3, "its opset imports") if model.ir_version <= 3 else Need(4, "its constants")
    return max((least, *_Search(model).needs()), key=lambda each: each.version)


def raise_to_fit(graph: Graph) -> None:
    """Inside an edit: raise the IR version to what the model's contents and its opset call for."""
    main = graph._doc.main
    current, opset = main._doc.header.ir_version, scopes.opsets(main).get("", 1)
    fitting = header.first_ir_version(opset)
    header.set_ir_version(main, max(current, fitting, need(main).version))


class _Search:
    def __init__(self, model: ModelProto) -> None:
        self.model = model
        # For each local function, the attributes that end up as element types.
        self.typed: dict[tuple[str, str, str], set[str]] = {
            (f.domain, f.name, f.overload): set() for f in model.functions
        }

    def needs(self) -> Iterator[Need]:
        model, known = self.model, -1
        # A function may hand its attribute on to another, in any order of definition.
        while known != (known := sum(map(len, self.typed.values()))):
            for function in model.functions:
                yield from self._function(function)
        yield from self._graph(model.graph)
        for training in model.training_info:
            yield Need(7, "its training graphs")
            yield from self._graph(training.initialization)
            yield from self._graph(training.algorithm)
        if model.configuration:
            yield Need(11, "its device configurations")

    def _function(self, function: FunctionProto) -> Iterator[Need]:
        version = 10 if function.overload else 9 if function.attribute_proto else 8
        yield Need(version, f"the function {function.name!r}")
        typed = self.typed[function.domain, function.name, function.overload]
        yield from self._nodes(function.node, typed)
        for attribute in function.attribute_proto:
            yield from self._attribute(attribute, function.name, attribute.name in typed, typed)
        for info in function.value_info:
            yield from _of_type(info.type, info.name)

    def _graph(self, graph: GraphProto, references: set[str] | None = None) -> Iterator[Need]:
        for info in (*graph.input, *graph.output, *graph.value_info):
            yield from _of_type(info.type, info.name)
        for weight in graph.initializer:
            yield from _of_elem(weight.data_type, weight.name)
        for sparse in graph.sparse_initializer:
            yield Need(6, f"the sparse constant {sparse.values.name!r}")
            yield from _of_elem(sparse.values.data_type, sparse.values.name)
        if graph.quantization_annotation:
            yield Need(5, "its quantization annotations")
        yield from self._nodes(graph.node, set() if references is None else references)

    def _nodes(self, nodes: Iterable[NodeProto], references: set[str]) -> Iterator[Need]:
        for node in nodes:
            if node.device_configurations:
                yield Need(11, "its device configurations")
            if not node.attribute:
                continue
            plain = _TYPE_ATTRIBUTES if node.domain in _TYPED_DOMAINS else ()
            typed = self.typed.get((node.domain, node.op_type, node.overload), plain)
            holder = node.name or next(iter(node.output), node.op_type)
            for attribute in node.attribute:
                yield from self._attribute(attribute, holder, attribute.name in typed, references)

    def _attribute(
        self, attribute: AttributeProto, holder: str, is_elem: bool, references: set[str]
    ) -> Iterator[Need]:
        if is_elem and attribute.ref_attr_name:
            references.add(attribute.ref_attr_name)
        elif is_elem and attribute.i in facts.ELEMS:
            yield from _of_elem(attribute.i, holder)
        for field, content in attribute.ListFields():
            if field.message_type is None:
                continue
            for item in content if field.name.endswith("s") else [content]:
                if isinstance(item, GraphProto):
                    yield from self._graph(item, references)
                elif isinstance(item, TypeProto):
                    yield from _of_type(item, holder)
                elif isinstance(item, TensorProto):
                    yield from _of_elem(item.data_type, holder)
                else:
                    yield Need(6, f"the sparse constant of {holder!r}")
                    yield from _of_elem(item.values.data_type, holder)


def _of_type(proto: TypeProto, holder: str) -> Iterator[Need]:
    kind = proto.WhichOneof("value")
    if kind in ("optional_type", "sparse_tensor_type"):
        yield Need(8, f"the {kind.replace('_', ' ')} of {holder!r}")
    if kind in ("tensor_type", "sparse_tensor_type"):
        yield from _of_elem(getattr(proto, kind).elem_type, holder)
    elif kind in ("sequence_type", "optional_type"):
        yield from _of_type(getattr(proto, kind).elem_type, holder)
    elif kind == "map_type":
        yield from _of_type(proto.map_type.value_type, holder)


def _of_elem(elem: int, holder: str) -> Iterator[Need]:
    if elem >= TensorProto.BFLOAT16:
        version = next((ir for last, ir in _IR_BY_LAST_ELEM.items() if elem <= last), IR_VERSION)
        yield Need(version, f"the {facts.describe(facts.Fact(elem))} of {holder!r}")
