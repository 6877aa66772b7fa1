"""Between a model's nodes and the drafts that `ops.versions` converts."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import count
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto, GraphProto, NodeProto

from graphedit.core.infer import inference, operators
from graphedit.core.infer.walk import Walk
from graphedit.core.ir import attributes, constants, order, reading, scopes
from graphedit.ops import schemas
from graphedit.ops.versions import Draft, Reference, Value
from graphedit.storage import arrays, wire

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.ops.facts import Fact
    from graphedit.tensor import Tensor

_A = AttributeProto
# The others may be large, and no step reads them.
_DECODED = frozenset({_A.FLOAT, _A.INT, _A.STRING, _A.FLOATS, _A.INTS, _A.STRINGS})


class Drafter:
    """Drafts the nodes of a model. What is known inside a function is what its calls give it."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._calls: dict[Graph, dict[object, Walk]] = {}
        if graph.functions:
            self._follow_calls(graph, None, ())

    def _follow_calls(self, root: Graph, walk: Walk | None, entered: tuple[Graph, ...]) -> None:
        for node in order.walk(root):
            function = node.function
            if function is None or function in entered:
                continue
            given = tuple(walk.fact(t) if walk else t and _fact(t) for t in node.inputs)
            defaults = getattr(reading.scope_proto(function), "attribute_proto", ())
            bound = {attribute.name: attribute for attribute in defaults}
            for attribute in reading.node_proto(node).attribute:
                if not attribute.ref_attr_name:
                    bound[attribute.name] = attribute
                elif walk and attribute.ref_attr_name in walk.attributes:
                    bound[attribute.name] = walk.attributes[attribute.ref_attr_name]
            key = given, tuple((name, a.SerializeToString()) for name, a in bound.items())
            calls = self._calls.setdefault(function, {})
            if key not in calls:
                calls[key] = Walk(bound, operators.infer)
                calls[key].through(function, given)
                self._follow_calls(function, calls[key], (*entered, function))

    @cached_property
    def _needed_elems(self) -> dict[Tensor, int]:
        """Behind an unknown operator, the element types that the later nodes call for."""
        needed: dict[Tensor, int] = {}
        for node in reversed(order.walk(self._graph)):
            for tied in _tied_tensors(node):
                elems = (_fact(tensor).elem or needed.get(tensor) for tensor in tied)
                if elem := next(filter(None, elems), None):
                    needed.update(dict.fromkeys(tied, elem))
        return needed

    def draft(self, node: Node, version: int) -> Draft:
        walks = list(self._calls.get(scopes.root_of(node.graph), {}).values())
        values = {t: _value(t, walks) for t in (*node.inputs, *node.outputs) if t is not None}
        for tensor, value in values.items():
            if not walks and not value.fact.is_typed and tensor in self._needed_elems:
                value.cases = [value.fact._replace(elem=self._needed_elems[tensor])]
        inputs, outputs = ([t and values[t] for t in ends] for ends in (node.inputs, node.outputs))
        attrs = {a.name: _setting(a, walks) for a in reading.node_proto(node).attribute}
        returned = [
            [_value(t, walks).fact if walks else inference.fact(t) for t in body.outputs]
            for body in scopes.bodies(node)
        ]
        return Draft(node.op_type, version, inputs, outputs, attrs, returned)


def _fact(tensor: Tensor) -> Fact:
    """Sizes have to be proved. An element type may be declared, as no runtime takes a false one."""
    types = inference.types(tensor)
    proved, believed = types.proved, types.believed
    return proved if proved.is_typed else proved._replace(elem=believed.elem, other=believed.other)


def _tied_tensors(node: Node) -> Iterable[list[Tensor]]:
    """The groups of its inputs and outputs that its schema gives one type."""
    schema, groups = constants.schema_of(node), defaultdict(list)
    if schema is not None:
        for formals, tensors in (
            (schema.raw.inputs, node.inputs),
            (schema.raw.outputs, node.outputs),
        ):
            for formal, tensor in zip(formals, tensors, strict=False):
                if tensor is not None and formal.is_homogeneous:
                    groups[formal.type_str].append(tensor)
    return groups.values()


def _value(tensor: Tensor, walks: Sequence[Walk]) -> Value:
    value = Value([walk.fact(tensor) for walk in walks] or [_fact(tensor)])
    value.is_used = scopes.is_used(tensor)
    if constants.is_constant(tensor):
        value.load = partial(constants.value, tensor)
    elif (maker := tensor.producer) is not None and scopes.is_op(maker, "Constant"):
        settings = [_setting(a, walks) for a in reading.node_proto(maker).attribute]
        value.reference = next((s for s in settings if isinstance(s, Reference)), None)
    return value


def _setting(attribute: AttributeProto, walks: Sequence[Walk]) -> Any:
    if name := attribute.ref_attr_name:
        given = (walk.attributes.get(name) for walk in walks)
        return Reference(name, attribute.type, tuple(a and _setting(a, ()) for a in given))
    return attributes.decode(attribute) if attributes.kind_of(attribute) in _DECODED else attribute


class Plan:
    """What is to stand for a node: a graph that computes `out0`, ... from `in0`, ..."""

    def __init__(self, node: Node, draft: Draft) -> None:
        """`draft` has not been converted yet."""
        self._draft, self._as_drafted = draft, dict(draft.attrs)
        self._protos = {a.name: a for a in reading.node_proto(node).attribute}
        self._names: dict[Value | None, str] = {None: ""}
        for prefix, values in (("in", draft.inputs), ("out", draft.outputs)):
            for index, value in enumerate(values):
                self._names.setdefault(value, f"{prefix}{index}")
        self.graph = GraphProto()
        # The place in it of the node that the old one has turned into.
        self.successor = 0

    def add(self, draft: Draft) -> None:
        schema = schemas.lookup(draft.op_type, draft.version)
        roles, kinds = (schema.inputs, schema.attributes) if schema else ([], {})
        if draft is self._draft:
            self.successor = len(self.graph.node)
        proto: NodeProto = self.graph.node.add(op_type=draft.op_type)
        for index, value in enumerate(draft.inputs):
            if value not in self._names:
                assert value is not None and value.load is not None
                constant = arrays.to_proto(value.load())
                constant.name = self._name(value, roles[min(index, len(roles) - 1)])
                self.graph.initializer.append(constant)
            proto.input.append(self._names[value])
        proto.output.extend(self._name(v, f"{draft.op_type}_output") for v in draft.outputs)
        proto.attribute.extend(
            self._attribute(draft, name, kinds.get(name)) for name in draft.attrs
        )

    def _name(self, value: Value | None, base: str) -> str:
        if value not in self._names:
            names = (f"{base}_{number}" if number else base for number in count())
            self._names[value] = next(name for name in names if name not in self._names.values())
        return self._names[value]

    def _attribute(self, draft: Draft, name: str, kind: int | None) -> AttributeProto:
        value, old = draft.attrs[name], self._protos.get(name)
        is_kept = draft is self._draft and value is self._as_drafted.get(name)
        if is_kept and old is not None and (kind is None or old.type in (0, kind)):
            return old
        if isinstance(value, Reference):
            proto = AttributeProto(name=name, type=value.kind)  # type: ignore[arg-type]
            wire.set_text(proto, "ref_attr_name", wire.text(value.name))
            return proto
        return attributes.encode(draft.op_type, name, value, kind)
