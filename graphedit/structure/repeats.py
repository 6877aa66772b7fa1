"""Finding the parts of a graph that repeat, by structure alone.

The graph becomes a text with a letter for each operator along its heaviest paths. A word that
repeats there is the spine of a block, and each copy takes the nodes that hang on its spine.
"""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.ir import constants, order, reading, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.ops import Kind
from graphedit.structure import members, periods
from graphedit.structure.periods import GAP, Echo
from graphedit.structure.spines import Spines

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node

# A word that may repeat, in its likely rotations, and a guess at what it saves.
Seed = tuple[tuple[str, ...], float]
_MOST_WORDS, _MOST_PHASES = 200, 8
_LEAST_LIKENESS = 0.65
_SHORTEST_BRANCH = 3


@dataclass(frozen=True)
class Repeat:
    """`copies` lie in one scope and share no node. Each has its nodes in order."""

    name: str
    copies: tuple[tuple[Node, ...], ...]

    @cached_property
    def runs(self) -> list[range]:
        """The copies by number, parted wherever one does not feed the next or lie beside it."""
        starts, made, read = [], set["Node"](), set[object]()
        for index, copy in enumerate(self.copies):
            own = set(copy)
            entering = {
                tensor
                for node in copy
                for tensor in scopes.reads(node)
                if tensor._producer not in own and constants.held(tensor) is None
            }
            follows = any(tensor._producer in made for tensor in entering)
            if not index or not (follows or entering == read):
                starts.append(index)
            made, read = own, set(entering)
        return [range(a, b) for a, b in zip(starts, [*starts[1:], len(self.copies)], strict=True)]


class _Find(NamedTuple):
    """`saving` is how many letters fewer the text would have with the word written once.

    It counts for less inside a residual connection, so that the whole block goes before its parts.
    """

    word: str
    saving: float
    paths: list[list[Node]]
    # How many of them directly follow another.
    links: int


