"""Finding bodies that an edit changed and that a comparison never entered."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.check import dump
from graphedit.core.ir import constants, order, scopes
from graphedit.core.mutate import build
from graphedit.core.mutate.editing import edit
from graphedit.errors import GraphEditError
from graphedit.runtime.sampling import Feeds
from graphedit.runtime.session import session
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor


def _digest(scope: Graph, seen: frozenset[Graph] = frozenset()) -> bytes:
    """Of what the scope computes, whatever it calls its own tensors."""
    digest = hashlib.blake2b()
    numbers = {port.tensor: index for index, port in enumerate(scope._inputs)}

    def mention(tensor: Tensor | None) -> None:
        held = None if tensor is None else constants.held(tensor)
        if held is None:
            digest.update(repr(tensor and numbers.get(tensor, tensor._name)).encode())
            return
        digest.update(arrays.fingerprint(held))
        for piece in arrays.pieces(held):
            digest.update(arrays.bits(piece))

    for node in order.nodes(scope):
        if constants.held_by_node(node) is not None:
            continue
        digest.update(repr(scopes.call_key(node)).encode())
        for attribute in node._proto.attribute:
            if attribute.name not in (node._bodies or {}):
                digest.update(attribute.SerializeToString())
        for inner in (*scopes.bodies(node), scopes.callee(node)):
            if inner is not None and inner not in seen:
                digest.update(_digest(inner, seen | {inner}))
        for tensor in node._inputs:
            mention(tensor)
        for output in scopes.present(node._outputs):
            numbers[output] = len(numbers)
    for port in scope._outputs:
        mention(port.tensor)
    return digest.digest()


def _bodies(graph: Graph) -> list[Graph]:
    return [scope for scope in scopes.every_scope(graph) if scope._owner is not None]


def unproven_bodies(graph: Graph, reference: Graph, tried: Sequence[Feeds]) -> list[Graph]:
    bodies = _bodies(graph)
    known = {_digest(body) for body in _bodies(reference)} if bodies else set()
    changed = [index for index, body in enumerate(bodies) if _digest(body) not in known]
    if not changed:
        return []
    # onnxruntime's profile names every node that ran, so each body gets one with a known name.
    ran: set[str] = set()
    with suppress(GraphEditError):
        probed = dump.copy(graph)
        twins = _bodies(probed)
        with edit(probed, "probe"):
            for index in changed:
                build.make(twins[index], "Neg", [np.float32(0)], {}, name=_probe(index))
        with session(probed, profile=True) as runner:
            for feeds in tried:
                runner.run(feeds)
            ran = runner.nodes_run()
    return [bodies[i] for i in changed if not any(_probe(i) in name for name in ran)]


def _probe(index: int) -> str:
    return f"graphedit_probe_{index}_"
