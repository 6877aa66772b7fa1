"""Having nodes work in another layout.

The nodes are edited in place. A tensor keeps its value along with its name and its declarations, so
a node that moves gets new outputs, and a layout node makes each old one that is still needed.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, cast

import numpy as np

from graphedit.core.ir import constants, reading, scopes
from graphedit.core.mutate import primitives, wiring
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.site import Site
from graphedit.edits.tensors import store_weight
from graphedit.passes.layout.changes import NO_CHANGE, Change, change_of
from graphedit.passes.layout.merging import merge_with_producer, remove_if_unused
from graphedit.storage.transposing import transposed

if TYPE_CHECKING:
    from graphedit import Node, Tensor
    from graphedit.passes.layout.crossing import Rewrite
    from graphedit.passes.layout.regions import Region
    from graphedit.storage.arrays import Array


def move(region: Region, nodes: list[Node]) -> None:
    with edit(region.scope, "move to another layout"):
        mover = _Mover(region)
        for node in scopes.in_order(nodes):
            with Site(node):
                mover.move(node)
        mover.tidy()


class _Mover:
    def __init__(self, region: Region) -> None:
        self.region = region
        # By tensor, the same in the other layout.
        self.changed: dict[Tensor, Tensor] = {}
        self.copies: dict[tuple[Tensor, Rewrite], Tensor] = {}
        # The new layout nodes that lead into the other layout, and those that lead back.
        self.entries: list[Node] = []
        self.exits: list[Node] = []
        self.new_outputs: set[Tensor] = set()
        self.former_settings: list[Node | None] = []

    def move(self, node: Node) -> None:
        crossing, inputs = self.region.crossings[node], node.inputs
        for index, change in crossing.inputs.items():
            if inputs[index] not in self.changed:
                self.changed[inputs[index]] = self._lead_in(inputs[index], change)
            wiring.connect_one(node, index, self.changed[inputs[index]])
        for index, rewrite in crossing.constants.items():
            constant = inputs[index]
            if (constant, rewrite) in self.copies:
                node.set_input(index, self.copies[constant, rewrite])
            else:
                self.copies[constant, rewrite] = _rewrite_constant(node, index, rewrite)
        for key, value in crossing.settings.items():
            self._set(node, key, value)
        for tensor, change in crossing.outputs.items():
            self.changed[tensor] = self._lead_back(node, tensor, change)

    def _lead_in(self, tensor: Tensor, change: Change) -> Tensor:
        for reader in tensor.consumers:
            is_outside = reader.graph is self.region.scope and reader not in self.region.crossings
            own = change_of(reader) if is_outside else None
            if own is not None and change.inverse.then(own) == NO_CHANGE:
                return reader.output
        self.entries.append(change.build(self.region.scope, tensor))
        return self.entries[-1].output

    def _lead_back(self, node: Node, tensor: Tensor, change: Change) -> Tensor:
        """Give the node a new output in the place of `tensor`, which is then made from that."""
        back = change.inverse.build(node.graph, tensor)
        new = back.output
        primitives.move_node(back, node)
        primitives.trade_producers(tensor, new)
        primitives.swap_input(back, tensor, new)
        wiring.give_fresh_name(new, f"{node.name or node.op_type}_moved")
        self.exits.append(back)
        self.new_outputs.add(new)
        return new

    def _set(self, node: Node, key: str | int, value: Any) -> None:
        """Give a setting its new value, where the node has it and in the type that it has."""
        if isinstance(key, int):
            index = key
        else:
            schema = constants.entry_of(node).like or constants.schema_of(node)
            found = schema.input_for_attribute(key) if schema and key not in node.attrs else None
            if found is None:
                if constants.attribute(node, key) != value:
                    node.set_attrs(attrs={key: value})
                return
            index = found
        old = node.inputs[index] if index < len(node.inputs) else None
        if old is None:
            node.set_input(index, value)
        elif not old.is_constant or old.value.ravel().tolist() != np.ravel(value).tolist():
            self.former_settings.append(None if old.is_constant else old.producer)
            _set_constant(node, index, np.array(value, old.dtype))

    def tidy(self) -> None:
        for entry in self.entries:
            if not entry.is_removed:
                merge_with_producer(entry, self.new_outputs)
        for back in self.exits:
            for reader in () if back.is_removed else back.output.consumers:
                if not reader.is_removed:
                    merge_with_producer(reader, self.new_outputs)
            remove_if_unused(back)
        wiring.drop_if_dead(self.former_settings, upstream=True)


def _is_private(constant: Tensor, node: Node) -> bool:
    is_read_once = len(reading.uses(constant)) == 1 and node.inputs.count(constant) == 1
    return is_read_once and not constant.is_output and not reading.is_annotated(constant)


def _rewrite_constant(node: Node, index: int, rewrite: Rewrite) -> Tensor:
    """An initializer of the node's own, such as an embedding table, is not read."""
    old: Any = node.inputs[index]
    if old.producer is not None or not _is_private(old, node):
        return _set_constant(node, index, old.value.transpose(rewrite.order).reshape(rewrite.shape))
    held: Any = constants.held(old)
    store_weight(old, transposed(held, old.dtype, old.proved_shape, *rewrite))
    return cast("Tensor", old)


def _set_constant(node: Node, index: int, value: Array) -> Tensor:
    """A constant that nothing else uses keeps its name."""
    old: Tensor = node.inputs[index]
    if old.is_constant and _is_private(old, node):
        return old.set_value(value)
    new: Tensor = node.set_input(index, value).inputs[index]
    return new
