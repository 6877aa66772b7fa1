"""Counting a model's weights from their declarations, without reading them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from onnx import TensorProto

from graphedit.core.ir import constants, scopes
from graphedit.storage.arrays import AnyTensorProto, byte_size, element_count

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor


def weights(among: Iterable[Graph]) -> dict[Tensor, AnyTensorProto]:
    """The initializers and the values of Constant nodes, in these scopes."""
    held = (
        (tensor, constants.held(tensor)) for scope in among for tensor in scopes.tensors_of(scope)
    )
    return {tensor: proto for tensor, proto in held if proto is not None}


def weight_bytes(tensor: Tensor) -> int:
    proto = constants.held(tensor)
    return 0 if proto is None else byte_size(proto)


def parameters(proto: AnyTensorProto) -> int:
    return element_count(proto.dims)


def storage_of(tensor: Tensor) -> str:
    """Where a constant is held."""
    proto = constants.held(tensor)
    if not isinstance(proto, TensorProto):
        return "sparse"
    place = "Constant node" if tensor._weight is None else "initializer"
    return f"external {place}" if proto.data_location == TensorProto.EXTERNAL else place


def bytes_in(scope: Graph) -> int:
    """Of the weights in a scope and its bodies."""
    return sum(map(byte_size, weights(scopes.all_scopes(scope)).values()))
