"""Noticing that a replacement has another dtype or rank than what it replaces.

This runs for each rewrite, and is one of the measured loops that read private fields.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.errors import warn
from graphedit.ops import Trait, facts, registry, schemas

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

# How many nodes of one replacement are looked through before inference is asked instead.
_MOST_CROSSED = 32
_STEPS = range(_MOST_CROSSED)


class Retypings(dict[object, str]):
    """What each rule first changed during one `rewrite`, as a warning."""

    def warn(self) -> None:
        for message in self.values():
            # Programs that make an error of VerificationWarning must keep working.
            warn(message, UserWarning)


def change(
    olds: Sequence[Tensor], results: Sequence[Tensor], matched: list[Node], last_serial: int
) -> str | None:
    """How a result is proved to differ. Tensors past `last_serial` are the replacement's own."""
    if len(olds) == 1 and _origin(olds[0], matched, last_serial) is _origin(
        results[0], matched, last_serial
    ):
        return None
    for old, new in zip(olds, results, strict=True):
        before = _sources(old, matched, last_serial)
        if before and before == _sources(new, matched, last_serial):
            continue
        was, now = inference.proved(old), inference.proved(new)
        ranks = {len(fact.dims) for fact in (was, now) if fact.dims is not None}
        if len(ranks) > 1 or (was.elem and now.elem and was.elem != now.elem):
            where = scopes.label(old._producer) if old._producer else repr(old._name)
            return f"at {where}, {facts.describe(was)} became {facts.describe(now)}"
    return None


def _origin(tensor: Tensor, matched: list[Node], last_serial: int) -> Tensor:
    """As `_sources`, but quicker, since it stops at a node of several inputs."""
    for _ in _STEPS:
        node = tensor._producer
        if node is None or (tensor._serial <= last_serial and node not in matched):
            break
        if len(node._inputs) != 1 or not _keeps_type(node._op_type) or node._proto.domain:
            break
        tensor = node._inputs[0] or tensor
    return tensor


def _sources(tensor: Tensor, matched: list[Node], last_serial: int) -> set[Tensor] | None:
    """The tensors whose dtype and broadcast shape this one plainly has.

    Most rules swap element-wise nodes for others, and so need no inference.
    """
    found, pending = set(), [tensor]
    for each in pending:
        node = each._producer
        is_inside = node is not None and (each._serial > last_serial or node in matched)
        if is_inside and node and _keeps_type(node._op_type) and not node._proto.domain:
            pending += filter(None, node._inputs)
            if len(pending) > _MOST_CROSSED or node._outputs[0] is not each:
                return None
        elif each is tensor or (held := constants.held(each)) is None or held.dims:
            found.add(each)
    return found


@cache
def _keeps_type(op_type: str) -> bool:
    """Whether it is element-wise, with inputs and a result that are all of one type."""
    if not registry.lookup(op_type, registry.NEWEST_OPSET).has(Trait.ELEMENTWISE):
        return False
    schema = schemas.lookup(op_type, registry.NEWEST_OPSET)
    return schema is not None and len({*schema.input_types, *schema.output_types}) == 1
