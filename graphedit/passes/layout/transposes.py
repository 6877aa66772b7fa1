"""Sharing, composing and cancelling layout nodes."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.errors import EditError
from graphedit.passes.common import only_reader

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


_LAYOUT_OPS = ("Transpose", "Squeeze", "Unsqueeze")
_ELEMENTWISE = frozenset(
    """Abs Acos Acosh Add And Asin Asinh Atan Atanh Cast Ceil Celu Clip Cos Cosh Div Elu Equal Erf
    Exp Floor Gelu Greater GreaterOrEqual HardSigmoid HardSwish Identity IsInf IsNaN LeakyRelu Less
    LessOrEqual Log Max Mean Min Mish Mod Mul Neg Not Or Pow PRelu Reciprocal Relu Round Selu Shrink
    Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Sum Swish Tan Tanh ThresholdedRelu Where
    Xor""".split()
)
_LARGEST_REGION = 64


@dataclass(frozen=True)
class Layout:
    """What a layout node does. `axes` is a Transpose's `perm`, or the others' axes from 0."""

    op_type: str
    axes: tuple[int, ...]

    @classmethod
    def of(cls, node: Node | None) -> Layout | None:
        if node is None or node.op_type not in _LAYOUT_OPS or node.domain:
            return None
        if node.op_type == "Transpose":
            perm = node.argument("perm") or range(len(node.inputs[0].shape or ()))[::-1]
            return cls("Transpose", tuple(perm)) if perm else None
        axes = node.argument("axes")
        if not isinstance(axes, list) or not axes:
            return None
        larger = node.inputs[0] if node.op_type == "Squeeze" else node.output
        rank = len(larger.shape or ())
        if min(axes) < 0 and not rank:
            return None
        return cls(node.op_type, tuple(sorted(a if a >= 0 else a + rank for a in axes)))

    @property
    def transposes(self) -> bool:
        return self.op_type == "Transpose"

    @property
    def inverse(self) -> Layout:
        if self.transposes:
            return Layout("Transpose", tuple(np.argsort(self.axes).tolist()))
        return Layout("Squeeze" if self.op_type == "Unsqueeze" else "Unsqueeze", self.axes)

    def build(self, scope: Graph, tensor: Tensor) -> Any:
        return scope.op(
            self.op_type, tensor, attrs={"perm" if self.transposes else "axes": self.axes}
        )

    def compute(self, array: Any, rank: int) -> Any:
        array = array.reshape((1,) * (rank - array.ndim) + array.shape)
        functions: dict[str, Any] = {
            "Transpose": np.transpose,
            "Squeeze": np.squeeze,
            "Unsqueeze": np.expand_dims,
        }
        return functions[self.op_type](array, self.axes)


def _remove_if_unused(node: Node) -> None:
    if not node.output.consumers and not node.output.is_output:
        node.remove()


def _compose(node: Node) -> bool:
    """Merge a layout node with the one before it. Says whether anything changed."""
    layout, before = Layout.of(node), node.inputs[0].producer
    earlier = Layout.of(before)
    if layout is not None and layout.transposes and list(layout.axes) == sorted(layout.axes):
        node.remove()
        return True
    if layout is None or earlier is None:
        return False
    if earlier == layout.inverse:
        node.replace_with(before.inputs[0])
    elif layout.transposes and earlier.transposes:
        node.set_input(0, before.inputs[0]).set_attrs(perm=[earlier.axes[a] for a in layout.axes])
    else:
        return False
    _remove_if_unused(before)
    return True


class _Region:
    """Element-wise nodes that end at `last` and could work in another layout."""

    def __init__(self, last: Node, layout: Layout) -> None:
        self.scope, self.layout = last.graph, layout
        self.rank = len(last.output.shape or ())
        self.nodes: dict[Node, None] = {}
        self._visited: set[Node] = set()
        self._grow(last)
        inputs = [t for node in self.nodes for t in node.inputs if t is not None]
        self.entries = [t for t in dict.fromkeys(inputs) if t.producer not in self.nodes]

    def _grow(self, node: Node | None) -> bool:
        """Take in the node if it leads back to a layout node. Producers come first."""
        if Layout.of(node) is not None or node in self.nodes:
            return True
        if node is None or node in self._visited or len(self._visited) >= _LARGEST_REGION:
            return False
        self._visited.add(node)
        if node.op_type not in _ELEMENTWISE or node.domain or node.graph is not self.scope:
            return False
        if len(node.output.shape or ()) != self.rank:
            return False
        leads_back = [self._grow(t.producer) for t in node.inputs if t is not None]
        if any(leads_back):
            self.nodes[node] = None
        return any(leads_back)

    def _outsiders(self, tensor: Tensor) -> list[Node | None]:
        readers: list[Node | None] = [node for node in tensor.consumers if node not in self.nodes]
        return readers + [None] * tensor.is_output

    def _is_neutral(self, tensor: Tensor) -> bool:
        """Whether it broadcasts alike in both layouts."""
        shrinks = len(self.layout.axes) * (self.layout.op_type == "Squeeze")
        return (
            tensor.shape is not None
            and set(tensor.shape) <= {1}
            and len(tensor.shape) <= self.rank - shrinks
        )

    def saving(self) -> float:
        """How many layout nodes fewer there would be."""
        # A Transpose can be added anywhere, but an axis cannot always be squeezed away.
        extra = -1 if self.layout.transposes else -np.inf
        total = 0.0
        for tensor in self.entries:
            earlier = Layout.of(tensor.producer)
            if tensor.is_constant or self._is_neutral(tensor):
                continue
            # A layout node that leads out of the region and back in would be counted twice.
            is_detour = earlier is not None and tensor.producer.inputs[0].producer in self.nodes
            if is_detour or len(tensor.shape or ()) != self.rank:
                return -np.inf
            merges = earlier is not None and earlier.transposes and self.layout.transposes
            total += 0 if earlier == self.layout.inverse else extra
            total += (merges or earlier == self.layout.inverse) and not self._outsiders(tensor)
        for node in self.nodes:
            alike = [Layout.of(reader) == self.layout for reader in self._outsiders(node.output)]
            total += sum(alike) + (0 if all(alike) else extra)
        return total

    def move(self) -> None:
        moved: dict[Tensor | None, Any] = {None: None}
        for tensor in self.entries:
            if self._is_neutral(tensor):
                moved[tensor] = tensor
            elif tensor.is_constant:
                moved[tensor] = self.layout.compute(tensor.value, self.rank)
            else:
                moved[tensor] = self.layout.build(self.scope, tensor)
        seams = [moved[t].producer for t in self.entries if not t.is_constant and moved[t] is not t]
        names = {}
        for node in self.nodes:
            moved[node.output] = self.scope.op(
                node.op_type, *map(moved.get, node.inputs), attrs=node.attrs
            )
            names[moved[node.output].producer] = node.name
        for node in reversed(self.nodes):
            if self._outsiders(node.output):
                back = self.layout.inverse.build(self.scope, moved[node.output])
                node.replace_with(back)
                seams += back.consumers.where(lambda reader: Layout.of(reader) == self.layout)
            else:
                node.remove()
        for node, name in names.items():
            with suppress(EditError):  # A broken model may have the name twice.
                node.rename(name or node.name)
        for node in seams:
            if not node.is_removed:
                _compose(node)


def _move_through(node: Node, layout: Layout) -> bool:
    """Move the layout change up through the nodes before it, or down through the one after."""
    options = [(node.inputs[0].producer, layout)]
    if layout.transposes:
        options.append((only_reader(node.output), layout.inverse))
    for last, target in options:
        if last is not None and last.op_type in _ELEMENTWISE and last.output.shape:
            region = _Region(last, target)
            if region.nodes and region.saving() > 0:
                region.move()
                return True
    return False


def _sweep(graph: Graph) -> bool:
    """Says whether anything changed."""
    changes: list[object] = []
    seen: dict[object, Node] = {}

    def share(node: Node) -> None:
        if (layout := Layout.of(node)) is not None:
            first = seen.setdefault((node.graph, node.inputs[0], layout), node)
            changes.append(first is not node and node.replace_with(first.output))

    def move(node: Node) -> None:
        layout = Layout.of(node)
        changes.append(layout is not None and graph.opset >= 7 and _move_through(node, layout))

    graph.find(_LAYOUT_OPS).each(lambda node: changes.append(_compose(node)))
    graph.find(_LAYOUT_OPS).each(share)
    if not any(changes):
        graph.find(_LAYOUT_OPS).each(move)
    return any(changes)


def cancel_transposes(graph: Graph) -> Graph:
    """Share, compose and cancel Transpose, Squeeze and Unsqueeze nodes.

    They are moved through element-wise operators wherever that leaves fewer of them.
    """
    with graph.transaction(label="cancel_transposes"):
        while _sweep(graph):
            pass
    return graph
