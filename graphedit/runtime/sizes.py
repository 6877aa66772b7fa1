"""What the sizes of sampled inputs must satisfy, and what they had better."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from graphedit.core.infer import assumptions, declarations, inference
from graphedit.ops.facts import Fact
from graphedit.symbolic import Expr, Size, parse, symbol
from graphedit.symbolic.conditions import Condition

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.symbolic.expression import Atom
    from graphedit.tensor import Tensor

# Each input of a model, with the type that is sampled for it. Two models share those types.
Sampled = Iterable[tuple["Tensor", Fact]]


def assumed(graph: Graph, sampled: Sampled) -> list[Condition]:
    """What the user has stated."""
    return list(_translated(assumptions.in_force(graph._doc), graph, sampled))


def implied(graph: Graph, sampled: Sampled) -> list[Condition]:
    """What the names of the inputs' sizes suggest, and what the nodes need."""
    found = [*_spelt_out(graph), *inference.conditions(graph._doc)]
    return list(_translated(found, graph, sampled))


def _spelt_out(graph: Graph) -> Iterator[Condition]:
    """An exporter's name such as `past + 1` binds nothing, but is a good guess."""
    names = assumptions.input_symbols(graph._doc)
    for name in names:
        with suppress(ValueError):
            if not name.isidentifier() and isinstance(size := parse(name), Expr):
                yield Condition(symbol(name), "==", size, is_certain=False)


def _translated(found: Iterable[Condition], graph: Graph, sampled: Sampled) -> Iterator[Condition]:
    """Into the sampled types' symbols. One about a size that only a run can tell is left out."""
    aliases: Mapping[Atom, Size] = {
        own.leaves[0]: shared
        for tensor, fact in sampled
        if tensor._graph is graph
        for own, shared in zip(declarations.shown(tensor).dims or (), fact.dims or (), strict=False)
        if isinstance(own, Expr) and shared is not None
    }
    for condition in found:
        if all(leaf in aliases for leaf in condition.leaves):
            with suppress(ArithmeticError):
                yield condition.at(aliases)
