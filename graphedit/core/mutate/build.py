"""Making a node from what a user passed: tensors, names, numbers, arrays and attributes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from onnx import AttributeProto, GraphProto, NodeProto, TensorProto

from graphedit.core.infer import control_flow, inference
from graphedit.core.ir import attributes, constants, order, scopes
from graphedit.core.ir.load import bodies_in
from graphedit.core.ir.state import NodeState, ScopeState, TensorState, blank_node, blank_tensor
from graphedit.core.mutate import graft, header, primitives, site, wiring
from graphedit.errors import EditError
from graphedit.ops import schemas
from graphedit.ops.schemas import Schema
from graphedit.storage import arrays, wire
from graphedit.storage.read import lightened

if TYPE_CHECKING:
    from graphedit.core.ir.state import Bodies, Slots
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor


_REFERENCES = (TensorState, NodeState, str)
_INTEGERS = (int, np.integer)


def only_output(node: Node) -> Tensor:
    made = scopes.present(scopes.live_node(node)._outputs)
    if len(made) != 1:
        raise EditError(
            f"{scopes.label(node)} has {len(made)} outputs, not one. Pick one from its .outputs."
        )
    return made[0]


def as_tensor(scope: Graph, given: object) -> Tensor:
    """A tensor of this model, from a handle, a name or a node with one output."""
    if isinstance(given, scope._tensor_type):
        tensor = given
    elif isinstance(given, str):
        return scopes.find(scope, scope._names.tensors, given, "tensor")
    elif isinstance(given, scope._node_type):
        tensor = only_output(given)
    else:
        raise EditError(f"{given!r:.80} is not a tensor. Give a Tensor, its name or its Node.")
    if not tensor._alive or tensor._graph._doc is not scope._doc:
        wiring.require_visible(tensor, scope)
    return tensor


def as_tensors(scope: Graph, given: object) -> list[Tensor]:
    """From one tensor, or from any nesting of lists of them."""
    if is_reference(given) or not isinstance(given, Iterable):
        return [as_tensor(scope, given)]
    return [tensor for item in given for tensor in as_tensors(scope, item)]


def is_reference(given: object) -> bool:
    return isinstance(given, _REFERENCES)


def new_constant(scope: Graph, array: arrays.Array, base: str) -> Tensor:
    return graft.add_constant(scope, arrays.to_weight(array), scopes.fresh_tensor_name(scope, base))


def loose_constant(scope: Graph, array: arrays.Array, base: str) -> Tensor:
    """A constant that has no reader yet to be named after."""
    return graft.add_constant(scope, arrays.to_weight(array), site.constant_name(scope, base))


def in_place_of(old: Tensor, given: object) -> Tensor:
    """A tensor, or a new constant whose numbers take the type of `old`."""
    if isinstance(given, _REFERENCES):
        return as_tensor(old._graph, given)
    dtype = arrays.numpy_dtype(inference.fact(old).elem)
    array = constants.from_python(given, dtype, f"tensor {old._name!r}")
    return loose_constant(old._graph, array, f"{old._name}_value")


def home_scope(scope: Graph) -> Graph:
    """Where a builder of `scope` builds: there, or in the body that is being edited."""
    focus = scope._doc.focus
    return focus if focus is not None and scopes.encloses(scope, focus) else scope


def _innermost(scope: Graph, inputs: Sequence[object], attrs: Mapping[str, Any]) -> Graph:
    homes = [given._graph for given in inputs if isinstance(given, TensorState)]
    homes += [v._outer for v in attrs.values() if isinstance(v, ScopeState) and v._outer]
    for home in homes:
        if home is not scope and scopes.encloses(scope, home):
            scope = home
    return scope


def _number_type(
    schema: Schema | None, inputs: Sequence[object], index: int, item: Any
) -> int | Tensor:
    """The element type for Python numbers at this input, or an untyped tensor to follow."""
    kind = schema.type_of_input(index) if schema else ""
    allowed = schema.allowed_elems(kind) if schema else []
    if len(allowed) == 1:
        return allowed[0]
    peers, untyped = [], None
    for i, peer in enumerate(chain(islice(inputs, index), [item], islice(inputs, index + 1, None))):
        if schema is None or schema.type_of_input(i) != kind:
            continue
        if not isinstance(peer, TensorState):
            peers.append(peer)
        elif elem := inference.fact(cast("Tensor", peer)).elem:
            return elem
        else:
            untyped = untyped or cast("Tensor", peer)
    elems = [arrays.elem_type(p.dtype) for p in peers if isinstance(p, np.ndarray)]
    if found := next(filter(None, elems), untyped):
        return found
    is_fractional = any(np.asarray(p).dtype.kind == "f" for p in peers or [item] if p is not None)
    first = inputs[0] if index else item
    lead = inference.fact(cast("Tensor", first)).elem if isinstance(first, TensorState) else 0
    if arrays.is_float(arrays.numpy_dtype(lead)) and (
        lead in allowed or (is_fractional and not schema)
    ):
        return lead
    if np.asarray(item).dtype.kind == "b" and TensorProto.BOOL in (allowed or [TensorProto.BOOL]):
        return TensorProto.BOOL
    liked = [TensorProto.INT64, TensorProto.INT32, TensorProto.FLOAT]
    is_fractional = is_fractional and np.size(item) > 0
    liked = liked[::-1] if is_fractional else liked
    return next((elem for elem in liked if elem in allowed), allowed[0] if allowed else liked[0])


def constant_input(
    scope: Graph, schema: Schema | None, inputs: Sequence[object], index: int, item: Any, base: str
) -> Tensor:
    """A new constant for an array or numbers, to be input `index` beside the other `inputs`."""
    role = schema.inputs[min(index, len(schema.inputs) - 1)] if schema and schema.inputs else index
    purpose = f"input {role} of {base}"
    array = constants.from_python(item, None, purpose)
    wanted = 0 if constants.has_own_dtype(item) else _number_type(schema, inputs, index, item)
    if isinstance(wanted, int) and wanted:
        array = constants.from_python(item, arrays.numpy_dtype(wanted), purpose)
    tensor = new_constant(scope, array, f"{base}_{role}")
    if not isinstance(wanted, int) and scopes.opsets(scope).get("", 0) >= 15:
        tensor = only_output(make(scope, "CastLike", [tensor, wanted], {}))
    return tensor


def _resolved(scope: Graph, schema: Schema | None, inputs: Sequence[Any], base: str) -> Slots:
    """Tensors for all inputs, with new constants for the arrays and numbers."""
    given = [as_tensor(scope, item) if is_reference(item) else item for item in inputs]
    slots = list(given)
    for index, item in enumerate(given):
        if item is not None and not isinstance(item, TensorState):
            slots[index] = constant_input(scope, schema, given, index, item, base)
    for tensor in scopes.present(slots):
        if tensor._graph is not scope:
            wiring.require_visible(tensor, scope)
    return tuple(slots)


def fit_to_opset(
    scope: Graph, schema: Schema, inputs: Sequence[object], attrs: Mapping[str, Any]
) -> tuple[list[object], dict[str, Any]]:
    """As `schemas.respell`, with the value of each tensor that ends up as an attribute."""
    inputs, kept = schemas.respell(schema, inputs, attrs)
    for name, value in kept.items():
        if isinstance(value, TensorState | NodeState):
            tensor = as_tensor(scope, value)
            if not constants.is_constant(tensor):
                raise EditError(
                    f"At this opset, {name!r} of {schema.name} is an attribute, so it cannot be "
                    f"the computed tensor {tensor._name!r}. Give a constant, or convert_opset()."
                )
            kept[name] = constants.value(tensor)
    return inputs, kept


def with_attributes(
    scope: Graph, proto: NodeProto, schema: Schema | None, attrs: Mapping[str, Any], bodies: Bodies
) -> NodeProto:
    """Set attributes on a private `proto`, or delete those that are None. Updates `bodies`."""
    for name, value in attrs.items():
        place = next((i for i, a in enumerate(proto.attribute) if a.name == name), None)
        if schema and place is None and (problem := schema.unknown_attribute(name)):
            raise EditError(
                f"{schema.name} at opset {scopes.opsets(scope).get(schema.raw.domain)} {problem}"
            )
        bodies.pop(name, None)
        if value is None:
            if place is not None:
                del proto.attribute[place]
            continue
        kind = schema.attributes.get(name) if schema else None
        if kind is None and place is not None:
            kind = _kept_kind(proto.attribute[place].type, value)
        attribute = attributes.encode(proto.op_type, name, value, kind)
        (proto.attribute.add() if place is None else proto.attribute[place]).CopyFrom(attribute)
        if group := bodies_in(attribute):
            given = group if isinstance(value, AttributeProto) else value
            many = given if isinstance(given, Sequence) else [given]
            bodies[name] = tuple(_as_body(scope, item) for item in many)
    return proto


def _kept_kind(kind: int, value: Any) -> int | None:
    """Without a schema, a float attribute stays one, and an emptied list keeps its type."""
    if kind == AttributeProto.FLOAT and isinstance(value, int):
        return kind
    if isinstance(value, list | tuple) and all(isinstance(item, int) for item in value):
        return (
            kind
            if kind == AttributeProto.FLOATS or (not value and kind == AttributeProto.STRINGS)
            else None
        )
    return None


def _as_body(scope: Graph, given: Graph | GraphProto) -> Graph:
    if not isinstance(given, GraphProto):
        return given
    proto, blobs = lightened(given)
    scope._doc.blobs += blobs
    body = graft.Graft(scope).body(proto)
    for node in order.walk(body):
        require_valid(node)
    return body


def _output_count(node: Node, schema: Schema | None, bodies: Bodies) -> int | None:
    if schema is None:
        function = scopes.callee(node)
        return 1 if function is None else len(function._outputs)
    if not schema.has_variadic_outputs and schema.name != "BatchNormalization":
        return schema.min_output or 1
    attrs = {attribute.name: attribute for attribute in node._proto.attribute}
    if not schema.has_variadic_outputs:
        return 3 if "training_mode" in attrs and attrs["training_mode"].i else 1
    if bodies:
        return len(next(iter(bodies.values()))[0]._outputs) - (schema.name == "Loop")
    if "num_outputs" in attrs or "split" in attrs:
        return attrs["num_outputs"].i if "num_outputs" in attrs else len(attrs["split"].ints)
    sizes = node._inputs[1] if schema.name == "Split" and len(node._inputs) > 1 else None
    dims = inference.fact(sizes).dims if sizes else None
    return dims[0] if dims and isinstance(dims[0], int) else None


@lru_cache(maxsize=1024)
def _bare(op_type: str, domain: str) -> NodeProto:
    """A node's proto never changes, so all those without attributes can share one."""
    return NodeProto(op_type=op_type, domain=domain or None)


