"""Running single nodes. Weights are fed, so like nodes share a session that holds none."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import ModelProto, helper

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.errors import RunError
from graphedit.ops import Kind, Trait, facts
from graphedit.runtime.evaluator import Evaluator, evaluator_for
from graphedit.runtime.session import Session, session_of
from graphedit.storage import arrays, wire
from graphedit.storage.skeleton import Skeleton

if TYPE_CHECKING:
    from graphedit.node import Node

# onnxruntime rounds these once. A chip may round each step inside, as `onnx.reference` does.
_IN_SEVERAL_STEPS = (
    "Attention",
    "Gelu",
    "InstanceNormalization",
    "LayerNormalization",
    "RMSNormalization",
    "Softmax",
)
# `onnx.reference` is slow, and now and then reads an operator otherwise.
_MOST_ELEMENTS, _MOST_ROUNDING = 1 << 18, 0.05


class NodeSessions:
    def __init__(self) -> None:
        self._stack = ExitStack()
        self._sessions: dict[object, tuple[Session, Evaluator | None]] = {}
        # The nodes that `onnx.reference` ran, since onnxruntime has no kernel for their types.
        self.without_kernel: set[Node] = set()

    def close(self) -> None:
        self._sessions = {}
        self._stack.close()

    def run(self, node: Node, inputs: Sequence[Any]) -> list[Any]:
        """One value for each output, and None for those that are left out."""
        types = _types(node, inputs)
        try:
            return self._run(node, inputs, types)
        except RunError:
            schema = constants.schema_of(node)
            if schema is None or not schema.raw.has_context_dependent_function:  # type: ignore[attr-defined]
                raise
        # onnxruntime spells such an operator out, and may need the shapes for that.
        pairs = zip(types, inputs, strict=True)
        sized = (t._replace(dims=value.shape) if t and t.elem else t for t, value in pairs)
        return self._run(node, inputs, tuple(sized))

    def _run(self, node: Node, inputs: Sequence[Any], types: tuple[Any, ...]) -> list[Any]:
        feeds = {f"x{i}": value for i, value in enumerate(inputs) if types[i] is not None}
        entry = constants.entry_of(node)
        if entry.has(Trait.RANDOM) or (entry.random_input and constants.is_random(node)):
            with session_of(_model(node, types, is_seeded=True), may_fall_back=True) as session:
                results = session.run(feeds)
        else:
            session, stepwise = self._session(node, types)
            results = session.run(feeds)
            if stepwise is not None and inputs[0].size <= _MOST_ELEMENTS:
                results["y0"] = _rounded_at_each_step(stepwise, feeds, results["y0"])
        if session.fallback_cause:
            self.without_kernel.add(node)
        return [results.get(f"y{index}") for index in range(len(node._outputs))]

    def _session(self, node: Node, types: tuple[Any, ...]) -> tuple[Session, Evaluator | None]:
        settings = tuple(attribute.SerializeToString() for attribute in node._proto.attribute)
        key = scopes.call_key(node), settings, types, tuple(map(bool, node._outputs))
        if key not in self._sessions:
            model, threads = _model(node, types), constants.entry_of(node).kind is not Kind.LINEAR
            opened = session_of(model, threads=int(threads), may_fall_back=True, pools_memory=False)
            is_stepwise = scopes.is_op(node, *_IN_SEVERAL_STEPS) and types[0] == _HALF
            stepwise = evaluator_for(model) if is_stepwise else None
            self._sessions[key] = self._stack.enter_context(opened), stepwise
        return self._sessions[key]


_HALF = facts.Fact(arrays.elem_type(np.float16))


def _types(node: Node, inputs: Sequence[Any]) -> tuple[facts.Fact | None, ...]:
    def type_of(tensor: Any, value: Any) -> facts.Fact | None:
        if isinstance(value, np.ndarray) and not node._op_type.startswith("Optional"):
            return facts.Fact(arrays.elem_type(value.dtype))
        return tensor and facts.Fact((known := inference.fact(tensor)).elem, other=known.other)

    return tuple(map(type_of, node._inputs, inputs))


def _model(node: Node, types: Sequence[facts.Fact | None], is_seeded: bool = False) -> Skeleton:
    imports = scopes.opsets(node._graph).items()
    model = ModelProto(
        ir_version=max(node._graph._doc.header.ir_version, 4),
        opset_import=[helper.make_opsetid(*entry) for entry in imports],
    )
    graph = model.graph
    graph.name = "node"
    graph.node.append(wire.clone(node._proto, "name", "input", "output"))
    (proto,) = graph.node
    for index, fact in enumerate(types):
        proto.input.append("" if fact is None else f"x{index}")
        if fact is not None:
            graph.input.add(name=f"x{index}", type=facts.type_proto(fact))
    for index, tensor in enumerate(node._outputs):
        proto.output.append(f"y{index}" if tensor else "")
        if tensor:
            graph.output.add(name=f"y{index}")
    schema = constants.schema_of(node)
    lacks_seed = is_seeded and constants.attribute(node, "seed") is None
    if lacks_seed and schema and "seed" in schema.attributes:
        seed = proto.attribute.add(name="seed", type=schema.attributes["seed"])
        setattr(seed, "i" if seed.type == seed.INT else "f", 1)
    return Skeleton(b"").with_model(model)


def _rounded_at_each_step(evaluator: Evaluator, feeds: dict[str, Any], rounded_once: Any) -> Any:
    with suppress(RunError), np.errstate(all="ignore"):
        found = evaluator.run(feeds, ["y0"])["y0"].astype(rounded_once.dtype)
        room = _MOST_ROUNDING * np.abs(rounded_once).max(initial=0)
        if found.shape == rounded_once.shape and (np.abs(found - rounded_once) <= room).all():
            return found
    return rounded_once
