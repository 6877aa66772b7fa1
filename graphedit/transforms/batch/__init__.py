"""Changing the batch size of a model that has it baked into constants.

The batch is made a symbol, and inference carries that through the nodes in turn (`tracking`). Each
node that would lose it, or clash with it, is mended before the next is looked at: the sizes that it
is given (`sizes`), its inputs that have no batch (`companions`), or its indices (`lookups`). Last,
the axes rules (`proof`) and a run (`confirm`) tell whether the samples stay apart.
"""

from __future__ import annotations

from collections import Counter
from functools import partial
from itertools import takewhile
from operator import is_not
from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import order, reading
from graphedit.core.mutate import build
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.resizing import resize
from graphedit.edits.files import require_model
from graphedit.errors import EditError
from graphedit.ops import facts
from graphedit.runtime.sampling import fed_inputs
from graphedit.symbolic import Expr, Size, spell
from graphedit.transforms.batch import companions, lookups, sizes
from graphedit.transforms.batch.confirm import confirm
from graphedit.transforms.batch.counting import Counts
from graphedit.transforms.batch.proof import Proof
from graphedit.transforms.batch.tracking import BATCH, Batch, with_first
from graphedit.verify.batches import takes_several_samples

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor
    from graphedit.verify.pairing import ManyFeeds


def set_batch(graph: Graph, size: int | str, feeds: ManyFeeds = None) -> Graph:
    """Fix the batch to a number, or free it as a symbol, in the inputs and in baked-in constants.

    The batch is the first axis of the inputs that agree on it. Each sample gets what the old
    model gives it, and a node that would drop or mix samples is refused by name. That is proved
    node by node, and tested by a run on `feeds`, of any batch size, or else on sampled inputs.
    What neither can tell gives a `VerificationWarning`.

    >>> g = ge.example().fix_dims(batch=1)
    >>> _ = g.node("Relu_0").insert_after("Reshape", [1, -1, 32])
    >>> g.set_batch("N").outputs[0].shape
    ('N', 'length', 16)
    """
    with edit(require_model(graph, "set_batch()"), f"set_batch {size}"):
        (wanted,) = facts.checked_shape([size]) or ()
        if not wanted:
            raise EditError(f"{size!r} is no batch size. Give a count above 0, or a symbol's name.")
        inputs, old = _batched_inputs(graph)
        if isinstance(old, int):
            if wanted != old:
                _rebatch(graph, inputs, old, wanted, feeds)
        elif wanted == 1 or not _mend_free_batch(graph, inputs, old, wanted, feeds):
            fixed = {tensor: with_first(inference.fact(tensor), wanted) for tensor in inputs}
            resize(graph, {spell(old): wanted} if old else {}, fixed)
    return graph


def _mend_free_batch(
    graph: Graph, inputs: list[Tensor], old: Size | None, wanted: Size, feeds: ManyFeeds
) -> bool:
    """False if the model takes larger batches as it is, though its samples affect each other."""
    try:
        with edit(graph, "set_batch"):
            _rebatch(graph, inputs, old, wanted, feeds)
    except EditError:
        if not takes_several_samples(graph, inputs[0].name, feeds):
            raise
        return False
    return True


def _rebatch(
    graph: Graph, inputs: list[Tensor], old: Size | None, wanted: Size, feeds: ManyFeeds
) -> None:
    # A batch that is free at the inputs may still be baked in, as 1, further on.
    is_fixed = isinstance(old, int)
    batch = Batch(graph, inputs, old if isinstance(old, int) else 1, wanted)
    with graph.copy() as reference:
        batch.declare(BATCH)
        with inference.presuming_freely(reading.document(graph)):
            _mend_all(batch, is_fixed=is_fixed)
            confirm(batch, reference, feeds, is_baked=is_fixed or bool(batch.mended))
    former = [BATCH, old] if isinstance(old, Expr) else [BATCH]
    resize(graph, dict.fromkeys(map(spell, former), wanted))
    if isinstance(wanted, int):
        sizes.spell_out(batch)


def _mend_all(batch: Batch, *, is_fixed: bool) -> None:
    counts = Counts()
    for node in order.walk(batch.graph):
        try:
            if node.is_removed:
                continue
            # Where the batch is free, to look up one sample's rows is what the model means.
            if not build.violation(node) and not (is_fixed and lookups.mend(batch, node, counts)):
                batch.note_axes(node)
                sizes.mend(batch, node)
                companions.mend(batch, node)
            if not node.is_removed:
                batch.pass_through(node)
                counts.note(node)
        except EditError:
            # An earlier node that lost the batch is the likelier cause.
            earlier = set(takewhile(partial(is_not, node), order.walk(batch.graph)))
            Proof(batch.graph, batch.inputs, batch.largest).of_nodes(earlier)
            raise


def _batched_inputs(graph: Graph) -> tuple[list[Tensor], Size | None]:
    shapes = {
        t: shape for t in fed_inputs(graph) if (shape := tuple(map(facts.size_of, t.shape or ())))
    }
    if not shapes:
        raise EditError("No input has a first axis to be the batch. State a shape with set_type().")
    votes = Counter(s[0] for s in shapes.values() if len(s) > 1) or Counter(
        s[0] for s in shapes.values()
    )
    old = votes.most_common(1)[0][0]
    return [tensor for tensor, shape in shapes.items() if shape[0] == old], old
