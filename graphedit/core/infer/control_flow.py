"""How types pass into and out of the bodies of If, Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx import TensorProto, TypeProto

from graphedit.core.ir import constants, scopes
from graphedit.ops import facts
from graphedit.ops.facts import UNKNOWN, Dim, Fact, Outcome

if TYPE_CHECKING:
    from graphedit.node import Node

Given = Sequence[Fact | None]
_KNOWN = ("If", "Loop", "Scan", "SequenceMap")


def _kind(node: Node) -> str:
    is_first_scan = node._op_type == "Scan" and scopes.opsets(node._graph).get("", 0) < 9
    return "" if scopes.domain_of(node) or is_first_scan else node._op_type


def _shapeless(fact: Fact) -> Fact:
    return Fact(fact.elem, other=fact.other, blind=True)


def _scanned_axis(node: Node, name: str, index: int, rank: int) -> int:
    axes = constants.attribute(node, name)
    axis = axes[index] if isinstance(axes, list) and index < len(axes) else 0
    return int(axis) % max(rank, 1)


def _states(node: Node) -> int:
    scanned = constants.attribute(node, "num_scan_inputs")
    return len(node._inputs) - (scanned if isinstance(scanned, int) else 0)


def body_input(owner: Node, index: int, given: Given) -> Fact:
    kind = _kind(owner)
    outer = (given[index] if index < len(given) else None) or UNKNOWN
    if kind == "Loop":
        # A carried value may change its shape from one turn to the next.
        fixed = {0: TensorProto.INT64, 1: TensorProto.BOOL}.get(index)
        return Fact(fixed, blind=True) if fixed else _shapeless(outer)
    if kind == "Scan":
        dims, scanned = outer.dims, index - _states(owner)
        if dims is not None and scanned >= 0:
            axis = _scanned_axis(owner, "scan_input_axes", scanned, len(dims))
            dims = dims[:axis] + dims[axis + 1 :]
        return Fact(outer.elem, dims, blind=outer.blind)
    if kind == "SequenceMap" and outer.other:
        return facts.from_type(TypeProto.FromString(outer.other).sequence_type.elem_type)
    return UNKNOWN


def _stacked(fact: Fact, axis: int, length: Dim) -> Fact:
    dims = None if fact.dims is None else (*fact.dims[:axis], length, *fact.dims[axis:])
    return Fact(fact.elem, dims, blind=fact.blind)


def misfit(node: Node) -> str | None:
    """Why a body does not have the inputs and outputs that its owner calls for."""
    kind, count = _kind(node), len(node._outputs)
    wanted = (0, count) if kind == "If" else (len(node._inputs), count + (kind == "Loop"))
    for body in scopes.bodies(node) if kind in _KNOWN else ():
        has = sum(port.tensor._weight is None for port in body._inputs), len(body._outputs)
        if has != wanted:
            return (
                f"it calls for a body with {wanted[0]} inputs and {wanted[1]} outputs, and "
                f"{scopes.scope_label(body)} has {has[0]} and {has[1]}"
            )
    return None


def outputs(node: Node, given: Given, returned: list[list[Fact]]) -> Outcome:
    """`returned` has the outputs of each body."""
    kind, count = _kind(node), len(node._outputs)
    unknown = (UNKNOWN,) * count
    if kind not in _KNOWN:
        return Outcome(unknown)
    if problem := misfit(node):
        return Outcome(unknown, problem)
    results = returned[0]
    if kind == "If":
        pairs = list(zip(results, returned[-1], strict=True))
        clash = any(a.elem and b.elem and a.elem != b.elem for a, b in pairs)
        error = "its branches give different element types" if clash else ""
        return Outcome(tuple(facts.common(a, b) for a, b in pairs), error)
    if kind == "SequenceMap":
        return Outcome(tuple(map(_sequence_of, results)))
    if kind == "Loop":
        carried = [
            facts.common(start or UNKNOWN, end)
            for start, end in zip(given[2:], results[1:], strict=False)
        ]
        return Outcome((*carried, *(_stacked(f, 0, None) for f in results[1 + len(carried) :])))
    return Outcome(_scan_outputs(node, given, results))


def _sequence_of(fact: Fact) -> Fact:
    proto = TypeProto()
    proto.sequence_type.elem_type.CopyFrom(facts.to_type(fact.elem, fact.shape))
    return Fact(other=proto.SerializeToString()) if fact.elem else UNKNOWN


def _scan_outputs(node: Node, given: Given, results: list[Fact]) -> tuple[Fact, ...]:
    states = max(_states(node), 0)
    dims = ((given[states] if states < len(given) else None) or UNKNOWN).dims
    length = dims[_scanned_axis(node, "scan_input_axes", 0, len(dims))] if dims else None
    stacked = [
        _stacked(f, _scanned_axis(node, "scan_output_axes", i, len(f.dims or ()) + 1), length)
        for i, f in enumerate(results[states:])
    ]
    return (*(Fact(f.elem, f.dims, blind=f.blind) for f in results[:states]), *stacked)
