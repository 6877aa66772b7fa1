"""Giving chosen nodes another element type, with a Cast wherever they meet the rest."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, reading, scopes
from graphedit.core.mutate import build, graft, primitives, wiring
from graphedit.core.mutate.editing import group, note
from graphedit.display.card import brief, count
from graphedit.display.words import tally
from graphedit.edits.files import require_model
from graphedit.edits.retyping import restate_elem, return_instead
from graphedit.edits.tensors import store_weight
from graphedit.errors import EditError
from graphedit.passes.precision.slots import TYPE_SETTINGS, TypeChange, dtype_of, elem_of, slots_of
from graphedit.storage import arrays, converting
from graphedit.storage.arrays import AnyTensorProto, Array, Weight
from graphedit.storage.blobs import LARGE

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# Attributes that name the type in which a node works inside.
_INNER_TYPES = ("stash_type", "softmax_precision", "precision")


class Use(NamedTuple):
    """An input of a node, or an output of a scope."""

    holder: Node | Graph
    place: int
    # Whether it is to get the new type. None if either will do.
    wants_new: bool | None


def fill_of(tensor: Tensor) -> AnyTensorProto | None:
    """A constant's value, an input's default, or the value that a ConstantOfShape repeats."""
    node = tensor.producer
    if node is not None and scopes.is_op(node, "ConstantOfShape"):
        return next((entry.t for entry in reading.node_proto(node).attribute), None)
    return constants.held(tensor)


def require_convertible(graph: Graph, verb: str) -> None:
    require_model(graph, verb)
    if any(map(reading.may_have_cycle, scopes.every_scope(graph))):
        raise EditError(f"The model has a cycle, so {verb} cannot work on it. See check().")
    if graph.opset < 7:
        raise EditError(f"{verb} needs opset 7 or later. Call convert_opset(7) first.")


class _NothingToChangeError(EditError):
    pass


def inline_calls(
    graph: Graph, change: TypeChange, spares: Callable[[Node], bool] = lambda call: False
) -> None:
    """Those in which a node can change. Types are known only at a call, so it takes a trial."""

    def inline(call: Node) -> bool:
        doc = reading.document(graph)
        if spares(call):
            return False
        with suppress(_NothingToChangeError), group(graph, "inline"):
            start = len(doc.journal.records)
            call.inline()
            added = primitives.nodes_added_since(doc, start)
            nodes = scopes.in_order(node for node in added if not reading.is_removed(node))
            if not sum(inline(n) if n.function else slots_of(n, change).can_change for n in nodes):
                raise _NothingToChangeError
            return True
        return False

    calls = [n for n in order.walk(graph) if n.function is not None]
    if sum(map(inline, calls)):
        graph.remove_unused_functions()


class Retyping:
    """It reads the types once. `apply` may be tried again after it has been taken back."""

    def __init__(self, graph: Graph, change: TypeChange) -> None:
        self.graph, self.change = graph, change
        self.slots = {node: slots_of(node, change) for node in order.walk(graph)}
        everything = [t for scope in scopes.all_scopes(graph) for t in scopes.tensors_of(scope)]
        self._all_elems = {tensor: elem_of(tensor) for tensor in everything}
        # The tensors that are of a type to be changed.
        self.elems = {t: elem for t, elem in self._all_elems.items() if elem in change.sources}
        self._containers = [t for t in self.elems if inference.fact(t).other]
        self._ports: dict[Tensor, list[tuple[Graph, int]]] = {}
        for scope in scopes.all_scopes(graph):
            for index, port in enumerate(reading.output_ports(scope)):
                self._ports.setdefault(port.tensor, []).append((scope, index))
        self._weights: dict[Tensor, Weight] = {}
        # May alter a small constant before it is converted.
        self.adjust: Callable[[Tensor, Array], Array] = lambda tensor, values: values
        self._nodes: set[Node] = set()
        self._interface: Collection[Tensor] = ()

    @property
    def nodes(self) -> list[Node]:
        """Those that can change, or that take either type, in order."""
        return [node for node, slots in self.slots.items() if slots.can_change or slots.free]

    @property
    def interface(self) -> list[Tensor]:
        """The model's inputs and outputs that are of a type to be changed."""
        ends = (*constants.feedable(self.graph), *self.graph.outputs)
        return [tensor for tensor in dict.fromkeys(ends) if tensor in self.elems]

    def choose(self, nodes: Collection[Node], interface: Collection[Tensor]) -> None:
        """These nodes are to change, and these of the model's inputs and outputs."""
        self._nodes, self._interface = set(nodes), set(interface)
        # No Cast takes a sequence, so all that touch one change or none does.
        while torn := [t for t in self._containers if self._is_torn(t)]:
            for tensor in torn:
                users = [u.holder for u in self.uses(tensor)]
                makers = [tensor.producer or tensor.graph]
                self._nodes -= {getattr(each, "parent", each) for each in (*users, *makers)}
                self._interface -= {tensor}

    def _is_torn(self, tensor: Tensor) -> bool:
        return (not self.becomes_new(tensor)) in {use.wants_new for use in self.uses(tensor)}

    def uses(self, tensor: Tensor) -> Iterator[Use]:
        for node in scopes.readers(tensor):
            slots, is_chosen = self.slots[node], node in self._nodes
            for place in (i for i, read in enumerate(node.inputs) if read is tensor):
                if place in slots.free:
                    yield Use(node, place, is_chosen if tensor.is_constant else None)
                else:
                    yield Use(node, place, is_chosen and place in slots.inputs)
        for scope, place in self._ports.get(tensor, ()):
            is_new = tensor in self._interface if scope is self.graph else self._follows(scope)
            yield Use(scope, place, is_new)

    def _follows(self, body: Graph) -> bool:
        return body.parent in self._nodes

    def becomes_new(self, tensor: Tensor) -> bool:
        """Whether the tensor itself changes, rather than a copy or a Cast of it."""
        node, scope = tensor.producer, tensor.graph
        if tensor.is_constant or scopes.is_op(node, "Cast"):
            wishes = {use.wants_new for use in self.uses(tensor)}
            if tensor.is_constant:
                return False not in wishes
            if False in wishes and True not in wishes:
                return False
        if node is not None:
            return node in self._nodes and node.outputs.index(tensor) in self.slots[node].outputs
        if scope is self.graph:
            return tensor in self._interface
        counts_turns = scopes.is_op(scope.parent, "Loop") and scope.inputs[0] is tensor
        return self._follows(scope) and tensor.is_input and not counts_turns

    def is_converted(self, tensor: Tensor) -> bool:
        """Whether its values will be held in the new type anywhere."""
        return self.becomes_new(tensor) or any(use.wants_new for use in self.uses(tensor))

    def apply(self) -> None:
        """Inside an edit."""
        plan = [(t, self.becomes_new(t), list(self.uses(t))) for t in self.elems]
        new = {tensor for tensor, is_new, _ in plan if is_new}
        for tensor, is_new, uses in plan:
            if is_new:
                self._change(tensor)
            if others := [use for use in uses if use.wants_new is (not is_new)]:
                self._serve(tensor, is_new, others, new)
        for node in self.slots:
            if node in self._nodes:
                self._settle(node, new)

    def _elem_now(self, tensor: Tensor, new: Collection[Tensor]) -> int:
        return self.change.target if tensor in new else self._all_elems.get(tensor, 0)

    def forget(self, tensors: Collection[Tensor]) -> None:
        """These constants have other values than at the last `apply`."""
        self._weights = {t: weight for t, weight in self._weights.items() if t not in tensors}

    def _weight(self, tensor: Tensor) -> Weight:
        if tensor not in self._weights:
            held, adjust = constants.held(tensor), partial(self.adjust, tensor)
            assert held is not None
            self._weights[tensor] = converting.converted(held, self.change.dtype, adjust)
        return self._weights[tensor]

    def _change(self, tensor: Tensor) -> None:
        node, (_, target) = tensor.producer, self.change
        if constants.held(tensor) is not None:
            store_weight(tensor, self._weight(tensor))
        elif node is not None and scopes.is_op(node, "ConstantOfShape"):
            fill = fill_of(tensor)
            values = np.zeros(1) if fill is None else arrays.to_array(fill)
            node.set_attrs(
                value=converting.saturated(self.adjust(tensor, values), dtype_of(target))
            )
        elif node is not None and scopes.is_op(node, *TYPE_SETTINGS):
            name, schema = TYPE_SETTINGS[node.op_type], constants.schema_of(node)
            is_tied = name == "stash_type" and tensor is node.outputs[0]
            if schema is not None and name in schema.attributes and not is_tied:
                node.set_attrs(attrs={name: target})
        restate_elem(tensor, target)

    def _serve(self, tensor: Tensor, is_new: bool, uses: list[Use], new: set[Tensor]) -> None:
        """Give these uses the tensor's values in the type that it does not have."""
        scope, elem = tensor.graph, self.elems[tensor] if is_new else self.change.target
        name, held = f"{tensor.name}_{dtype_of(elem)}", constants.held(tensor)
        is_half_weight = held and dtype_of(elem).itemsize < 4 and arrays.byte_size(held) >= LARGE
        if tensor.is_constant and not is_half_weight:  # A copy of that would add to the file.
            name = scopes.fresh_tensor_name(scope, name)
            other = graft.add_constant(scope, self._weight(tensor), name)
        else:
            node = tensor.producer
            source = node.inputs[0] if node and is_new and scopes.is_op(node, "Cast") else tensor
            other = build.emit(scope, "Cast", "Cast", source, to=elem)
            wiring.give_fresh_name(other, name)
            self._all_elems[other] = elem
        spare_name = f"{tensor.name}_{dtype_of(self._elem_now(tensor, new))}"
        for holder, place, _ in uses:
            if isinstance(holder, type(self.graph)):
                return_instead(holder, place, other, elem, spare_name)
            else:
                wiring.connect_one(holder, place, other)  # type: ignore[arg-type]
        if other.producer is not None and scopes.is_op(other.producer, "Cast"):
            self._drop_if_idle(other.producer, new)

    def _settle(self, node: Node, new: set[Tensor]) -> None:
        if scopes.is_op(node, "Cast"):
            self._drop_if_idle(node, new)
        elif arrays.is_float(self.change.dtype) and self.change.dtype.itemsize == 4:
            for name in _INNER_TYPES if not node.domain else ():
                if node.attrs.get(name) in self.change.sources:
                    node.set_attrs(attrs={name: self.change.target})

    def _drop_if_idle(self, cast: Node, new: set[Tensor]) -> None:
        (source,), (result,) = cast.inputs, cast.outputs
        is_idle = self._elem_now(source, new) == self._elem_now(result, new)
        if is_idle and not reading.is_annotated(result):
            wiring.redirect(result, source)
            wiring.drop_node(cast)


def described(constant: Tensor) -> str:
    readers = scopes.labels(constant.consumers)
    return f"Constant {constant.name!r}" + (readers and f", read by {readers},")


def named(nodes: Collection[Node], most: int = 24) -> str:
    """For the history: how many, of which operators, and their names."""
    names = (repr(n.name or scopes.present(n.outputs)[0].name) for n in nodes)
    kinds = tally(Counter(node.op_type for node in nodes))
    return f"{count(len(nodes), 'node')} ({kinds}): {brief(names, most)}"


def note_unchanged(retyping: Retyping) -> None:
    """After `apply`: say which nodes still make or take computed tensors of the old types."""
    graph, sources = retyping.graph, retyping.change.sources
    left: dict[int, dict[Node, None]] = {}
    for node in order.walk(graph):
        for tensor in () if scopes.is_op(node, "Cast") else (*node.inputs, *node.outputs):
            if tensor and not tensor.is_constant and (elem := elem_of(tensor)) in sources:
                left.setdefault(elem, {})[node] = None
    for elem, nodes in left.items():
        note(graph, f"{dtype_of(elem)} is left where operators need it, at {named(nodes, 6)}.")
