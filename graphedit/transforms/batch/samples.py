"""Where the samples lie in a node's results, given where they lie in its inputs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.ops import Kind, Trait, facts
from graphedit.symbolic import Size, exact_quotient, product_of
from graphedit.transforms.batch.tracking import BATCH, axes_of, dims_at, dims_of, has_batch

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

WORKS_ON_BATCH = "it works along the batch axis, so samples would affect each other"
_DROPS = "it picks along the batch axis, so samples would be dropped"
_PAIRS = "its inputs have the samples in different places, so they would affect each other"
_STRETCHES = "it stretches the batch axis to another size, as only one sample can be"
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
# They flatten out only far from the values that a run has.
_EXPONENTIALS = ("Exp", "Softmax", "LogSoftmax")
_LOOKUPS = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")


class Samples(NamedTuple):
    """Each element belongs to one sample. Along `axis` the whole batch comes `repeats` times.

    Behind a node in `doubt` that is only likely, and the axis and the order may be unknown.
    """

    axis: int | None
    repeats: Size | None = 1
    doubt: Node | None = None


class Mixed(NamedTuple):
    """An element may depend on several samples, or on another than its own, since node `at`."""

    at: Node
    reason: str
    # Whether it has been normalized, or has met itself, as in `softmax(x - max(x))`.
    may_cancel: bool = False


def doubted(tensor: Tensor, node: Node) -> Samples:
    """What the sizes alone suggest."""
    axes = [axis for axis, size in enumerate(dims_of(tensor)) if has_batch(size)]
    return Samples(axes[0] if len(axes) == 1 else None, None, node)


class Step:
    """One node without bodies. `largest` is the greatest batch that it must take."""

    def __init__(
        self, node: Node, given: Mapping[int, Samples], largest: int, *, is_counting: bool
    ) -> None:
        self.node, self.given, self.largest, self.is_counting = node, given, largest, is_counting
        self.doubt = next(filter(None, (each.doubt for each in given.values())), None)
        self.op_type = "" if node.domain else node.op_type

    def results(self) -> dict[Tensor, Samples | Mixed]:
        outputs = {i: t for i, t in enumerate(self.node.outputs) if t is not None}
        return {
            tensor: self._follow(index, tensor) or doubted(tensor, self.doubt or self.node)
            for index, tensor in outputs.items()
        }

    def _follow(self, index: int, result: Tensor) -> Samples | Mixed | None:
        """None if no rule tells."""
        if self.op_type in _RESHAPES and list(self.given) == [0]:
            source = self.node.inputs[0]
            if found := _reshaped(self.given[0], dims_of(source), dims_of(result)):
                return found
        rule = axes_of(self.node)
        if rule is None:
            is_unary = len(self.node.inputs) == 1  # Then the rank need not be known.
            if is_unary and constants.entry_of(self.node).has(Trait.ELEMENTWISE):
                return self.given[0]
            return self._picked(result) if self._scatters_along_batch() else None
        labels = [self._label(slot, rule.inputs) for slot in self.given]
        known = {label for label in labels if label is not None}
        if known & rule.worked_on:
            if constants.entry_of(self.node).kind is not Kind.MOVEMENT:
                return Mixed(self.node, WORKS_ON_BATCH)
            return self._picked(result)
        orders = {each.repeats for each in self.given.values()}
        if len(known) > 1 or len(orders - {None}) > 1:
            return Mixed(self.node, _PAIRS)
        own = rule.outputs[index] if index < len(rule.outputs) else ()
        if None in labels or labels[0] not in own:
            return None
        axis = own.index(labels[0])
        if rule.broadcasts and self._is_stretched(result, axis):
            return Mixed(self.node, _STRETCHES)
        # Another axis that grows with the batch would give each sample more than it had.
        grows = any(has_batch(size) for other, size in enumerate(dims_of(result)) if other != axis)
        if self.doubt or self.is_counting or grows:
            return Samples(axis, None, self.doubt or self.node)
        return Samples(axis, orders.pop())

    def _label(self, slot: int, inputs: tuple[tuple[int, ...] | None, ...]) -> int | None:
        own, axis = inputs[slot] if slot < len(inputs) else None, self.given[slot].axis
        return own[axis] if own and axis is not None and axis < len(own) else None

    def _is_stretched(self, result: Tensor, axis: int) -> bool:
        (size,) = (inference.proved(result).dims or ())[axis : axis + 1] or (None,)
        if not facts.is_known(size) or not has_batch(size):
            return facts.is_known(size)
        (at_largest,) = dims_at(self.largest, result)[axis : axis + 1] or (None,)
        own = (dims_at(self.largest, self.node.inputs[slot]) for slot in self.given)
        return all(at_largest not in dims and all(map(facts.is_known, dims)) for dims in own)

    def _scatters_along_batch(self) -> bool:
        if self.op_type != "ScatterND" or 0 not in self.given:
            return False
        axis, (depth,) = self.given[0].axis, dims_of(self.node.inputs[1])[-1:] or (None,)
        return axis is not None and isinstance(depth, int) and axis < depth

    def _picked(self, result: Tensor) -> Samples | Mixed | None:
        """For a node that moves elements along the batch axis."""
        if self.op_type == "Slice" and list(self.given) == [0] and self._slices_all(result):
            return self.given[0]
        # Indices that know nothing of the batch cannot lead each sample to its own rows.
        is_blind = self.op_type in _LOOKUPS and not self.is_counting and not self.doubt
        return Mixed(self.node, _DROPS) if is_blind or self._is_capped(result) else None

    def _slices_all(self, result: Tensor) -> bool:
        node, axis = self.node, self.given[0].axis
        steps = inference.fact(node.inputs[4]).values if any(node.inputs[4:]) else (1,)
        before, after = (dims_at(self.largest, t) for t in (node.inputs[0], result))
        is_forward = steps is not None and all(isinstance(s, int) and s > 0 for s in steps)
        if axis is None or not is_forward or not axis < len(before) == len(after):
            return False
        others = [size for other, size in enumerate(dims_of(result)) if other != axis]
        is_whole = before[axis] is not None and before[axis] == after[axis]
        return is_whole and not any(map(has_batch, others))

    def _is_capped(self, result: Tensor) -> bool:
        """Whether its sizes are known, and stop growing with the batch as `min(4, batch)` does."""
        dims = inference.fact(result).dims
        if dims is None or not all(map(facts.is_known, dims)):
            return False
        return dims_at(self.largest, result) == dims_at(2 * self.largest, result)


def _reshaped(given: Samples, source: facts.Sizes, result: facts.Sizes) -> Samples | None:
    """The batch repeats as often as before in the elements as a whole."""
    if given.axis is None or given.repeats is None or given.axis >= len(source):
        return None
    outer = [size for size in source[: given.axis] if size is not None]
    if len(outer) < given.axis:
        return None
    repeats: Size | None = product_of(outer) * given.repeats
    for axis, size in enumerate(result):
        if not size or not repeats:
            break
        if exact_quotient(size, repeats * BATCH) is not None:
            return Samples(axis, repeats)
        repeats = exact_quotient(repeats, size)
    return None


def is_smooth(node: Node) -> bool:
    """Whether a change of its inputs that does not show on random values shows on none."""
    entry = constants.entry_of(node)
    hides = entry.has(Trait.PIECEWISE) and node.op_type not in _EXPONENTIALS
    are_floats = all(inference.fact(t).elem in facts.FLOATS for t in scopes.present(node.outputs))
    return entry.axes is not None and are_floats and not hides
