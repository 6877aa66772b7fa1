"""What each tensor of a model depends on, and which nodes bear on the outputs."""

from __future__ import annotations

from collections.abc import Container, Iterable
from functools import cached_property
from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.ops import Kind, Trait, facts
from graphedit.runtime import sampling

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.symbolic import Size
    from graphedit.tensor import Tensor

# A source that is no input: chance, a loop's own state or a function's argument.
_OTHER = 1


class Flow:
    """A set of inputs is a bit mask. An initializer that can be overridden counts as a constant."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.bits = {tensor: 2 << index for index, tensor in enumerate(sampling.fed_inputs(graph))}
        # For each tensor that can vary from run to run: those whose values it depends on.
        self._sources: dict[Tensor, int] = dict(self.bits)
        self._walk(graph)
        for function in graph._doc.functions:
            self._sources |= {port.tensor: _OTHER for port in function._inputs}
            self._walk(function)

    def _walk(self, scope: Graph) -> None:
        for node in order.nodes(scope):
            if not node._inputs and constants.held_by_node(node) is not None:
                continue
            read = [t for t in scopes.reads(node) if t in self._sources]
            found = self.sources(read)
            for body in scopes.bodies(node):
                self._sources |= {port.tensor: found | _OTHER for port in body._inputs}
                self._walk(body)
            is_open = any(attribute.ref_attr_name for attribute in node._proto.attribute)
            if is_open or constants.is_random(node):
                found |= _OTHER
            elif not read:
                continue
            elif constants.entry_of(node).has(Trait.READS_SHAPE):
                found = 0
            self._sources |= dict.fromkeys(scopes.present(node._outputs), found)

    def varies(self, tensor: Tensor) -> bool:
        """With the inputs' values or with their sizes."""
        return tensor in self._sources

    def sources(self, tensors: Iterable[Tensor | None]) -> int:
        """The inputs whose values these depend on. Not 0 for one that depends on other values."""
        found = 0
        for tensor in tensors:
            found |= self._sources.get(tensor, 0) if tensor else 0
        return found

    def _nodes(self) -> list[Node]:
        return [node for scope in scopes.every_scope(self.graph) for node in scopes.ring(scope)]

    @cached_property
    def sizing(self) -> int:
        """The inputs whose values may set a size or a count of turns, so must stay small."""
        found = 0
        for node in self._nodes():
            if scopes.is_op(node, "Loop"):
                count = scopes.present(node._inputs[:1])
                found |= self.sources(count or scopes.reads(node))
            elif (read := [t for t in node._inputs if t and self.sources([t])]) and may_grow(node):
                found |= self.sources(t for t in read if len(inference.fact(t).dims or ()) <= 1)
        return found

    @cached_property
    def dividing(self) -> int:
        """The inputs on which a divisor of integers depends."""
        nodes = (node for node in self._nodes() if constants.entry_of(node).has(Trait.DIVIDES))
        divisors = (tensor for node in nodes for tensor in scopes.present(node._inputs[1:2]))
        return self.sources(t for t in divisors if inference.fact(t).elem in facts.INTEGERS)


def may_grow(node: Node) -> bool:
    """Whether only a run can tell how large its result is."""
    entry = constants.entry_of(node)
    if node._bodies or entry.traits & (Trait.ELEMENTWISE | Trait.READS_SHAPE | Trait.PIECEWISE):
        return False
    shapes = [inference.fact(tensor).dims for tensor in scopes.present(node._outputs)]
    return any(dims is None or not all(map(_is_foreseen, dims)) for dims in shapes)


def _is_foreseen(size: Size | None) -> bool:
    return isinstance(size, int) or facts.follows_inputs(size)


def is_linear(node: Node) -> bool:
    """Whether it does to large and small values, and to those of each sign, what it does to any."""
    entry = constants.entry_of(node)
    if entry.kind in (Kind.LINEAR, Kind.MOVEMENT) or entry.has(Trait.READS_SHAPE):
        return not entry.has(Trait.PIECEWISE)
    if scopes.is_op(node, "Div"):
        return node._inputs[1] is not None and constants.held(node._inputs[1]) is not None
    return scopes.is_op(node, "Add", "Sub", "Mul", "Neg", "Sum", "Identity", "BatchNormalization")


def bearing(graph: Graph, entered: Container[Graph] | None = None) -> set[Node]:
    """The nodes that the outputs depend on, if only these bodies are entered."""
    found: set[Node] = set()
    pending = [port.tensor for port in graph._outputs]
    while pending:
        node = pending.pop()._producer
        if node is None or node in found:
            continue
        found.add(node)
        pending += scopes.present(node._inputs)
        inner = [body for body in scopes.bodies(node) if entered is None or body in entered]
        for scope in filter(None, (*inner, scopes.callee(node))):
            pending += [port.tensor for port in scope._outputs]
    return found
