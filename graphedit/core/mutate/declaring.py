"""Stating a tensor's type in the model."""

from __future__ import annotations

from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphedit.core.infer import beliefs, inference
from graphedit.core.infer.declarations import AUTOMATIC, shown, with_type
from graphedit.core.ir import scopes
from graphedit.core.ir.state import Declaration, Port
from graphedit.core.mutate import primitives

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from graphedit.core.ir.memo import Types
    from graphedit.graph import Graph
    from graphedit.ops.facts import Fact
    from graphedit.tensor import Tensor


def restate(tensor: Tensor, change: Callable[[Declaration], Declaration]) -> None:
    """Replace each declaration that the tensor has."""
    if (port := tensor._input) is not None:
        restated = Port(tensor, change(port.declaration))
        primitives.swap_ports(tensor._graph._inputs, [(port, restated)])
    for holder, ports in scopes.exports(tensor).items():
        pairs = [(port, Port(tensor, change(port.declaration))) for port in ports]
        primitives.swap_ports(holder._outputs, pairs)
    if tensor._info is not None:
        primitives.set_info(tensor, change(tensor._info))


def declare(
    tensor: Tensor,
    fact: Fact,
    *,
    forced: bool = False,
    keep_quiet: bool = False,
    basis: Types | None = None,
) -> None:
    """State the tensor's type wherever it is declared, or else in `value_info`.

    `basis` is what inference says of it, for a caller that has asked already.
    """
    basis = basis or inference.types(tensor)
    if not beliefs.declarations(tensor):
        primitives.set_info(tensor, AUTOMATIC)
    restate(
        tensor,
        lambda old: Declaration(
            with_type(old.proto, fact), basis, forced, keep_quiet and old.quiet
        ),
    )


@contextmanager
def keeping_output_ranks(scope: Graph, *, bodies_only: bool = False) -> Iterator[None]:
    """Around an edit that keeps the results, after which inference may know less of them.

    An output has to state its rank, or onnx's checker refuses the model and onnxruntime a Scan.
    """
    main = scope._doc.main
    holders = [s for s in scopes.all_scopes(main) if s is not main or not bodies_only]
    before = {s: [shown(port.tensor) for port in s._outputs] for s in holders}
    yield
    for holder, known in reversed(before.items()):  # Bodies first: their owners' types follow.
        for port, fact in zip(list(holder._outputs), known, strict=False):
            is_stated = holder is main or port.declaration.proto.type.tensor_type.HasField("shape")
            if is_stated and fact.dims is not None and (now := shown(port.tensor)).dims is None:
                declare(port.tensor, fact._replace(elem=now.elem or fact.elem))


def drop_value_infos(graph: Graph) -> None:
    for scope in scopes.all_scopes(graph):
        primitives.set_loaded_infos(scope, [])
        for tensor in scopes.tensors_of(scope):
            if tensor._info is not None:
                primitives.set_info(tensor, None)
