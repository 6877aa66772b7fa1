"""The steps of a change of element types, for use inside an edit that makes all of them agree."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.ir.state import Declaration, Port
from graphedit.core.mutate import declaring, primitives, wiring
from graphedit.ops import facts
from graphedit.storage import wire

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor


def _with_elem(declaration: Declaration, elem: int) -> Declaration:
    if not facts.innermost(facts.from_type(declaration.proto.type)).elem:
        return declaration
    proto = wire.clone(declaration.proto)
    held = proto.type
    while (kind := held.WhichOneof("value")) in ("sequence_type", "optional_type"):
        held = getattr(held, kind).elem_type
    getattr(held, str(kind)).elem_type = elem
    return declaration._replace(proto=proto)


def restate_elem(tensor: Tensor, elem: int) -> None:
    """Change the element type in each declaration of the tensor, and nothing else."""
    declaring.restate(tensor, lambda declaration: _with_elem(declaration, elem))
    scope = tensor._graph
    if tensor._input is not None and any(t is tensor for t, _ in scope._loaded_infos):
        primitives.set_loaded_infos(scope, [e for e in scope._loaded_infos if e[0] is not tensor])


def return_instead(scope: Graph, index: int, new: Tensor, elem: int, spare_name: str) -> None:
    """Have an output be `new`, of this type. A model's output keeps its name."""
    old = (port := list(scope._outputs)[index]).tensor
    if scope._outer is not None and not wiring.can_become_output(new, scope):
        new = wiring.identity(new, scope)
    if scope._outer is None and not new._exports:
        name = old._name
        wiring.give_fresh_name(old, spare_name)
        primitives.rename_tensor(new, name)
        wiring.unshadow(new)
    if old._info is None and old._producer is not None:
        primitives.set_info(old, port.declaration._replace(quiet=True))
    primitives.swap_ports(scope._outputs, [(port, Port(new, _with_elem(port.declaration, elem)))])