@lru_cache(maxsize=4096)
def _plain_proto(op_type: str, version: int | None, count: int) -> NodeProto | None:
    """The proto, if `count` tensors, no attribute and one output make a valid node."""
    schema = schemas.lookup(op_type, version)
    if schema is None or schema.has_variadic_outputs or schema.violation(range(count), 1, ()):
        return None
    return _bare(op_type, "")


def make_plain(scope: Graph, op_type: str, inputs: tuple[Any, ...]) -> Node | None:
    """`make`, for the usual node: one of ONNX's, given nothing but tensors of its scope.

    Whether that is valid is worked out once for each operator. Gives None for any other node.
    """
    proto = _plain_proto(op_type, scopes.opsets(scope).get(""), len(inputs))
    if proto is None or scope._doc.functions:
        return None
    for item in inputs:
        if not isinstance(item, TensorState) or item._graph is not scope or not item._alive:
            return None
    name = site.node_name(scope, op_type)
    node = blank_node(scope, proto, name, op_type)
    node._inputs = inputs
    node._outputs = (blank_tensor(scope, scopes.fresh_tensor_name(scope, f"{name}_output"), node),)
    primitives.add_node(node, site.predecessor(scope, inputs))
    return node


def make(
    scope: Graph,
    op_type: str,
    inputs: Sequence[Any],
    attrs: Mapping[str, Any],
    *,
    name: str | None = None,
    hint: str | None = None,
    domain: str = "",
    version: int | None = None,
    outputs: int | Sequence[str | None] | None = None,
    least_outputs: int = 0,
) -> Node:
    """Add a node. It is called `name`, or else something free that is like `hint`."""
    if not isinstance(op_type, str) or not op_type or not isinstance(domain, str):
        raise EditError(f"{op_type!r} is not an operator's name. Give one such as 'Relu'.")
    doc, domain = scope._doc, domain and scopes.plain_domain(domain)
    given = [as_tensor(scope, item) if is_reference(item) else item for item in inputs]
    settings = {key: value for key, value in attrs.items() if value is not None}
    if doc.has_bodies:
        scope = _innermost(scope, [*given, *settings.values()], settings)
    version = header.import_domain(scope, domain, version)
    is_call = doc.functions and (domain, op_type, "") in scopes.functions(scope)
    schema = None if is_call else schemas.require(op_type, version, domain)
    if schema is not None and (settings or len(given) > schema.max_input):
        given, settings = fit_to_opset(scope, schema, given, settings)
    while given and given[-1] is None and op_type != "Loop":
        given.pop()
    is_even_split = schema and "num_outputs" in schema.attributes and len(given) == 1
    if is_even_split and (count := outputs or least_outputs):
        settings.setdefault("num_outputs", len(count) if isinstance(count, Sequence) else count)

    if name is None:
        name = site.node_name(scope, hint or op_type)
    else:
        wiring.require_free_node_name(scope, name)
    bodies: Bodies = {}
    proto = _bare(op_type, domain)
    if settings:
        proto = with_attributes(scope, wire.clone(proto), schema, settings, bodies)
    node = blank_node(scope, proto, name, op_type)
    slots = node._inputs = _resolved(scope, schema, given, name or op_type)
    if outputs is None:
        outputs = max(_output_count(node, schema, bodies) or 0, least_outputs)
        if not outputs:
            problem = schema and schema.violation(slots, schema.min_output, proto.attribute)
            raise EditError(
                f"{op_type} {problem or 'can have any number of outputs. Pass outputs=n.'}"
            )
    node._outputs = _new_outputs(node, outputs)
    primitives.add_node(node, site.predecessor(scope, slots))
    for tensor in slots:
        if tensor is not None and tensor._graph is not scope:
            wiring.reach(tensor, node)
    if bodies:
        _attach(node, bodies)
    held = proto.attribute if settings else ()
    if schema is None or schema.violation(slots, len(node._outputs), held):
        require_valid(node)
    return node


