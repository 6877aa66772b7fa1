"""Computing nodes whose inputs are constants: in NumPy if that is sure, else in onnxruntime."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import GraphProto, ModelProto, helper

from graphedit.core.check import dump
from graphedit.core.infer import calls, inference
from graphedit.core.ir import attributes, constants, scopes
from graphedit.core.mutate import build, header
from graphedit.errors import LoadError, RunError
from graphedit.ops.registry import NEWEST_OPSET
from graphedit.runtime import kernels
from graphedit.runtime.session import require_no_recursion, session_of
from graphedit.storage import arrays, wire
from graphedit.storage.skeleton import Skeleton

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.ops.schemas import Schema
    from graphedit.tensor import Tensor

# Before this opset, broadcasting was not NumPy's.
_OLDEST_OPSET = 7
_PLAIN_ELEMS = {np.dtype(code): arrays.elem_type(code) for code in "?bBhHiIlLqQefd"}
_UNSURE = (ArithmeticError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


@lru_cache(maxsize=1024)
def _takes(schema: Schema, dtypes: tuple[np.dtype[Any] | None, ...]) -> bool:
    elems = [None if dtype is None else _PLAIN_ELEMS.get(dtype, 0) for dtype in dtypes]
    return 0 not in elems and not schema.type_violation(elems)


def _is_plain(value: Any) -> bool:
    return isinstance(value, list) or value.dtype in _PLAIN_ELEMS


def in_numpy(node: Node, inputs: Sequence[Any], *, may_round: bool = False) -> list[Any] | None:
    """For a sound node of ONNX's own. None if only onnxruntime can tell what it would give.

    Unless it `may_round` another way, the numbers are the very same. They may be views.
    """
    op_type, schema = node._op_type, constants.schema_of(node)
    tables = (kernels.EXACT, kernels.ROUNDED) if may_round else (kernels.EXACT,)
    if schema is None or not _takes(schema, tuple([getattr(x, "dtype", None) for x in inputs])):
        return None
    if op_type in ("Div", "Mod") and kernels.traps(*inputs):
        cause = "it divides an integer by 0, or the least one by -1"
        raise RunError(f"{scopes.label(node)} has no value: {cause}.")
    if not _OLDEST_OPSET <= scopes.opsets(node._graph).get("", 0) <= NEWEST_OPSET:
        return None
    settings = dict(attributes.defaults_of(schema))
    for attribute in node._proto.attribute:
        settings[attribute.name] = attributes.decode(attribute)
    if schema.has_variadic_outputs:
        settings["count"] = len(node._outputs)
    for table in tables:
        try:
            with np.errstate(all="ignore"):
                found = table[op_type](*inputs, **settings)
        except _UNSURE:
            continue
        results = found if isinstance(found, tuple) else [found]
        values = [x if isinstance(x, list) else np.asarray(x) for x in results]
        if len(values) == len(node._outputs) and all(map(_is_plain, values)):
            return values
    return None


def in_onnxruntime(
    nodes: Sequence[Node], known: Mapping[Tensor, Any], wanted: Sequence[Tensor]
) -> list[Any]:
    """The `wanted` outputs, from one session. The nodes read each other, constants and `known`."""
    graph, names = GraphProto(name="constants"), dict[Any, str]({None: ""})
    for node in nodes:
        for tensor in node._inputs:
            if tensor is not None and tensor not in names:
                names[tensor] = f"in{len(names)}"
                _add_constant(graph, names[tensor], tensor, known)
        for tensor in scopes.present(node._outputs):
            names[tensor] = f"out{len(names)}"
        proto = wire.clone(node._proto, "input", "output", "name", "domain")
        proto.domain = scopes.domain_of(node)
        proto.input.extend(names[tensor] for tensor in node._inputs)
        proto.output.extend(names[tensor] for tensor in node._outputs)
        graph.node.append(proto)
    for tensor in wanted:
        graph.output.add(name=names[tensor])
    opsets = scopes.opsets(nodes[0]._graph)
    require_no_recursion(functions := calls.called_functions(nodes))
    model = ModelProto(
        ir_version=header.least_ir_version(opsets.get("", 1)),
        graph=graph,
        opset_import=[helper.make_opsetid(*entry) for entry in opsets.items()],
        functions=map(dump.function_proto, functions),
    )
    with session_of(Skeleton(b"").with_model(model), threads=1) as runner:
        results = runner.run({})
    for tensor in wanted:
        dtype = arrays.numpy_dtype(inference.types(tensor).inferred.elem)
        if dtype is not None and dtype != getattr(results[names[tensor]], "dtype", None):
            maker = scopes.label(tensor._producer or nodes[0])
            raise RunError(f"onnxruntime cannot hand over the {dtype} that {maker} makes.")
    return [results[names[tensor]] for tensor in wanted]


def _add_constant(
    graph: GraphProto, name: str, tensor: Tensor, known: Mapping[Tensor, Any]
) -> None:
    held = constants.held(tensor)
    if held is not None and held is arrays.dense_part(held):
        graph.initializer.append(arrays.dense_part(held))
    else:
        value = known[tensor] if held is None else arrays.to_array(held)
        if not isinstance(value, np.ndarray):
            raise RunError(f"{tensor._name!r} is no tensor, so no constant can hold it.")
        graph.initializer.append(arrays.to_proto(value))
    graph.initializer[-1].name = name


def _by_kernel(node: Node) -> list[Any] | None:
    is_plain = not scopes.domain_of(node) and scopes.callee(node) is None
    if node._op_type not in kernels.EXACT or not is_plain or build.violation(node):
        return None
    if any(attribute.ref_attr_name for attribute in node._proto.attribute):
        return None
    try:
        values = in_numpy(node, [t and constants.value(t) for t in node._inputs])
        return values and [
            [np.array(item) for item in x] if isinstance(x, list) else np.array(x, order="C")
            for x in values
        ]
    except (LoadError, MemoryError, ValueError):
        return None


def evaluate(node: Node) -> list[Any]:
    """The values of the node's outputs, as onnxruntime gives them. Its inputs must be constants.

    >>> ge.example().op.Neg("scale").producer.evaluate()
    [array(-0.25, dtype=float32)]
    """
    computed = [t for t in scopes.reads(scopes.live_node(node)) if not constants.is_constant(t)]
    if node._bodies or computed:
        cause = "it has bodies" if node._bodies else f"{computed[0]._name!r} is not a constant"
        raise RunError(f"{scopes.label(node)} cannot be computed alone: {cause}. Use run().")
    if (values := _by_kernel(node)) is not None:
        return [t and value for t, value in zip(node._outputs, values, strict=True)]
    results = iter(in_onnxruntime([node], {}, scopes.present(node._outputs)))
    return [t and next(results) for t in node._outputs]
