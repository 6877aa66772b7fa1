"""Clearing the way, so that weights are constants and attention is plain nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from graphedit.core.ir import order, scopes
from graphedit.errors import EditError
from graphedit.passes.cleanup.chains import elementwise, lookups, pieces, reshapes
from graphedit.passes.cleanup.constants.step import FOLD_CONSTANTS
from graphedit.passes.cleanup.duplicates import REPEATED_NODES
from graphedit.passes.cleanup.no_ops import NO_OPS
from graphedit.passes.cleanup.shapes import SHAPES, SIZE_OPERANDS
from graphedit.passes.common import replacing
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.attention.decompose import Spelling
from graphedit.passes.fusions.rotary import decompose as rotary
from graphedit.passes.layout.channels.operators.linear import is_layer
from graphedit.passes.layout.channels.windows import spatial_rank
from graphedit.passes.steps import Step, sweep

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# No arithmetic is merged: a lowering before this may rely on how it rounds.
_CHAINS = Step(
    "merge_chains",
    reshapes.two_layout_changes,
    reshapes.two_reshapes,
    reshapes.reshapes_and_transposes,
    reshapes.reduction_and_its_axes,
    lookups.lookup_of_everything,
    pieces.two_slices,
    elementwise.cast_like_a_known_type,
    elementwise.broadcast_anyway,
    elementwise.two_expands,
)
# Each layer's mask has to be the same tensor too, to be laid out once.
_TIDYING = [FOLD_CONSTANTS, NO_OPS, SHAPES, REPEATED_NODES, _CHAINS]
_SPELLINGS: dict[str, Callable[[Node], Sequence[Tensor | None]]] = {
    "Attention": lambda node: Spelling(node).results(),
    "RotaryEmbedding": rotary.spelled_out,
}


def _tidy(graph: Graph) -> None:
    sweep(graph, [SIZE_OPERANDS])
    sweep(graph, _TIDYING)


def _after_layers(graph: Graph) -> list[Node]:
    found: dict[Node | None, None] = {}
    for node in order.walk(graph):
        is_reached = any(tensor.producer in found for tensor in scopes.present(node.inputs))
        if is_reached or is_layer(node) or spatial_rank(node):
            found[node] = None
    return [node for node in found if node and tracing.is_op(node, *_SPELLINGS)]


def prepare(graph: Graph) -> None:
    """Inside a step of the history."""
    _tidy(graph)
    if graph.find(list(_SPELLINGS)) and (fused := _after_layers(graph)):
        for node in fused:
            with suppress(EditError), replacing(node) as replacement:
                replacement.finish(_SPELLINGS[node.op_type](node))
        _tidy(graph)
