"""Which input and output of one model is which of another."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import constants, scopes
from graphedit.core.ir.load import load
from graphedit.core.ir.state import ScopeState
from graphedit.runtime import sampling
from graphedit.runtime.run import require_main
from graphedit.runtime.sampling import Dims, Feeds, Sampler
from graphedit.storage.read import read

if TYPE_CHECKING:
    from graphedit.graph import Graph, ModelLike

ManyFeeds = Feeds | Sequence[Feeds] | None
Results = dict[str, Any]


def as_graph(like: Graph, model: ModelLike) -> Graph:
    return (
        model if isinstance(model, ScopeState) else load(object.__new__(type(like)), *read(model))
    )


def _paired(ours: list[str], theirs: list[str]) -> dict[str, str]:
    """Their names for ours: the same, or by position where some were renamed."""
    only_ours, only_theirs = (
        [n for n in ours if n not in theirs],
        [n for n in theirs if n not in ours],
    )
    renamed = (
        dict(zip(only_ours, only_theirs, strict=False))
        if len(only_ours) == len(only_theirs)
        else {}
    )
    return {name: renamed.get(name, name) for name in ours if name in theirs or name in renamed}


class Pair:
    """A model and its reference. Feeds go by the model's names."""

    def __init__(self, graph: Graph, reference: Graph, feeds: ManyFeeds, dims: Dims | None) -> None:
        require_main(graph)
        require_main(reference)
        self.graph, self.reference = graph, reference
        ours, theirs = ([p.tensor._name for p in g._outputs] for g in (graph, reference))
        self.outputs = _paired(ours, theirs)
        self.unpaired = [name for name in ours if name not in self.outputs]
        self.unpaired += [name for name in theirs if name not in self.outputs.values()]

        fed, wanted = ({t._name: t for t in sampling.fed_inputs(g)} for g in (graph, reference))
        self.pinned = _pinned(graph, list(wanted)) | _pinned(reference, list(fed))
        self.inputs = _paired(
            *([n for n in names if n not in self.pinned] for names in (fed, wanted))
        )
        inputs = {name: [tensor] for name, tensor in fed.items()}
        ours_by_theirs = {their: our for our, their in self.inputs.items()}
        for name, tensor in wanted.items():
            inputs.setdefault(ours_by_theirs.get(name, name), []).append(tensor)
        many: list[Any] = (
            list(feeds) if isinstance(feeds, list | tuple) and feeds else [feeds or {}]
        )
        self.samplers = []
        for given in many:
            sampling.require_inputs(given, [graph, reference])
            own = {ours_by_theirs.get(name, name): value for name, value in given.items()}
            self.samplers.append(Sampler(reference, inputs, self.pinned | own, dims))

    def for_reference(self, feeds: Feeds) -> dict[str, Any]:
        return {self.inputs.get(name, name): value for name, value in feeds.items()}

    @property
    def is_reordered(self) -> bool:
        """Whether a caller who takes the outputs by position would get other ones."""
        ours, theirs = ([p.tensor._name for p in g._outputs] for g in (self.graph, self.reference))
        return not self.unpaired and [self.outputs[name] for name in ours] != theirs


def _pinned(graph: Graph, names: list[str]) -> dict[str, Any]:
    """The values of the other model's inputs that are constants in this one."""
    tensors = filter(None, (scopes.visible(graph, name) for name in names))
    return {t._name: constants.value(t) for t in tensors if constants.held(t) is not None}
