"""MatMul and Gemm as 2-D convolutions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants, reading, scopes
from graphedit.core.mutate import build, declaring, wiring
from graphedit.edits.nodes import editing
from graphedit.edits.replace import Replacement
from graphedit.errors import EditError
from graphedit.ops import schemas
from graphedit.storage import arrays
from graphedit.storage.arrays import Array

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_END = 2**63 - 1
# From this opset on, a Gemm's A need not be a matrix.
_GEMM_OF_ANY_RANK = 29


@dataclass
class _Product:
    """A matrix applied along one axis of a tensor."""

    data: Tensor
    source: Tensor
    # [outputs, inputs]
    matrix: Array
    # The axis that is summed over: -1 if the weights are on the right, -2 if on the left.
    axis: int
    rank: int | None
    weight_rank: int
    transposes_data: bool = False
    bias: Array | None = None
    addend: Tensor | None = None


def to_conv(node: Node, *, adapt: bool = True) -> Node:
    """Turn a MatMul or Gemm with constant weights into a 2-D Conv, and return the Conv.

    Layout nodes around it keep the result equal at any rank, known or not. Where the rank is
    known and above 2, axis 0 stays the batch: `[B,S,C]` is convolved as `[B,C,1,S]`, and
    `[B,H,W,C]` as `[B,C,H,W]`. A Flatten of `[N,C,H,W]` in front is absorbed into an HxW kernel.
    `adapt=False` adds no layout nodes, for activations that are NCHW already.

    >>> ge.example().node("MatMul_3").to_conv().inputs[0].shape
    ('batch', 16, 1, 'length')
    """
    with editing(node, "to_conv"), Replacement(node) as replacement, ExitStack() as stack:
        product = _read(node)
        if adapt and product.rank is None:  # Inference cannot follow the Reshapes for that.
            stack.enter_context(declaring.keeping_output_ranks(node.graph))
        builder = _Builder(node, product)
        flatten = product.data.producer
        if not adapt:
            if product.addend is not None:
                raise _refusal(
                    node, "its C is not one value per output channel, so it needs adapt=True"
                )
            result = builder.convolve(product.data)
        elif (image := _flattened_image(product)) is not None:
            result = builder.emit(
                "Squeeze", builder.convolve(image, image.proved_shape), axes=[2, 3]
            )
        else:
            result = builder.adapted()
        replacement.finish([builder.add_addend(result)], successor=builder.conv)
        if adapt and scopes.is_op(flatten, "Flatten", "Reshape"):
            wiring.drop_if_dead([flatten], upstream=True)
    return builder.conv


def as_convolution(node: Node) -> Tensor:
    """Builds the node's result with a 1x1 Conv and layout nodes, inside a replacement of it."""
    builder = _Builder(node, _read(node))
    return builder.add_addend(builder.adapted())


def _numbers(sizes: Sequence[object] | None) -> list[int] | None:
    """The sizes, if all are known numbers."""
    numbers = [size for size in sizes or () if isinstance(size, int)]
    return numbers if sizes is not None and len(numbers) == len(sizes) else None


def _refusal(node: Node, reason: str) -> EditError:
    return EditError(f"{scopes.label(node)} cannot become a Conv: {reason}.")


def _read(node: Node) -> _Product:
    if not scopes.is_op(node, "MatMul", "Gemm") or build.violation(node):
        raise _refusal(node, "only a valid MatMul or Gemm can. Narrow the selection")
    for setting in reading.node_proto(node).attribute:
        if setting.ref_attr_name:
            raise _refusal(
                node,
                f"each call of its function sets its {setting.name}. Apply "
                "passes.inline_functions first",
            )
    left, right = scopes.present(node.inputs[:2])
    on_right = right.is_constant
    data, source = (left, right) if on_right else (right, left)
    if not source.is_constant:
        raise _refusal(
            node,
            f"neither {left.name!r} nor {right.name!r} is a constant, and a Conv needs constant "
            "weights. If they follow from constants, apply passes.fold_constants first",
        )
    weights = source.value
    conv = schemas.require("Conv", node.graph.opset, "")
    if conv and arrays.elem_type(weights.dtype) not in conv.allowed_elems("T"):
        raise _refusal(
            node, f"a Conv cannot compute in {weights.dtype}. Cast to a float type first"
        )
    if not weights.size or not weights.ndim:
        raise _refusal(node, "its weights are empty or a scalar")
    if math.prod(weights.shape[:-2]) != 1:
        raise _refusal(
            node,
            f"its weights, of shape {list(weights.shape)}, are a batch of matrices, and a Conv "
            "applies one everywhere. Split it into one MatMul for each",
        )
    matrix = weights.reshape(1, -1) if weights.ndim == 1 else weights.reshape(weights.shape[-2:])
    matrix = matrix.T if on_right and weights.ndim > 1 else matrix
    dims = data.proved_shape
    rank = None if dims is None else len(dims)
    product = _Product(data, source, matrix, -1 if on_right else -2, rank, weights.ndim)
    if node.op_type == "Gemm":
        _read_gemm(node, product)
    elif product.rank == 0 or (product.rank is None and weights.ndim > 2):
        raise _rank_refusal(node, data)
    return product


