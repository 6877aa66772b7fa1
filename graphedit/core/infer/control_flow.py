"""How types pass into and out of the bodies of If, Loop, Scan and SequenceMap."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnx import NodeProto, TensorProto, TypeProto

from graphedit.core.ir import attributes, scopes
from graphedit.ops import facts
from graphedit.ops.facts import UNKNOWN, Fact
from graphedit.symbolic import at_most

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.symbolic import Size

Given = Sequence[Fact | None]
_KNOWN = ("If", "Loop", "Scan", "SequenceMap")


def _kind(node: Node) -> str:
    is_first_scan = node._op_type == "Scan" and scopes.opsets(node._graph).get("", 0) < 9
    return "" if scopes.domain_of(node) or is_first_scan else node._op_type


def _setting(proto: NodeProto, name: str) -> object:
    return next((attributes.decode(a) for a in proto.attribute if a.name == name), None)


def _is_open(proto: NodeProto) -> bool:
    """Whether each call of its function decides a setting."""
    return any(attribute.ref_attr_name for attribute in proto.attribute)


def _scanned_axis(proto: NodeProto, name: str, index: int, rank: int) -> int:
    axes = _setting(proto, name)
    axis = axes[index] if isinstance(axes, list) and index < len(axes) else 0
    return int(axis) % max(rank, 1)


def _states(node: Node, proto: NodeProto) -> int:
    scanned = _setting(proto, "num_scan_inputs")
    return len(node._inputs) - (scanned if isinstance(scanned, int) else 0)


def body_input(owner: Node, proto: NodeProto, index: int, given: Given) -> Fact:
    """`proto` has the owner's attributes, as a call of its function has set them."""
    kind = _kind(owner)
    outer = (given[index] if index < len(given) else None) or UNKNOWN
    if kind == "Loop":
        # A carried value may change its shape from one turn to the next.
        fixed = {0: TensorProto.INT64, 1: TensorProto.BOOL}.get(index)
        return Fact(fixed, is_opaque=True) if fixed else facts.without_shape(outer)
    if kind == "Scan" and _is_open(proto):
        return facts.without_shape(outer)
    if kind == "Scan":
        dims, scanned = outer.dims, index - _states(owner, proto)
        if dims is not None and scanned >= 0:
            axis = _scanned_axis(proto, "scan_input_axes", scanned, len(dims))
            dims = dims[:axis] + dims[axis + 1 :]
        return Fact(outer.elem, dims, is_opaque=outer.is_opaque)
    if kind == "SequenceMap" and outer.other:
        return facts.from_type(TypeProto.FromString(outer.other).sequence_type.elem_type)
    return UNKNOWN


def _stacked(fact: Fact, axis: int, length: Size | None) -> Fact:
    dims = None if fact.dims is None else (*fact.dims[:axis], length, *fact.dims[axis:])
    return Fact(fact.elem, dims, is_opaque=fact.is_opaque)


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


def objection(node: Node, returned: list[list[Fact]]) -> str:
    """Why the node cannot have bodies that give these outputs, if it cannot."""
    if problem := misfit(node):
        return problem
    pairs = zip(returned[0], returned[-1], strict=False) if _kind(node) == "If" else ()
    clash = any(a.elem and b.elem and a.elem != b.elem for a, b in pairs)
    return "its branches give different element types" if clash else ""


def outputs(
    node: Node, proto: NodeProto, given: Given, returned: list[list[Fact]]
) -> tuple[Fact, ...]:
    """`returned` has the outputs of each body."""
    kind, results = _kind(node), returned[0]
    if kind not in _KNOWN or misfit(node) or (kind != "Scan" and _is_open(proto)):
        return (UNKNOWN,) * len(node._outputs)
    if kind == "If":
        return _branch_outputs(node, given, returned)
    if kind == "SequenceMap":
        return tuple(map(_sequence_of, results))
    if kind == "Loop":
        return _loop_outputs(node, given, results)
    if _is_open(proto):
        return tuple(map(facts.without_shape, results))
    return _scan_outputs(node, proto, given, results)


def _branch_outputs(node: Node, given: Given, returned: list[list[Fact]]) -> tuple[Fact, ...]:
    by_name = dict(zip(node._bodies or (), returned, strict=False))
    condition = given[0].values if given and given[0] else None
    if condition in ((0,), (1,)):
        taken = by_name.get("then_branch" if condition == (1,) else "else_branch")
        returned = [taken] if taken is not None else returned
    return tuple(facts.common(a, b) for a, b in zip(returned[0], returned[-1], strict=True))


def _loop_outputs(node: Node, given: Given, results: list[Fact]) -> tuple[Fact, ...]:
    starts = zip(given[2:], results[1:], strict=False)
    carried = [facts.common(end, start or UNKNOWN) for start, end in starts]
    turns = ((given[0].values if given and given[0] else None) or (None,))[0]
    if turns is not None and at_most(1, turns) and not any(given[1:2]):
        # onnxruntime heeds the body's condition even where the Loop has none.
        length = turns if results[0].values == (1,) else None
        return (*carried, *(_stacked(f, 0, length) for f in results[1 + len(carried) :]))
    # After no turn at all, a runtime knows none of the sizes that it would have computed.
    fixed = (facts.map_dims(f, _number_or_none) for f in results[1 + len(carried) :])
    return (*carried, *(_stacked(f, 0, None) for f in fixed))


def _number_or_none(size: Size | None) -> int | None:
    return size if isinstance(size, int) else None


def _sequence_of(fact: Fact) -> Fact:
    proto = TypeProto()
    proto.sequence_type.elem_type.CopyFrom(facts.type_proto(fact))
    return Fact(other=proto.SerializeToString()) if fact.elem else UNKNOWN


def scan_length(node: Node, proto: NodeProto, given: Given) -> Size | None:
    """How many turns the node takes, if it is a Scan."""
    states = max(_states(node, proto), 0)
    dims = ((given[states] if states < len(given) else None) or UNKNOWN).dims
    if not dims or _kind(node) != "Scan":
        return None
    return dims[_scanned_axis(proto, "scan_input_axes", 0, len(dims))]


def _scan_outputs(
    node: Node, proto: NodeProto, given: Given, results: list[Fact]
) -> tuple[Fact, ...]:
    states, length = max(_states(node, proto), 0), scan_length(node, proto, given)
    stacked = [
        _stacked(f, _scanned_axis(proto, "scan_output_axes", i, len(f.dims or ()) + 1), length)
        for i, f in enumerate(results[states:])
    ]
    return (*(Fact(f.elem, f.dims, is_opaque=f.is_opaque) for f in results[:states]), *stacked)