def _attach(node: Node, bodies: Bodies) -> None:
    graft.attach(node, node._proto, bodies)
    # A body that has no outputs yet may still be filled in.
    if all(b._outputs for b in scopes.bodies(node)) and (problem := control_flow.misfit(node)):
        raise EditError(f"{scopes.label(node)} does not fit its body: {problem}.")


def _new_outputs(node: Node, outputs: int | Sequence[str | None]) -> Slots:
    scope, base = node._graph, f"{node._name or node._op_type}_output"
    if isinstance(outputs, _INTEGERS) and 0 < outputs < 2**20:
        bases = [base] if outputs == 1 else [f"{base}_{index}" for index in range(outputs)]
        names = [scopes.fresh_tensor_name(scope, each) for each in bases]
        return tuple([blank_tensor(scope, name, node) for name in names])
    if not isinstance(outputs, list | tuple) or not any(outputs):
        raise EditError(f"{node._op_type} cannot have outputs={outputs!r}. Give a count or names.")
    seen = set()
    for name in filter(None, outputs):
        wiring.require_free_tensor_name(scope, name)
        if name in seen:
            raise EditError(f"The name {name!r} is in use, by another output. Choose another.")
        seen.add(name)
    return tuple([blank_tensor(scope, name, node) if name else None for name in outputs])


