"""`Graph.run` and `Graph.sample_inputs`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import scopes
from graphedit.core.mutate import build
from graphedit.errors import RunError
from graphedit.runtime.sampling import Dims, Feeds, Sampler, no_sample_runs
from graphedit.runtime.session import Session, session

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import TensorLike


def require_main(graph: Graph) -> None:
    if graph is not graph._doc.main:
        raise RunError(f"Only a whole model can run, not {scopes.scope_label(graph)}.")


def first_that_runs(
    sampler: Sampler, runner: Session, seed: int = 0, outputs: Sequence[str] | None = None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Feeds of the first sizes that the model takes, and its outputs for them."""
    failures = []
    for plan in sampler.plans():
        feeds = sampler.feeds(replace(plan, seed=seed))
        try:
            return feeds, runner.run(feeds, outputs)
        except RunError as error:
            failures.append(error)
    raise no_sample_runs(sampler, failures[0])


def sample_inputs(graph: Graph, seed: int = 0, dims: Dims | None = None) -> dict[str, Any]:
    """Feeds of the right types and shapes: floats of both signs, and small valid integers.

    `dims` maps symbols to sizes, and input names to shapes. The sizes that it leaves open keep
    what `assume` has stated, and the equalities and bounds that the nodes imply. The model is run
    to find ones that it takes, trying those other than 1 first.

    >>> ge.example().sample_inputs(dims={"batch": 4, "length": 9})["x"].shape
    (4, 9, 16)
    """
    return completed(graph, None, dims, seed)


def completed(
    graph: Graph, feeds: Feeds | None, dims: Dims | None = None, seed: int = 0
) -> dict[str, Any]:
    """The feeds in their inputs' types, with samples for those that are left out."""
    require_main(graph)
    sampler = Sampler.of(graph, feeds, dims)
    plans = list(islice(sampler.plans(), 2))
    if len(plans) > 1:
        with suppress(RunError), session(graph) as runner:
            return first_that_runs(sampler, runner, seed)[0]
    return sampler.feeds(replace(plans[0], seed=seed))


def run(
    graph: Graph,
    feeds: Feeds | None = None,
    outputs: TensorLike | Sequence[TensorLike] | None = None,
) -> dict[str, Any]:
    """Run the model in onnxruntime, with its optimizer off, and give arrays by name.

    `outputs` may name any tensors of the main graph. Feeds that are left out are sampled.

    >>> ge.example().run({"x": np.ones((1, 3, 16), np.float32)})["y"].shape
    (1, 3, 16)
    """
    return fed_and_run(graph, feeds, outputs)[1]


def fed_and_run(
    graph: Graph,
    feeds: Feeds | None,
    outputs: TensorLike | Sequence[TensorLike] | None,
    dims: Dims | None = None,
    seed: int = 0,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What `run` feeds the model, and what it gives."""
    require_main(graph)
    names = None
    if outputs is not None:
        tensors = build.as_tensors(graph, outputs)
        for tensor in tensors:
            if tensor._graph is not graph:
                raise RunError(
                    f"Tensor {tensor._name!r} is in {scopes.scope_label(tensor._graph)}, and only "
                    "those of the main graph can be fetched. Make it an output of its body."
                )
        names = [tensor._name for tensor in tensors]
    sampler = Sampler.of(graph, feeds, dims)
    with session(graph, names or ()) as runner:
        return first_that_runs(sampler, runner, seed, names)