def _rank_refusal(node: Node, data: Tensor) -> EditError:
    return _refusal(node, f"the rank of {data.name!r} must be known and above 0. Use set_type()")


def _scaled(node: Node, array: Array, setting: str) -> Array:
    factor = constants.attribute(node, setting)
    if factor == 1:
        return array
    with np.errstate(all="ignore"):
        exact = array.astype(np.float64) * factor
        scaled: Array = exact.astype(array.dtype)
    finite = np.isfinite(exact)
    lost = np.abs(scaled.astype(np.float64)[finite] - exact[finite]).max(initial=0)
    if lost > np.abs(exact[finite]).max(initial=0) / 128:  # Rounding never loses this much.
        raise _refusal(
            node, f"its constants times {setting} do not fit {array.dtype}. Cast to float32 first"
        )
    return scaled


def _read_gemm(node: Node, product: _Product) -> None:
    flags = [bool(constants.attribute(node, name)) for name in ("transA", "transB")]
    flips_data, flips_weights = flags if product.axis == -1 else flags[::-1]
    if product.axis == -2 or node.graph.opset < _GEMM_OF_ANY_RANK:
        product.rank = 2
    elif product.rank == 0 or (product.rank is None and flips_data):
        raise _rank_refusal(node, product.data)
    # A vector has nothing to transpose.
    product.transposes_data = flips_data and product.rank != 1
    matrix = product.matrix.T if flips_weights and product.weight_rank > 1 else product.matrix
    product.matrix = _scaled(node, matrix, "alpha")
    addend = node.inputs[2] if len(node.inputs) > 2 else None
    if addend is None or not constants.attribute(node, "beta"):
        return
    value = np.atleast_2d(addend.value) if addend.is_constant else None
    if value is not None and value.size == value.shape[product.axis] in (1, len(matrix)):
        product.bias = np.broadcast_to(_scaled(node, value, "beta").reshape(-1), matrix.shape[:1])
    else:
        product.addend = addend


def _flattened_image(product: _Product) -> Tensor | None:
    """The `[N,C,H,W]` tensor whose rows the data is."""
    flatten = product.data.producer
    is_plain = product.rank == 2 and product.axis == -1 and not product.transposes_data
    if flatten is None or not is_plain or not scopes.is_op(flatten, "Flatten", "Reshape"):
        return None
    image, is_matrix = flatten.inputs[0], product.weight_rank == 2
    dims = image.proved_shape if image and is_matrix else None
    sizes = _numbers(dims[1:]) if dims and len(dims) == 4 else None
    return image if sizes and math.prod(sizes) == product.matrix.shape[1] else None


