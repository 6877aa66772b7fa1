"""Putting one computation in the place of another. Every edit, rule and pass does it here.

What is built inside a `Replacement` is *fresh*. All else keeps its handle and its name, so a tensor
that the user built beforehand is simply what the readers read from now on.

Names
    A fresh result yields to the old tensor: its node makes that one, whose handle, name and
    declarations live on, and whose readers are not touched. A fresh initializer takes the old
    tensor's name. An output keeps its name in any case, through an Identity if need be.

    The fresh node that makes the first result takes the name, doc string and metadata of the
    replaced node, unless the user named it. The others are named under the replaced node, as
    `Gelu_3/Erf`, and their tensors and constants under them.

Types
    Where a new operator of an unknown domain hides the result's type, the old tensor's is declared
    for it, and counts as proved if it was before. Otherwise no type is asked for.

Clean-up
    The replaced node goes, and it is an error if an output of it is still in use. After a rule's
    match, the matched and the fresh nodes go only where nothing uses them. Nothing upstream goes,
    but for the constants that lost their last reader, as after any edit.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.infer import declarations
from graphedit.core.ir import order, scopes
from graphedit.core.mutate import declaring, primitives, wiring
from graphedit.core.mutate.site import Site
from graphedit.ops import facts, schemas
from graphedit.storage import wire

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.ops.facts import Fact
    from graphedit.tensor import Tensor

    Tensors = Sequence[Tensor | None]

_OFFICIAL_DOMAINS = frozenset(schemas.OFFICIAL_DOMAINS)


class _Type(NamedTuple):
    believed: Fact
    proved: Fact

    @classmethod
    def of(cls, tensor: Tensor) -> _Type:
        return cls(declarations.shown(tensor), declarations.shown_as_proved(tensor))

    def declare_for(self, tensor: Tensor) -> None:
        declaring.declare(tensor, self.believed, forced=self.believed.shape == self.proved.shape)


class Replacement(Site):
    """Build what is to stand for `node` in the `with` block, inside an edit, and then finish.

    >>> from graphedit.edits.nodes import editing
    >>> g = ge.example()
    >>> relu = g.node("Relu_0")
    >>> with editing(relu, "spell out"), Replacement(relu) as replacement:
    ...     (x,) = relu.inputs
    ...     replacement.finish([(x + g.op.Abs(x)) / 2])
    >>> g.find(name="Relu_0*").names
    ['Relu_0/Abs', 'Relu_0/Add', 'Relu_0']
    """

    __slots__ = ("_mark", "_old_types", "last_serial")

    def __init__(self, node: Node) -> None:
        Site.__init__(self, node)
        doc = self._doc
        self.last_serial, self._mark = doc.serials, len(doc.journal.records)
        self._old_types: dict[Tensor, _Type] = {}

    @property
    def has_edited(self) -> bool:
        return len(self._doc.journal.records) > self._mark

    def before_losing_bodies(self) -> None:
        """Note the node's types, which follow from its bodies, in case they have to be kept."""
        outputs = scopes.present(self.node._outputs)
        self._old_types = {tensor: _Type.of(tensor) for tensor in outputs}

    def finish(
        self, results: Tensors, *, successor: Node | None = None, rename: bool = False
    ) -> None:
        """Have `results` stand for the node's outputs, in order, and remove the node.

        `successor` is the fresh node to take its name, if not the maker of the first result.
        `rename` gives the old tensors' names even to results that are not fresh.
        """
        fresh = primitives.nodes_added_since(self._doc, self._mark)
        successor = successor or self._fresh_maker(results)
        old_names = self._substitute(self.node._outputs, results, fresh)
        wiring.drop_unused(self.node)
        self._pass_on_names(successor, old_names, rename)

    def finish_match(
        self, olds: Sequence[Tensor], results: Sequence[Tensor], matched: Iterable[Node]
    ) -> None:
        """Have `results` stand for `olds`, and remove what that leaves unused of the match."""
        fresh = primitives.nodes_added_since(self._doc, self._mark)
        successor = self._fresh_maker(results)
        if successor is not None and self._splice(olds, successor, fresh):
            wiring.drop_if_dead(fresh.union(matched).difference((successor, self.node)))
            return
        old_names = self._substitute(olds, results, fresh)
        spare = {*matched, *fresh}
        for old in olds:  # Rewriting dead code does not remove it.
            if (maker := old._producer) is not None and (maker in fresh or old in results):
                spare.discard(maker)
        wiring.drop_if_dead(spare)
        self._pass_on_names(successor, old_names, False)

    def _splice(self, olds: Sequence[Tensor], successor: Node, fresh: set[Node]) -> bool:
        """The usual rewrite of a rule, in one step: one fresh output for the node's only one."""
        node, scope = self.node, self.node._graph
        if len(olds) != 1 or len(node._outputs) != 1 or len(successor._outputs) != 1:
            return False
        old, new = olds[0], successor._outputs[0]
        if new is None or new._uses or new._exports or old is not node._outputs[0]:
            return False
        is_ready = successor._graph is scope and successor._key < node._key and not scope._tangled
        has_more = node._bodies or node._proto.doc_string or node._proto.metadata_props
        if not is_ready or has_more or not fresh.isdisjoint(old._uses) or _may_hide_types(scope):
            return False
        if successor._name not in self.generated or node._name in scope._names.nodes.others:
            return False
        primitives.splice(node, successor, node._name or successor._name)
        return True

    def _fresh_maker(self, results: Tensors) -> Node | None:
        first = results[0] if results else None
        return first._producer if first is not None and first._serial > self.last_serial else None

    def _substitute(self, olds: Tensors, results: Tensors, fresh: set[Node]) -> dict[Tensor, str]:
        """Gives the results that did not yield, each with the name of what it stands for."""
        types = _hidden_types(self.node._graph, olds, results, fresh, self._old_types)
        yielded: dict[Tensor, Tensor] = {}
        old_names: dict[Tensor, str] = {}
        for old, new in zip_longest(olds, results):
            if old is None or new is None or old is new:
                continue
            new = yielded.get(new, new)
            # A fresh node that reads the old tensor means the old value, and goes on reading it.
            is_read = not fresh.isdisjoint(old._uses)
            if new._serial > self.last_serial and not is_read and _hand_over(old, new):
                new = yielded[new] = old
            else:
                old_names.setdefault(new, old._name)
                wiring.move_uses(old, new, [node for node in old._uses if node not in fresh])
                wiring.move_outputs(old, new)
            if old in types:
                types[old].declare_for(new)
        return old_names

    def _pass_on_names(
        self, successor: Node | None, old_names: dict[Tensor, str], rename: bool
    ) -> None:
        is_gone = self.node._key < 0
        if is_gone and successor and successor._key >= 0 and successor._name in self.generated:
            inherit(successor, self.node)
        for tensor, name in old_names.items():
            may_rename = tensor._alive and (rename or tensor._name in self.generated)
            if may_rename and not tensor._exports and not scopes.rivals(tensor._graph, name):
                primitives.rename_tensor(tensor, name)


