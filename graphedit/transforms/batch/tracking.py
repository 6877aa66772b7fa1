"""Following the batch through a model, as a symbol in the tensors' sizes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, reading, scopes
from graphedit.core.mutate import build, declaring
from graphedit.core.mutate.resizing import in_order
from graphedit.errors import EditError
from graphedit.ops import Trait
from graphedit.ops.facts import Fact, Sizes
from graphedit.symbolic import ContradictionError, Expr, Size, substitute, symbol

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.ops.axes import Axes
    from graphedit.tensor import Tensor

BATCH = symbol("graphedit_batch")
# A free batch must be able to have this many samples.
_MANY = 2**20


def dims_of(tensor: Tensor | None) -> Sizes:
    return () if tensor is None else inference.fact(tensor).dims or ()


def has_batch(size: Size | None) -> bool:
    return isinstance(size, Expr) and BATCH.leaves[0] in size.leaves


def dims_at(count: int, tensor: Tensor) -> Sizes:
    """With so many samples. Empty if its node cannot run then."""
    try:
        return tuple(n and substitute(n, {BATCH.leaves[0]: count}) for n in dims_of(tensor))
    except (ContradictionError, ArithmeticError):
        return ()


def batch_axis(tensor: Tensor | None) -> int | None:
    return next((axis for axis, size in enumerate(dims_of(tensor)) if has_batch(size)), None)


def with_first(fact: Fact, size: Size | None) -> Fact:
    return Fact(fact.elem, (size, *(fact.dims or ())[1:]))


def axes_of(node: Node) -> Axes | None:
    """By what is believed of its inputs now. A run checks the outcome."""
    return inference.axes(node, tuple(tensor and inference.fact(tensor) for tensor in node.inputs))


def refusal(node: Node | str, reason: str) -> EditError:
    label = node if isinstance(node, str) else scopes.label(node)
    return EditError(f"The batch cannot be changed at {label}: {reason}. Edit that node first.")


def emit(node: Node, op_type: str, *inputs: object, **attrs: object) -> Tensor:
    """A helper for the node that is being mended."""
    return build.emit(node.graph, f"{node.name or node.op_type}/batch", op_type, *inputs, **attrs)


class Batch:
    """The batch of these inputs, which the model was made for at `size`."""

    def __init__(self, graph: Graph, inputs: list[Tensor], size: int, wanted: Size) -> None:
        self.graph, self.inputs, self.size = graph, inputs, size
        self.largest = max(wanted, size) if isinstance(wanted, int) else _MANY
        self._declared = {tensor: inference.fact(tensor) for tensor in in_order(graph)}
        self.declare(size)
        # What held at the old size, where the model is whole.
        self.before = {tensor: inference.fact(tensor) for tensor in self._declared}
        self.axes: dict[Node, Axes] = {}
        self._sound = {node for node in order.walk(graph) if not inference.objection(node)}
        # For a size that the batch is a factor of: how many times the whole batch repeats in it.
        self.interleaved: dict[Size | None, Size] = {}
        # The nodes whose sizes were mended, each with the position of that input.
        self.mended: dict[Node, int] = {}
        self._vector: Tensor | None = None

    def declare(self, size: Size) -> None:
        for tensor in self.inputs:
            declaring.declare(tensor, with_first(self._declared[tensor], size))

    def vector(self) -> Tensor:
        """The batch size as the model runs, in a tensor of shape `[1]`."""
        if self._vector is None:
            shape = build.emit(self.graph, "batch/Shape", "Shape", self.inputs[0])
            self._vector = build.emit(self.graph, "batch/Gather", "Gather", shape, [0])
        return self._vector

    def note_axes(self, node: Node) -> None:
        """Before the node is mended. Declared sizes count too, since a run checks the outcome."""
        given = tuple(tensor and self.before.get(tensor) for tensor in node.inputs)
        if (found := inference.axes(node, given)) is not None:
            self.axes[node] = found

    def labels(self, node: Node) -> dict[Tensor, int]:
        """For each input that has the batch, the label of that axis in the node's axes rule."""
        pairs = zip(node.inputs, self.axes[node].inputs if node in self.axes else (), strict=False)
        found = ((tensor, own or (), batch_axis(tensor)) for tensor, own in pairs)
        return {t: own[axis] for t, own, axis in found if axis is not None and axis < len(own)}

    def pass_through(self, node: Node) -> None:
        """After the node is mended. Refuses one that still cannot take another batch size."""
        if node in self._sound and (error := inference.objection(node)):
            raise refusal(node, error)
        if any(batch_axis(tensor) is not None for tensor in node.inputs):
            if node in self._sound and not node.subgraphs:
                self._require_any_size(node)
            carried = [port.tensor for b in scopes.bodies(node) for port in reading.input_ports(b)]
            self._assume_batch([*filter(None, node.outputs), *carried])

    def _require_any_size(self, node: Node) -> None:
        outcome, doubled = inference.inferred(node).outcome, {BATCH.leaves[0]: 2 * self.size}
        fails = any(needed.is_certain and needed.fails_at(doubled) for needed in outcome.conditions)
        if fails or any(dims_of(t) and not dims_at(2 * self.size, t) for t in node.outputs if t):
            raise refusal(node, f"it runs with a batch of {self.size}, and not of {2 * self.size}")
        entry = constants.entry_of(node)
        if entry.has(Trait.MOVES_DATA) and entry.axes and entry.sizes_input is None:
            has_ranks = all(inference.fact(t).dims is not None for t in node.inputs if t)
            if has_ranks and outcome.outputs[0].dims is None:
                raise refusal(node, "it may squeeze the batch axis away")

    def _assume_batch(self, tensors: list[Tensor]) -> None:
        """Where only a declaration gave a shape, a first axis of the old size is the batch."""
        declared_batch = (self._declared[self.inputs[0]].dims or ())[0]
        for tensor in tensors:
            old = self._declared[tensor]
            if inference.types(tensor).inferred.dims is None and old.dims:
                first = BATCH if old.dims[0] == declared_batch else old.dims[0]
                declaring.declare(tensor, with_first(old, first), keep_quiet=True)