class _Builder:
    conv: Node

    def __init__(self, node: Node, product: _Product) -> None:
        self.node, self.product, self.scope = node, product, node.graph
        self.outputs, self.inputs = product.matrix.shape
        self.weight_rank = product.weight_rank

    def emit(self, op_type: str, *inputs: object, **attrs: Any) -> Tensor:
        stage = "out" if hasattr(self, "conv") else "in"
        return build.emit(self.scope, f"{stage}_{op_type}", op_type, *inputs, **attrs)

    def part(self, vector: Tensor, start: int, end: int) -> Tensor:
        return self.emit("Slice", vector, starts=[start], ends=[end])

    def transpose(self, tensor: Tensor, perm: list[int]) -> Tensor:
        return tensor if perm == sorted(perm) else self.emit("Transpose", tensor, perm=perm)

    def convolve(self, image: Tensor, dims: Sequence[object] | None = None) -> Tensor:
        """With `dims`, the kernel covers an image of that shape."""
        sizes = _numbers(dims and dims[1:]) or [self.inputs, 1, 1]
        kernel = self._kernel(self.product.matrix.reshape(self.outputs, *sizes))
        inputs = [image, kernel, self.product.bias]
        self.conv = build.make(self.scope, "Conv", inputs, {"kernel_shape": sizes[1:]})
        return build.only_output(self.conv)

    def _kernel(self, array: Array) -> Tensor:
        """Nodes that shared their weights come to share a kernel."""
        source = self.product.source
        name = f"{source.name}_kernel"
        earlier = scopes.visible(self.scope, name)
        if earlier is not None and earlier.is_constant:
            value = earlier.value
            if value.dtype == array.dtype and np.array_equal(value, array):
                return earlier
        return build.new_constant(source.graph, array, name)

    def adapted(self) -> Tensor:
        rank = self.product.rank
        return self.any_rank() if rank is None else self.known_rank(rank)

    def known_rank(self, rank: int) -> Tensor:
        product = self.product
        data = product.data
        if product.transposes_data:
            data = self.transpose(data, [*range(rank - 2), rank - 1, rank - 2])
        channel = max(rank + product.axis, 0)
        if rank <= 2:
            perm = list(range(rank))
            spare = [0, 2, 3] if rank == 1 else [2, 3] if channel else [0, 2]
        else:
            perm = [0, channel, *(axis for axis in range(1, rank) if axis != channel)]
            spare = [2] if rank == 3 else []
        data = self.transpose(data, perm)
        if spare:
            result = self.emit(
                "Squeeze", self.convolve(self.emit("Unsqueeze", data, axes=spare)), axes=spare
            )
        else:
            result = self.convolve(data) if rank == 4 else self._folded(data)
        result = self.transpose(result, np.argsort(perm).tolist())
        if self.weight_rank == 1:
            return self.emit("Squeeze", result, axes=[channel])
        extra = self.weight_rank - max(rank, 2)
        return self.emit("Unsqueeze", result, axes=list(range(extra))) if extra > 0 else result

    def _folded(self, data: Tensor) -> Tensor:
        """For `[B,C,...]` of rank 5 or more: the last axes are convolved as one."""
        result = self.convolve(self.emit("Reshape", data, shape=[0, 0, 0, -1]))
        tail = _numbers((data.proved_shape or (None,) * 5)[3:])
        if tail is not None:
            return self.emit("Reshape", result, shape=[0, 0, 0, *tail])
        sizes = self.part(self.emit("Shape", data), 3, _END)
        return self.emit("Reshape", result, self.emit("Concat", [0, 0, 0], sizes, axis=0))

    def any_rank(self) -> Tensor:
        data, channels = self.product.data, [[self.outputs]] * (self.weight_rank > 1)
        shape = self.emit("Shape", data)
        pieces: list[object] = [self.part(shape, 0, self.product.axis), *channels]
        if self.product.axis == -1:
            image = self.emit("Reshape", data, shape=[-1, self.inputs, 1, 1])
        else:
            # The number of columns, or nothing if the data turns out to be a vector.
            columns = self.part(self.part(shape, 1, _END), -1, _END)
            width = self.part(self.emit("Concat", [1], columns, axis=0), -1, _END)
            image = self.emit(
                "Reshape", data, self.emit("Concat", [-1, self.inputs, 1], width, axis=0)
            )
            pieces.append(columns)
        return self.emit("Reshape", self.convolve(image), self.emit("Concat", *pieces, axis=0))

    def add_addend(self, result: Tensor) -> Tensor:
        addend = self.product.addend
        if addend is None:
            return result
        beta = constants.attribute(self.node, "beta")
        if beta != 1 and addend.is_constant:
            return self.emit("Add", result, _scaled(self.node, addend.value, "beta"))
        return self.emit("Add", result, addend if beta == 1 else self.emit("Mul", addend, beta))
