"""The forms in which a scope's tensors are at hand, while its new nodes are built beside the old.

The old nodes stay valid until `finish`, so any of them can be kept after all.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.ir import reading, scopes
from graphedit.core.mutate import primitives, wiring
from graphedit.edits.replace import inherit
from graphedit.passes.fusions import tracing
from graphedit.passes.layout.channels.building import Maker
from graphedit.passes.layout.channels.converting import Stored, converted, cost
from graphedit.passes.layout.channels.forms import Form, plain
from graphedit.rewrite.rules import DeclinedError

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


def producer(tensor: Tensor) -> Node:
    """Of a tensor that is known to have one."""
    assert tensor.producer is not None
    return tensor.producer


class Workspace:
    def __init__(self, scope: Graph) -> None:
        self.scope, self.maker = scope, Maker(scope)
        # The first of each list is the form that the tensor comes in.
        self._stored: dict[Tensor, list[Stored]] = {}
        # The tensors that come in the four axes of a convolution, and pass those on.
        self.convolved: set[Tensor] = set()
        # Those that the new nodes make, so that their old producer can go.
        self.moved: set[Tensor] = set()
        # Of those, each that is still needed as it was, and what gives it.
        self._restored: dict[Tensor, Tensor] = {}
        # Each old node whose work is done anew, and the one node that does it, if there is one.
        self.successors: dict[Node, Node | None] = {}
        self._bypassed: list[Node] = []

    def stored(self, tensor: Tensor) -> Stored:
        if tensor not in self._stored:
            own = self._restored.get(tensor, tensor)
            self._stored[tensor] = [Stored(plain(tracing.sizes_of(tensor)), (own,))]
        return self._stored[tensor][0]

    def is_plain(self, tensor: Tensor) -> bool:
        """Whether it comes as the model has it."""
        own = self._stored.get(tensor)
        return own is None or own[0].form == plain(tracing.sizes_of(tensor))

    def put(self, tensor: Tensor, stored: Stored, *, is_convolved: bool = True) -> None:
        """New nodes make the tensor."""
        self._stored[tensor] = [stored]
        self.moved.add(tensor)
        if is_convolved:
            self.convolved.add(tensor)
        maker = stored.pieces[0].producer
        self.successors.setdefault(producer(tensor), maker if len(stored.pieces) == 1 else None)

    def put_view(self, tensor: Tensor, source: Tensor, form: Form) -> None:
        """The tensor lies in what holds `source`."""
        self._stored[tensor] = [Stored(form, self.stored(source).pieces)]
        self._bypassed.append(producer(tensor))
        for tensors in self.moved, self.convolved:
            if source in tensors:
                tensors.add(tensor)

    def put_plain(self, tensor: Tensor, new: Tensor) -> None:
        self._restored[tensor] = new
        self.moved.add(tensor)
        self._bypassed.append(producer(tensor))

    def convolve(self, tensor: Tensor, form: Form) -> None:
        """From here on, a tensor that no convolution has made comes in this form."""
        stored = self.fetch(tensor, form)
        self._stored[tensor].insert(0, stored)
        self.convolved.add(tensor)

    def _cheapest(self, tensor: Tensor, form: Form) -> tuple[int, Stored] | None:
        self.stored(tensor)
        costs = ((cost(stored, form), stored) for stored in self._stored[tensor])
        options = [(price, stored) for price, stored in costs if price is not None]
        return min(options, key=lambda it: (it[0], it[1].form != form), default=None)

    def is_free(self, tensor: Tensor, form: Form) -> bool:
        """Whether `fetch` takes no layout node."""
        best = self._cheapest(tensor, form)
        return best is not None and best[0] == 0

    def fetch(self, tensor: Tensor, form: Form) -> Stored:
        if (best := self._cheapest(tensor, form)) is not None:
            return self._convert(tensor, best[1], form)
        own = Stored(plain(tracing.sizes_of(tensor)), (self.restore(tensor),))
        return self._convert(tensor, own, form)

    def _convert(self, tensor: Tensor, source: Stored, form: Form) -> Stored:
        if source.form != form:
            source = converted(self.maker, source, form)
            self._stored[tensor].append(source)
        return source

    def restore(self, tensor: Tensor) -> Tensor:
        """What gives it as the model has it."""
        if tensor in self.moved and tensor not in self._restored:
            form = plain(tracing.sizes_of(tensor))
            best = self._cheapest(tensor, form)
            try:
                source = best[1] if best else self.stored(tensor)
                (self._restored[tensor],) = self._convert(tensor, source, form).pieces
            except DeclinedError:
                self.moved.remove(tensor)
                self.keep(producer(tensor))
        return self._restored.get(tensor, tensor)

    def keep(self, node: Node) -> None:
        for tensor in scopes.reads(node):
            self.restore(tensor)

    def finish(self) -> None:
        """Have the nodes that are kept read the new ones, and remove the rest."""
        names = {new: old.name for old, new in self._restored.items() if not old.is_output}
        for old, new in self._restored.items():
            wiring.redirect(old, new)
        made = set(self.maker.nodes)
        wiring.drop_if_dead([*self.successors, *self._bypassed, *made], upstream=True)
        for constant in self.maker.constants:
            if not reading.is_removed(constant) and not scopes.is_used(constant):
                _remove_constant(constant)
        for former, successor in self.successors.items():
            if successor in made and reading.is_removed(former) and not successor.is_removed:
                made.remove(successor)
                inherit(successor, former)
        fresh = set(self.maker.nodes)
        for tensor, name in names.items():
            is_new = not reading.is_removed(tensor) and tensor.producer in fresh
            if is_new and not tensor.is_output and not scopes.rivals(tensor.graph, name):
                primitives.rename_tensor(tensor, name)


def _remove_constant(constant: Tensor) -> None:
    if constant.producer is None:
        primitives.remove_tensor(constant)
    else:
        wiring.drop_node(constant.producer)
