"""Shapes from onnxruntime's inference, which knows size arithmetic and its own operators."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from onnx import ModelProto, helper

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.ops import facts
from graphedit.ops.facts import Dim, Fact
from graphedit.storage import arrays, wire
from graphedit.storage.blobs import LARGE

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# It stops at the first node that it cannot infer, and is then run again without that node.
_MOST_RESTARTS = 12
_FUNCTIONS = {"floor", "ceiling", "Min", "Max", "Mod"}


def hints(graph: Graph) -> dict[Tensor, Fact]:
    """For tensors of the main graph. Sizes are numbers, or expressions of the inputs' symbols."""
    from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

    found: dict[Tensor, Fact] = {}
    handled = SymbolicShapeInference(2**31 - 1, False, False, 0).dispatcher_
    nodes = order.nodes(graph)
    left_out = {
        n for n in nodes if n._bodies or not (constants.schema_of(n) or n._op_type in handled)
    }
    for _ in range(_MOST_RESTARTS):
        problem = _Problem(graph, nodes, left_out, found)
        # With `auto_merge`, two sizes that are broadcast together count as one.
        engine = SymbolicShapeInference(2**31 - 1, True, False, 0)
        with _quiet(), suppress(Exception):  # It asserts, among other things.
            engine._preprocess(problem.model)
            for _ in range(_MOST_RESTARTS):
                if engine._infer_impl() or not engine.run_:
                    break
        stuck = problem.read(getattr(engine, "known_vi_", {}), found)
        if stuck is None:
            break
        left_out.add(stuck)
    return found


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("onnxruntime.tools.symbolic_shape_infer")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.disabled = was_disabled


class _Problem:
    """The nodes that can be inferred, as a model with plain names: sympy parses its symbols."""

    def __init__(
        self, graph: Graph, nodes: list[Node], left_out: set[Node], found: dict[Tensor, Fact]
    ) -> None:
        imports = [helper.make_opsetid(*entry) for entry in scopes.opsets(graph).items()]
        self.model = ModelProto(ir_version=10, opset_import=imports)
        self.symbols: dict[Dim, str] = {}
        self.names: dict[Tensor, str] = {}
        self.nodes = []
        for node in nodes:
            if node in left_out or node._op_type == "Constant":
                continue
            if all(t in self.names or self._feed(t, found) for t in scopes.present(node._inputs)):
                self.nodes.append(node)
                self.names.update((t, f"t{t._serial}") for t in scopes.present(node._outputs))
                proto = wire.clone(node._proto, "input", "output", "name")
                proto.input.extend(self.names[t] if t else "" for t in node._inputs)
                proto.output.extend(self.names[t] if t else "" for t in node._outputs)
                self.model.graph.node.append(proto)
        # It visits only what the outputs need.
        for node in self.nodes:
            for tensor in scopes.present(node._outputs):
                self.model.graph.output.add(name=self.names[tensor])

    def _feed(self, tensor: Tensor, found: dict[Tensor, Fact]) -> bool:
        known, held = inference.fact(tensor), constants.held(tensor)
        known = found.get(tensor, known) if known.dims is None else known
        if not known.elem or known.dims is None:
            return False
        name = self.names[tensor] = f"t{tensor._serial}"
        if held is not None and constants.is_constant(tensor) and arrays.byte_size(held) < LARGE:
            self.model.graph.initializer.append(arrays.to_proto(constants.value(tensor)))
            self.model.graph.initializer[-1].name = name
            return True
        keys = [
            f"{facts.ANONYMOUS}{name}.{i}" if d is None else d for i, d in enumerate(known.dims)
        ]
        dims = [
            d if isinstance(d, int) else self.symbols.setdefault(d, f"s{len(self.symbols)}")
            for d in keys
        ]
        self.model.graph.input.add(name=name, type=facts.to_type(known.elem, tuple(dims)))
        return True

    def read(self, infos: dict[str, Any], found: dict[Tensor, Fact]) -> Node | None:
        """Note the results, and give the node at which they end."""
        originals = {plain: dim for dim, plain in self.symbols.items() if facts.is_known(dim)}

        def translated(dim: Dim) -> Dim:
            if not isinstance(dim, str):
                return dim
            if not set(re.findall(r"[A-Za-z_]\w*", dim)) <= originals.keys() | _FUNCTIONS:
                return None
            return re.sub(r"\bs\d+\b", lambda name: str(originals[name[0]]), dim)

        for node in self.nodes:
            for tensor in scopes.present(node._outputs):
                info = infos.get(self.names[tensor])
                known = facts.UNKNOWN if info is None else facts.from_type(info.type)
                if not known.other and (not known.elem or known.dims is None):
                    return node
                found[tensor] = facts.map_dims(known, translated)
        return None
