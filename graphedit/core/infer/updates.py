"""Bringing types up to date after edits, at a cost that follows what changed.

First the touched tensors get the types that they had before the edits. Then they are inferred as
they are now, and a difference is passed on to their readers until it dies out. Most edits keep
every type, and end there. A difference that runs on has all downstream of it forgotten instead.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from graphedit.core.infer import beliefs, engine
from graphedit.core.ir import changes, scopes
from graphedit.core.ir.memo import Presumptions
from graphedit.core.ir.slots import WIDE
from graphedit.interrupts import Guarded
from graphedit.ops import registry

if TYPE_CHECKING:
    from graphedit.core.ir.memo import Types
    from graphedit.core.ir.state import Document
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# How many types may change, beyond those that were touched, before it is cheaper to forget.
_MOST_FOLLOWED = 64


class AtWork(Guarded):
    """Inside, a read of a type confirms no presumption."""

    def __init__(self, doc: Document) -> None:
        self.doc, self.depth = doc, doc.memo.depth

    def __enter__(self) -> None:
        self.is_open = True
        self.doc.memo.depth = self.depth + 1

    def clean_up(self) -> None:
        self.doc.memo.depth = self.depth


class Revising(AtWork):
    """For work that changes types. If an interrupt or a user's rule ends it, all are forgotten."""

    def complete(self) -> None:
        self.doc.memo.depth = self.depth

    def clean_up(self) -> None:
        changes.everything_changed(self.doc.changes)
        self.doc.memo.presumptions, self.doc.memo.depth = Presumptions(), self.depth


def is_due(doc: Document) -> bool:
    return bool(doc.changes.pending) or outdates_all(doc)


def outdates_all(doc: Document) -> bool:
    return doc.changes.outdates_all or doc.memo.revision != registry.revision


def update(doc: Document) -> None:
    memo, noted = doc.memo, doc.changes
    if memo.revision not in (-1, registry.revision):  # An operator was defined since.
        changes.everything_changed(noted)
        memo.baseline_graph, memo.first_types = None, {}
    former, noted.pending = noted.pending, {}
    newest_old, memo.serials = max(memo.serials, doc.loaded), doc.serials
    memo.revision = registry.revision
    if noted.outdates_all:
        noted.outdates_all = False
        memo.outcomes.clear()
        forget_all(doc)
        return
    touched = [tensor for tensor in former if tensor._alive]
    try:
        # The last usually needs all the others, and they are inferred quickest in one go.
        for tensor in (*heapq.nlargest(1, touched, key=_key), *touched):
            if tensor._types is None and _has_past(tensor, newest_old):
                engine.fill(tensor, former)
        _follow(doc, [tensor for tensor in touched if _may_differ(tensor)], newest_old)
    except engine.LostSourceError:
        doubt_onward(doc, touched)


def _has_past(tensor: Tensor, newest_old: int) -> bool:
    """Whether it matters what type the tensor had: it is neither new nor in doubt anyway."""
    noted = tensor._graph._doc.changes
    is_doubted = (noted.all_retyped and noted.all_unchecked) or tensor in noted.doubted_onward
    return tensor._serial <= newest_old and not is_doubted


def _may_differ(tensor: Tensor) -> bool:
    """False for the usual edit, after which a node gives the very types that it gave before."""
    node = tensor._producer
    if tensor._types is None:
        return False
    if node is None or node._bodies or len(node._outputs) > 1 or len(node._inputs) > WIDE:
        return True
    if engine.lacks_input_types(node):
        return True
    found = engine.of_node(node, node._proto, node._inputs, node._outputs)
    return found[0] != tensor._types or not _is_undeclared(tensor)


def _key(tensor: Tensor) -> int:
    return tensor._producer._key if tensor._producer else 0


def _place(tensor: Tensor) -> tuple[int, int, Tensor]:
    return _key(tensor), tensor._serial, tensor


def _follow(doc: Document, touched: list[Tensor], newest_old: int) -> None:
    """In the model's order, so that a tensor is seldom looked at twice."""
    waiting, queue = set(touched), sorted(map(_place, touched))
    allowance = _MOST_FOLLOWED + 4 * len(touched)
    while queue:
        tensor = heapq.heappop(queue)[2]
        if tensor not in waiting or tensor._types is None:
            continue
        if tensor._producer is not None and len(tensor._producer._inputs) > WIDE:
            doubt_onward(doc, [tensor])  # It would cost its whole width after each edit.
            continue
        for need in engine.needs_of(tensor):
            if need is not None and need._types is None:
                engine.fill(need)
        for result, inferred in engine.before_declarations(tensor):
            waiting.discard(result)
            if result._types is None or (inferred is result._types and _is_undeclared(result)):
                continue
            for affected in _retype(result, inferred, newest_old):
                if affected not in waiting:
                    waiting.add(affected)
                    heapq.heappush(queue, _place(affected))
                    allowance -= 1
        if allowance < 0:
            doubt_onward(doc, waiting)
            return


def _is_undeclared(tensor: Tensor) -> bool:
    return not (tensor._info or tensor._exports or tensor._input)


def _retype(tensor: Tensor, inferred: Types, newest_old: int) -> list[Tensor]:
    """Give the tensor its present type. Returns the tensors that may have to follow."""
    noted, old = tensor._graph._doc.changes, tensor._types
    assert old is not None
    if beliefs.has_changed(old, inferred):
        noted.retyped.add(tensor)
        noted.unchecked_tensors[tensor] = None
    new = engine.concluded(tensor, inferred)
    affected = []
    if (new.proved, new.believed) != (old.proved, old.believed):
        noted.unchecked_tensors[tensor] = None
        if tensor._input is not None and tensor._graph._outer is None:
            doubt_onward(tensor._graph._doc, [tensor])  # An input's type runs on through the model.
            return []
        for node, results in _dependents(tensor):
            noted.unchecked_nodes[node] = None
            for result in results:
                if result._types is None and _has_past(result, newest_old):
                    engine.fill(result)
                if result._types is not None:
                    affected.append(result)
    tensor._types = new
    return affected


def _dependents(tensor: Tensor) -> Iterator[tuple[Node, list[Tensor]]]:
    """The nodes that the tensor's type bears on, each with the tensors that it bears on there."""
    for node in tensor._uses:
        inner = [port.tensor for body in scopes.bodies(node) for port in body._inputs]
        yield node, [*scopes.present(node._outputs), *inner]
    for scope, _ in tensor._exports:
        if scope._owner is not None:
            yield scope._owner, scopes.present(scope._owner._outputs)


def doubt_onward(doc: Document, starts: Iterable[Tensor]) -> None:
    """Forget these types and all downstream of them, and have the next check look there."""
    noted, stack = doc.changes, list(starts)
    while stack:
        tensor = stack.pop()
        if tensor._types is None and tensor in noted.doubted_onward:
            continue
        tensor._types = None
        noted.doubted_onward.add(tensor)
        noted.retyped.add(tensor)
        noted.unchecked_tensors[tensor] = None
        for node, results in _dependents(tensor):
            noted.unchecked_nodes[node] = None
            stack += results


def forget_all(doc: Document) -> None:
    doc.changes.doubted_onward.clear()
    for root in (doc.main, *doc.functions):
        index = root._names.tensors
        for holders in (index.first.values(), *index.others.values()):
            for tensor in holders:
                tensor._types = None
