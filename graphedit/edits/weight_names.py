"""The names that constants go by in a file of weights, and finding the one that is meant."""

from __future__ import annotations

import difflib
import heapq
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphedit.core.ir import constants, scopes, weight_counts
from graphedit.display import words
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor

_MOST_OFFERED = 3
_LONGEST = 200
# Beside a likeness of names, which goes from 0 to 2.
_WORTH_OF_A_SHAPE = 0.6


class WeightNames:
    """A name stands for all the constants that have it, in sibling bodies, if they are equal.

    Where they differ, each one in a body goes by `owner/attribute/name`.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.held = weight_counts.weights(scopes.all_scopes(graph))
        self._namesakes: dict[str, list[Tensor]] = {}
        for tensor in self.held:
            self._namesakes.setdefault(tensor._name, []).append(tensor)
        self.listed: dict[str, list[Tensor]] = {}
        self._by_path: dict[str, list[Tensor]] = {}
        for name, (first, *others) in self._namesakes.items():
            paths = {self._path(tensor): [tensor] for tensor in [first, *others] if others}
            self._by_path |= paths
            are_equal = all(arrays.same_values(self.held[first], self.held[t]) for t in others)
            self.listed |= {name: [first, *others]} if are_equal else paths

    def _path(self, tensor: Tensor) -> str:
        path, scope = tensor._name, tensor._graph
        while scope is not self.graph and (owner := scope._owner) is not None:
            role = next(key for key, body in scopes.named_bodies(owner).items() if body is scope)
            # Unlike a node's name, an output's is always there and has no namesake in its scope.
            path, scope = f"{scopes.present(owner._outputs)[0]._name}/{role}/{path}", owner._graph
        return path

    def find(self, name: str) -> list[Tensor]:
        return self.listed.get(name) or self._by_path.get(name, [])

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(self.held[tensor].dims)

    def describe(self, tensor: Tensor) -> str:
        readers = scopes.readers(tensor)
        use = f", read by {words.node_name(readers[0])!r}" if readers else ""
        return f"{tensor._name!r} ({words.type_of(tensor)}{use})"

    def why_unknown(self, name: str, shape: tuple[int, ...]) -> str:
        """Sentences, with a space in front, on what an array of this name may be meant for."""
        if name in self._namesakes:
            paths = " or ".join(repr(self._path(tensor)) for tensor in self._namesakes[name])
            return f" Several bodies have one, with other values. Give {paths}."
        tensor = scopes.visible(self.graph, name)
        if tensor is not None and tensor._producer is not None:
            node = tensor._producer
            read = [self.describe(t) for t in scopes.reads(node) if constants.held(t) is not None]
            return f" {scopes.label(node)} computes it{' from ' * bool(read)}{', '.join(read[:3])}."
        if tensor is not None:
            return " It is an input, which set_value() would pin."
        offers = [
            "the transpose " * (shape != self.shape(found) == shape[::-1]) + self.describe(found)
            for found in self._likeliest(name[:_LONGEST], shape)
        ]
        return f" Did you mean {' or '.join(offers)}?" if offers else ""

    def _likeliest(self, name: str, shape: tuple[int, ...]) -> list[Tensor]:
        """Those that are called like `name`, or whose readers are, and best of this shape too.

        An exporter transposes a linear layer's weight and calls it `onnx::MatMul_123`, but names
        the MatMul after the layer.
        """
        wanted = _words(name)

        def fits(tensor: Tensor) -> bool:
            return self.shape(tensor) in (shape, shape[::-1])

        def shared_words(tensor: Tensor) -> int:
            return len(set(wanted).intersection(_words(" ".join(_names(tensor))))) + fits(tensor)

        def likeness(tensor: Tensor) -> float:
            shares = (_share(wanted, _words(own)) + _share(name, own) for own in _names(tensor))
            return max(shares) + fits(tensor) * _WORTH_OF_A_SHAPE

        # difflib is slow, so it sees only those that share most words.
        near = heapq.nlargest(100, self.held, key=shared_words)
        return heapq.nlargest(_MOST_OFFERED, near, key=likeness)


def _names(tensor: Tensor) -> list[str]:
    readers = [node._name for node in scopes.readers(tensor)[:4]]
    return [name[:_LONGEST] for name in (tensor._name, *readers)]


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+|\d+", name.lower())


def _share(first: Sequence[str], second: Sequence[str]) -> float:
    return difflib.SequenceMatcher(None, first, second, autojunk=False).ratio()
