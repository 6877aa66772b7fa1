"""Naming a set of nodes by the operators that matter in it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphedit.core.ir import constants
from graphedit.ops import Kind
from graphedit.structure.sources import Source, sources

if TYPE_CHECKING:
    from graphedit.node import Node

# An operator of no known kind is a fused or a custom one, or a call, and so tells much.
_RANKS = {
    Kind.CONTROL: 0,
    Kind.LINEAR: 0,
    Kind.OTHER: 1,
    Kind.ACTIVATION: 2,
    Kind.REDUCTION: 2,
    Kind.ARITHMETIC: 4,
    Kind.MOVEMENT: 5,
    Kind.CONVERSION: 6,
}
# These tell what a block is for, where others of their kinds are plumbing.
_TELLING = {"Softmax": 1, "Erf": 2, "Resize": 2, "Gather": 3, "Sin": 3, "Cos": 3, "Sqrt": 3}
_TELLING |= {"Identity": 6, "Dropout": 6}
_NO_DATA = 10


def main_operators(nodes: Iterable[Node]) -> list[tuple[str, int]]:
    """Operators with their counts, the most telling first. Plumbing is left out if there is more.

    Products and control flow come first, then activations and normalization. Arithmetic, layout
    and what computes on sizes or constants alone are plumbing.
    """
    counts = Counter[tuple[int, str]]()
    known: dict[Node, Source] = {}
    for node in nodes:
        if node not in known:
            known = sources(node._graph)
        rank = _TELLING.get(node._op_type, _RANKS[constants.entry_of(node).kind])
        if node._op_type != "Constant":
            counts[rank + _NO_DATA * (known.get(node) is not Source.DATA), node._op_type] += 1
    best = min((rank for rank, _ in counts), default=0)
    # Arithmetic tells a norm from a mask, and adds nothing beside a product.
    worst = 4 if best < 2 else 5 if best < 5 else _NO_DATA if best < _NO_DATA else 2 * _NO_DATA
    ranked = sorted(counts.items(), key=lambda item: (item[0][0], -item[1]))
    return [(op_type, n) for (rank, op_type), n in ranked if rank < worst]


def headline(nodes: Iterable[Node], most: int = 3) -> str:
    """Such as `9 MatMul, Softmax, 2 LayerNormalization`."""
    named = (f"{n:,} {op_type}" if n > 1 else op_type for op_type, n in main_operators(nodes))
    return ", ".join(list(named)[:most])
