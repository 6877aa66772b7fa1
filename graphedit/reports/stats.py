"""What a model holds, counted from its declarations."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from graphedit.core.check import dump
from graphedit.core.ir import constants, reading, scopes, weight_counts
from graphedit.display import frames, words
from graphedit.display.card import Card, Shown, Table, byte_count, count, plain
from graphedit.edits.files import require_model
from graphedit.ops import facts
from graphedit.passes.cleanup import duplicates, idle
from graphedit.reports.plain_data import report
from graphedit.storage import arrays
from graphedit.storage.placement import Placement
from graphedit.storage.skeleton import inline, size_of, splice
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphedit.graph import Graph

_LARGEST = 10


@dataclass(frozen=True)
class WeightSummary:
    """One constant. `size` is in bytes."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    parameters: int
    size: int
    storage: str


@dataclass(frozen=True, repr=False)
class Stats(Shown):
    """A model in numbers. `size` is what `save` would write, in bytes, external data included.

    `parameters` counts the elements of all constants, wherever they are held. `inputs` and
    `outputs` map names to types. `optimized` is `None` unless it was asked for.
    """

    name: str
    size: int
    nodes: int
    ops: Counter[str]
    subgraphs: int
    functions: int
    constants: int
    parameters: int
    parameter_bytes: int
    parameters_by_dtype: Counter[str]
    parameters_by_shape: Counter[tuple[int, ...]]
    largest: tuple[WeightSummary, ...]
    inputs: dict[str, str]
    outputs: dict[str, str]
    opsets: dict[str, int]
    ir_version: int
    producer: str
    description: str
    metadata: dict[str, str]
    optimized: Stats | None = None

    def to_dict(self) -> dict[str, Any]:
        """The numbers as plain data. A shape that is a key reads like `"[384,384]"`."""
        shapes = {facts.describe_shape(s): n for s, n in self.parameters_by_shape.items()}
        optimized = self.optimized and self.optimized.to_dict()
        return report(vars(self) | {"parameters_by_shape": shapes, "optimized": optimized})

    def to_dataframe(self) -> DataFrame:
        """A row for each operator, with its count of nodes. Needs pandas."""
        tidy = [self.optimized.ops] if self.optimized else []
        rows = ((op, n, *(ops[op] for ops in tidy)) for op, n in self.ops.items())
        return frames.frame(["op_type", "nodes", *["optimized"] * len(tidy)], rows)

    def _card(self) -> Card:
        parts = [f"{self.nodes:,}"]
        parts += [f"with {count(self.subgraphs, 'subgraph')}"] * bool(self.subgraphs)
        held = f"{count(self.constants, 'constant')}, {byte_count(self.parameter_bytes)}"
        about = [
            ("nodes", ", ".join(parts)),
            ("functions", f"{self.functions:,}" if self.functions else ""),
            ("parameters", f"{self.parameters:,} in {held}"),
            ("dtypes", words.tally(self.parameters_by_dtype)),
            ("opset", f"{words.opsets(self.opsets)} (IR {self.ir_version})"),
            ("producer", self.producer),
            ("description", plain(self.description)),
        ]
        if tidy := self.optimized:
            left = f"{count(tidy.nodes, 'node')}, {count(tidy.parameters, 'parameter')}"
            about.append(("optimized", f"{byte_count(tidy.size)}, {left}"))
        weights = [
            (w.name, w.dtype + facts.describe_shape(w.shape), byte_count(w.size))
            for w in self.largest[:5]
        ]
        shapes = [(facts.describe_shape(s), f"{n:,}") for s, n in self.parameters_by_shape.items()]
        tables = [
            Table(["input", "type"], self.inputs.items(), most=8),
            Table(["output", "type"], self.outputs.items(), most=8),
            self._operators(),
            Table(["largest weights", "type", ">size"], weights),
            Table(["shape", ">parameters"], shapes, most=5),
            Table(["metadata", "value"], ((k, plain(v, 40)) for k, v in self.metadata.items())),
        ]
        return Card(self.name, byte_count(self.size), [fact for fact in about if fact[1]], tables)

    def _operators(self) -> Table:
        counts = [stats.ops for stats in (self, self.optimized) if stats]
        rows = [(op, *(f"{ops[op]:,}" for ops in counts)) for op in self.ops]
        return Table(["operator", ">nodes", ">optimized"][: len(counts) + 1], rows, most=25)


