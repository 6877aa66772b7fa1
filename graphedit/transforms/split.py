"""A model as stages that run in turn."""

from __future__ import annotations

import os
from collections.abc import Iterable
from functools import reduce
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphedit.core.check import dump
from graphedit.core.ir import constants, order, reading, scopes, weight_counts
from graphedit.core.mutate import build
from graphedit.display.card import Card, Listing, Table, brief, byte_count, count
from graphedit.edits.files import require_model
from graphedit.errors import EditError, SaveError, listing
from graphedit.runtime.sampling import Feeds, require_inputs
from graphedit.transforms import passthrough
from graphedit.transforms.extract import boundary_types, extract_part
from graphedit.transforms.merge import merged
from graphedit.verify.pairing import ManyFeeds

if TYPE_CHECKING:
    from graphedit.graph import Graph, ModelLike
    from graphedit.node import Node
    from graphedit.reports.cuts import CutPoint
    from graphedit.tensor import Tensor, TensorLike


class Pipeline(Listing["Graph"]):
    """Stages, each of which takes the outputs of the one before. Each is a `Graph` of its own.

    >>> stages = ge.example().split("LayerNormalization_0_output")
    >>> [len(stage.nodes) for stage in stages]
    [11, 5]
    >>> stages.verify(ge.example()).merge().outputs.names
    ['y']
    """

    def run(self, feeds: Feeds | None = None) -> dict[str, Any]:
        """Run the stages in turn, and give the last one's outputs. Feeds left out are sampled."""
        require_inputs(feeds or {}, self)
        values, results = dict(feeds or {}), {}
        for stage in self:
            results = stage.run({n: values[n] for n in reading.input_names(stage) if n in values})
            values |= results
        return results

    def merge(self) -> Graph:
        """Join the stages into one new graph."""
        whole = reduce(lambda first, second: merged(first, second, None), map(dump.copy, self))
        return passthrough.without_copies(whole)

    def verify(self, reference: ModelLike, feeds: ManyFeeds = None, **options: Any) -> Pipeline:
        """Return the pipeline if it computes what `reference` does. See `Graph.verify`."""
        with self.merge() as whole:
            whole.verify(reference, feeds, **options)
        return self

    def save(self, folder: str | os.PathLike[str], **options: Any) -> list[Path]:
        """Write `stage_0.onnx` and so on, making the folder if need be, and give their paths."""
        home = Path(folder).expanduser()
        try:
            home.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise SaveError(f"Cannot make the folder {str(home)!r}: {error.strerror}.") from error
        digits = len(str(len(self) - 1))
        paths = [home / f"stage_{index:0{digits}}.onnx" for index in range(len(self))]
        for stage, path in zip(self, paths, strict=True):
            stage.save(path, **options)
        return paths

    def to_dict(self) -> dict[str, Any]:
        """Each stage's size and interface, as plain data."""
        return {"stages": [_summary(stage) for stage in self]}

    def _card(self) -> Card:
        rows = [
            (
                index,
                f"{s['nodes']:,}",
                byte_count(s["weights"]),
                brief(s["inputs"], 3),
                brief(s["outputs"], 3),
            )
            for index, s in enumerate(map(_summary, self))
        ]
        table = Table([">#", ">nodes", ">weights", "inputs", "outputs"], rows)
        return Card("Pipeline", count(len(self), "stage"), tables=[table])


def _summary(stage: Graph) -> dict[str, Any]:
    size = {"nodes": len(stage.find()), "weights": weight_counts.bytes_in(stage)}
    return {**size, "inputs": stage.inputs.names, "outputs": stage.outputs.names}


def static_tensors(graph: Graph) -> set[Tensor]:
    """Those that follow from constants alone. A stage makes its own, so they never cross a cut."""
    static = {t for t in scopes.roots(graph) if reading.is_initializer(t)}
    for node in order.nodes(graph):
        if static.issuperset(scopes.reads(node)) and not constants.is_random(node):
            static.update(scopes.present(node.outputs))
    return static


def split(graph: Graph, *cuts: TensorLike | CutPoint | Iterable[TensorLike]) -> Pipeline:
    """Cut the model into `len(cuts) + 1` stages. A cut is a tensor, or a list of them.

    A stage has what its cut depends on and no earlier stage has. Every other tensor that crosses
    the cut is passed along too. A stage holds only the weights that it uses.
    """
    static = static_tensors(require_model(graph, "split()"))
    named = [build.as_tensors(graph, getattr(cut, "tensor", cut)) for cut in cuts]
    for cut in named:
        if not cut or any(t.graph is not graph or t.producer is None or t in static for t in cut):
            raise EditError(
                f"Cannot cut at {listing(t.name for t in cut)}: a cut is what the main graph "
                "computes from its inputs. See cut_points()."
            )
    named.sort(key=lambda cut: max(scopes.position(t.producer) for t in cut if t.producer))
    outputs = list(graph.outputs)

    stage_of: dict[Tensor, int] = dict.fromkeys(graph.inputs, 0)
    last_needed: dict[Tensor, int] = dict.fromkeys(outputs, len(named))
    placed: set[Node] = set()
    for index, cut in enumerate([*named, outputs]):
        producers = (t.producer for t in scopes.ancestors(cut) if t not in static)
        nodes = sorted(
            {n for n in producers if n is not None and n not in placed}, key=scopes.position
        )
        if not nodes and named:
            raise EditError(
                f"No node is left for the stage that ends at {listing(t.name for t in cut)}. "
                "Choose cuts further apart, and before the outputs."
            )
        placed.update(nodes)
        for node in nodes:
            stage_of.update(dict.fromkeys(scopes.present(node.outputs), index))
            last_needed.update((t, max(index, last_needed.get(t, 0))) for t in scopes.reads(node))

    borders = [list(graph.inputs)]
    for index, cut in enumerate(named):
        crossing = [t for t, made in stage_of.items() if made <= index < last_needed.get(t, 0)]
        borders.append(list(dict.fromkeys([*cut, *crossing])))
    borders.append(outputs)
    types = boundary_types(tensor for border in borders for tensor in border)
    stages = [extract_part(graph, starts, ends, types) for starts, ends in pairwise(borders)]
    return Pipeline(passthrough.safe_stages(stages, [[t.name for t in b] for b in borders]))
