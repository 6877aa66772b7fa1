"""Computing one node whose inputs are constants."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.core.check import dump
from graphedit.core.infer import calls, inference, onnx_inference
from graphedit.core.ir import constants, scopes
from graphedit.core.mutate import header
from graphedit.errors import RunError
from graphedit.runtime.session import session_of
from graphedit.storage import arrays, wire
from graphedit.storage.skeleton import Skeleton

if TYPE_CHECKING:
    from graphedit.node import Node


def evaluate(node: Node) -> list[Any]:
    """The values of the node's outputs, from onnxruntime. All its inputs must be constants.

    >>> ge.example().op.Neg("scale").producer.evaluate()
    [array(-0.25, dtype=float32)]
    """
    computed = [t for t in scopes.reads(scopes.live_node(node)) if not constants.is_constant(t)]
    if node._bodies or computed:
        cause = "it has bodies" if node._bodies else f"{computed[0]._name!r} is not a constant"
        raise RunError(f"{scopes.label(node)} cannot be computed alone: {cause}. Use run().")
    model = onnx_inference.model_around(node, ())
    model.ir_version = header.least_ir_version(scopes.opsets(node._graph).get("", 1))
    model.functions.extend(map(dump.function_proto, calls.called_functions([node])))
    for index, tensor in enumerate(node._inputs):
        if tensor is not None and (held := constants.held(tensor)) is not None:
            dense = (
                held if held is arrays.dense_part(held) else arrays.to_proto(arrays.to_array(held))
            )
            model.graph.initializer.append(wire.clone(arrays.dense_part(dense)))
            model.graph.initializer[-1].name = f"in{index}"
    for name in filter(None, model.graph.node[0].output):
        model.graph.output.add(name=name)
    with session_of(Skeleton(b"").with_model(model), threads=1) as runner:
        results = runner.run({})
    values = [results.get(f"out{index}") for index in range(len(node._outputs))]
    for tensor, value in zip(node._outputs, values, strict=True):
        dtype = (
            None if tensor is None else arrays.numpy_dtype(inference.types(tensor).inferred.elem)
        )
        if dtype is not None and dtype != getattr(value, "dtype", None):
            raise RunError(
                f"onnxruntime cannot hand over the {dtype} that {scopes.label(node)} makes."
            )
    return values