def violation(node: Node) -> str | None:
    """How the node departs from its operator's definition, as a sentence."""
    domain = scopes.domain_of(node)
    version = scopes.opsets(node._graph).get(domain)
    if (function := scopes.callee(node)) is not None:
        fits = len(node._inputs) <= len(function._inputs) and len(node._outputs) <= len(
            function._outputs
        )
        return (
            None if fits else f"{scopes.label(node)} has more inputs or outputs than its function."
        )
    if version is None:
        return f"{scopes.label(node)} is of the domain {domain!r}, which the model does not import."
    schema = schemas.lookup(node._op_type, version, domain)
    schema = schema or schemas.runtime_only(node._op_type, domain, version)
    if schema is None:
        if domain not in schemas.OFFICIAL_DOMAINS:
            return None
        return f"{scopes.label(node)}: {schemas.why_unknown(node._op_type, version, domain)}"
    problem = schema.violation(node._inputs, len(node._outputs), attributes.of(node._proto))
    return problem and f"{scopes.label(node)} does not fit opset {version}: {schema.name} {problem}"


def require_valid(node: Node, before: str | None = None) -> None:
    """Refuse a violation, unless the node had one `before` the edit."""
    if before is None and (problem := violation(node)):
        raise EditError(problem)


def emit(scope: Graph, hint: str, op_type: str, /, *inputs: object, **attrs: Any) -> Tensor:
    """For transforms: a node with one output."""
    return only_output(make(scope, op_type, inputs, attrs, hint=hint))
