"""What a lowering states about itself, so that a route can be planned before any edit."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphedit import Builder, Node

Build = Callable[["Builder", "Node"], Any]


@dataclass(frozen=True, eq=False)
class Lowering:
    operators: tuple[str, ...]
    build: Build
    always: tuple[str, ...]
    sometimes: tuple[str, ...]
    holds: str
    error: str
    cost: float
    nests: bool
    # Those of `always` that the target has to have itself.
    direct: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.build.__name__

    @property
    def summary(self) -> str:
        return " ".join((self.build.__doc__ or "").split("\n\n")[0].split())

    def __repr__(self) -> str:
        return f"<Lowering {self.name}>"


REGISTERED: list[Lowering] = []
# The `cost` of one that serves only a rare case, and must not make its operator look cheap.
LAST_RESORT = 100.0


def lowering(
    *operators: str,
    makes: str,
    holds: str = "",
    error: str = "",
    cost: float = 0,
    nests: bool = False,
) -> Callable[[Build], Lowering]:
    """Registers `build(op, node)`, which gives a tensor or an array for each output of the node.

    It gets a sound node of one of the `operators`, at opset 7 or later, and declines with
    `require`. It knows nothing of the target: what it builds is folded where it is constant, and
    lowered in turn where the target lacks it. The first paragraph of its docstring is its line in
    the manual.

    `makes` names the operators that it builds, as often as they typically occur. One that may be
    left out or folded ends in `?`. A route is not tried if the target cannot have the others.
    One that ends in `!` is not worth lowering in turn, so the target has to have it as it is.
    `holds` is the range on which it is exact up to rounding, if that is not everywhere, and
    completes "It holds where". `error` marks an approximation, and completes "It is off by".
    `cost` is added to the count of its nodes, for one that is slow or large. It is not tried on
    what comes of its own nodes, unless it `nests`: then each round has to make the problem smaller.
    """
    names = makes.split()
    always = tuple(name.rstrip("!") for name in names if not name.endswith("?"))
    direct = tuple(name[:-1] for name in names if name.endswith("!"))
    sometimes = tuple(name[:-1] for name in names if name.endswith("?"))

    def register(build: Build) -> Lowering:
        made = Lowering(operators, build, always, sometimes, holds, error, cost, nests, direct)
        REGISTERED.append(made)
        return made

    return register


def to_itself(*operators: str, makes: str, **traits: Any) -> Callable[[Build], dict[str, Lowering]]:
    """As `lowering`, for one that builds the node's own operator again. There is one for each."""
    return lambda build: {
        name: lowering(name, makes=f"{name} {makes}", **traits)(build) for name in operators
    }


def operator_name(node: Node) -> str:
    """As a target writes it: `Relu`, or `com.microsoft.Gelu`."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type
