"""Stages that run in turn, and together stand for one model."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, overload

from onnx import ValueInfoProto

from graphedit.core.check import dump
from graphedit.core.infer import assumptions
from graphedit.core.ir import reading, weight_counts
from graphedit.core.ir.state import Declaration, Port
from graphedit.core.mutate import primitives, resizing
from graphedit.core.mutate.editing import edit
from graphedit.display import frames
from graphedit.display.card import Card, Listing, Sentence, Table, brief, byte_count, count
from graphedit.edits import interface
from graphedit.errors import SaveError
from graphedit.runtime.run import completed
from graphedit.runtime.sampling import Feeds, require_inputs
from graphedit.transforms import passthrough
from graphedit.transforms.merge import merged_by_halves, merged_in_turn
from graphedit.verify.pairing import ManyFeeds

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphedit.graph import Graph, ModelLike


@dataclass(frozen=True)
class Whole:
    """The model that was split, as far as stages that pass nothing through do not show it."""

    # Each input, with its declaration if it has no default and no stage takes it.
    inputs: Mapping[str, ValueInfoProto | None]
    outputs: tuple[str, ...]
    # What only goes from one stage to another.
    inner: frozenset[str]


@dataclass(frozen=True)
class Place:
    """Where a stage runs: on the target of this name, or else on the CPU, for these causes."""

    target: str | None
    # How many of its nodes have each.
    causes: Mapping[str, int] = field(default_factory=dict)


class Pipeline(Listing["Graph"]):
    """Stages, each a `Graph` of its own, which take by name what earlier ones give.

    >>> stages = ge.example().split("LayerNormalization_0_output")
    >>> [len(stage.nodes) for stage in stages]
    [11, 5]
    >>> stages.verify(ge.example()).merge().outputs.names
    ['y']
    """

    # None where each stage takes all that the one before gives.
    _whole: Whole | None = None
    # For each stage, if `partition` made them.
    _places: Sequence[Place] = ()

    @classmethod
    def _of(cls, stages: list[Graph], whole: Whole) -> Self:
        pipeline = cls(stages)
        pipeline._whole = whole
        return pipeline

    def _placed(self, stages: list[Graph], places: Sequence[Place]) -> Self:
        pipeline = type(self)(stages)
        pipeline._whole, pipeline._places = self._whole, places
        return pipeline

    @property
    def on_target(self) -> list[bool]:
        """For each stage, whether `partition` gave it to the target, and not to the CPU."""
        return [place.target is not None for place in self._places] or [False] * len(self)

    @overload
    def __getitem__(self, index: int) -> Graph: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Graph | Self:
        if not isinstance(index, slice):
            return self._items[index]
        stages = self._items[index]
        return self._part(stages)._placed(stages, self._places[index])

    def _part(self, stages: list[Graph]) -> Self:
        if self._whole is None or not stages:
            return type(self)(stages)
        if stages == self._items:
            return self._of(stages, self._whole)
        # What the other stages take is an output of these.
        taken = {name for stage in self if stage not in stages for name in stage.inputs.names}
        inputs = dict.fromkeys(self._whole.inputs)
        return self._of(stages, Whole(inputs, self._whole.outputs, self._whole.inner - taken))

    def _outputs(self, whole: Whole) -> list[str]:
        """The model's, and then any that were added to a stage since."""
        given = [name for stage in self for name in stage.outputs.names]
        there = {*given, *(name for name, unread in whole.inputs.items() if unread)}
        there.update(name for name in self._inputs() if name in whole.inputs)
        added = [name for name in given if name not in whole.inner]
        return list(dict.fromkeys([*(name for name in whole.outputs if name in there), *added]))

    def _inputs(self) -> list[str]:
        """What the stages need, and none of them gives."""
        given = {name for stage in self for name in stage.outputs.names}
        taken = dict.fromkeys(name for stage in self for name in stage.inputs.names)
        return [name for name in taken if name not in given]

    def run(self, feeds: Feeds | None = None) -> dict[str, Any]:
        """Run the stages in turn, and give the model's outputs. Feeds left out are sampled."""
        if self._whole is None:
            require_inputs(feeds or {}, self)
            values = self._run_in_turn(feeds or {})
            return {name: values[name] for stage in self[-1:] for name in stage.outputs.names}
        names = self._outputs(self._whole)
        is_complete = isinstance(feeds, Mapping) and feeds.keys() == set(self._inputs())
        if feeds is None or not is_complete or not self._whole.inputs.keys().isdisjoint(names):
            # Only the whole model shows which feeds it takes, and which samples suit all stages.
            with self.merge() as whole:
                feeds = completed(whole, feeds)
        values = self._run_in_turn(feeds)
        return {name: values[name] for name in names}

    def _run_in_turn(self, feeds: Feeds) -> dict[str, Any]:
        values = dict(feeds)
        for stage in self:
            values |= stage.run({n: values[n] for n in reading.input_names(stage) if n in values})
        return values

    def merge(self) -> Graph:
        """Join the stages into one new graph, with the model's inputs and outputs."""
        stages = [dump.copy(stage) for stage in self]
        if self._whole is None:
            return passthrough.without_copies(merged_in_turn(stages))
        join = merged_by_halves if self._places else merged_in_turn
        joined = join(stages, self._outputs(self._whole))
        with edit(joined, "merge"):
            _restore_inputs(joined, self._whole.inputs)
            joined.set_outputs(self._outputs(self._whole))
            _drop_idle_assumptions(joined)
        return dump.copy(joined)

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
        """Each stage's size and interface as plain data, and without passthrough the `outputs`.

        After `partition`, a stage has `on_target` too, and the `causes` of its being on the CPU.
        """
        outputs = {} if self._whole is None else {"outputs": self._outputs(self._whole)}
        stages = [_summary(stage) for stage in self]
        for summary, place in zip(stages, self._places, strict=False):
            summary |= {"on_target": place.target is not None, "causes": dict(place.causes)}
        return {"stages": stages, **outputs}

    def to_dataframe(self) -> DataFrame:
        """A row for each stage. `weights` is in bytes. Needs pandas."""
        columns = ["nodes", "weights", "inputs", "outputs"]
        columns += ["on_target", "causes"] * bool(self._places)
        return frames.of_records(columns, self.to_dict()["stages"])

    def _card(self) -> Card:
        rows = [
            (
                index,
                *(place.target or "CPU" for place in self._places[index : index + 1]),
                f"{s['nodes']:,}",
                byte_count(s["weights"]),
                brief(s["inputs"], 3),
                brief(s["outputs"], 3),
            )
            for index, s in enumerate(map(_summary, self))
        ]
        where = ["runs on"] * bool(self._places)
        table = Table([">#", *where, ">nodes", ">weights", "inputs", "outputs"], rows)
        card = Card("Pipeline", count(len(self), "stage"), tables=[table])
        if self._whole is not None:
            card.subtitle += ", which pass nothing through"
            card.facts = [("outputs", brief(self._outputs(self._whole)))]
        if self._places:
            card.subtitle = f"{count(len(self), 'stage')}, {sum(self.on_target):,} on the target"
            causes = sum((Counter(place.causes) for place in self._places), Counter[str]())
            left = [(f"{number:,}", Sentence(cause)) for cause, number in causes.most_common()]
            card.tables = [table, *[Table([">nodes", "left to the CPU"], left)] * bool(left)]
        return card


def _summary(stage: Graph) -> dict[str, Any]:
    size = {"nodes": len(stage.find()), "weights": weight_counts.bytes_in(stage)}
    return {**size, "inputs": stage.inputs.names, "outputs": stage.outputs.names}


def _restore_inputs(joined: Graph, inputs: Mapping[str, ValueInfoProto | None]) -> None:
    """Put the model's own inputs first and in order, with those that no stage takes."""
    ports = {port.tensor.name: port for port in reading.input_ports(joined)}
    for name, declared in inputs.items():
        if declared is not None and name not in ports:
            interface.free_names(joined, [name])
            ports[name] = Port(primitives.add_tensor(joined, name), Declaration(declared, None))
    own = [ports.pop(name) for name in inputs if name in ports]
    primitives.set_ports(joined, inputs=(*own, *ports.values()))


def _drop_idle_assumptions(joined: Graph) -> None:
    """Those on sizes that only a stage's inputs had."""
    doc = reading.document(joined)
    if (needed := assumptions.in_force(doc)) != list(assumptions.stored(doc)):
        resizing.store_assumptions(joined, needed)
