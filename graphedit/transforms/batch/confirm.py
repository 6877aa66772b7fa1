"""Judging a mended model: the proof first, and then a run for what that left open."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import scopes
from graphedit.errors import RunError, warn
from graphedit.ops import facts
from graphedit.transforms.batch.counting import read_inputs
from graphedit.transforms.batch.opening import laid_open
from graphedit.transforms.batch.proof import Claim, Proof
from graphedit.transforms.batch.samples import Samples
from graphedit.transforms.batch.tracking import Batch, refusal
from graphedit.verify.batches import BatchRuns, Finding

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor
    from graphedit.verify.pairing import ManyFeeds

_DEPENDS = "a sample's results would depend on the rest of its batch"


def confirm(batch: Batch, reference: Graph, feeds: ManyFeeds, *, is_baked: bool) -> None:
    """A model that is not baked takes any batch as it is, so mixes samples only on purpose."""
    names = [tensor.name for tensor in batch.inputs]
    with laid_open(batch.graph) as (graph, callers):

        def label(node: Node) -> str:
            inside = f", in the function called by {callers[node]}" if node in callers else ""
            return scopes.label(node) + inside

        proof = Proof(graph, list(map(graph.tensor, names)), batch.largest, label)
        if is_baked:
            proof.of_outputs()
        try:
            runs = BatchRuns(reference, names, batch.size if is_baked else None, feeds)
        except RunError as error:
            if feeds is not None and _runs(reference):
                raise
            for claim in proof.claims:
                if claim.mixing:
                    raise refusal(label(claim.node), claim.mixing) from None
            warn(f"The new batch size was not checked by running the model. {error}")
            return
        if not is_baked:
            runs.findings(graph, [])
        elif untested := [*proof.open, *_test(proof, runs)]:
            warn(
                f"Samples may affect each other at {label(untested[0])}. No rule covers that, and "
                "a run could not tell. Compare a batch of your own with its samples run alone."
            )


def _runs(graph: Graph) -> bool:
    try:
        graph.run()
    except RunError:
        return False
    return True


def _test(proof: Proof, runs: BatchRuns) -> list[Node]:
    """Refuses a model that fails a claim. Gives the nodes whose claims stay untested."""
    random = _random_tensors(proof.graph)
    outputs = [t for t in proof.graph.outputs if t not in random and not _tells_size(proof, t)]
    causes = {claim: claim.node.outputs[0] for claim in proof.claims if claim.mixing}
    claimed = (claim.tensor for claim in proof.claims)
    found = runs.findings(proof.graph, [*outputs, *claimed, *filter(None, causes.values())])

    def holds(claim: Claim) -> bool:
        return claim.tensor not in random and found[claim.tensor] is Finding.APART

    for claim in proof.claims:
        # Mixing that did not take place in the run cannot be seen to cancel out.
        if claim.mixing and not (holds(claim) and found.get(causes[claim]) is Finding.MIXED):
            raise refusal(proof.label(claim.node), claim.mixing)
        if claim.tensor not in random and found[claim.tensor] is Finding.MIXED:
            raise refusal(proof.label(claim.node), _DEPENDS)
    for output in outputs:
        if found[output] is Finding.MIXED:
            raise refusal(_first_to_differ(proof, runs, output, random), _DEPENDS)
    # A classifier may give every sample the same label, and its scores still tell.
    seen = {claim.node for claim in proof.claims if holds(claim)}
    return [
        node
        for tensor, node, _ in proof.claims
        if tensor in random or found[tensor] is Finding.RAGGED or node not in seen
    ]


def _tells_size(proof: Proof, tensor: Tensor) -> bool:
    """Such an output, as a Shape's, is meant to change with the batch."""
    fact = inference.fact(tensor)
    is_size = fact.values is not None or fact.elem in facts.INTEGERS
    return is_size and tensor in proof.counts.tensors and tensor not in proof.states


def _random_tensors(graph: Graph) -> set[Tensor]:
    found: set[Tensor] = set()
    readers: set[Node] = set()
    for node in graph.nodes:
        if node.is_random or (node in readers and (node.subgraphs or read_inputs(node))):
            for tensor in scopes.present(node.outputs):
                found.add(tensor)
                readers.update(tensor.consumers)
    return found


def _first_to_differ(proof: Proof, runs: BatchRuns, output: Tensor, random: set[Tensor]) -> str:
    inner = [
        tensor
        for tensor, state in proof.states.items()
        if isinstance(state, Samples) and tensor.graph is proof.graph and tensor not in random
    ]
    found = runs.findings(proof.graph, [tensor for tensor in inner if tensor.producer])
    node = next((t for t in found if found[t] is Finding.MIXED), output).producer
    return proof.label(node) if node else repr(output.name)
