"""A scope's nodes as paths, which do not depend on their names or on their order in the file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from graphedit.core.ir import constants, scopes
from graphedit.ops import Kind
from graphedit.structure.periods import GAP
from graphedit.structure.sources import Source, sources

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# A mask or a table of positions weighs less than a trunk.
_TRUNK, _WIDELY_READ = 5, 4


class Spines:
    """The nodes that work on data, as the heaviest path and then the heaviest of what is left.

    A path weighs by its products and weights before its length, so it runs through every layer,
    and not through a mask that they share. `text` has a letter for each of `nodes`, where None
    and `GAP` end a path.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        known = sources(nodes[0]._graph)
        self.feeders: dict[Node, list[Node]] = {}
        self.letters: dict[Node, str] = {}
        alphabet: dict[object, str] = {}
        for node in (node for node in nodes if known[node] is Source.DATA):
            producers = dict.fromkeys(tensor._producer for tensor in scopes.reads(node))
            self.feeders[node] = [other for other in producers if other and other in self.feeders]
            key = scopes.domain_of(node), node._op_type
            self.letters[node] = alphabet.setdefault(key, chr(len(alphabet) + 1))
        weights = self._weigh(known)
        self.nodes: list[Node | None] = []
        left = set(weights)
        for end in sorted(weights, key=weights.__getitem__, reverse=True):
            path, step = [], end if end in left else None
            while step is not None:
                left.remove(step)
                path.append(step)
                step = next((feeder for feeder in self.feeders[step][:1] if feeder in left), None)
            self.nodes += [*reversed(path), None] if path else []
        self.places = {node: place for place, node in enumerate(self.nodes) if node}
        self.text = "".join(self.letters[node] if node else GAP for node in self.nodes)
        self.bypasses = self._bypasses()

    def _weigh(self, known: dict[Node, Source]) -> dict[Node, tuple[int, int]]:
        """The weight and the length of the path to each node. Puts each one's best feeder first."""
        readers = Counter(feeder for feeders in self.feeders.values() for feeder in feeders)
        weights: dict[Node, tuple[int, int]] = {}
        # What is widely read, and what is made of that alone, as keys are of an encoder's result.
        shared: set[Node] = set()
        for node, feeders in self.feeders.items():
            feeders.sort(key=weights.__getitem__, reverse=True)
            # So a path stays in the decoder, and does not enter its first layer from the side.
            feeders.sort(key=lambda feeder: feeder in shared or weights[feeder][0] < _TRUNK)
            is_passed_on = len(feeders) == 1 and feeders[0] in shared
            if readers[node] >= _WIDELY_READ or (is_passed_on and readers[node] == 1):
                shared.add(node)
            heavy, length = weights[feeders[0]] if feeders else (0, 0)
            heavy += constants.entry_of(node).kind is Kind.LINEAR
            weights[node] = (
                heavy + any(_is_matrix(t, known) for t in scopes.reads(node)),
                length + 1,
            )
        return weights

    def _bypasses(self) -> list[int]:
        """For each place, how many earlier results pass by the one that leads into it."""
        path_of = list(accumulate(node is None for node in self.nodes))
        # For each node, its latest ancestor on its own path and on the heavier ones.
        origins: dict[Node, dict[int, int]] = {}
        farthest: dict[int, int] = {}
        for node, feeders in self.feeders.items():
            place = self.places[node]
            own, latest = path_of[place], dict[int, int]()
            for feeder in feeders:
                for path, origin in origins[feeder].items():
                    latest[path] = max(latest.get(path, origin), origin)
                    if path == own:
                        farthest[origin] = place
            heaviest = sorted(path for path in latest if path < own)[:4]
            origins[node] = {path: latest[path] for path in heaviest} | {own: place}
        steps = [0] * (len(self.nodes) + 1)
        for origin, end in farthest.items():
            if end > origin + 1:
                steps[origin + 2] += 1
                steps[end + 1] -= 1
        return list(accumulate(steps))


def _is_matrix(tensor: Tensor, known: dict[Node, Source]) -> bool:
    """Whether it is a weight with several axes, perhaps dequantized or transposed."""
    for _ in range(4):
        if (held := constants.held(tensor)) is not None:
            return sum(size > 1 for size in held.dims) > 1
        node = tensor._producer
        if node is None or known.get(node) is not Source.CONSTANTS or not any(node._inputs):
            break
        tensor = scopes.present(node._inputs)[0]
    return False
