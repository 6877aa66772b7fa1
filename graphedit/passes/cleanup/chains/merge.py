"""The pass that merges chains."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.passes.cleanup.chains import elementwise, lookups, pieces, products, reshapes, scales
from graphedit.passes.steps import Step

if TYPE_CHECKING:
    from graphedit import Graph

CHAINS = Step(
    "merge_chains",
    reshapes.two_layout_changes,
    reshapes.two_reshapes,
    reshapes.reshapes_and_transposes,
    reshapes.reduction_and_its_axes,
    lookups.lookup_of_everything,
    products.transpose_into_gemm,
    products.scales_of_both_factors,
    products.product_of_flattened_rows,
    pieces.two_slices,
    pieces.piece_of_concat,
    pieces.slices_as_split,
    pieces.slice_of_one_index,
    pieces.gather_that_keeps_its_axis,
    pieces.gather_from_one,
    pieces.split_of_concat,
    pieces.two_splits,
    pieces.concat_of_split,
    pieces.nested_concats,
    pieces.two_pads,
    scales.hard_sigmoid,
    scales.scales_and_shifts,
    scales.negated_operand,
    scales.times_reciprocal,
    elementwise.cast_like_a_known_type,
    elementwise.two_casts,
    elementwise.two_nots,
    elementwise.negated_condition,
    elementwise.log_of_softmax,
    elementwise.done_already,
    elementwise.two_bounds,
    elementwise.broadcast_anyway,
    elementwise.two_expands,
)


def merge_chains(graph: Graph) -> Graph:
    """Make fewer nodes of neighbours of a kind: Reshapes, Slices, Casts, scales and the like.

    >>> g = ge.example()
    >>> scaled = g.tensor("x").insert(lambda x: -(x * 3) / 2)
    >>> merge_chains(g).tensor("x").consumers[0].inputs[1].value
    array(-1.5, dtype=float32)
    """
    return CHAINS.run(graph)
