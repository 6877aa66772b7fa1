"""How large a model's tensors are for given inputs, without running it."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.ops.facts import INTEGERS, Fact
from graphedit.storage import arrays
from graphedit.symbolic import Expr, Size
from graphedit.symbolic.functions import substitute

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.symbolic.expression import Atom
    from graphedit.tensor import Tensor

Shapes = Mapping[str, Sequence[int]]
# How many tensors have each type.
Types = Counter[Fact]


def shapes_of(feeds: Mapping[str, object]) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}


class Footprint:
    """For inputs of these shapes."""

    def __init__(self, graph: Graph, shapes: Shapes) -> None:
        self._sizes: dict[Atom, Size] = {}
        for tensor, _ in graph._inputs:
            dims = inference.fact(tensor).dims or () if tensor._name in shapes else ()
            for dim, size in zip(dims, shapes.get(tensor._name, ()), strict=False):
                if isinstance(dim, Expr) and dim.atom is not None:
                    self._sizes[dim.atom] = size
        self._numbers: dict[Size | None, int | None] = {None: None}

    def _number(self, size: Size | None) -> int | None:
        if size not in self._numbers:
            self._numbers[size] = None
            with suppress(ArithmeticError):
                value = size and substitute(size, self._sizes)
                self._numbers[size] = value if isinstance(value, int) and value >= 0 else None
        return self._numbers[size]

    def shape(self, fact: Fact) -> tuple[int | None, ...] | None:
        return None if fact.dims is None else tuple(map(self._number, fact.dims))

    def integers(self, fact: Fact) -> arrays.Array | None:
        """The value of a tensor that follows from sizes, such as a shape."""
        shape = self.shape(fact)
        if fact.elem not in INTEGERS or fact.values is None or shape is None or None in shape:
            return None
        found = [size if isinstance(size, int) else self._number(size) for size in fact.values]
        dtype, dims = arrays.numpy_dtype(fact.elem), [size or 0 for size in shape]
        return None if None in found else np.array(found, dtype).reshape(dims)

    def bytes(self, fact: Fact) -> int | None:
        """None if only a run can tell."""
        shape, dtype = self.shape(fact), arrays.numpy_dtype(fact.elem)
        if shape is None or dtype is None or None in shape:
            return None
        return math.prod(size or 0 for size in shape) * dtype.itemsize

    def estimates(self, tensors: Sequence[Tensor]) -> list[int]:
        """Bytes for each. One of unknown size is taken to be as large as the largest before it."""
        found, largest = [], 1 << 16
        for tensor in tensors:
            size = self.bytes(inference.fact(tensor))
            found.append(largest if size is None else size)
            largest = max(largest, found[-1])
        return found


def computed_types(graph: Graph) -> Types:
    nodes = (node for node in order.nodes(graph) if constants.held_by_node(node) is None)
    found = (inference.fact(t) for node in nodes for t in scopes.present(node._outputs))
    return Counter(Fact(fact.elem, fact.dims) for fact in found)


def has_free_size(fact: Fact) -> bool:
    return fact.dims is None or not all(isinstance(size, int) for size in fact.dims)
