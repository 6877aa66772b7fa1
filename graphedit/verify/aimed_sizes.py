"""Sizes at which a change may show: 1, an empty cache, and lengths up to the reference's limit."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.ops import Kind, Trait
from graphedit.runtime import footprint, sample_values
from graphedit.runtime.footprint import Footprint
from graphedit.runtime.sampling import Plan, Sampler
from graphedit.symbolic import Expr
from graphedit.verify.trials import Choice, Sort, Trial

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.symbolic.expression import Atom
    from graphedit.verify.bounds import Bound
    from graphedit.verify.delta import Delta
    from graphedit.verify.pairing import Pair

# Odd, and past the usual sizes of windows and blocks.
_LONG, _VERY_LONG, _LONGEST = 67, 1031, 1 << 20
_MOST_SYMBOLS, _MOST_LENGTHS, _ROOMY = 4, 6, 256
# Bytes that all of a run's tensors may add up to: in any case, for one longer run, and at most.
_CHEAP, _MODEST, _MOST = 16 << 20, 512 << 20, 8 << 30
_LARGEST_TENSOR = 256 << 20


class SizeAims:
    """`plan` has sizes that the reference takes."""

    def __init__(self, pair: Pair, delta: Delta, sampler: Sampler, plan: Plan) -> None:
        self.pair, self.delta, self.sampler = pair, delta, sampler
        self.plan = replace(plan, seed=0)
        self.sizes = sampler.open_sizes(plan)
        unbatched = sampler.open_sizes(replace(plan, batch=plan.batch + 1, takes_hints=False))
        plain = sampler.open_sizes(replace(plan, takes_hints=False))
        self.batches = [leaf for leaf in self.sizes if unbatched[leaf] != plain[leaf]]
        self.lengths = [leaf for leaf in self.sizes if leaf not in self.batches]
        # Lengths that bear on the change, and that would take too much memory.
        self.out_of_reach: list[int] = []

    def choices(self, bounds: list[Bound]) -> Iterator[Choice]:
        if not self.sizes:
            return
        seen = {self._shapes(self.plan)}
        for plans in self._plans(bounds):
            fresh = [plan for plan in plans if self._shapes(plan) not in seen]
            seen.update(map(self._shapes, fresh[:1]))
            yield (Trial(self.sampler.feeds(plan), Sort.AIMED, plan=plan) for plan in fresh)

    def _shapes(self, plan: Plan) -> tuple[tuple[int, ...], ...]:
        return tuple(self.sampler.shapes_of(plan).values())

    def _pinned(self, sizes: Mapping[Atom, int]) -> Plan:
        return replace(self.plan, pinned=tuple(sizes.items()))

    def _plans(self, bounds: list[Bound]) -> Iterator[list[Plan]]:
        symbols = [*self.batches[:1], *self.lengths, *self.batches[1:]][:_MOST_SYMBOLS]
        small = [dict.fromkeys(self.sizes, 1), *({leaf: 1} for leaf in symbols)]
        small += [dict.fromkeys(self.batches, 1)] * (len(self.batches) > 1)
        small += [dict.fromkeys(caches, 0)] if (caches := self._caches()) else []
        for sizes in small:
            yield [
                plan for plan in [replace(self._pinned(sizes), seed=4)] if self._is_allowed(plan)
            ]
        yield self._longer()
        wanted = self._wanted_lengths(bounds)
        # The first axis too, since some models have the sequence there.
        for leaf in (*self.lengths[:_MOST_SYMBOLS], *self.batches[:1]):
            yield from self._stretched(leaf, wanted)

    def _is_allowed(self, plan: Plan) -> bool:
        """A hint may fail at size 1, where axes broadcast."""
        return self.sampler.suits(plan) or self.sampler.suits(replace(plan, takes_hints=False))

    def _caches(self) -> list[Atom]:
        """The symbols of axes to which the reference appends."""
        found = []
        for name in self.sampler.sampled:
            tensor, dims = self.sampler.own_input(name), self.sampler.types[name].dims or ()
            for node in tensor._uses:
                if scopes.is_op(node, "Concat") and node._inputs[0] is tensor:
                    axis = constants.attribute(node, "axis")
                    size = dims[axis] if isinstance(axis, int) and abs(axis) < len(dims) else 0
                    found += [size.atom] if isinstance(size, Expr) else []
        return [leaf for leaf in dict.fromkeys(found) if leaf in self.lengths]

    def _longer(self) -> list[Plan]:
        if not self.lengths:
            plans = [replace(self.plan, batch=size) for size in (_LONG, 7)]
            return [plan for plan in plans if self.cost(plan) <= _CHEAP]
        least = max(_LONG, self.plan.size + 1)
        later = (plan for plan in self.sampler.plans() if plan.size >= least)
        plans = [Plan(1, least, 2), Plan(self.plan.batch, least), *islice(later, 2)]
        return [plan for plan in plans if self.cost(plan) <= _MODEST]

    def _at(self, leaf: Atom, size: int) -> Plan:
        return replace(self._pinned({leaf: size}), batch=1)

    def _limit(self, leaf: Atom) -> int | None:
        """The most that the reference's conditions allow, if they end somewhere."""
        low, high = self.sizes[leaf], _LONGEST
        if not self.sampler.exceeds({leaf: high}):
            return None
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self.sampler.exceeds({leaf: middle}) else (middle, high)
        return low

    def _stretched(self, leaf: Atom, wanted: list[int]) -> Iterator[list[Plan]]:
        limit = self._limit(leaf)
        furthest = self._at(leaf, limit or _VERY_LONG)
        needed = list(dict.fromkeys(min(size, limit or size) for size in wanted))
        if limit and self.sampler.narrows(self.pair.graph, furthest):
            needed.insert(0, limit)
        elif not limit:
            needed += islice(self._narrowed_at(leaf), 1)
        for size in needed[:_MOST_LENGTHS]:
            plans = [self._at(leaf, size), self._pinned({leaf: size})]
            room = _MOST if limit or leaf in self.lengths or not self.lengths else _MODEST
            self.out_of_reach += [size] * (room == _MOST < self.cost(plans[0]))
            yield [plan for plan in plans if self.cost(plan) <= room]
        yield [furthest] * (self.cost(furthest) <= _CHEAP and not self._has_open_loop)

    @cached_property
    def _has_open_loop(self) -> bool:
        """Whether a Loop makes a tensor that may grow with any power of a length."""
        loops = self.pair.reference.find("Loop")
        made = (inference.fact(t) for node in loops for t in scopes.present(node._outputs))
        return any(not fact.is_complete for fact in made)

    def _narrowed_at(self, leaf: Atom) -> Iterator[int]:
        """Sizes that the edited model rules out, and the reference does not."""
        if self.sampler.narrows(self.pair.graph, self._at(leaf, _LONGEST)):
            sizes = ((1 << power) + 1 for power in range(6, _LONGEST.bit_length()))
            yield from (
                n for n in sizes if self.sampler.narrows(self.pair.graph, self._at(leaf, n))
            )

    def _wanted_lengths(self, bounds: list[Bound]) -> list[int]:
        """Those that reach the changed rows of a table of positions, and each side of a bound."""
        found: list[int] = []
        for old, _, slot, contrast in self.delta.retuned:
            is_table = constants.entry_of(old).kind is Kind.MOVEMENT and slot == 0
            if is_table and old not in self._fed_lookups and (shape := contrast.shapes[0]):
                # A table such as [1, 512, 64] has its positions further back.
                has_rows = contrast.rows and shape[0] > 1
                found += (max(contrast.rows) + 1, shape[0]) if has_rows else sorted(shape)[::-1][:2]
        for value, node, _ in bounds:
            if isinstance(value, int) and 1 < abs(value) < _LONGEST and self._bounds_a_size(node):
                found += abs(value) + 1, abs(value)
        return [size for size in dict.fromkeys(found) if size > 1]

    @cached_property
    def _fed_lookups(self) -> set[Node]:
        inputs = map(self.sampler.own_input, self.sampler.inputs)
        return {lookup.node for tensor in inputs for lookup in sample_values.lookups(tensor)}

    def _bounds_a_size(self, node: Node) -> bool:
        read = scopes.present(node._inputs)
        if scopes.is_op(node, "Slice"):
            data, result = (
                inference.fact(t).dims or (None,) for t in (read[0], *scopes.present(node._outputs))
            )
            return any(
                a is None or (a != b and not isinstance(a, int))
                for a, b in zip(data, result, strict=False)
            )
        if scopes.is_op(node, "Where", "Cast"):  # They pass their numbers on.
            return False
        counts = any(scopes.is_op(tensor._producer, "CumSum") for tensor in read)
        follows_sizes = counts or not self.delta.flow_of(node).sources(read)
        return follows_sizes and constants.entry_of(node).has(Trait.PIECEWISE)

    @cached_property
    def _types(self) -> footprint.Types:
        return footprint.computed_types(self.pair.reference)

    def cost(self, plan: Plan) -> float:
        """The bytes of all tensors of a run. One of unknown size counts as the largest."""
        shapes = self.sampler.shapes_of(plan)
        given = self.pair.for_reference(footprint.shapes_of(self.sampler.given) | shapes)
        sized = Footprint(self.pair.reference, given)
        sizes = [(sized.bytes(fact), count) for fact, count in self._types.items()]
        largest = max(
            [0, *(8 * math.prod(s) for s in shapes.values()), *(n or 0 for n, _ in sizes)]
        )
        total = sum((largest if size is None else size) * count for size, count in sizes)
        return total if largest <= _LARGEST_TENSOR else math.inf

    def roomier(self, first: Plan, second: Plan) -> Plan:
        """The second if it has more values to aim with, and the first has few."""
        counts = [sum(map(math.prod, self._shapes(plan))) for plan in (first, second)]
        is_better = counts[0] < min(counts[1], _ROOMY) and self.cost(second) <= _CHEAP
        return second if is_better and not second.pinned else first

    @property
    def is_cheap(self) -> bool:
        return self.cost(self.plan) <= _CHEAP
