"""Shape arithmetic: the nodes that only work out sizes."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING

from graphedit.core.infer import declarations, inference
from graphedit.core.ir import constants, reading, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.ops import Trait, facts
from graphedit.structure.sources import Source, sources
from graphedit.symbolic import Expr

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def shape_arithmetic(scope: Graph) -> frozenset[Node]:
    """The nodes that compute a few numbers from sizes and constants, such as a Reshape's target.

    It covers the whole model or function that `scope` lies in. Constant nodes are not among them,
    nor is what makes a whole tensor from sizes, such as a mask, nor what a result needs unchanged.
    """
    return _shape_arithmetic(scopes.root_of(scope))


@reading.until_next_edit
def _shape_arithmetic(root: Graph) -> frozenset[Node]:
    found: dict[Node, None] = {}
    with collector_paused():
        for node, source in sources(root).items():
            if source is Source.DATA or node._op_type == "Constant":
                continue
            producers = (t._producer for t in scopes.present(node._inputs) if t._producer)
            if constants.entry_of(node).has(Trait.READS_SHAPE) or (
                all(p in found or p._op_type == "Constant" for p in producers)
                and all(_is_sizes(t, node, source) for t in scopes.present(node._outputs))
            ):
                found[node] = None
    # What computes an output, or feeds nothing, is there for its own sake.
    for node in reversed(list(found)):
        made = scopes.present(node._outputs)
        readers = [user for tensor in made for user in tensor._uses]
        if any(t._exports for t in made) or not readers or all(map(_gives_sizes, readers)):
            del found[node]
    return frozenset(found)


def _gives_sizes(node: Node) -> bool:
    """Whether it hands sizes out as a result of the model or of a body."""
    is_result = any(tensor._exports for tensor in scopes.present(node._outputs))
    return is_result and sources(node._graph).get(node) is not Source.DATA


def _is_sizes(tensor: Tensor, node: Node, source: Source) -> bool:
    fact = inference.fact(tensor)
    if source is Source.CONSTANTS and fact.elem in facts.FLOATS:
        return False
    if (dims := facts.integers(fact.dims)) is not None:
        few = math.prod(dims) <= facts.MOST_VALUES
        return few and len(dims) <= (1 if fact.elem in facts.FLOATS else 2)
    # The sizes of a tensor of unknown rank are a list of unknown length.
    fills = node._op_type in ("Range", "ConstantOfShape", "Expand", "Tile")
    return fact.elem not in facts.FLOATS and len(fact.dims or ()) <= 1 and not fills


def leading_to(ends: Iterable[Node], among: Container[Node]) -> set[Node]:
    """The nodes `among` these whose results reach one of `ends`, by way of no other nodes."""
    found: set[Node] = set()
    pending = list(ends)
    while pending:
        for tensor in scopes.present(pending.pop()._inputs):
            if (node := tensor._producer) is not None and node in among and node not in found:
                found.add(node)
                pending.append(node)
    return found


def computed_sizes(tensor: Tensor) -> str:
    """What shape arithmetic has put in the tensor, such as `[batch, length, 12, 64]`.

    A `?` stands for a number that only a run can tell.
    """
    fact = inference.fact(tensor)
    if fact.values is None:
        count = math.prod(facts.integers(fact.dims) or [0])
        return "?" if fact.dims == () else f"[{', '.join('?' * count) or '…'}]"
    sizes = tuple(value if isinstance(value, Expr) else None for value in fact.values)
    names = declarations.plainly(tensor, facts.Fact(fact.elem, sizes)).shape or ()
    said = (
        f"{value:.6g}" if isinstance(value, float) else value if isinstance(value, int) else name
        for value, name in zip(fact.values, names, strict=True)
    )
    text = ", ".join("?" if word is None else str(word) for word in said)
    return f"[{text}]" if fact.dims else text
