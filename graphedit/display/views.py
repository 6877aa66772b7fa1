"""How the handles show themselves. No view edits, runs, or reads a weight that it does not show."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants, scopes, weight_counts
from graphedit.core.ir.state import NodeState
from graphedit.core.mutate import header
from graphedit.display import words
from graphedit.display.card import Card, Histogram, Table, brief, byte_count, count, plain
from graphedit.errors import LoadError
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# Exporters' names for weights that they have changed, which say nothing of the layer.
_MADE_UP = re.compile(r"(onnx::\w+_|val_|_v_)?\d+")
_BINS = 40


def _names(slots: Sequence[Tensor | None]) -> str:
    return brief(("-" if tensor is None else tensor._name for tensor in slots), 4)


def node_text(node: Node) -> str:
    if node._key < 0:
        return f"<Node {plain(node._name)!r}, removed>"
    inputs = [_names(node._inputs)] * bool(node._inputs)
    settings = [f"{name}={value}" for name, value in words.attribute_rows(node)]
    call = (
        f"{plain(words.operator(node))}({', '.join(inputs + [brief(settings)] * bool(settings))})"
    )
    return f"<Node {plain(node._name)!r}: {call} -> {_names(node._outputs)}>"


def tensor_text(tensor: Tensor) -> str:
    if not tensor._alive:
        return f"<Tensor {plain(tensor._name)!r}, removed>"
    source = "from " * (tensor._producer is not None and constants.held(tensor) is None)
    about = f"{plain(words.type_of(tensor))}, {source}{plain(words.origin(tensor))}"
    return f"<Tensor {plain(tensor._name)!r}: {about}>"


def node_card(node: Node) -> Card:
    if node._key < 0:
        return Card(node._name or node._op_type, "removed")
    inputs = [
        (t._name, words.type_of(t), words.origin(t)) if t else ("-", "", "omitted")
        for t in node._inputs
    ]
    implicit = [(t._name, words.type_of(t), words.origin(t)) for t in scopes.implicit_inputs(node)]
    outputs = [
        (t._name, words.type_of(t), words.destinations(t)) for t in scopes.present(node._outputs)
    ]
    place = (
        f" in {scopes.scope_label(node._graph)}" if node._graph is not node._graph._doc.main else ""
    )
    return Card(
        words.operator(node),
        node._name + place,
        words.attribute_rows(node)[:30],
        [
            Table(["input", "type", "from"], inputs),
            Table(["read by bodies", "type", "from"], implicit),
            Table(["output", "type", "to"], outputs),
        ],
    )


def tensor_card(tensor: Tensor) -> Card:
    if not tensor._alive:
        return Card(tensor._name, "removed")
    facts: list[tuple[str, object]] = [("from", words.origin(tensor))]
    facts.append(("to", words.destinations(tensor) or "nothing"))
    histogram = None
    if (held := constants.held(tensor)) is not None:
        facts.append(
            ("held", f"{weight_counts.storage_of(tensor)}, {byte_count(arrays.byte_size(held))}")
        )
        try:
            rows, histogram = spread(held)
            facts += rows
        except LoadError as error:
            facts.append(("values", error))
    return Card(tensor._name, words.type_of(tensor), facts, histogram=histogram)


def spread(proto: arrays.AnyTensorProto) -> tuple[list[tuple[str, object]], Histogram | None]:
    def finite_pieces() -> Iterator[arrays.Array]:
        for piece in arrays.pieces(proto):
            if piece.dtype.kind not in "Oc":
                values = piece.astype(np.float64)
                yield values[np.isfinite(values)]

    parts = [(p.size, p.min(), p.max(), (p / p.size).sum()) for p in finite_pieces() if p.size]
    total, size = sum(part[0] for part in parts), weight_counts.parameters(proto)
    if size <= 1 or not parts:
        return [], None
    low, high = min(part[1] for part in parts), max(part[2] for part in parts)
    mean = sum(part[3] * (part[0] / total) for part in parts)
    if low == high and total == size:
        return [("values", f"all {low:.6g}")], None
    rows: list[tuple[str, object]] = [("range", f"{low:.4g} to {high:.4g}, mean {mean:.4g}")]
    rows += [("not finite", count(size - total, "value"))] * (total < size)
    half_width = high / 2 - low / 2 or 1.0  # Halved, since the whole width may overflow.
    bins = ((p / 2 - low / 2) / half_width for p in finite_pieces())
    counts = np.sum([np.histogram(scaled, _BINS, (0, 1))[0] for scaled in bins], axis=0)
    return rows, Histogram(counts.tolist(), low, high)


def interface(graph: Graph) -> list[Table]:
    inputs = constants.feedable(graph)
    sides = {"input": inputs, "output": [port.tensor for port in graph._outputs]}
    return [
        Table([side, "type"], ((t._name, words.type_of(t)) for t in tensors), len(tensors), 10)
        for side, tensors in sides.items()
    ]


def graph_card(graph: Graph) -> Card:
    doc = graph._doc
    if doc.closed or not graph._alive:
        return Card("Graph", "closed" if doc.closed else "removed")
    inside = list(scopes.all_scopes(graph))
    operators = Counter(words.operator(node) for scope in inside for node in scopes.ring(scope))
    weights = weight_counts.weights(inside).values()
    size = [count(operators.total(), "node")]
    size += [count(len(inside) - 1, "subgraph")] * (len(inside) > 1)
    size += [count(len(doc.functions), "function")] * (graph is doc.main and bool(doc.functions))
    parameters = count(sum(map(weight_counts.parameters, weights)), "parameter")
    size.append(f"{parameters} ({byte_count(sum(map(arrays.byte_size, weights)))})")
    facts = [
        ("size", ", ".join(size)),
        ("opset", f"{words.opsets(scopes.opsets(graph))} (IR {doc.header.ir_version})"),
        ("operators", words.tally(operators, 8)),
        ("metadata", brief(header.Metadata(graph))),
        ("edits", count(len(doc.journal.done), "step") if doc.journal.done else ""),
    ]
    file = doc.original.path.name if doc.original.path else ""
    name = file if graph is doc.main else scopes.scope_label(graph)
    return Card("Graph", name, [fact for fact in facts if fact[1]], interface(graph))


def _node_row(node: Node) -> tuple[str, ...]:
    if node._key < 0:
        return node._name, node._op_type, "removed", ""
    made = scopes.present(node._outputs)
    return (
        node._name,
        words.operator(node),
        _names(node._outputs),
        words.type_of(made[0]) if made else "",
    )


def _tensor_row(tensor: Tensor | None) -> tuple[str, ...]:
    if tensor is None or not tensor._alive:
        return ("-", "", "omitted") if tensor is None else (tensor._name, "", "removed")
    origin = words.origin(tensor)
    if constants.held(tensor) is not None and _MADE_UP.fullmatch(tensor._name) and tensor._uses:
        origin += f", read by {brief(map(words.node_name, scopes.readers(tensor)), 1)}"
    return tensor._name, words.type_of(tensor), origin


def nodes_card(nodes: Sequence[Node]) -> Card:
    table = Table(["node", "operator", "output", "type"], map(_node_row, nodes), len(nodes))
    return Card(
        count(len(nodes), "node"),
        words.tally(Counter(n._op_type for n in nodes), 5),
        tables=[table],
    )


def handles_card(items: Sequence[Any]) -> Card:
    if items and isinstance(items[0], NodeState):
        return nodes_card(items)
    table = Table(["tensor", "type", "from"], map(_tensor_row, items), len(items))
    return Card(count(len(items), "tensor"), tables=[table])
