"""How far the reference's own results move when its roundings fall another way."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.errors import RunError
from graphedit.ops import Kind, Trait
from graphedit.runtime.sampling import Feeds
from graphedit.runtime.session import Session, runnable, session_of
from graphedit.storage import arrays, wire
from graphedit.storage.skeleton import Skeleton
from graphedit.verify.closeness import Deviation, Tolerance, deviation, worst

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.verify.flow import Flow
    from graphedit.verify.pairing import Results

# The most by which a result is scaled: what a sum of many terms is off by, and one step in 16 bits.
_JITTER: dict[int, float] = {
    TensorProto.FLOAT: 1e-6,
    TensorProto.DOUBLE: 2e-15,
    TensorProto.FLOAT16: 1.2e-3,
}
_FACTORS, DRAWS = 7, 6
# An edit's gap may be this many times the noise, which a few draws underestimate.
_MARGIN = 3.0
_SELECTS = (
    "Relu",
    "Abs",
    "Neg",
    "Clip",
    "Max",
    "Min",
    "Where",
    "MaxPool",
    "ReduceMax",
    "ReduceMin",
)


class Noise:
    """The reference, with each rounded result scaled by a factor next to 1 that is fed.

    Whole numbers are left alone, since masks and positions are computed without rounding.
    """

    def __init__(self, flow: Flow, extra_outputs: Sequence[str], stack: ExitStack) -> None:
        self._flow, self._extra, self._stack = flow, extra_outputs, stack
        self._session: Session | None = None
        self._factors: dict[str, int] = {}

    def explaining(
        self,
        gaps: Mapping[str, Deviation],
        tolerances: Mapping[str, Tolerance],
        feeds: Feeds,
        wanted: Results,
        shaken: Collection[str] = (),
        draws: int = DRAWS,
    ) -> dict[str, Deviation]:
        """The noise in those results whose gap it explains. The `shaken` inputs are scaled too."""
        drawn: dict[str, list[Deviation]] = {name: [] for name in gaps}
        found: dict[str, Deviation] = {}
        for results in islice(self._draws(feeds, list(gaps), shaken), draws):
            for name in gaps.keys() - found.keys():
                drawn[name].append(deviation(results[name], wanted[name], tolerances[name]))
                noise, gap = worst(drawn[name]), gaps[name]
                if gap.excess <= _MARGIN * noise.excess and gap.breadth <= _MARGIN * noise.breadth:
                    found[name] = noise
            if len(found) == len(gaps):
                break
        return found

    def _draws(self, feeds: Feeds, names: list[str], shaken: Collection[str]) -> Iterator[Results]:
        random = np.random.default_rng(0)

        def factor(elem: int) -> Any:
            step = random.choice([-1, 1]) * random.uniform(0.5, 1) * _JITTER[elem]
            return np.array(1 + step, arrays.numpy_dtype(elem))

        def shake(value: Any) -> Any:
            elem = arrays.elem_type(value.dtype) if isinstance(value, np.ndarray) else 0
            is_rounded = elem in _JITTER
            return (
                np.where(np.floor(value) < value, value * factor(elem), value)
                if is_rounded
                else value
            )

        with suppress(RunError):
            if self._session is None:
                opened = session_of(self._jittered(), may_fall_back=True)
                self._session = self._stack.enter_context(opened)
            for _ in range(DRAWS):
                fed = {k: shake(v) if k in shaken else v for k, v in feeds.items()}
                fed |= {name: factor(elem) for name, elem in self._factors.items()}
                with suppress(RunError):
                    yield self._session.run(fed, names)

    def _jittered(self) -> Skeleton:
        graph = self._flow.graph
        skeleton = runnable(graph, self._extra)
        model = skeleton.parse()
        self._jitter(graph, model.graph, scopes.opsets(graph).get("", 0))
        for name, elem in self._factors.items():
            model.graph.input.append(helper.make_tensor_value_info(name, elem, []))
        return skeleton.with_model(model)

    def _jitter(self, scope: Graph, proto: GraphProto, opset: int) -> None:
        made = {t._name: t for node in order.nodes(scope) for t in scopes.present(node._outputs)}
        nodes = []
        for node in proto.node:
            nodes.append(node)
            for index, name in enumerate(map(wire.text, node.output)):
                if (tensor := made.get(name)) is None or (maker := tensor._producer) is None:
                    continue
                bodies = scopes.named_bodies(maker)
                for attribute in (
                    node.attribute if tensor is scopes.present(maker._outputs)[0] else ()
                ):
                    if attribute.name in bodies:
                        self._jitter(bodies[attribute.name], attribute.g, opset)
                elem = inference.fact(tensor).elem
                is_rounded = elem in _JITTER and self._flow.sources([tensor]) and _rounds(maker)
                if is_rounded and opset >= 7 and name.isprintable():
                    factor = f"graphedit_jitter_{elem}_{len(nodes) % _FACTORS}"
                    self._factors[factor] = elem
                    node.output[index] = f"{name}_graphedit_exact"
                    nodes += _scaling(node.output[index], factor, name, opset)
        fresh = GraphProto(node=nodes)
        proto.ClearField("node")
        proto.MergeFrom(fresh)


def _rounds(node: Node) -> bool:
    entry = constants.entry_of(node)
    if entry.kind in (Kind.MOVEMENT, Kind.CONTROL) and not scopes.is_op(node, "Resize"):
        return False
    is_exact = entry.has(Trait.MOVES_DATA) or entry.kind is Kind.CONVERSION
    return not is_exact and not scopes.is_op(node, *_SELECTS)


def _scaling(exact: str, factor: str, result: str, opset: int) -> list[NodeProto]:
    if opset < 9:  # There is no Where.
        return [helper.make_node("Mul", [exact, factor], [result])]
    scaled, floor, has_fraction = (f"{exact}_{part}" for part in ("scaled", "floor", "fraction"))
    return [
        helper.make_node("Mul", [exact, factor], [scaled]),
        helper.make_node("Floor", [exact], [floor]),
        helper.make_node("Less", [floor, exact], [has_fraction]),
        helper.make_node("Where", [has_fraction, scaled, exact], [result]),
    ]