def stats(graph: Graph, *, recursive: bool = True, optimized: bool = False) -> Stats:
    """Size, nodes, operators, parameters and interface. No weight data is read.

    `recursive=False` leaves bodies out of the counts. `optimized=True` adds the numbers of a copy
    without identities, duplicates and dead nodes, and reads weights to find the duplicates.

    >>> found = ge.example().stats()
    >>> found.nodes, found.ops["MatMul"], found.parameters
    (16, 8, 2097)
    """
    reading.require_open(graph)
    model, is_main = reading.model_header(graph), reading.is_main(graph)
    inside = list(scopes.all_scopes(graph))
    counted = inside if recursive else [graph]
    weights = weight_summaries(scopes.every_scope(graph) if recursive and is_main else counted)
    ops = _totals((words.operator(node), 1) for scope in counted for node in scopes.ring(scope))
    inputs = constants.feedable(graph)
    return Stats(
        name=model_name(graph),
        size=_size(graph),
        nodes=ops.total(),
        ops=ops,
        subgraphs=sum(recursive or scopes.chain(scope)[1] is graph for scope in inside[1:]),
        functions=len(reading.local_functions(graph)) * is_main,
        constants=len(weights),
        parameters=sum(w.parameters for w in weights),
        parameter_bytes=sum(w.size for w in weights),
        parameters_by_dtype=_totals((w.dtype, w.parameters) for w in weights),
        parameters_by_shape=_totals((w.shape, w.parameters) for w in weights),
        largest=tuple(heapq.nlargest(_LARGEST, weights, lambda w: w.size)),
        inputs={tensor.name: words.type_of(tensor) for tensor in inputs},
        outputs={tensor.name: words.type_of(tensor) for tensor in graph.outputs},
        opsets=dict(graph.opsets),
        ir_version=graph.ir_version,
        producer=f"{text(model.producer_name)} {text(model.producer_version)}".strip(),
        description=text((is_main and model.doc_string) or reading.scope_proto(graph).doc_string),
        metadata=dict(graph.metadata),
        optimized=stats(_tidied(graph), recursive=recursive) if optimized else None,
    )


def model_name(graph: Graph) -> str:
    """The name of its file if it has one."""
    if not reading.is_main(graph):
        return scopes.scope_label(graph)
    path = reading.loaded_skeleton(graph).path
    return path.name if path else text(reading.model_header(graph).graph.name) or "model"


def dtype_name(proto: arrays.AnyTensorProto) -> str:
    return facts.describe(facts.Fact(arrays.dense_part(proto).data_type))


def weight_summaries(among: Iterable[Graph]) -> list[WeightSummary]:
    return [
        WeightSummary(
            tensor.name,
            dtype_name(proto),
            tuple(proto.dims),
            weight_counts.parameters(proto),
            arrays.byte_size(proto),
            weight_counts.storage_of(tensor),
        )
        for tensor, proto in weight_counts.weights(among).items()
    ]


def _totals(amounts: Iterable[tuple[Any, int]]) -> Counter[Any]:
    """The sum for each key, largest first."""
    sums = Counter[Any]()
    for key, amount in amounts:
        sums[key] += amount
    return Counter(dict(sums.most_common()))


def _size(graph: Graph) -> int:
    if not reading.is_main(graph):
        part = dump.function_proto(graph) if scopes.is_function(graph) else dump.graph_proto(graph)
        return size_of(splice(part.SerializeToString(), inline, part.DESCRIPTOR.name))
    skeleton = reading.loaded_skeleton(graph) if dump.is_pristine(graph) else dump.skeleton(graph)
    if skeleton.external and skeleton.path:
        layout = Placement(skeleton, skeleton.path, everything=False)
        return sum(map(size_of, [layout.model({}), *layout.files.values()]))
    return skeleton.file.size if skeleton.file else size_of(splice(skeleton.data, inline))


def _tidied(graph: Graph) -> Graph:
    return dump.copy(require_model(graph, "stats(optimized=True)")).apply(
        idle.remove_unused,
        idle.remove_identities,
        duplicates.merge_duplicate_constants,
        duplicates.merge_duplicate_nodes,
        idle.remove_unused,
    )
