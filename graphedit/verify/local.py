"""Running the nodes around one change alone, on values that no input is likely to bring there."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.errors import GraphEditError
from graphedit.ops import Kind, Trait
from graphedit.runtime import parts, sample_values
from graphedit.runtime.footprint import Footprint, shapes_of
from graphedit.runtime.parts import Values
from graphedit.storage import arrays
from graphedit.verify import bounds, operands
from graphedit.verify.closeness import Deviation, Tolerance, default_rtol, deviation
from graphedit.verify.delta import source
from graphedit.verify.flow import is_linear, may_grow

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.runtime.sampling import Feeds
    from graphedit.tensor import Tensor
    from graphedit.verify.delta import Both, Delta
    from graphedit.verify.pairing import Pair


_MOST_NODES = 96
_MOST_BYTES = 64 << 20
# Fewer values than this share may differ because a rounding fell the other way.
_FLIPS = 0.01


class Region(NamedTuple):
    """Each field has the reference's side, then the edited model's."""

    exits: Both
    nodes: tuple[list[Node], list[Node]]
    # Twins that both sides read, and that may hold any values.
    entries: list[Both]
    # Shapes that they read.
    shapes: dict[Tensor, Any]


class Parting(NamedTuple):
    values: str
    problem: str


class Bench:
    """`feeds` give the sizes, and the values of what is no float."""

    def __init__(self, pair: Pair, delta: Delta, feeds: Feeds, tolerance: Tolerance) -> None:
        self.delta, self.tolerance = delta, tolerance
        self._feeds = pair.for_reference(feeds), feeds
        self._sized = [
            Footprint(flow.graph, shapes_of(fed))
            for flow, fed in zip(delta.flows, self._feeds, strict=True)
        ]

    def region(self, exits: Both, through: Collection[Node] = ()) -> Region | None:
        """The changed nodes that lead to `exits`, and the kept ones that limit what they are given.

        `through` has more kept nodes to take in. None if the two sides read different tensors.
        """
        shapes: dict[Tensor, Any] = {}
        sides = [self._side(side, exits[side], through, shapes) for side in (0, 1)]
        if sides[0] is None or sides[1] is None:
            return None
        entries = [(old, self.delta.twins[old]) for old in sides[0][1]]
        if not entries or {new for _, new in entries} != set(sides[1][1]):
            return None
        return Region(exits, (sides[0][0], sides[1][0]), entries, shapes)

    def _side(
        self, side: int, end: Tensor, through: Collection[Node], shapes: dict[Tensor, Any]
    ) -> tuple[list[Node], list[Tensor]] | None:
        nodes: list[Node] = []
        flow, entries = self.delta.flows[side], []
        pending, seen = [end], {end}
        while pending:
            tensor = pending.pop()
            node = tensor._producer
            if not flow.varies(tensor):
                continue
            if not flow.sources([tensor]):
                if (value := self._sized[side].integers(inference.proved(tensor))) is not None:
                    shapes[tensor] = value
                    continue
            elif self.delta.twins.has(tensor) and node not in through and not self._narrows(tensor):
                entries.append(tensor)
                continue
            if node is None or len(nodes) > _MOST_NODES or constants.is_random(node):
                return None
            nodes.append(node)
            fresh = [t for t in dict.fromkeys(scopes.reads(node)) if t not in seen]
            seen.update(fresh)
            pending += fresh
        return nodes, entries

    def _narrows(self, tensor: Tensor, depth: int = 0) -> bool:
        """Whether its maker rules out some values, as a Relu does. Weights can make any."""
        node = tensor._producer
        if node is None or node._bodies or bounds.has_weights(node) or constants.is_random(node):
            return False
        entry = constants.entry_of(node)
        if entry.kind is Kind.LINEAR or not entry.is_built_in:
            return False
        varying = [
            source(t) for t in scopes.present(node._inputs) if self.delta.flow_of(t).sources([t])
        ]
        if scopes.is_op(node, "Add") and len(set(varying)) == 2 and depth < 4:
            return all(self._narrows(t, depth + 1) for t in varying)
        return True

    def changed_in(self, region: Region) -> list[Node]:
        nodes = (node for side in region.nodes for node in side if not self.delta.kept.has(node))
        return [
            n
            for n in nodes
            if self.delta.flow_of(n).sources(n._outputs) and not scopes.is_op(n, "Identity")
        ]

    def kind(self, region: Region) -> Hashable:
        """The same for regions that differ only in their weights. None for a linear change."""
        changed = bounds.inside(self.changed_in(region))
        if all(map(is_linear, changed)):
            return None
        nodes = [*changed, *region.nodes[0]]
        return tuple(
            (scopes.call_key(n), str(n._proto.attribute) * (not n._bodies), *bounds.numbers(n))
            for n in nodes
        )

    def parting(self, region: Region, *, must_agree_first: bool) -> Parting | None:
        """With `must_agree_first`, sides that differ on everyday values are taken to mean to."""
        for index, (values, gap) in enumerate(self._gaps(region)):
            if gap.share > _FLIPS:
                return None if must_agree_first and not index else Parting(values, gap.problem)
        return None

    def agrees(self, region: Region) -> bool:
        """False too if its sides cannot be run alone."""
        gaps = self._gaps(region)
        return bool(gaps) and all(gap.share <= _FLIPS for _, gap in gaps)

    def entry_values(self, region: Region) -> dict[Tensor, Any] | None:
        """By the reference's tensors: random floats, and for the rest what the feeds lead to."""
        random = np.random.default_rng(0)
        values: dict[Tensor, Any] = {}
        olds = [old for old, _ in region.entries]
        for tensor in olds:
            fact = inference.fact(tensor)
            size, dtype = self._sized[0].bytes(fact), arrays.numpy_dtype(fact.elem)
            if size is not None and size > _MOST_BYTES // len(olds):
                return None
            if size is not None and _is_free(tensor, dtype):
                values[tensor] = np.empty([n or 0 for n in self._sized[0].shape(fact) or ()], dtype)
        if rest := [tensor for tensor in olds if tensor not in values]:
            if any(tensor._graph is not self.delta.old for tensor in rest):
                return None
            inputs = (t for t, _ in self.delta.old._inputs if t._name in self._feeds[0])
            fed = {tensor: self._feeds[0][tensor._name] for tensor in inputs}
            values |= zip(rest, parts.computed_from(fed, rest), strict=True)
        for tensor, value in values.items():
            if _is_free(tensor, getattr(value, "dtype", None)):
                values[tensor] = np.asarray(random.standard_normal(value.shape), value.dtype)
        return values

    @contextmanager
    def running(self, region: Region, like: Values) -> Iterator[Callable[[Values], list[Any]]]:
        """A function from the entries' values to the result of each side."""
        shapes = [
            {t: value for t, value in region.shapes.items() if self.delta.flow_of(t) is flow}
            for flow in self.delta.flows
        ]

        def given(side: int, values: Values) -> Values:
            return shapes[side] | {both[side]: values[both[0]] for both in region.entries}

        with (
            parts.part(given(0, like), region.exits[:1]) as first,
            parts.part(given(1, like), region.exits[1:]) as second,
        ):
            yield lambda values: first(given(0, values)) + second(given(1, values))

    def _gaps(self, region: Region) -> list[tuple[str, Deviation]]:
        """On each kind of values."""
        gaps: list[tuple[str, Deviation]] = []
        with suppress(GraphEditError):
            given = {} if self._is_unsafe(region) else self.entry_values(region) or {}
            free = {t: v for t, v in given.items() if _is_free(t, getattr(v, "dtype", None))}
            if not free:
                return []
            with self.running(region, given) as run, np.errstate(all="ignore"):
                for name, spread in _spreads(region, min(v.itemsize for v in free.values())):
                    spreads = {t: spread(v.astype(np.float32)) for t, v in free.items()}
                    expected, actual = run(
                        given | {t: np.asarray(v, free[t].dtype) for t, v in spreads.items()}
                    )
                    tolerance = self._tolerance(expected, gaps[0][1].scale if gaps else 0.0)
                    gaps.append((name, deviation(actual, expected, tolerance)))
        return gaps

    def _is_unsafe(self, region: Region) -> bool:
        """Whether other values could make it hang, or exhaust the memory."""
        nodes = bounds.inside(node for side in region.nodes for node in side)
        return any(
            scopes.is_op(node, "Loop") or (self._reads_short_values(node) and may_grow(node))
            for node in nodes
        )

    def _reads_short_values(self, node: Node) -> bool:
        read = (t for t in scopes.present(node._inputs) if self.delta.flow_of(node).sources([t]))
        return any(len(inference.fact(tensor).dims or (1, 1)) <= 1 for tensor in read)

    def _tolerance(self, expected: Any, floor: float) -> Tolerance:
        unit = default_rtol(expected.dtype) if isinstance(expected, np.ndarray) else 0.0
        least = max(operands.MATERIAL, self.tolerance.rtol or 0, self.tolerance.atol or 0)
        return Tolerance(
            slack=max(3.0, least / (unit or 1)), quantile=0.9, floor=floor, skips_undefined=True
        )


def _is_free(tensor: Tensor, dtype: np.dtype[Any] | None) -> bool:
    is_mask = tensor._producer is None and sample_values.is_mask(tensor._name)
    return arrays.is_float(dtype) and not is_mask


def _spreads(region: Region, width: int) -> Iterator[tuple[str, Any]]:
    nodes = bounds.inside(node for side in region.nodes for node in side)
    floats = [(n, node) for node in nodes for n in bounds.numbers(node) if isinstance(n, float)]
    corners = [abs(n) for n, node in floats if constants.entry_of(node).has(Trait.PIECEWISE)]
    roots = [math.sqrt(epsilon) for epsilon in bounds.tiny(n for n, _ in floats)[:3]]
    beyond = sorted({2 * corner for corner in corners if 50 < corner < 1e9})[:3]
    yield "values of about 1", lambda values: values
    yield "zeros, ties and halves", lambda values: np.round(values * 2) / 2 + 0
    yield "negative values", lambda values: -np.abs(values)
    for factor in (10, 100, 1e-2, *roots, *beyond):
        if width > 2 or 1e-3 <= factor <= 16 or factor in beyond[:1]:
            yield (
                f"values of about {factor:.3g}",
                lambda values, factor=factor: values * np.float32(factor),
            )
