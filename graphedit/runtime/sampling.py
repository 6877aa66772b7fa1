"""Making up inputs for one model, or for two that are to be compared."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit import limits
from graphedit.core.infer import declarations
from graphedit.core.ir import constants
from graphedit.core.mutate import resizing
from graphedit.errors import EditError, RunError, suggestion
from graphedit.ops import facts
from graphedit.ops.facts import Fact
from graphedit.ops.typed_sizes import whole_number
from graphedit.runtime import footprint, sample_values, sizes
from graphedit.storage import arrays
from graphedit.symbolic import Expr, Size, symbol
from graphedit.symbolic.solve import Solver

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.symbolic.conditions import Condition
    from graphedit.symbolic.expression import Atom
    from graphedit.tensor import Tensor

Feeds = Mapping[str, Any]
Dims = Mapping[str, int | Sequence[int]]
_MOST_GUESSED_ELEMENTS = 2**24
_LARGEST_GUESSED_TENSOR = 1 << 30


@dataclass(frozen=True)
class Plan:
    """Sizes for the free axes, and a kind of values."""

    batch: int
    size: int
    # Added for each further symbol, so that a swap of two axes shows.
    step: int = 0
    seed: int = 0
    values: sample_values.Spread = "plain"
    # Whether the sizes are moved to what the nodes are likely to need, and not only certain to.
    takes_hints: bool = True
    # Symbols that get just these sizes, to which the others are fitted.
    pinned: tuple[tuple[Atom, int], ...] = ()


# Small first. The larger ones suit models with strides, windows and frames.
_SIZES = (32, 48, 64, 96, 224, 256, 512, 576, 1024, 16000)
_LADDER = [
    Plan(2, 5, 2),
    Plan(3, 8, 3),
    Plan(2, 4),
    *(Plan(2 + index % 2, size) for index, size in enumerate(_SIZES)),
    Plan(1, 5, 2),
    Plan(1, 8),
    *(Plan(1, size) for size in _SIZES),
    Plan(2, 1),
    Plan(1, 1),
]


def fed_inputs(graph: Graph) -> list[Tensor]:
    return [
        port.tensor for port in graph._inputs if port.tensor._weight is None and port.tensor._alive
    ]


class Sampler:
    """`inputs` has, for each name, the input that it stands for in each model.

    Sizes suit what `model` needs, so that an edit cannot narrow the sizes that it is tried at.
    """

    def __init__(
        self, model: Graph, inputs: Mapping[str, Sequence[Tensor]], feeds: Feeds, dims: Dims | None
    ) -> None:
        self.model, self.inputs = model, inputs
        self.types = {name: _agreed(tensors) for name, tensors in inputs.items()}
        self.given = {name: self._conformed(name, value) for name, value in feeds.items()}
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.sizes: dict[Atom, int] = {}
        self._read_dims(dims or {})
        for name, tensors in inputs.items():
            known: Sequence[object] | None = self.shapes.get(name, self.types[name].dims)
            known = (
                np.shape(self.given[name])
                if name in self.given and self.types[name].elem
                else known
            )
            for tensor in tensors:
                own = declarations.shown(tensor).dims
                for dim, size in zip(own or (), known or (), strict=False):
                    if isinstance(dim, Expr) and isinstance(size, int):
                        self.sizes.setdefault(dim.leaves[0], size)
        self._typed = [(t, self.types[name]) for name, ts in inputs.items() for t in ts]
        models = dict.fromkeys(tensor._graph for tensor, _ in self._typed)
        self._assumed = [c for graph in models for c in sizes.assumed(graph, self._typed)]
        self._solvers: dict[object, Solver] = {}
        self._added: dict[Graph, list[Condition]] = {}
        for relation in self._assumed if dims else ():
            if relation.fails_at(self.sizes):
                raise RunError(
                    f"dims={dict(dims or {})} breaks the assumption {resizing.describe(relation)}. "
                    "Give sizes that fit it."
                )

    @classmethod
    def of(cls, graph: Graph, feeds: Feeds | None, dims: Dims | None) -> Sampler:
        require_inputs(feeds or {}, [graph])
        inputs = {tensor._name: [tensor] for tensor in fed_inputs(graph)}
        inputs |= {t._name: [t] for t, _ in graph._inputs if t._name in (feeds or {})}
        return cls(graph, inputs, feeds or {}, dims)

    def _conformed(self, name: str, value: Any) -> Any:
        dtype = arrays.numpy_dtype(self.types[name].elem) if name in self.types else None
        if dtype is None:
            return value
        try:
            array = np.asarray(value)
            return (
                array
                if array.dtype == dtype
                else constants.converted(array, dtype, f"input {name!r}")
            )
        except (EditError, ValueError) as error:
            raise RunError(f"The feed for {name!r} cannot be used: {error}") from None

    def _read_dims(self, dims: Dims) -> None:
        if not isinstance(dims, Mapping):
            raise RunError(f"dims is a dict such as {{'batch': 2}}, not a {type(dims).__name__}.")
        declared = [declarations.shown(t).shape or () for ts in self.inputs.values() for t in ts]
        symbols = dict.fromkeys(dim for shape in declared for dim in shape if isinstance(dim, str))
        for key, value in dims.items():
            is_size = key in symbols if isinstance(value, str) else not np.iterable(value)
            if key not in (symbols if is_size else self.inputs):
                is_size |= isinstance(value, str) and whole_number(value) is not None
                known, kind = (symbols, "symbol") if is_size else (self.inputs, "input")
                raise RunError(f"The model has no {kind} {key!r}.{suggestion(key, known)}")
            typed: Any = [value] if is_size or isinstance(value, str) else value
            sizes = tuple(n for n in map(whole_number, typed) if n is not None and n >= 0)
            if len(sizes) != len(typed):
                form = "0 or more, in plain digits" if is_size else "a list of whole numbers"
                raise RunError(f"{value!r:.80} cannot be the size of {key!r}: give {form}.")
            if is_size:
                self.sizes[symbol(key).leaves[0]] = sizes[0]
            elif facts.conflict(self.types[key], Fact(dims=sizes)):
                raise RunError(
                    f"Input {key!r} is {facts.describe(self.types[key])}, not {list(sizes)}."
                )
            else:
                self.shapes[key] = sizes

    @property
    def sampled(self) -> list[str]:
        return [name for name in self.inputs if name not in self.given]

    def plans(self) -> Iterator[Plan]:
        """Plans that give different shapes, the likeliest first."""
        known = [np.shape(v) for v in self.given.values() if isinstance(v, np.ndarray)]
        batches = [shape[0] for shape in (*known, *self.shapes.values()) if shape][:1]
        seen: set[object] = set()
        ladder = [replace(p, batch=batch) for batch in batches for p in _LADDER] + _LADDER
        for plan in (*ladder, *(replace(p, takes_hints=False) for p in ladder)):
            shapes = tuple(self.shapes_of(plan).values())
            if shapes not in seen and (not seen or self._is_modest(plan)):
                seen.add(shapes)
                yield plan

    def _is_modest(self, plan: Plan) -> bool:
        """A modest input may still be squared inside, as a sequence is by attention."""
        shapes = self.shapes_of(plan)
        if sum(map(math.prod, shapes.values())) > _MOST_GUESSED_ELEMENTS:
            return False
        inner = footprint.computed_types(self.model) if plan.size > _SIZES[0] else ()
        sized = footprint.Footprint(self.model, shapes)
        return all((sized.bytes(fact) or 0) <= _LARGEST_GUESSED_TENSOR for fact in inner)

    def _wishes(self, plan: Plan) -> dict[Atom, int]:
        """The plan's size for each symbol that is still open."""
        wishes: dict[Atom, int] = {}
        others = 0
        for name in self.sampled:
            dims = facts.innermost(self.types[name]).dims or ()
            free = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
            for axis, dim in enumerate(dims):
                leaf = dim.leaves[0] if isinstance(dim, Expr) else None
                if leaf is not None and leaf not in self.sizes and leaf not in wishes:
                    # A recurrent state has the batch second, as in [layers, ?, hidden].
                    is_state = free == [1] and len(dims) > 2 and not facts.is_known(dim)
                    is_batch = axis == 0 or is_state
                    wishes[leaf] = plan.batch if is_batch else plan.size + plan.step * others
                    others += not is_batch
        return wishes

    @cached_property
    def _conditions(self) -> list[Condition]:
        """Those on the open symbols. A model whose sizes are all fixed is not inferred for them."""
        found, open_symbols = [], self._wishes(_LADDER[0])
        for condition in (*self._assumed, *sizes.implied(self.model, self._typed)):
            with suppress(ArithmeticError):
                found.append(condition.at(self.sizes))
        return [c for c in found if c.leaves and all(leaf in open_symbols for leaf in c.leaves)]

    def _solver(self, plan: Plan) -> Solver:
        key = plan.takes_hints, plan.pinned
        if key not in self._solvers:
            found = []
            for condition in self._conditions:
                with suppress(ArithmeticError):
                    is_heeded = plan.takes_hints or condition.is_certain
                    found += [condition.at(dict(plan.pinned))] * is_heeded
            self._solvers[key] = Solver(found)
        return self._solvers[key]

    def open_sizes(self, plan: Plan) -> dict[Atom, int]:
        """The size of each symbol that neither a feed nor `dims` has fixed."""
        wishes = self._wishes(plan)
        return (wishes and self._solver(plan).sizes(wishes)) | dict(plan.pinned)

    def suits(self, plan: Plan) -> bool:
        """Whether its sizes meet the conditions that it heeds."""
        heeded = [c for c in self._conditions if plan.takes_hints or c.is_certain]
        if any(condition.fails_at(dict(plan.pinned)) for condition in heeded):
            return False
        chosen = self.open_sizes(plan)
        return not any(condition.fails_at(chosen) for condition in heeded)

    def exceeds(self, chosen: Mapping[Atom, int]) -> bool:
        """Whether these sizes break a bound of `model`, whatever the other symbols are."""
        return any(c.relation == "<=" and c.fails_at(chosen) for c in self._conditions)

    def narrows(self, other: Graph, plan: Plan) -> bool:
        """Whether these sizes break a condition that `other` has and `model` has not."""
        if other not in self._added:
            own = set(sizes.implied(self.model, self._typed))
            self._added[other] = [c for c in sizes.implied(other, self._typed) if c not in own]
        chosen = self.sizes | self.open_sizes(plan)
        return any(condition.fails_at(chosen) for condition in self._added[other])

    def own_input(self, name: str) -> Tensor:
        """As `model` has it, so that an edit cannot narrow the values either."""
        return min(self.inputs[name], key=lambda tensor: tensor._graph is not self.model)

    def shapes_of(self, plan: Plan) -> dict[str, tuple[int, ...]]:
        """Those of the sampled inputs."""
        chosen = self.sizes | self.open_sizes(plan)

        def size(axis: int, dim: Size | None) -> int:
            if dim is None:  # Only the items of a sequence have sizes without even a label.
                return plan.size if axis else plan.batch
            return dim if isinstance(dim, int) else chosen[dim.leaves[0]]

        shapes = {}
        for name in self.sampled:
            dims = facts.innermost(self.types[name]).dims
            made = tuple(starmap(size, enumerate((None, None) if dims is None else dims)))
            shapes[name] = self.shapes.get(name, made)
        return shapes

    def feeds(self, plan: Plan) -> dict[str, Any]:
        random = np.random.default_rng(plan.seed)
        made = {}
        for name, shape in self.shapes_of(plan).items():
            declared = self.types[name]
            dtype = arrays.numpy_dtype(facts.innermost(declared).elem)
            if dtype is None:
                raise RunError(
                    f"Cannot sample {name!r}, of type {facts.describe(declared)}. Feed it."
                )
            if math.prod(shape) * dtype.itemsize > limits.GENERATED_BYTES:
                raise RunError(
                    f"A sample of {name!r}, {list(shape)}, is past the limit of 2 GiB. Feed it."
                )
            tensor = self.own_input(name)
            drawn = sample_values.draw(tensor, dtype, shape, plan.values, plan.seed, random)
            array = np.asarray(drawn).astype(dtype)
            made[name] = (
                [array, array.copy()] if facts.describe(declared).count("sequence(") else array
            )
        return {
            name: self.given[name] if name in self.given else made[name] for name in self.inputs
        } | self.given


def _agreed(tensors: Sequence[Tensor]) -> Fact:
    return reduce(facts.with_hint, map(declarations.shown, tensors))


def require_inputs(feeds: Feeds, graphs: Sequence[Graph]) -> None:
    if not isinstance(feeds, Mapping):
        raise RunError(
            f"Feeds are a dict from input names to arrays, not a {type(feeds).__name__}."
        )
    names = dict.fromkeys(port.tensor._name for graph in graphs for port in graph._inputs)
    for name in feeds:
        if name not in names:
            raise RunError(f"The model has no input {name!r} to feed.{suggestion(name, names)}")


def no_sample_runs(sampler: Sampler, error: RunError) -> RunError:
    if not sampler.sampled:
        return error
    wanted = ", ".join(f"{name}: {facts.describe(sampler.types[name])}" for name in sampler.sampled)
    return RunError(f"No sampled input runs. Pass feeds that suit the model ({wanted}). {error}")
