"""One form for all the tensors of a node, in the labels of its axes rule."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from graphedit.ops.axes import Labels
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.views import Digit
from graphedit.passes.layout.channels.forms import (
    BATCH,
    CHANNELS,
    HEIGHT,
    WIDTH,
    Form,
    repeats,
)
from graphedit.rewrite.rules import require
from graphedit.symbolic import Size

if TYPE_CHECKING:
    from graphedit import Tensor
    from graphedit.passes.layout.channels.converting import Stored
    from graphedit.passes.layout.channels.workspace import Workspace


class Operand(NamedTuple):
    """An input or an output, with a label for each axis."""

    tensor: Tensor
    labels: Labels

    @property
    def sizes(self) -> dict[int, Size]:
        sizes = tracing.sizes_of(self.tensor)
        require(len(sizes) == len(self.labels), "its rank is not one that the operator takes")
        return dict(zip(self.labels, sizes, strict=True))

    def varies_along(self, label: int) -> bool:
        return self.sizes.get(label, 1) != 1

    def frame(self, space: Workspace) -> Frame:
        """As it comes."""
        return Frame(space.stored(self.tensor).form.renamed(self.labels), self.sizes)


class Frame(NamedTuple):
    """The digits' roles are labels. One that is a whole slot and a whole axis takes any size."""

    form: Form
    # The size of each axis that the digits were cut from.
    sizes: dict[int, Size]

    def whole(self, label: int) -> Digit:
        return Digit(label, self.sizes[label])

    def is_alone(self, label: int) -> bool:
        return (self.whole(label),) in self.form.slots

    def for_sizes(self, sizes: dict[int, Size]) -> Form:
        """For a tensor that has these axes, and is stretched along any other."""

        def own(digit: Digit) -> Iterable[Digit]:
            size = sizes.get(digit.role, 1)
            if size == 1 or size == self.sizes[digit.role]:
                return () if size == 1 else (digit,)
            require(self.is_alone(digit.role), "two sizes are not proved to be equal")
            return (Digit(digit.role, size),)

        return self.form.mapped(own)

    def stretched(self, sizes: dict[int, Size]) -> Form:
        """With the sizes that another operand has for the same axes."""
        return self.for_sizes({label: sizes[label] for label in self.sizes})

    def form_of(self, operand: Operand) -> Form:
        axes = {label: axis for axis, label in enumerate(operand.labels)}
        return self.for_sizes(operand.sizes).renamed(axes)

    def fetch(self, space: Workspace, operand: Operand) -> list[Tensor]:
        """The operand's part for each piece."""
        stored: Stored = space.fetch(operand.tensor, self.form_of(operand))
        own = stored._replace(form=stored.form.renamed(operand.labels))
        return [own.piece(index) for index in self.form.indices()]

    def labels(self) -> Labels:
        """For an axes rule. A slot that is no axis of the model's has a negative one."""
        return tuple(
            slot[0].role if slot and slot == (self.whole(slot[0].role),) else -1 - place
            for place, slot in enumerate(self.form.slots)
        )

    def isolating(self, labels: Collection[int], *, may_part: bool) -> Frame:
        """With a slot for each of these axes alone: the one that it is in, if that can be."""
        if (orderly := self._unscattered(labels)) is not None:
            return orderly.isolating(labels, may_part=may_part)
        form, homeless = self.form.without(lambda digit: digit.role in labels), []
        for label in sorted(labels, reverse=True):
            place = self.form.place_of(label)
            others = () if place is None else form.slots[place]
            if place == CHANNELS and may_part and self.form.slots[place][-1].role == label:
                form, others = form.with_apart(others), ()
            if place is None or others:
                homeless.append(label)
            else:
                form = form.with_slot(place, [self.whole(label)])
        return self._replace(form=form).adding(homeless)

    def _unscattered(self, labels: Collection[int]) -> Frame | None:
        """Where windows are to become an image again, all their axes move at once."""
        form = self.form
        spans = (sum(label in {d.role for d in slot} for slot in form.slots) for label in labels)
        if max(spans, default=0) < 2 or len(form.slots) != 4 or form.apart:
            return None
        channels = self.labels()[CHANNELS]
        is_usual = channels >= 0 and len(self.sizes) <= 4 and not repeats(form, self.sizes)
        return standard(self.sizes, [channels]) if is_usual else None

    def adding(self, labels: Iterable[int]) -> Frame:
        """With these axes in empty slots, from the last."""
        form = self.form
        for label in labels:
            empty = [place for place, slot in enumerate(form.slots) if not slot]
            require(empty, "it would need more than four axes")
            form = form.with_slot(empty[-1], [self.whole(label)])
        return self._replace(form=form)


def standard(sizes: dict[int, Size], channels: Sequence[int]) -> Frame:
    """`[B,C,1,S]` for tokens and `[B,C,H,W]` for images, wherever the channels stand."""
    labels = list(sizes)
    others = [label for label in labels if label not in channels]
    batch = [others.pop(0)] if others and others[0] == labels[0] else []
    groups = {BATCH: batch, CHANNELS: channels, HEIGHT: others[:-1], WIDTH: others[-1:]}
    slots = tuple(tuple(Digit(label, sizes[label]) for label in own) for own in groups.values())
    return Frame(Form(slots).joined(), sizes)
