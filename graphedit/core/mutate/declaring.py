"""Stating a tensor's type in the model."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.core.infer.declarations import AUTOMATIC, with_type
from graphedit.core.ir.state import Declaration, Port
from graphedit.core.mutate import primitives

if TYPE_CHECKING:
    from collections.abc import Callable

    from graphedit.ops.facts import Fact
    from graphedit.tensor import Tensor


def restate(tensor: Tensor, change: Callable[[Declaration], Declaration]) -> None:
    """Replace each declaration that the tensor has."""
    scope = tensor._graph

    def ports(old: tuple[Port, ...]) -> tuple[Port, ...]:
        return tuple(Port(t, change(d)) if t is tensor else Port(t, d) for t, d in old)

    if tensor._input is not None:
        primitives.set_ports(scope, inputs=ports(scope._inputs))
    for holder in dict.fromkeys(holder for holder, _ in tensor._exports):
        primitives.set_ports(holder, outputs=ports(holder._outputs))
    if tensor._info is not None:
        primitives.set_info(tensor, change(tensor._info))


def declare(tensor: Tensor, fact: Fact, *, forced: bool = False, keep_quiet: bool = False) -> None:
    """State the tensor's type wherever it is declared, or else in `value_info`."""
    basis = inference.basis(tensor)
    if not inference.declarations(tensor):
        primitives.set_info(tensor, AUTOMATIC)
    restate(
        tensor,
        lambda old: Declaration(
            with_type(old.proto, fact), basis, forced, keep_quiet and old.quiet
        ),
    )
