"""Running some of a model's nodes alone, and a whole model a few nodes at a time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import ModelProto, TensorProto, helper

from graphedit.core.check import dump
from graphedit.core.infer import calls, inference
from graphedit.core.ir import constants, order, scopes
from graphedit.ops import facts
from graphedit.runtime.session import require_no_recursion, session_of
from graphedit.storage import arrays, wire
from graphedit.storage.skeleton import Skeleton

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

Values = Mapping["Tensor", Any]


def nodes_between(given: Container[Tensor], wanted: Iterable[Tensor]) -> list[Node]:
    """What must run to get the wanted tensors from the given ones and constants, in order."""
    found: set[Node] = set()
    pending = list(wanted)
    while pending:
        tensor = pending.pop()
        node = tensor._producer
        if node and node not in found and tensor not in given and constants.held(tensor) is None:
            found.add(node)
            pending += scopes.reads(node)
    return scopes.in_order(found)


@contextmanager
def part(given: Values, wanted: Sequence[Tensor]) -> Iterator[Callable[[Values], list[Any]]]:
    """A function from values like the `given` ones to those of the `wanted` tensors."""
    nodes = nodes_between(given, wanted)
    made = {tensor for node in nodes for tensor in node._outputs}
    computed = [tensor for tensor in wanted if tensor in made]

    def at_hand(tensor: Tensor, values: Values) -> Any:
        return values[tensor] if tensor in values else constants.value(tensor)

    if not computed:
        yield lambda values: [at_hand(tensor, values) for tensor in wanted]
        return
    with session_of(_model_of(nodes, given, computed), may_fall_back=True) as runner:

        def run(values: Values) -> list[Any]:
            results = runner.run({t._name: value for t, value in values.items() if t not in made})
            return [results[t._name] if t in made else at_hand(t, values) for t in wanted]

        yield run


def computed_from(given: Values, wanted: Sequence[Tensor]) -> list[Any]:
    with part(given, wanted) as run:
        return run(given)


def _model_of(nodes: list[Node], given: Values, outputs: list[Tensor]) -> Skeleton:
    doc = nodes[0]._graph._doc
    imports = scopes.opsets(doc.main) | scopes.opsets(nodes[-1]._graph)
    model = ModelProto(
        ir_version=max(doc.header.ir_version, 4),
        opset_import=[helper.make_opsetid(*entry) for entry in imports.items()],
    )
    graph = model.graph
    graph.name = "part"
    graph.node.extend(map(dump.node_proto, nodes))
    inner = [n for node in nodes for body in scopes.bodies(node) for n in order.walk(body)]
    require_no_recursion(functions := calls.called_functions([*nodes, *inner]))
    model.functions.extend(map(dump.function_proto, functions))
    for proto in wire.messages_in(model, "NodeProto"):
        proto.ClearField("name")  # They may repeat, which onnxruntime refuses.
    made = {tensor for node in nodes for tensor in node._outputs}
    for tensor in dict.fromkeys(t for node in nodes for t in scopes.reads(node) if t not in made):
        held = constants.held(tensor)
        if tensor in given:
            value = given[tensor]
            is_array = isinstance(value, np.ndarray) and not inference.fact(tensor).other
            fact = facts.Fact(arrays.elem_type(value.dtype)) if is_array else inference.fact(tensor)
            wire.set_text(graph.input.add(type=facts.type_proto(fact)), "name", tensor._name)
        elif isinstance(held, TensorProto):
            graph.initializer.append(held)
            wire.set_text(graph.initializer[-1], "name", tensor._name)
        elif held is not None:
            graph.sparse_initializer.append(held)
            wire.set_text(graph.sparse_initializer[-1].values, "name", tensor._name)
    for tensor in dict.fromkeys(outputs):
        wire.set_text(graph.output.add(), "name", tensor._name)
    return Skeleton(b"").with_model(model)


def cut_down(
    model: ModelProto, graph: Graph, given: Container[Tensor], wanted: Sequence[Tensor]
) -> None:
    """Leave in the graph's `model` only what `nodes_between` finds, and what that reads."""
    nodes = nodes_between(given, wanted)
    made = {tensor._name for node in nodes for tensor in scopes.present(node._outputs)}
    read = [*wanted, *(tensor for node in nodes for tensor in scopes.reads(node))]
    made.update(tensor._name for tensor in read if constants.held(tensor) is not None)
    used, proto = made.union(tensor._name for tensor in read), model.graph

    def keep(items: Any, is_kept: Callable[[Any], bool]) -> None:
        kept = list(filter(is_kept, items))
        del items[:]
        items.extend(kept)

    keep(proto.node, lambda node: not made.isdisjoint(map(wire.text, node.output)))
    keep(proto.value_info, lambda item: wire.text(item.name) in made)
    for named in (proto.input, proto.output, proto.initializer):
        keep(named, lambda item: wire.text(item.name) in used)
    keep(proto.sparse_initializer, lambda item: wire.text(item.values.name) in used)
    keep(proto.quantization_annotation, lambda item: wire.text(item.tensor_name) in used)
    del model.training_info[:]


class Stepper:
    """Gives the `wanted` tensors in turns, and keeps only what a later turn needs."""

    def __init__(self, graph: Graph, feeds: Mapping[str, Any], wanted: Iterable[Tensor]) -> None:
        self._values = {t: feeds[t._name] for t, _ in graph._inputs if t._name in feeds}
        # How often each tensor is still to be read, or to be asked for.
        self._due = Counter(wanted)
        for node in nodes_between(self._values, self._due):
            self._due.update(scopes.reads(node))

    def take(self, tensors: Sequence[Tensor]) -> list[Any]:
        nodes = nodes_between(self._values, tensors)
        read = [tensor for node in nodes for tensor in scopes.reads(node)]
        self._due.subtract(read)
        kept = [t for node in nodes for t in scopes.present(node._outputs) if self._due[t]]
        self._values.update(zip(kept, computed_from(self._values, kept), strict=True))
        taken = computed_from(self._values, tensors)
        self._due.subtract(tensors)
        self._values = {t: value for t, value in self._values.items() if self._due[t]}
        return taken