def replace_tensor(old: Tensor, new: Tensor) -> None:
    """Have `new` stand for `old`. Nothing is fresh, and no node goes."""
    types = _hidden_types(old._graph, [old], [new], set(), {})
    wiring.redirect(old, new)
    if types:
        types[old].declare_for(new)


def _hand_over(old: Tensor, new: Tensor) -> bool:
    """Have the maker of `new` make `old` instead, if it can stand where that is needed."""
    maker, former = new._producer, old._producer
    if maker is None or former is None or new._exports or new._graph is not old._graph:
        return False
    if not wiring.precede(maker, former):
        return False
    # The two trade outputs, since the former producer may have to stay for its other ones.
    primitives.trade_producers(old, new)
    if new._uses:
        wiring.move_uses(new, old)
    return True


def inherit(new: Node, old: Node) -> None:
    if old._name and not scopes.has_node_named(new._graph, old._name):
        primitives.rename_node(new, old._name)
    notes = old._proto
    if notes.doc_string or notes.metadata_props:
        proto = wire.clone(new._proto)
        if notes.doc_string:
            wire.set_text(proto, "doc_string", wire.text(notes.doc_string))
        proto.metadata_props.extend(notes.metadata_props)
        primitives.set_attributes(new, proto, new._bodies)


def _may_hide_types(scope: Graph) -> bool:
    return not scopes.opsets(scope).keys() <= _OFFICIAL_DOMAINS


def _hidden_types(
    scope: Graph, olds: Tensors, results: Tensors, fresh: set[Node], noted: dict[Tensor, _Type]
) -> dict[Tensor, _Type]:
    """By old tensor, the type to declare for its result, where inference would know less."""
    if not _may_hide_types(scope):
        return {}
    if all(map(is_standard, _new_nodes(results, fresh))):
        return {}
    types = {}
    for old, new in zip_longest(olds, results):
        if old is not None and new is not None and old is not new:
            known = _Type.of(new)
            kept = _Type(*map(facts.with_hint, known, noted.get(old) or _Type.of(old)))
            adds = any(ours.type != theirs.type for ours, theirs in zip(kept, known, strict=True))
            # A type that was stated for a fresh result would go with it as it yields.
            if adds or (new._info is not None and new._producer in fresh):
                types[old] = kept
    return types


def is_standard(node: Node) -> bool:
    """Whether its operator is one that ONNX defines, and so are all those in its bodies."""
    inner = [inside for body in scopes.bodies(node) for inside in order.walk(body)]
    return all(scopes.domain_of(each) in _OFFICIAL_DOMAINS for each in (node, *inner))


def _new_nodes(results: Tensors, fresh: set[Node]) -> set[Node]:
    """The fresh nodes, and those built beforehand: they feed the results and nothing else yet."""
    found = set(fresh)
    pending = [*scopes.present(results), *(t for node in fresh for t in scopes.reads(node))]
    while pending:
        tensor = pending.pop()
        node = tensor._producer
        if node is not None and node not in found and all(n in found for n in tensor._uses):
            found.add(node)
            pending += scopes.reads(node)
    return found
