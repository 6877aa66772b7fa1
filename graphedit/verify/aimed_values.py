"""Values at which a change may show: rows of tables, flags, bounds, signs and magnitudes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import islice, product
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto

from graphedit.core.ir import constants, scopes
from graphedit.errors import listing
from graphedit.ops import Trait
from graphedit.runtime import sample_values
from graphedit.runtime.sampling import Plan, Sampler
from graphedit.storage import arrays
from graphedit.storage.arrays import Array
from graphedit.verify import bounds
from graphedit.verify.bounds import Bound
from graphedit.verify.closeness import Tolerance
from graphedit.verify.flow import is_linear
from graphedit.verify.local import Bench
from graphedit.verify.rows import changed_rows
from graphedit.verify.trials import Choice, Sort, Trial

if TYPE_CHECKING:
    from graphedit.tensor import Tensor
    from graphedit.verify.delta import Delta
    from graphedit.verify.pairing import Pair

_MOST_ROUNDS, _MOST_FLAGS, _MOST_BOUNDS = 8, 12, 8
# Another branch may want other sizes.
_MOST_PLANS = 24
# For an integer that may set a size, and for a float that is no extreme.
_MODEST = 256
_MOST_OVERRIDDEN = 64 << 20


class ValueAims:
    """`plan` has sizes that the reference takes. What the user has fed is never changed."""

    def __init__(self, pair: Pair, delta: Delta, sampler: Sampler, plan: Plan) -> None:
        self.pair, self.delta, self.sampler = pair, delta, sampler
        self.plan = replace(plan, seed=0)
        self.random = np.random.default_rng(5)
        self.plain = sampler.feeds(self.plan)
        drawn = {name: self.plain[name] for name in sampler.sampled}
        self.drawn = {k: v for k, v in drawn.items() if isinstance(v, np.ndarray) and v.size}
        self.floats = [k for k, v in self.drawn.items() if arrays.is_float(v.dtype)]
        self.integers = [k for k, v in self.drawn.items() if v.dtype.kind in "iu"]

    def choices(self, found: list[Bound], *, is_cheap: bool) -> Iterator[Choice]:
        yield from self._rows()
        yield from self._flags()
        yield from self._at_bounds(found)
        yield from ([trial] for trial in self._overridden())
        epsilons = bounds.tiny(bound.value for bound in found)
        if is_cheap or epsilons or not all(map(is_linear, self.delta.changed)):
            yield from ([trial] for trial in self._spreads(epsilons))
        yield from ([trial] for trial in self._masked())

    def _with(self, values: dict[str, Any], aim: str, sort: Sort = Sort.AIMED) -> Trial:
        with np.errstate(all="ignore"):
            typed = {k: np.asarray(v).astype(self.drawn[k].dtype) for k, v in values.items()}
        return Trial(self.plain | typed, sort, aim, self.plan)

    def _at_any_size(self, values: dict[str, Any], aim: str, batch: int = 0) -> Choice:
        """For single values, which may lead into another branch."""
        first = self._with(values, aim)
        own = {name: first.feeds[name] for name in values}
        plans = [self.plan, *islice(self.sampler.plans(), _MOST_PLANS * self._branches)]
        for plan in plans:
            feeds = self.sampler.feeds(sized := replace(plan, batch=batch or plan.batch))
            filled = {k: np.full_like(feeds[k], v.flat[0]) for k, v in own.items()}
            yield Trial(feeds | filled, Sort.AIMED, aim, sized)

    @property
    def _branches(self) -> bool:
        return any(scopes.is_op(node, "If") for node in self.delta.changed)

    def _filled(self, wanted: dict[str, list[Any]]) -> Iterator[dict[str, Array]]:
        """Values in which those wanted stand at random places, in as many rounds as that takes."""
        room = {name: max(1, self.drawn[name].size * 3 // 4) for name in wanted}
        rounds = max((math.ceil(len(wanted[name]) / room[name]) for name in wanted), default=0)
        for turn in range(min(rounds, _MOST_ROUNDS)):
            made = {}
            for name, values in wanted.items():
                flat = self.drawn[name].flatten()
                places = self.random.permutation(flat.size)[: room[name]]
                ours = np.roll(np.array(values).astype(flat.dtype), -turn * room[name])
                flat[places] = np.resize(ours, room[name])
                made[name] = flat.reshape(self.drawn[name].shape)
            yield made

    def _rows(self) -> Iterator[Choice]:
        """Random indices would hardly ever hit the one row of an embedding that changed."""
        bench, wanted = Bench(self.pair, self.delta, self.plain, Tolerance()), {}
        for name in self.integers:
            fed = self.sampler.own_input(name)
            if (valid := sample_values.index_range(fed)) is not None:
                is_shared = fed._graph is self.delta.old
                rows = changed_rows(bench, fed, self.drawn[name]) if is_shared else []
                rows += valid[-1], valid[0]
                wanted[name] = [row for row in dict.fromkeys(rows) if row in valid]
        for values in self._filled(wanted):
            yield [self._with(values, "indices of changed rows and of the last ones")]

    def _flags(self) -> Iterator[Choice]:
        flags = [name for name in self.drawn if self._is_flag(name)][:_MOST_FLAGS]
        settings: Iterable[tuple[bool, ...]] = product((False, True), repeat=len(flags))
        if len(flags) > 3:
            settings = (s for s in settings if min(sum(s), len(s) - sum(s)) <= 1)
        for setting in settings if flags else ():
            on = [name for name, is_on in zip(flags, setting, strict=True) if is_on]
            aim = f"only {listing(on)} true" if on else f"{listing(flags)} false"
            yield self._at_any_size(dict(zip(flags, setting, strict=True)), aim)

    def _is_flag(self, name: str) -> bool:
        def tests(tensor: Tensor) -> bool:
            casts = (node for node in tensor._uses if scopes.is_op(node, "Cast"))
            return any(constants.attribute(node, "to") == TensorProto.BOOL for node in casts)

        value = self.drawn[name]
        return value.size == 1 and (
            value.dtype.kind == "b" or any(map(tests, self.sampler.inputs[name]))
        )

    def _bit(self, name: str, bound: Bound) -> int:
        flow = self.delta.flow_of(bound.node)
        return sum(flow.bits.get(tensor, 0) for tensor in self.sampler.inputs[name])

    def _sets_sizes(self, name: str) -> bool:
        flow = self.delta.flows[0]
        return bool(flow.bits.get(self.sampler.own_input(name), 0) & flow.sizing)

    def _divides(self, name: str) -> bool:
        """A division of integers by 0 can end the process."""
        flow = self.delta.flows[0]
        return bool(flow.bits.get(self.sampler.own_input(name), 0) & flow.dividing)

    def _candidates(self, name: str, found: list[Bound]) -> list[int | float]:
        dtype, values = self.drawn[name].dtype, []
        for bound in found:
            flow = self.delta.flow_of(bound.node)
            in_function = scopes.is_function(scopes.root_of(bound.node._graph))
            if in_function or self._bit(name, bound) & flow.sources(bound.node._inputs):
                values += [bound.value] * constants.entry_of(bound.node).has(Trait.PIECEWISE)
        values = list(dict.fromkeys(values))[:_MOST_BOUNDS]
        near: list[int | float]
        if name in self.floats:
            values = [
                value for value in values if abs(value) < (1e4 if dtype.itemsize < 4 else 1e9)
            ]
            near = [*values, *(v + s * max(abs(v) / 8, 1e-3) for s in (1, -1) for v in values)]
        else:
            valid = sample_values.index_range(self.sampler.own_input(name))
            valid = valid or range(np.iinfo(dtype).min, np.iinfo(dtype).max)
            valid = range(2) if sample_values.is_mask(name) else valid
            near = [int(v) + step for step in (0, 1, -1) for v in values if abs(v) < 2**31 - 1]
            near = [number for number in near if number in valid]
        if self._sets_sizes(name):
            steering = {bound.value for bound in found if bound.steers}
            near = [number for number in near if abs(number) <= _MODEST or number in steering]
        return [n for n in dict.fromkeys(near) if n >= 1 or not self._divides(name)]

    def _at_bounds(self, found: list[Bound]) -> Iterator[Choice]:
        wanted = {k: v for k in (*self.floats, *self.integers) if (v := self._candidates(k, found))}
        for name in [name for name in wanted if self.drawn[name].size == 1]:
            for value in wanted.pop(name)[:_MOST_ROUNDS]:
                for batch in (0, 1)[: 1 + self._branches]:
                    yield self._at_any_size({name: value}, f"{name!r} at {value:g}", batch)
        is_modest = all(abs(n) <= _MODEST for k in wanted if k in self.floats for n in wanted[k])
        for values in self._filled(wanted):
            aim = "values at and around the bounds in the changed nodes"
            yield [self._with(values, aim, Sort.AIMED if is_modest else Sort.EXTREME)]

    def _spreads(self, epsilons: list[float]) -> Iterator[Trial]:
        def floats(change: Callable[[Array], Any], *, may_grow: bool = False) -> dict[str, Any]:
            names = [
                n for n in self.floats if not sample_values.is_mask(n) and not self._divides(n)
            ]
            names = [name for name in names if not (may_grow and self._sets_sizes(name))]
            return {name: change(self.drawn[name]) for name in names}

        def scaled(factor: float) -> dict[str, Any]:
            def change(array: Array) -> Any:  # 16 bits leave little room.
                kept = factor if array.itemsize > 2 else min(max(factor, 1e-2), 16)
                return array.astype(np.float64) * kept

            return floats(change, may_grow=factor > 1)

        def whole(name: str) -> Any:
            return self.random.integers(
                -300 * (self.drawn[name].dtype.kind == "i"), 300, self.drawn[name].shape
            )

        made = [
            (
                floats(self._on_grid),
                "zeros, ties and halves",
                Sort.AIMED,
            ),
            (floats(lambda a: -np.abs(a)), "negative values only", Sort.AIMED),
            (floats(np.abs), "positive values only", Sort.AIMED),
        ]
        roots = [math.sqrt(epsilon) for epsilon in epsilons if epsilon < 1e-7][:2]
        for factor in (100, 1e-3, *roots):
            made.append(
                (
                    scaled(factor),
                    f"values of about {factor:.0e}".replace("1e+02", "100"),
                    Sort.EXTREME,
                )
            )
        made.append(
            (
                {name: whole(name) for name in self._free_integers()},
                "integers up to 300",
                Sort.EXTREME,
            )
        )
        return (self._with(*each) for each in made if each[0])

    def _on_grid(self, array: Array) -> Array:
        halves = np.round(array.astype(np.float64).reshape(-1) * 2) / 2 + 0  # The sum ends -0.
        halves[self.random.integers(halves.size)] = 0
        return halves.reshape(array.shape)

    def _free_integers(self) -> list[str]:
        """Those that are data, and no indices, counts or masks."""
        return [
            name
            for name in self.integers
            if self.drawn[name].size > 1 and self.drawn[name].itemsize > 1
            if not (sample_values.is_mask(name) or self._sets_sizes(name) or self._divides(name))
            if sample_values.index_range(self.sampler.own_input(name)) is None
        ]

    def _masked(self) -> Iterator[Trial]:
        masks = {}
        for name, value in self.drawn.items():
            if value.size > 1 and (sample_values.is_mask(name) or value.dtype.kind == "b"):
                masks[name] = value.copy()
                masks[name][-1] = 0
        if masks:
            yield self._with(masks, "a row that is masked throughout", Sort.MASKED)

    def _overridden(self) -> Iterator[Trial]:
        """Other values for the initializers that a caller may feed to either model."""
        old, new = (
            {t._name: t for t, _ in graph._inputs if t._alive and constants.is_overridable(t)}
            for graph in (self.delta.old, self.delta.new)
        )
        names = [name for name in old if name in new and name not in self.plain]
        names.sort(key=lambda name: all(map(self.delta.kept.has, old[name]._uses)))
        values, room = {}, _MOST_OVERRIDDEN
        for name in names:
            held = constants.held(old[name])
            if held is not None and (room := room - arrays.byte_size(held)) >= 0:
                values[name] = self._other_than(constants.value(old[name]))
        values = {name: value for name, value in values.items() if value is not None}
        if values:
            aim = f"other values fed for {listing(values, 3)}"
            yield Trial(values | self.plain, Sort.AIMED, aim, self.plan)

    def _other_than(self, default: Array) -> Array | None:
        """Signs are kept, since it may be a variance. Integers are left: they may be a shape."""
        if default.dtype.kind == "b":
            return np.asarray(~default)
        if not arrays.is_float(default.dtype):
            return None
        factors = self.random.uniform(0.6, 0.9, default.shape)
        return np.asarray(np.where(default == 0, factors / 8, default * factors)).astype(
            default.dtype
        )
