"""The handle of a node."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from onnx import NodeProto

from graphedit.core.check import dump
from graphedit.core.ir import attributes, constants, paths, scopes
from graphedit.core.ir.scopes import live_node, refuse_removed
from graphedit.core.ir.state import NodeState
from graphedit.core.mutate import build
from graphedit.display import drawing, views
from graphedit.display.card import Shown
from graphedit.edits import nodes
from graphedit.edits.chaining import Chainable
from graphedit.edits.selection import Handles, Selection
from graphedit.runtime import evaluate
from graphedit.storage.skeleton import filled
from graphedit.storage.wire import text
from graphedit.transforms import conv, inline, layout

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor


class Node(NodeState, Chainable, Shown):
    """An operator in a graph. Once removed, the handle raises `EditError` on use.

    >>> node = ge.example().node("MatMul_3")
    >>> node.op_type, node.inputs.names
    ('MatMul', ['MatMul_5_output', 'w_output'])
    """

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("Nodes come from a graph: see Graph.op and add_node.")

    @property
    def name(self) -> str:
        """Its name, or `""` if it has none."""
        return live_node(self)._name

    @property
    def op_type(self) -> str:
        """Its operator, such as `"Conv"`."""
        return self._op_type if self._key >= 0 else refuse_removed(self)

    @property
    def domain(self) -> str:
        """Its operator's domain: `""` for ONNX's own."""
        return scopes.domain_of(live_node(self))

    @property
    def graph(self) -> Graph:
        """The scope that it is in."""
        return self._graph if self._key >= 0 else refuse_removed(self)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes that it has, as Python values. A body is a `Graph`."""
        values = {}
        for attribute in live_node(self)._proto.attribute:
            name = text(attribute.name)
            if self._bodies and name in self._bodies:
                group = self._bodies[name]
                values[name] = group[0] if attribute.HasField("g") else list(group)
            else:
                values[name] = attributes.decode(attribute)
        return MappingProxyType(values)

    def argument(self, name: str, default: Any = None) -> Any:
        """A setting, however this opset spells it: an attribute, its default, or an input.

        For an input, such as `axes` from opset 18, this is its value as a number or a list, or
        the `Tensor` if it is not constant.

        >>> ge.example().node("LayerNormalization_0").argument("axis")
        -1
        """
        if live_node(self)._bodies and name in self.attrs:
            return self.attrs[name]
        return constants.argument(self, name, default)

    @property
    def inputs(self) -> Handles[Any]:
        """Its input tensors, with `None` for an omitted one."""
        return Handles(self._inputs) if self._key >= 0 else refuse_removed(self)

    @property
    def outputs(self) -> Handles[Any]:
        """Its output tensors, with `None` for an omitted one."""
        return Handles(self._outputs) if self._key >= 0 else refuse_removed(self)

    @property
    def output(self) -> Tensor:
        """Its only output. It is an error if it has several."""
        return build.only_output(self)

    @property
    def implicit_inputs(self) -> Handles[Tensor]:
        """What its bodies read from outside, at any depth."""
        return Handles(scopes.implicit_inputs(live_node(self)))

    @property
    def producers(self) -> Selection:
        """The nodes that make what it and its bodies read."""
        return Selection(dict.fromkeys(paths.producers(live_node(self))), self._graph)

    @property
    def consumers(self) -> Selection:
        """The nodes of its scope that read its outputs, themselves or in a body."""
        return Selection(scopes.in_order(set(paths.consumers(live_node(self)))), self._graph)

    @property
    def ancestors(self) -> Selection:
        """Its producers, their producers and so on, in the graph's order.

        >>> ge.example().node("MatMul_4").ancestors.names
        ['MatMul_0', 'MatMul_1', 'Transpose_0']
        """
        return Selection(paths.beyond(live_node(self), paths.producers), self._graph)

    @property
    def descendants(self) -> Selection:
        """Its consumers, their consumers and so on, in the graph's order.

        >>> ge.example().node("Relu_0").descendants.names
        ['MatMul_7', 'Add_2']
        """
        return Selection(paths.beyond(live_node(self), paths.consumers), self._graph)

    @property
    def subgraphs(self) -> Mapping[str, Graph]:
        """Its bodies by attribute name. Those of a list go by `"name[0]"` and so on."""
        return MappingProxyType(scopes.named_bodies(self) if live_node(self)._bodies else {})

    @property
    def function(self) -> Graph | None:
        """The local function that it calls, if any."""
        return scopes.callee(live_node(self))

    @property
    def is_removed(self) -> bool:
        """Whether an edit has removed it. All else raises on such a handle."""
        return self._key < 0

    @property
    def is_random(self) -> bool:
        """Whether two runs on the same inputs may differ, counting its bodies and function."""
        return constants.is_random(live_node(self))

    def to_proto(self) -> NodeProto:
        """A copy as a `NodeProto`, with its bodies and weights."""
        return filled(dump.node_proto(live_node(self)))

    rename = nodes.rename
    set_attrs = nodes.set_attrs
    set_input = nodes.set_input
    insert_before = nodes.insert_before
    insert_after = nodes.insert_after
    replace = nodes.replace
    replace_with = nodes.replace_with
    remove = nodes.remove
    to_conv = conv.to_conv
    to_einsum = layout.to_einsum
    wrap_transpose = layout.wrap_transpose
    inline = inline.inline
    evaluate = evaluate.evaluate
    draw = drawing.draw_node

    _card = views.node_card
    __repr__ = views.node_text