class _Search:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._spines = Spines(nodes)
        self._text, self._free = self._spines.text, set(nodes)

    def __iter__(self) -> Iterator[list[set[Node]]]:
        """The copies of each repeat. The one that saves most takes its nodes first."""
        echoes = heapq.nlargest(_MOST_WORDS, periods.echoes(self._text), lambda echo: echo.length)
        yield from self._best_first((self._rotations(e), e.length + e.period) for e in echoes)
        # Branches side by side, such as a detector's heads, follow no copy of themselves.
        branches = Counter(path for path in self._text.split(GAP) if len(path) >= _SHORTEST_BRANCH)
        yield from self._best_first(((path,), 0) for path, _ in branches.most_common(_MOST_WORDS))

    def _best_first(self, seeds: Iterable[Seed]) -> Iterator[list[set[Node]]]:
        hopes: dict[tuple[str, ...], float] = {}
        for rotations, hope in seeds:
            exact = max(self._text.count(word) - 1 for word in rotations) * len(rotations[0])
            hopes[rotations] = max(hopes.get(rotations, 0), exact, hope)
        words = sorted(((h, rotations) for rotations, h in hopes.items() if h), reverse=True)
        heap = [(-hope, index) for index, (hope, _) in enumerate(words)]
        while heap:
            _, index = heapq.heappop(heap)
            best = max(map(self._find, reversed(words[index][1])), key=_merit)
            if len(best.paths) < 2 or best.saving <= 0:
                continue
            if heap and best.saving < -heap[0][0]:
                heapq.heappush(heap, (-best.saving, index))
                continue
            larger = self._around(best, (words[other][1] for _, other in heap))
            if larger and (copies := self._take(larger.paths)):
                heapq.heappush(heap, (-best.saving, index))
                yield copies
            elif copies := self._take(best.paths):
                yield copies

    def _around(self, find: _Find, others: Iterable[tuple[str, ...]]) -> _Find | None:
        """A row of larger blocks that each hold this one, as a decoder's layers do an encoder's."""
        covered, letters = {node for path in find.paths for node in path}, set(find.word)
        words = (word for rotations in others for word in reversed(rotations))
        likely = (w for w in words if 4 / 3 < len(w) / len(find.word) < 3 and letters <= set(w))
        rows = (
            larger
            for larger in map(self._find, dict.fromkeys(likely))
            if self._is_exact_row(larger)
            and any(len(covered.intersection(p)) / len(p) > 0.3 for p in larger.paths)
            and any(len(covered.intersection(p)) / len(p) < 0.85 for p in larger.paths)
        )
        return max(rows, key=_merit, default=None)

    def _is_exact_row(self, find: _Find) -> bool:
        spelt = {"".join(self._spines.letters[node] for node in path) for path in find.paths}
        return spelt == {find.word} and 0 < find.links == len(find.paths) - 1

    def _rotations(self, echo: Echo) -> tuple[str, ...]:
        """A block begins where least passes by, and so not inside a residual connection."""
        start, length, period = echo
        passing = {
            place: max(self._spines.bypasses[place], self._spines.bypasses[place + period])
            for place in range(start, start + min(length + 1, period))
        }
        fewest = min(passing.values())
        places = [place for place, count in passing.items() if count == fewest][:_MOST_PHASES]
        return tuple(self._text[place : place + period] for place in places)

    def _find(self, word: str) -> _Find:
        """Its occurrences, and beside those the stretches that differ from it a little."""
        text, reach = self._text, 2 * len(word)
        exact = periods.occurrences(text, word)
        spans: list[range] = []
        edits = 0
        for index, span in enumerate(exact):
            low, start, before = spans[-1].stop if spans else 0, span.start, []
            while start > low:
                near = periods.near_prefix(text[max(low, start - reach) : start][::-1], word[::-1])
                if near is None:
                    break
                before.append(range(start - near[0], start))
                start, edits = start - near[0], edits + near[1]
            spans += [*reversed(before), span]
            high, end = exact[index + 1].start if index + 1 < len(exact) else len(text), span.stop
            while end < high and (near := periods.near_prefix(text[end:high][:reach], word)):
                spans.append(range(end, end + near[0]))
                end, edits = end + near[0], edits + near[1]
        paths = [[n for n in self._spines.nodes[span.start : span.stop] if n] for span in spans]
        paths.sort(key=lambda path: path[-1]._key)
        links = sum(first.stop == second.start for first, second in pairwise(spans))
        passing = sum(self._spines.bypasses[span.start] for span in spans) / max(len(spans), 1)
        return _Find(word, ((len(paths) - 1) * len(word) - edits) / (1 + passing), paths, links)

    def _take(self, paths: list[list[Node]]) -> list[set[Node]]:
        """Each path with its nodes, less the copies that then turn out unlike the rest."""
        free = self._free.difference(*paths)
        cores, wholes = [], []
        for path in paths:
            cores.append(members.between(path, free))
            free -= cores[-1]
        for path, core in zip(paths, cores, strict=True):
            entries = self._spines.feeders[path[0]]
            wholes.append(members.with_private(core, path[-1], entries, free))
            free -= wholes[-1]
        census = list(map(self._census, wholes))
        usual = sorted(census, key=Counter.total)[(len(census) - 1) // 2]
        is_alike = partial(self._is_like, usual)
        # One copy may be the only reader of something large, which is then no part of it.
        choices = (next(filter(is_alike, pair), None) for pair in zip(wholes, cores, strict=True))
        copies = [copy for copy in choices if copy]
        if len(copies) < 2 or self._is_trifle(copies, usual.total()):
            return []
        letters = list(self._text)
        for copy in copies:
            self._free -= copy
            for node in copy & self._spines.places.keys():
                letters[self._spines.places[node]] = GAP
        self._text = "".join(letters)
        return copies

    def _is_trifle(self, copies: list[set[Node]], size: int) -> bool:
        if any(node._bodies or scopes.callee(node) for node in copies[0]):
            return False
        return size < 2 or size * len(copies) < min(8, len(self._spines.letters) / 10)

    def _census(self, nodes: Iterable[Node]) -> Counter[str]:
        return Counter(filter(None, map(self._spines.letters.get, nodes)))

    def _is_like(self, usual: Counter[str], nodes: set[Node]) -> bool:
        return members.likeness(usual, self._census(nodes)) >= _LEAST_LIKENESS


def _merit(find: _Find) -> tuple[float, ...]:
    """Of places to begin that are as good, the latest keeps an activation with what it follows."""
    if not find.paths:
        return (0,)
    first, last = find.paths[-1][0], find.paths[-1][-1]
    opens_well = constants.entry_of(first).kind is Kind.LINEAR
    return find.links, len(find.paths), find.saving, opens_well, last._op_type != "Cast"


def _noun(copy: Iterable[Node]) -> str:
    used = " ".join({node._op_type for node in copy})
    attends = "Attention" in used or ("Softmax" in used and ("MatMul" in used or "Einsum" in used))
    return "layer" if attends else "block"


def repeats_among(nodes: Iterable[Node]) -> list[Repeat]:
    """The repeats in these nodes of one model, the one that covers most first."""
    by_scope: dict[Graph, list[Node]] = {}
    for node in scopes.in_order(nodes):
        by_scope.setdefault(node._graph, []).append(node)
    with collector_paused():
        found = [
            tuple(tuple(scopes.in_order(copy)) for copy in copies)
            for scope, own in by_scope.items()
            if not scope._tangled
            for copies in _Search(own)
        ]
    found.sort(key=lambda copies: -sum(map(len, copies)))
    named, seen = [], Counter[str]()
    for copies in found:
        seen[noun := _noun(copies[0])] += 1
        named.append(Repeat(noun + str(seen[noun]) * (seen[noun] > 1), copies))
    return named


@reading.until_next_edit
def repeats(scope: Graph) -> list[Repeat]:
    """The repeats in a scope and in its bodies, the one that covers most nodes first."""
    return repeats_among(order.walk(scope))
