"""Running a fusion that recognizes its nodes by what they compute, and not by a pattern."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, cast

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import reading, scopes
from graphedit.core.ir.state import NodeState
from graphedit.core.mutate import build, wiring
from graphedit.core.mutate.editing import edit, trial
from graphedit.edits.replace import Replacement
from graphedit.errors import EditError
from graphedit.passes.common import replacing, require_opset
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.shaping import Shaper, Shared
from graphedit.rewrite.rules import DeclinedError, require

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

FIRST_OPSET = 23


class Fusion:
    """One run of a pass. A subclass says what it makes, where it starts, and how to `fuse`."""

    makes: ClassVar[str]
    starts_at: ClassVar[tuple[str, ...]]

    def __init__(self) -> None:
        self.shared: Shared = {}

    def fuse(self, node: Node) -> None:
        """Replace what the node is part of, or raise `DeclinedError` with the reason."""
        raise NotImplementedError

    def replace(
        self,
        olds: Sequence[Tensor],
        nearby: Sequence[Tensor],
        make: Callable[[Shaper], Sequence[Tensor]],
    ) -> None:
        """Have what `make` builds stand for `olds`, and remove all that only they needed."""
        makers = [cast("Node", old.producer) for old in olds]
        require(scopes.is_used(olds[0]), "nothing uses its result")
        require(len({node.graph for node in makers}) == 1, "part of it lies outside this body")
        suppliers = [tensor.producer for node in makers for tensor in tracing.operands(node)]
        shaper = Shaper(makers[0].graph, nearby, self.shared)
        try:
            with edit(shaper.scope, self.makes), Replacement(makers[0]) as replacement:
                replacement.finish_match(olds, make(shaper), makers)
        except wiring.CycleError:
            raise DeclinedError("one of its operands depends on one of its results") from None
        self._remove(suppliers, nearby)
        wiring.drop_if_dead(
            [t.producer for t in nearby if not reading.is_removed(t)], upstream=True
        )

    def _remove(self, suppliers: list[Node | None], nearby: Sequence[Tensor]) -> None:
        """A Shape node alone would keep a replaced node running, so it is given another source."""
        seen: set[Node] = set()
        while suppliers:
            node = suppliers.pop()
            if node is None or reading.is_removed(node):
                continue
            outputs = scopes.present(node.outputs)
            if any(t in nearby or t.is_output or tracing.readers(t) for t in outputs):
                continue
            if not wiring.is_dead(node) and node not in seen:
                seen.add(node)
                # What is above it may be all that reads those shapes, and is about to go.
                suppliers.insert(0, node)
                continue
            self.reroute_shapes(outputs, nearby)
            if wiring.is_dead(node):
                suppliers += [tensor.producer for tensor in scopes.reads(node)]
                wiring.drop_node(node)

    def reroute_shapes(self, tensors: Iterable[Tensor], nearby: Sequence[Tensor]) -> None:
        """Have the Shape nodes on these tensors take their sizes from elsewhere, where they can."""
        for node in [node for tensor in tensors for node in scopes.readers(tensor)]:
            sizes = inference.proved(node.output).values if tracing.is_op(node, "Shape") else None
            if sizes and None not in sizes:
                with suppress(DeclinedError, wiring.CycleError), replacing(node) as replacement:
                    shape = Shaper(node.graph, nearby, self.shared).shape(sizes)
                    replacement.finish([build.in_place_of(node.output, shape)])

    def _attempt(self, node: Node) -> None:
        with suppress(DeclinedError), edit(node.graph, self.makes):
            self.fuse(node)

    def _is_start(self, node: Node) -> bool:
        return tracing.is_op(node, *self.starts_at) and not reading.may_have_cycle(node.graph)

    def run(self, graph: Graph, label: str) -> Graph:
        require_opset(graph, self.makes, FIRST_OPSET)
        with graph.transaction(label=label):
            graph.find(self.starts_at, where=self._is_start).each(self._attempt)
        return graph

    def explain(self, node: Node) -> str:
        """Why the pass does or does not fuse at this node. Changes nothing."""
        start = " or ".join(self.starts_at)
        if not isinstance(node, NodeState):
            raise EditError(
                f"explain() takes a node, and was given a {type(node).__name__}. "
                f"Pick a {start} with node(name)."
            )
        label = scopes.label(scopes.live_node(node))
        try:
            require_opset(node.graph, self.makes, FIRST_OPSET)
            require(self._is_start(node), f"the search starts at a valid {start} node")
            with trial(node.graph):
                self.fuse(node)
        except DeclinedError as declined:
            return f"No {self.makes} is made at {label}: {str(declined).rstrip('.')}."
        return f"{label} becomes part of one {self.makes} node."


class ExplainedPass(Protocol):
    __name__: str

    def __call__(self, graph: Graph) -> Graph: ...

    def explain(self, node: Node) -> str: ...


def explained_by(fusion: type[Fusion]) -> Callable[[Callable[[Graph], Graph]], ExplainedPass]:
    """Gives a pass the `explain` that a rule has."""

    def explain(node: Node) -> str:
        """Why the pass does or does not fuse at this node. Changes nothing."""
        return fusion().explain(node)

    def decorated(function: Any) -> Any:
        function.explain = explain
        return function

    return decorated


def require_narrow_floats(*tensors: Tensor) -> None:
    """Runtimes lack the fused operators in float64, or compute them in float32."""
    for tensor in tensors:
        is_narrow = tensor.dtype is not None and tensor.dtype in (np.float32, np.float16)
        require(is_narrow, f"{tensor.name!r} is not float32 or float16")
