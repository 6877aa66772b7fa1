"""Showing that two models compute the same, or finding where they part."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import constants, order, scopes
from graphedit.errors import RunError, VerificationError, VerificationWarning, listing
from graphedit.runtime.sampling import Dims, Feeds
from graphedit.runtime.session import Session, session
from graphedit.verify import coverage
from graphedit.verify.closeness import Deviation, Tolerance, deviation
from graphedit.verify.pairing import ManyFeeds, Pair, Results, as_graph

if TYPE_CHECKING:
    from graphedit.graph import Graph, ModelLike
    from graphedit.tensor import Tensor


class RandomModelError(VerificationError):
    pass


def verify(
    graph: Graph,
    reference: ModelLike,
    feeds: ManyFeeds = None,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    exact: bool = False,
    dims: Dims | None = None,
) -> Graph:
    """Return the graph if it computes what `reference` does, or raise `VerificationError`.

    Inputs that `feeds` (a dict, or a list of dicts) leaves out are sampled at several seeds and
    sizes; `dims` fixes sizes, as in `sample_inputs`. `rtol` defaults to 1e-4 for float32, 1e-2
    for 16-bit floats, 1e-7 for float64 and 0 for the rest. `atol` defaults to that, times the
    output's typical magnitude. A changed body that no input entered gives a `VerificationWarning`.

    >>> g = ge.example()
    >>> _ = g.node("Relu_0").remove()
    >>> try:
    ...     g.verify(ge.example())
    ... except ge.VerificationError as error:
    ...     print(error.first_divergence)
    MatMul_7_output
    """
    pair = Pair(graph, as_graph(graph, reference), feeds, dims)
    tolerance = Tolerance(rtol, atol, exact)
    if pair.unpaired:
        raise VerificationError(
            f"The models have different outputs: only one has {listing(pair.unpaired)}. "
            "Give both the same ones with set_outputs()."
        )
    tried, conclusive = [], set()
    with session(pair.reference) as expected, session(graph) as actual:
        for trial, wanted in pair.trials(expected):
            found = _compare(pair, actual, trial, wanted, tolerance)
            if failed := {name: d for name, d in found.items() if d.problem}:
                # An output that noise does not reach can still show a wrong edit.
                chance = {name: chance_error(pair, expected, trial, name) for name in failed}
                if all(chance.values()):
                    raise next(filter(None, chance.values()))
                certain = {name: d for name, d in failed.items() if not chance[name]}
                raise _error(pair, trial, certain, tolerance)
            tried.append(trial)
            conclusive |= {name for name, d in found.items() if d.conclusive}
    if blank := [name for name in pair.outputs if name not in conclusive]:
        raise VerificationError(
            f"Output {listing(blank)} is NaN throughout in both models, which proves nothing. "
            "Pass feeds for which it has numbers."
        )
    if unproven := coverage.unproven_bodies(graph, pair.reference, tried):
        places = " and ".join(map(scopes.scope_label, unproven[:4]))
        message = (
            f"The models differ inside {places}, and no input tried is known to have run that "
            "body. Pass feeds that enter it."
        )
        warnings.warn(message, VerificationWarning, stacklevel=2)
    return graph


def _shapes(feeds: Feeds) -> str:
    shapes = [f"{name} {list(v.shape)}" for name, v in feeds.items() if isinstance(v, np.ndarray)]
    return ", ".join(shapes[:6]) or "no inputs"


def _compare(
    pair: Pair, actual: Session, feeds: Feeds, wanted: Results, tolerance: Tolerance
) -> dict[str, Deviation]:
    try:
        got = actual.run(feeds)
    except RunError as error:
        raise VerificationError(
            f"The reference runs on {_shapes(feeds)}, and this model does not. {error}"
        ) from error
    return {
        our: deviation(got[our], wanted[their], tolerance) for our, their in pair.outputs.items()
    }


def chance_error(
    pair: Pair, expected: Session, feeds: Feeds, output: str
) -> VerificationError | None:
    """The error to give if the reference does not even agree with itself on this output."""
    random = [node for node in order.nodes(pair.reference) if constants.is_random(node)]
    if not random:
        return None
    names = [pair.outputs[output]]
    first, second = (
        list(expected.run(pair.for_reference(feeds), names).values()) for _ in range(2)
    )
    if not deviation(first, second, Tolerance()).problem:
        return None
    return RandomModelError(
        "The model is random: two runs of the reference differ, because of "
        f"{scopes.labels(random)}. So the outputs say nothing about the edit. Pass feeds that "
        "switch the noise off, or replace those nodes in both models."
    )


def _error(
    pair: Pair, feeds: Feeds, failed: dict[str, Deviation], tolerance: Tolerance
) -> VerificationError:
    name, found = next(iter(failed.items()))
    others = f" Also wrong: {listing(list(failed)[1:], 3)}." if len(failed) > 1 else ""
    message = f"Output {name!r} {found.problem}, on {_shapes(feeds)}.{others}"
    try:
        parting = first_divergence(pair, feeds, list(failed), tolerance)
    except RunError:
        parting = None
    if parting is None:
        return VerificationError(message)
    tensor, found = parting
    source = f", from {scopes.label(tensor._producer)}," if tensor._producer else ""
    message += f" The models first part at {tensor._name!r}{source} which {found.problem}."
    return VerificationError(message, tensor._name)


def first_divergence(
    pair: Pair, feeds: Feeds, failed: list[str], tolerance: Tolerance
) -> tuple[Tensor, Deviation] | None:
    """The earliest tensor that differs, among those whose difference reaches a failed output."""
    graph = pair.graph
    made = [
        t
        for node in order.nodes(graph)
        if node._op_type != "Constant"
        for t in scopes.present(node._outputs)
    ]
    theirs = {t._name for t in scopes.tensors_of(pair.reference) if t._producer is not None}
    shared = {t._name: t._name for t in made if t._name in theirs} | pair.outputs
    with session(pair.reference, list(shared.values())) as runner:
        wanted = runner.run(pair.for_reference(feeds))
    with session(graph, list(shared)) as runner:
        got = runner.run(feeds)
    differing: dict[Tensor, Deviation] = {}
    pending = [port.tensor for port in graph._outputs if port.tensor._name in failed]
    seen = set(pending)
    while pending:
        tensor = pending.pop()
        if tensor._name in shared:
            found = deviation(got[tensor._name], wanted[shared[tensor._name]], tolerance)
            # A tensor within tolerance may still carry the start of the difference.
            if found.problem:
                differing[tensor] = found
            elif not found.largest:
                continue
        upstream = (
            [t for t in scopes.reads(tensor._producer) if t not in seen] if tensor._producer else []
        )
        seen.update(upstream)
        pending += upstream
    return next(((t, differing[t]) for t in (*made, *differing) if t in differing), None)
