"""What `fit` has left, and why."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.check.ir_version import need
from graphedit.core.ir import scopes
from graphedit.targets import static
from graphedit.targets.blockers import Blockers
from graphedit.targets.fitting.element_types import ElementTypes
from graphedit.targets.fitting.origins import Origin
from graphedit.targets.legality import Cause
from graphedit.targets.ranks import INPUT_STAYS, Ranks, is_too_high

if TYPE_CHECKING:
    from graphedit import Node


class Obstacle(NamedTuple):
    """What is left: the cause, and why no route led past it."""

    origin: Origin
    cause: Cause
    why: str = ""

    @classmethod
    def of_model(cls, cause: Cause, why: str = "") -> Obstacle:
        return cls(Origin(None), cause, why)

    @property
    def key(self) -> object:
        """The same at each stage of `fit`."""
        return self.cause.summary if self.origin.node is None else self.origin

    @property
    def is_free_input(self) -> bool:
        return self.origin.node is None and self.cause.kind == "size"


def of_opset(found: Blockers, why: str) -> list[Obstacle]:
    return [Obstacle.of_model(cause, why) for cause in found.of_model() if cause.kind == "opset"]


def of_model(found: Blockers, types: ElementTypes) -> list[Obstacle]:
    """The opset aside, which the nodes that are stuck may explain."""

    def why(cause: Cause) -> str:
        if cause.kind == "ir_version":
            version, feature = need(found.graph)
            return f"it needs IR version {version} for {feature}"
        return INPUT_STAYS if is_too_high(cause) else types.why(cause)

    return [Obstacle.of_model(c, why(c)) for c in found.of_model() if c.kind != "opset"]


def of_node(
    found: Blockers, types: ElementTypes, node: Node, origin: Origin, why: str
) -> list[Obstacle]:
    """`why` is what the search said."""
    causes = found.of(node)
    # Sizes that are open keep most lowerings away, so they say more than what declined.
    if sizes := [cause for cause in causes if cause.kind == "size"]:
        causes, why = sizes, ""
    elif found.target.static and not all(map(static.is_fixed, scopes.reads(node))):
        why = "the sizes of what it reads are not fixed"
    elif any(map(is_too_high, causes)):
        why = Ranks(found).why(node)
    return [Obstacle(origin, cause, types.why(cause) or why) for cause in causes]
