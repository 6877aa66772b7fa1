"""Folding several nodes at once, where each alone would make the file grow."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.ir import reading, scopes, weight_counts
from graphedit.core.mutate import wiring
from graphedit.ops.facts import MOST_VALUES
from graphedit.passes.cleanup.constants import storing
from graphedit.passes.cleanup.constants.computing import Computation, is_ready, static_type

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# Their results are never many times larger than their inputs, so can be computed unmeasured.
_BOUNDED = {"Cast", "Compress", "Flatten", "Identity", "NonZero", "Reshape", "Shape", "Size"}
_BOUNDED |= {"SequenceAt", "SequenceConstruct", "SequenceLength", "SplitToSequence"}
_BOUNDED |= {"ConcatFromSequence", "Slice", "Squeeze", "Transpose", "Unique", "Unsqueeze"}
# How far back from one node it is worth looking for what would go with it.
_LONGEST_CHAIN = 64
# Folds that add a few bytes may together add this share of the weights, and so may larger ones.
_SHARE, _FEW_BYTES = 0.004, 256


class _Fold(NamedTuple):
    results: list[Tensor]
    freed: int
    growth: float


class Chains:
    """All that follows from constants, from some nodes on that could not be folded singly."""

    def __init__(self, starts: Collection[Node], values: dict[Tensor, Any]) -> None:
        """`values` has the outputs of those that read only a shape."""
        self.values, self.given = values, {tensor.producer for tensor in values}
        self.nodes: set[Node] = set()
        pending = [node for node in starts if not reading.is_removed(node)]
        while pending:
            node = pending.pop()
            if node in self.nodes or not (node in self.given or is_ready(node, self.nodes)):
                continue
            outputs = scopes.present(node.outputs)
            if node.op_type in _BOUNDED or all(map(static_type, outputs)):
                self.nodes.add(node)
                pending += (reader for tensor in outputs for reader in tensor.consumers)

    def _cost(self, tensor: Tensor, *, tightly: bool = True) -> float:
        """Until its value is known, the least that it may take."""
        assert tensor.producer is not None
        if not storing.can_hold_results(tensor.producer) or tensor.dtype is None:
            return math.inf
        if tensor in self.values:
            value = self.values[tensor]
            is_array = isinstance(value, np.ndarray)
            return storing.stored_bytes(tensor, value, tightly=tightly) if is_array else math.inf
        sizes, size = static_type(tensor) or ([], 0)
        if tensor.dtype.kind == "i" and math.prod(sizes) <= MOST_VALUES:
            size = math.prod(sizes)
        return storing.frame_bytes(tensor, sizes) + size

    def _fold_of(self, nodes: Collection[Node], reach: int = 0) -> _Fold:
        """With `reach`, so many of the nodes before them go too, if nothing else needs them."""
        going, pending, lost, freed = set(nodes), list(nodes), Counter["Tensor"](), 0

        def is_unused(tensor: Tensor) -> bool:
            return lost[tensor] == len(reading.uses(tensor)) and not storing.is_pinned(tensor)

        while pending:
            freed += storing.node_bytes(node := pending.pop())
            for tensor in set(scopes.present(node.inputs)):
                lost[tensor] += 1
                if not is_unused(tensor):
                    continue
                if tensor.is_constant:
                    freed += storing.constant_bytes(tensor)
                elif reach and (maker := tensor.producer) in self.nodes and maker not in going:
                    assert maker is not None
                    if all(map(is_unused, scopes.present(maker.outputs))):
                        reach -= 1
                        going.add(maker)
                        pending.append(maker)
        results = [t for node in nodes for t in scopes.present(node.outputs) if not is_unused(t)]
        return _Fold(results, freed, sum(map(self._cost, results)) - freed)

    def _groups(self) -> Iterator[list[Node]]:
        """The nodes that hang together, through each other or through a large constant."""
        left, seen = set(self.nodes), set["Tensor"]()
        for first in scopes.in_order(left):
            group = [first] if first in left else []
            left.discard(first)
            for node in group:
                for tensor in {*scopes.present([*node.inputs, *node.outputs])} - seen:
                    seen.add(tensor)
                    if tensor.producer in self.nodes or weight_counts.weight_bytes(tensor) > 64:
                        near = left.intersection([tensor.producer, *reading.uses(tensor)])
                        left -= near
                        group += near
            if group:
                yield scopes.in_order(group)

    def _options(self, group: list[Node]) -> Iterator[_Fold]:
        """Each node with what only it needs, the last first; then all the readers of a tensor."""
        for node in reversed(group):
            yield self._fold_of([node], _LONGEST_CHAIN)
        for tensor in dict.fromkeys(t for node in group for t in scopes.present(node.inputs)):
            readers = reading.uses(tensor)
            if len(readers) > 1 and self.nodes.issuperset(readers):
                yield self._fold_of(scopes.in_order(readers), _LONGEST_CHAIN)

    def _free_folds(self) -> list[_Fold]:
        """No two of them count on the same node or constant to go, for the same readers."""
        chosen = []
        for group in self._groups():
            if (whole := self._fold_of(group)).growth <= 0:
                chosen.append(whole)
                continue
            taken: set[Node] = set()
            for fold in self._options(group) if len(group) > 1 else ():
                makers = {t.producer for t in fold.results if t.producer}
                if fold.growth <= 0 and makers.isdisjoint(taken):
                    chosen.append(fold)
                    taken |= self._ancestry(makers, taken)
        return chosen

    def _affordable_folds(self, room: float) -> list[_Fold]:
        """Of each class all or none. A choice among them would leave the rest to a second run."""
        folds = [self._fold_of(group) for group in self._groups()]
        slight = [fold for fold in folds if fold.growth <= min(room, _FEW_BYTES)]
        larger = [fold for fold in folds if _FEW_BYTES < fold.growth <= room]
        classes = (found for found in (slight, larger) if sum(f.growth for f in found) <= room)
        return [fold for found in classes for fold in found]

    def _ancestry(self, nodes: Collection[Any], known: Collection[Node] = ()) -> set[Node]:
        found, pending = set(nodes), list(nodes)
        while pending:
            node = pending.pop()
            for tensor in () if node in self.given else scopes.present(node.inputs):
                maker = tensor.producer
                if maker in self.nodes and maker not in found and maker not in known:
                    found.add(maker)
                    pending.append(maker)
        return found

    def _compute(self, wanted: set[Tensor]) -> None:
        nodes = self._ancestry({tensor.producer for tensor in wanted}) - self.given
        failed = Computation(scopes.in_order(nodes), {*wanted, *self.values}, self.values).failed
        pending = list(failed)
        while pending:
            if (node := pending.pop()) in self.nodes:
                self.nodes.remove(node)
                pending += (n for t in scopes.present(node.outputs) for n in reading.uses(t))

    def fold(self, graph: Graph, *, may_grow: bool) -> None:
        """With `may_grow`, and only if no other fold is left, the file may grow a little."""
        wiring.drop_if_dead(self.nodes)  # They would count as freed, and yet stay.
        self.nodes = {node for node in self.nodes if not reading.is_removed(node)}
        room = None
        while self.nodes:
            folds = self._free_folds()
            if not folds and may_grow:
                room = _SHARE * weight_counts.bytes_in(graph) if room is None else room
                folds = self._affordable_folds(room)
            # Values can take more room than was hoped, or be out of reach. Then we choose again.
            if wanted := {t for fold in folds for t in fold.results if t not in self.values}:
                self._compute(wanted)
            else:
                self._store(folds)
                return

    def _store(self, folds: list[_Fold]) -> None:
        is_tight: dict[Node, bool] = {}
        for fold in folds:
            tightly = sum(self._cost(t, tightly=False) for t in fold.results) > fold.freed
            is_tight |= {t.producer: tightly for t in fold.results if t.producer}
        # The last go first, so that no value is stored for a reader that is about to go.
        for node in reversed(scopes.in_order(is_tight)):
            if not reading.is_removed(node):
                makers = [t.producer for t in scopes.present(node.inputs)]
                storing.store(
                    node, list(map(self.values.get, node.outputs)), tightly=is_tight[node]
                )
                wiring.drop_if_dead(makers, upstream=True)
