"""Finding the changes that lie in or lead to a body that no run entered."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.check import dump
from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.core.mutate import build
from graphedit.core.mutate.editing import edit
from graphedit.errors import GraphEditError, RunError
from graphedit.runtime.sampling import Feeds
from graphedit.runtime.session import session
from graphedit.storage import arrays
from graphedit.verify.flow import bearing

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor
    from graphedit.verify.delta import Delta, Joint
    from graphedit.verify.pairing import Pair

_PROBE = "graphedit_probe_"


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


def entered(graph: Graph, tried: Sequence[Feeds]) -> set[Graph]:
    """The bodies that are known to have run."""
    bodies, ran = _bodies(graph), set()
    # onnxruntime's profile names every node that ran, so each body gets one with a known name.
    with suppress(GraphEditError):
        probed = dump.copy(graph)
        with edit(probed, "probe"):
            for index, body in enumerate(_bodies(probed)):
                build.make(body, "Neg", [np.float32(0)], {}, name=f"{_PROBE}{index}_")
        with session(probed, profile=True) as runner:
            for feeds in tried:
                with suppress(RunError):
                    runner.run(feeds)
            ran = set(re.findall(rf"{_PROBE}(\d+)_", " ".join(runner.nodes_run())))
    return {bodies[int(index)] for index in ran}


class Coverage:
    def __init__(self, pair: Pair, delta: Delta, tried: Sequence[Feeds]) -> None:
        self.pair, self.delta, self.tried = pair, delta, tried
        self.entered = entered(delta.new, tried) if _bodies(delta.new) else set()

    def doubts(self) -> Iterator[str]:
        if places := self._unentered():
            yield (
                f"The models differ inside {_places(places)}, and no input tried is known to have "
                "run that body. Pass feeds that enter it."
            )
        elif stranded := self._stranded():
            yield (
                f"The models differ at {scopes.labels(stranded)}, which only a body reads that no "
                "input tried is known to have run. Pass feeds that enter it."
            )
        if dropped := self._dropped():
            yield (
                f"The reference has {_places(dropped)}, which this model lacks and no input tried "
                "is known to have run. Pass feeds that enter it."
            )

    @cached_property
    def _possible(self) -> list[Graph]:
        """A branch that a constant of the reference switches off counts: that may be changed."""

        def is_switch(choice: Node) -> bool:
            old = self.delta.alike.back.get(choice)
            return old is not None and not any(
                map(self.delta.flows[0].varies, scopes.present(old._inputs))
            )

        return [body for body in _bodies(self.delta.new) if all(map(is_switch, _ruling_out(body)))]

    def _unentered(self) -> list[Graph]:
        delta = self.delta
        idle = [body for body in self._possible if body not in self.entered]
        changed = {joint.scope for joint in self._unexercised if _is_inside(delta, joint)}
        unpaired = [b for b in idle if b not in delta.scopes.back and b._owner in delta.changed]
        known = {_digest(body) for body in _bodies(delta.old)} if unpaired else set()
        changed |= {body for body in unpaired if _digest(body) not in known}
        found = [body for body in idle if body in changed]
        # The innermost say most.
        return [b for b in found if not any(o is not b and scopes.encloses(b, o) for o in found)]

    def _readers(self, bodies: Collection[Graph]) -> set[object]:
        """The nodes and scopes that bear on the outputs, if only these bodies are entered."""
        nodes = bearing(self.delta.new, bodies)
        inner = (body for node in nodes for body in scopes.bodies(node) if body in bodies)
        return {self.delta.new, *nodes, *inner, *map(scopes.callee, nodes)}

    @cached_property
    def _unexercised(self) -> list[Joint]:
        if not self._possible:
            return []
        reached, possible = self._readers(self.entered), self._readers(set(self._possible))
        exercised = {joint[:2] for joint in self.delta.joints if joint.reader in reached}
        return [j for j in self.delta.joints if j[:2] not in exercised and j.reader in possible]

    def _stranded(self) -> list[Node]:
        makers = (j.new._producer or j.old._producer or j.node for j in self._unexercised)
        return list(filter(None, dict.fromkeys(makers)))

    def _dropped(self) -> list[Graph]:
        """Branches of the reference, on a choice that values make, that nothing stands for."""
        delta = self.delta
        choices = [node for node in delta.changed if self._is_dropped_choice(node)]
        known = {_digest(body) for body in _bodies(delta.new)} if choices else set()
        branches = (body for node in choices for body in scopes.bodies(node))
        gone = [body for body in branches if not _ruling_out(body) and _digest(body) not in known]
        if not gone:
            return []
        ran = entered(delta.old, [self.pair.for_reference(feeds) for feeds in self.tried])
        return [b for b in gone if b not in ran and (b._outer is delta.old or b._outer in ran)]

    def _is_dropped_choice(self, node: Node) -> bool:
        """One on an input that the edited model has made a constant was dropped on purpose."""
        flow = self.delta.flows[0]
        if not scopes.is_op(node, "If") or node in self.delta.alike:
            return False
        shared = sum(bit for tensor, bit in flow.bits.items() if tensor in self.delta.twins)
        return bool(flow.sources(node._inputs) & shared)


def _is_inside(delta: Delta, joint: Joint) -> bool:
    """Whether the change is in the joint's own scope, and not in one around it."""
    is_own = joint.new._graph is joint.scope or delta.scopes.get(joint.old._graph) is joint.scope
    return is_own or delta.twins.has(joint.new)


def _ruling_out(body: Graph) -> list[Node]:
    """The If nodes around the body that are proved to take their other branch."""
    found = []
    for scope in scopes.chain(body):
        if (owner := scope._owner) and scopes.is_op(owner, "If") and owner._inputs[0]:
            (taken, *_) = inference.proved(owner._inputs[0]).values or (None,)
            branch = scopes.named_bodies(owner).get("then_branch" if taken else "else_branch")
            found += [owner] * (isinstance(taken, int) and branch is not scope)
    return found


def _places(bodies: list[Graph]) -> str:
    return " and ".join(map(scopes.scope_label, bodies[:4]))
