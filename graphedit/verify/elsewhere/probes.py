"""Asking the runner for tensors inside a model, and working out what they should be."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import declarations
from graphedit.errors import RunError
from graphedit.ops import facts
from graphedit.runtime import parts
from graphedit.runtime.session import runnable
from graphedit.storage import arrays, wire
from graphedit.verify.divergence import counterparts
from graphedit.verify.elsewhere.runner import Runner, runner_session

if TYPE_CHECKING:
    from graphedit.runtime.sampling import Feeds
    from graphedit.tensor import Tensor
    from graphedit.verify.delta import Delta
    from graphedit.verify.pairing import Pair

Values = dict["Tensor", Any]


class Prober:
    """For one set of feeds, and the `outputs` that went wrong on them."""

    def __init__(
        self, pair: Pair, delta: Delta, runner: Runner, feeds: Feeds, outputs: list[Tensor]
    ) -> None:
        self.pair, self.delta, self.runner = pair, delta, runner
        self.feeds, self.outputs = feeds, outputs

    @cached_property
    def runs_here(self) -> bool:
        """Whether the model can be its own judge. One with a vendor's operators cannot."""
        try:
            parts.computed_from(self.fed(), self.outputs)
        except RunError:
            return False
        return True

    def fed(self) -> Values:
        return {t: self.feeds[t._name] for t, _ in self.pair.graph._inputs if t._name in self.feeds}

    def stand_ins(self, tensors: Sequence[Tensor]) -> dict[Tensor, Tensor]:
        """What tells the right value of each, for those that have such a thing."""
        if self.runs_here:
            return {tensor: tensor for tensor in tensors}
        return {new: old for old, new in counterparts(self.pair, self.delta, set(tensors))}

    def expected(self, tensors: Sequence[Tensor]) -> Values:
        return (
            dict(zip(tensors, parts.computed_from(self.fed(), tensors), strict=True))
            if self.runs_here
            else self.of_reference(self.stand_ins(tensors))
        )

    def of_reference(self, olds: dict[Tensor, Tensor]) -> Values:
        feeds = self.pair.for_reference(self.feeds)
        fed = {t: feeds[t._name] for t, _ in self.pair.reference._inputs if t._name in feeds}
        return dict(zip(olds, parts.computed_from(fed, list(olds.values())), strict=True))

    def exposing(self, expected: Values) -> Values:
        """From the whole model, with these tensors as further outputs."""
        return self._ask(expected, is_cut=False)

    def ending_at(self, expected: Values) -> Values:
        """From the model as far as these tensors, so that all before them is fused as it was."""
        return self._ask(expected, is_cut=True)

    def _ask(self, expected: Values, *, is_cut: bool) -> Values:
        skeleton = runnable(self.pair.graph)
        model = skeleton.parse()
        if is_cut:
            parts.cut_down(model, self.pair.graph, (), list(expected))
            del model.graph.output[:]
        listed = {wire.text(info.name) for info in model.graph.output}
        for tensor, value in expected.items():
            if tensor._name not in listed:
                info = model.graph.output.add(type=facts.type_proto(_declared(tensor, value)))
                wire.set_text(info, "name", tensor._name)
        with runner_session(self.runner, skeleton.with_model(model)) as session:
            results = session.run(self.feeds, [tensor._name for tensor in expected])
        return {tensor: results[tensor._name] for tensor in expected}


def _declared(tensor: Tensor, value: Any) -> facts.Fact:
    """Most runtimes take no output without a type and a rank."""
    fact = declarations.shown(tensor)
    if fact.other or not isinstance(value, np.ndarray):
        return fact
    dims = (None,) * value.ndim if fact.dims is None else fact.dims
    return facts.Fact(arrays.elem_type(value.dtype), dims)
