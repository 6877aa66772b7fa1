"""The numbers in and around a change at which the two models may part."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from onnx import AttributeProto, TensorProto

from graphedit.core.infer import inference
from graphedit.core.ir import constants, order, scopes
from graphedit.ops import Trait
from graphedit.storage import arrays
from graphedit.verify.delta import source

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor
    from graphedit.verify.delta import Delta

# A longer constant is a weight.
_MOST_NUMBERS = 4


class Bound(NamedTuple):
    value: int | float
    node: Node
    # Whether it decides if a changed body is entered.
    steers: bool = False


def has_weights(node: Node) -> bool:
    held = (constants.held(source(tensor)) for tensor in scopes.present(node._inputs))
    return any(
        arrays.element_count(proto.dims) > 1
        and (
            arrays.dense_part(proto).data_type != TensorProto.INT64
            or arrays.element_count(proto.dims) > 16
        )
        for proto in held
        if proto is not None
    )


def _numbers_in(tensor: Tensor) -> list[int | float]:
    held = constants.held(source(tensor))
    if held is None:
        values = inference.proved(tensor).values or ()
        return list(values) if all(isinstance(n, int | float) for n in values) else []
    if arrays.element_count(held.dims) > _MOST_NUMBERS:
        return []
    array = arrays.to_array(held).reshape(-1)
    if arrays.is_float(array.dtype):
        return list(array.astype(np.float64).tolist())
    return list(array.tolist()) if array.dtype.kind in "iu" else []


def numbers(node: Node) -> list[int | float]:
    """Those among its small constants and its settings."""
    found = [n for t in scopes.present(node._inputs) for n in _numbers_in(t)[:_MOST_NUMBERS]]
    schema = constants.schema_of(node)
    settings = (schema.defaults if schema else {}) | {a.name: a for a in node._proto.attribute}
    for setting in settings.values():
        found += [setting.f] * (setting.type == AttributeProto.FLOAT)
        found += setting.ints if scopes.is_op(node, "Slice") else ()
    return [number for number in found if math.isfinite(number)]


def inside(nodes: Iterable[Node]) -> list[Node]:
    """The nodes, with those of the functions that they call."""
    found = dict.fromkeys(nodes)
    for node in (pending := list(found)):
        if (function := scopes.callee(node)) is not None:
            fresh = [inner for inner in order.walk(function) if inner not in found]
            found |= dict.fromkeys(fresh)
            pending += fresh
    return list(found)


def of_change(delta: Delta) -> list[Bound]:
    """Those that only one of the models has come first."""
    own = [Bound(n, node) for node in delta.changed if not node._bodies for n in numbers(node)]
    sides = [{b.value for b in own if delta.flow_of(b.node) is flow} for flow in delta.flows]
    own.sort(key=lambda bound: all(bound.value in side for side in sides))
    return [*_steering(delta), *own]


def _steering(delta: Delta) -> list[Bound]:
    choices = [node._inputs[0] for node in delta.changed if scopes.is_op(node, "If")]
    found: dict[Node, None] = {}
    layer = scopes.present(choices)
    for _ in range(4):  # The comparison, behind a Not, an And or a Cast.
        made = [t._producer for t in layer if t._producer and t._producer not in found]
        found |= dict.fromkeys(made)
        layer = [tensor for node in made for tensor in scopes.present(node._inputs)]
    tests = (node for node in found if constants.entry_of(node).has(Trait.PIECEWISE))
    return [Bound(number, node, steers=True) for node in tests for number in numbers(node)]


def tiny(found: Iterable[int | float]) -> list[float]:
    """Those that may be an epsilon, the largest first."""
    return sorted({abs(n) for n in found if 1e-30 < abs(n) < 1e-2}, reverse=True)
