"""What an edit has changed, in terms of what is computed: names and storage do not count."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from onnx import AttributeProto

from graphedit.core.infer import inference
from graphedit.core.ir import attributes, constants, order, scopes
from graphedit.ops import facts
from graphedit.storage import arrays
from graphedit.verify import operands, values
from graphedit.verify.alignment import align
from graphedit.verify.flow import Flow, bearing
from graphedit.verify.matching import Pairs
from graphedit.verify.operands import Contrast

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor
    from graphedit.verify.pairing import Pair


# The reference's tensor and the edited model's.
Both = tuple["Tensor", "Tensor"]


class Joint(NamedTuple):
    """Where a change ends: two tensors that are made in different ways, and used alike."""

    old: Tensor
    new: Tensor
    # Of the edited model. There is no node if the tensor is an output of the scope.
    scope: Graph
    node: Node | None = None

    @property
    def reader(self) -> Node | Graph:
        return self.scope if self.node is None else self.node


class Retuned(NamedTuple):
    """A node that reads another constant than it did, at `slot`."""

    old: Node
    new: Node
    slot: int
    contrast: Contrast


def source(tensor: Tensor) -> Tensor:
    """The tensor, seen through any Identity."""
    while scopes.is_op(node := tensor._producer, "Identity"):
        assert node is not None
        if not node._inputs or node._inputs[0] is None or node._graph._tangled:
            break
        tensor = node._inputs[0]
    return tensor


def seen_through(old: Sequence[Tensor | None], new: Sequence[Tensor | None]) -> list[Both]:
    """The sources of what two nodes have in the same slots."""
    return [(source(a), source(b)) for a, b in zip(old, new, strict=False) if a and b]


class Delta:
    """*Kept* nodes have the same operator, settings and constants. Their outputs are *twins*.

    Each mapping leads from the reference to the edited model.
    """

    def __init__(self, pair: Pair) -> None:
        self.old, self.new = pair.reference, pair.graph
        self.flows = Flow(self.old), Flow(self.new)
        self.kept: Pairs[Node] = Pairs()
        self.twins: Pairs[Tensor] = Pairs()
        self.joints: list[Joint] = []
        self.retuned: list[Retuned] = []
        # The scopes that were held against each other, and whether each is unchanged.
        self.scopes: Pairs[Graph] = Pairs()
        self._is_same: dict[Graph, bool] = {}
        self._bearing = bearing(self.old) | bearing(self.new)
        self._equal: dict[Both, bool] = {}
        self._contrasts: dict[Both, Contrast | None] = {}

        found = align(self.old, self.new, bias=1).nodes
        self.alike: Pairs[Node] = Pairs()
        for old, new in found.items():
            if old in self._bearing and new in self._bearing and _are_alike(old, new):
                self.alike.add(old, new)
        self._compare_constants()
        fed = {tensor._name: tensor for tensor in self.flows[0].bits}
        for tensor in self.flows[1].bits:
            if tensor._name in pair.inputs:
                self.twins.add(fed[pair.inputs[tensor._name]], tensor)
        theirs = {port.tensor._name: port.tensor for port in self.old._outputs}
        ends = [t for t, _ in self.new._outputs if t._name in pair.outputs]
        self._compare_scope(self.old, self.new, [(theirs[pair.outputs[t._name]], t) for t in ends])

    @cached_property
    def changed(self) -> list[Node]:
        """The nodes of either model that bear on an output, vary, and are not kept."""
        return [
            node
            for flow in self.flows
            for scope in scopes.every_scope(flow.graph)
            for node in order.nodes(scope)
            if node in self._bearing and not self.kept.has(node)
            if not scopes.is_op(node, "Identity")
            and any(map(flow.varies, scopes.present(node._outputs)))
        ]

    @property
    def is_empty(self) -> bool:
        same_opsets = scopes.opsets(self.old) == scopes.opsets(self.new)
        return same_opsets and not (self.joints or self.changed or self._contrasts)

    def varies(self, tensor: Tensor) -> bool:
        return self.flow_of(tensor).varies(tensor)

    def flow_of(self, item: Node | Tensor) -> Flow:
        return self.flows[item._graph._doc is not self.old._doc]

    def _slots(self, old: Node, new: Node) -> Iterator[tuple[int, Tensor, Tensor]]:
        for slot, (ours, theirs) in enumerate(zip(old._inputs, new._inputs, strict=False)):
            if ours is not None and theirs is not None:
                yield slot, source(ours), source(theirs)

    def _are_constant(self, old: Tensor, new: Tensor) -> bool:
        return not self.flows[0].varies(old) and not self.flows[1].varies(new)

    def _compare_constants(self) -> None:
        """Those that are not plainly made in the same way are computed."""
        doubtful: dict[Both, None] = {}
        for old in (n for scope in scopes.every_scope(self.old) for n in order.nodes(scope)):
            if (new := self.alike.get(old)) is None:
                continue
            pairs = [pair[1:] for pair in self._slots(old, new)]
            made = list(
                zip(scopes.present(old._outputs), scopes.present(new._outputs), strict=True)
            )
            if made and self._are_constant(*made[0]) and not old._bodies and not scopes.callee(old):
                if all(self._are_plainly_equal(*pair) for pair in pairs):
                    self._equal |= dict.fromkeys(made, True)
            else:
                fixed = (pair for pair in pairs if self._are_constant(*pair))
                doubtful |= {pair: None for pair in fixed if not self._are_plainly_equal(*pair)}
        self._contrasts = dict(zip(doubtful, operands.contrasts(list(doubtful)), strict=True))
        self._equal |= {pair: found is None for pair, found in self._contrasts.items()}

    def _are_plainly_equal(self, old: Tensor, new: Tensor) -> bool:
        if (old, new) not in self._equal:
            ours, theirs = constants.held(old), constants.held(new)
            if ours is not None and theirs is not None:
                self._equal[old, new] = arrays.same_values(ours, theirs)
            else:
                self._equal[old, new] = _have_same_integers(old, new)
        return self._equal[old, new]

    def _compare_scope(self, old: Graph, new: Graph, ends: list[Both]) -> bool:
        """Says whether it is unchanged."""
        joints = len(self.joints)
        for node in order.nodes(new):
            if node in self.alike.back:
                self._compare_node(self.alike.back[node], node)
        for ours, theirs in ends:
            self._join(Joint(source(ours), source(theirs), new))
        return joints == len(self.joints)

    def _compare_inner(self, old: Graph | None, new: Graph | None) -> bool:
        if old is None or new is None:
            return old is new
        ports = [(len(scope._inputs), len(scope._outputs)) for scope in (old, new)]
        if ports[0] == ports[1] and self.scopes.add(old, new):
            for ours, theirs in zip(old._inputs, new._inputs, strict=True):
                self.twins.add(ours.tensor, theirs.tensor)
            ends = [(a.tensor, b.tensor) for a, b in zip(old._outputs, new._outputs, strict=True)]
            self._is_same[new] = self._compare_scope(old, new, ends) and _same_defaults(old, new)
        return self._is_same.get(new, False)

    def _compare_node(self, old: Node, new: Node) -> None:
        made = list(zip(scopes.present(old._outputs), scopes.present(new._outputs), strict=True))
        if not made or self._are_constant(*made[0]):
            return
        is_kept = True
        for slot, ours, theirs in self._slots(old, new):
            if (contrast := self._contrasts.get((ours, theirs))) is not None:
                self.retuned.append(Retuned(old, new, slot, contrast))
                is_kept = False
            else:
                self._join(Joint(ours, theirs, new._graph, new))
        bodies = scopes.named_bodies(old), scopes.named_bodies(new)
        inner = [(bodies[0].get(name), bodies[1].get(name)) for name in bodies[0] | bodies[1]]
        inner += [(scopes.callee(old), scopes.callee(new))] if old._graph._doc.functions else []
        unchanged = [self._compare_inner(*pair) for pair in inner]
        if is_kept and all(unchanged):
            self.kept.add(old, new)
            for pair in made:
                self.twins.add(*pair)

    def _join(self, joint: Joint) -> None:
        if self.twins.get(joint.old) is not joint.new and not self._are_plainly_equal(*joint[:2]):
            self.joints.append(joint)


def _have_same_integers(old: Tensor, new: Tensor) -> bool:
    """As a shape has that is computed in one model and spelt out in the other."""
    ours, theirs = inference.proved(old), inference.proved(new)
    if ours.elem not in facts.INTEGERS or ours.type != theirs.type or ours.values is None:
        return False
    return ours.values == theirs.values and all(map(facts.is_known, ours.values))


def _same_defaults(old: Graph, new: Graph) -> bool:
    ours, theirs = (list(getattr(scope._proto, "attribute_proto", ())) for scope in (old, new))
    return ours == theirs


def _are_alike(old: Node, new: Node) -> bool:
    """Whether they would compute the same from the same inputs, leaving their bodies aside."""
    if scopes.call_key(old) != scopes.call_key(new) or scopes.is_op(old, "Identity", "Constant"):
        return False
    slots = (*zip_longest(old._inputs, new._inputs), *zip_longest(old._outputs, new._outputs))
    if any((ours is None) != (theirs is None) for ours, theirs in slots):
        return False
    if constants.entry_of(old) != constants.entry_of(new):
        return False
    schemas = constants.schema_of(old), constants.schema_of(new)
    if (
        not old._bodies
        and schemas[0] is schemas[1]
        and old._proto.attribute == new._proto.attribute
    ):
        return True
    ours, theirs = _settings(old), _settings(new)
    return ours.keys() == theirs.keys() and all(
        values.same_attribute(ours[name], theirs[name]) for name in ours
    )


def _settings(node: Node) -> dict[str, AttributeProto]:
    """With the defaults filled in, and without those that say nothing."""
    schema = constants.schema_of(node)
    found = dict(schema.defaults) if schema else {}
    for entry in node._proto.attribute:
        if entry.name in (node._bodies or {}):
            continue
        is_plain = (
            entry.type in (AttributeProto.INTS, AttributeProto.INT) and not entry.ref_attr_name
        )
        if not (
            schema and is_plain and constants.is_implied(node, entry.name, attributes.decode(entry))
        ):
            found[entry.name] = entry
    return found
