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
from graphedit.transforms.quantized import mending, units
from graphedit.transforms.quantized.integer_products import INTEGER_PRODUCTS, IntegerConv
from graphedit.transforms.quantized.weights import QuantizedWeights, shared_constant

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

PRODUCTS = ("MatMul", "Gemm", *INTEGER_PRODUCTS)
_END = 2**63 - 1
# From this opset on, a Gemm's A need not be a matrix.
_GEMM_OF_ANY_RANK = 29


@dataclass
class _Product:
    """A matrix applied along one axis of a tensor."""

    data: Tensor
    source: Tensor
    # [outputs, inputs]
    matrix: Array | QuantizedWeights
    # The axis that is summed over: -1 if the weights are on the right, -2 if on the left.
    axis: int
    rank: int | None
    weight_rank: int
    transposes_data: bool = False
    bias: Array | Tensor | None = None
    addend: Tensor | None = None
    integer_conv: IntegerConv | None = None


def to_conv(node: Node, *, adapt: bool = True) -> Node:
    """Turn a MatMul or Gemm with constant weights into a 2-D Conv, and return the Conv.

    Layout nodes around it keep the result equal at any rank, known or not. Where the rank is
    known and above 2, axis 0 stays the batch: `[B,S,C]` is convolved as `[B,C,1,S]`, and
    `[B,H,W,C]` as `[B,C,H,W]`. A Flatten of `[N,C,H,W]` in front is absorbed into an HxW kernel.
    `adapt=False` adds no layout nodes, for activations that are NCHW already.

    Quantized weights stay integers, and layout nodes go outside a quantized unit. MatMulInteger
    becomes ConvInteger, and QLinearMatMul QLinearConv.

    >>> ge.example().node("MatMul_3").to_conv().inputs[0].shape
    ('batch', 16, 1, 'length')
    """
    with editing(node, "to_conv"), mending.keeping_unit(node):
        return replace_by_conv(node, adapt=adapt)


def replace_by_conv(node: Node, *, adapt: bool = True) -> Node:
    """Inside an edit. The layout nodes are still inside a quantized unit."""
    with Replacement(node) as replacement, ExitStack() as stack:
        product = _read(node)
        if product.addend is not None and units.is_unit(node):
            raise _refusal(
                node,
                "its C is not one value per output channel, and an Add would break its quantized "
                "unit. Apply passes.strip_quantization first",
            )
        if adapt and product.rank is None:  # Inference cannot follow the Reshapes for that.
            stack.enter_context(declaring.keeping_output_ranks(node.graph))
        builder = _Builder(node, product)
        flatten = product.data.producer
        makers = [t.producer for t in scopes.present(node.inputs) if _is_computed_weight(t)]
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
        wiring.drop_if_dead(makers, upstream=True)
        if adapt and scopes.is_op(flatten, "Flatten", "Reshape"):
            wiring.drop_if_dead([flatten], upstream=True)
    return builder.conv


def as_convolution(node: Node) -> Tensor:
    """Builds the node's result with a 1x1 Conv and layout nodes, inside a replacement of it."""
    builder = _Builder(node, _read(node))
    return builder.add_addend(builder.adapted())


def _is_computed_weight(tensor: Tensor) -> bool:
    return not tensor.is_constant and units.is_weight(tensor)


def _numbers(sizes: Sequence[object] | None) -> list[int] | None:
    """The sizes, if all are known numbers."""
    numbers = [size for size in sizes or () if isinstance(size, int)]
    return numbers if sizes is not None and len(numbers) == len(sizes) else None


def _refusal(node: Node, reason: str) -> EditError:
    return EditError(f"{scopes.label(node)} cannot become a Conv: {reason}.")


def _read(node: Node) -> _Product:
    if not scopes.is_op(node, *PRODUCTS) or build.violation(node):
        raise _refusal(node, "only a valid MatMul or Gemm can. Narrow the selection")
    for setting in reading.node_proto(node).attribute:
        if setting.ref_attr_name:
            raise _refusal(
                node,
                f"each call of its function sets its {setting.name}. Apply "
                "passes.inline_functions first",
            )
    left, right = node.inputs[0], node.inputs[3 if node.op_type == "QLinearMatMul" else 1]
    weights = _weights(right)
    data, source = (left, right) if (on_right := weights is not None) else (right, left)
    if (weights := weights if on_right else _weights(left)) is None:
        raise _refusal(
            node,
            f"neither {left.name!r} nor {right.name!r} is a constant, and a Conv needs constant "
            "weights. If they follow from constants, apply passes.fold_constants first",
        )
    is_integer = node.op_type in INTEGER_PRODUCTS
    conv = None if is_integer else schemas.require("Conv", node.graph.opset, "")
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
    matrix = weights.reshape(*(1, *weights.shape)[-2:])
    matrix = matrix.transpose() if on_right and weights.ndim > 1 else matrix
    dims = data.proved_shape
    rank = None if dims is None else len(dims)
    product = _Product(data, source, matrix, -1 if on_right else -2, rank, weights.ndim)
    if node.op_type == "Gemm":
        _read_gemm(node, product)
    elif product.rank == 0 or (product.rank is None and weights.ndim > 2):
        raise _rank_refusal(node, data)
    if is_integer:
        try:
            product.integer_conv = IntegerConv.of(node, matrix.shape[0], on_right=on_right)
        except EditError as error:
            raise _refusal(node, str(error)) from None
    return product


def _weights(tensor: Tensor) -> Array | QuantizedWeights | None:
    return tensor.value if tensor.is_constant else QuantizedWeights.of(tensor)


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
    is_flipped = flips_weights and product.weight_rank > 1
    matrix = product.matrix.transpose() if is_flipped else product.matrix
    product.matrix = _times_alpha(node, matrix)
    addend = node.inputs[2] if len(node.inputs) > 2 else None
    if addend is None or not constants.attribute(node, "beta"):
        return
    given, channels = _weights(addend), matrix.shape[:1]
    if given is None or not given.size == (1, 1, *given.shape)[product.axis] in (1, *channels):
        product.addend = addend
        return
    if isinstance(given, QuantizedWeights):
        # Runtimes take its scale to be the data's times the weights', so it cannot be scaled alone.
        if constants.attribute(node, "alpha") == constants.attribute(node, "beta") == 1:
            row = given.moved(lambda array: np.broadcast_to(array.reshape(-1), channels))
            is_ready = given.shape == channels and units.dequantizer_of(addend)
            product.bias = addend if is_ready else row.build(node.graph, "row")
            return
        given = given.floats()
    product.bias = np.broadcast_to(_scaled(node, given, "beta").reshape(-1), channels)


def _times_alpha(node: Node, matrix: Array | QuantizedWeights) -> Array | QuantizedWeights:
    if isinstance(matrix, np.ndarray):
        return _scaled(node, matrix, "alpha")
    alpha = constants.attribute(node, "alpha")
    if (scaled := matrix if alpha == 1 else matrix.times(np.array(alpha))) is None:
        raise _refusal(node, f"its scales times alpha do not fit {matrix.scales.dtype}")
    return scaled


def _flattened_image(product: _Product) -> Tensor | None:
    """The `[N,C,H,W]` tensor whose rows the data is."""
    flatten = product.data.producer
    is_plain = product.rank == 2 and product.axis == -1 and not product.transposes_data
    if flatten is None or not is_plain or not scopes.is_op(flatten, "Flatten", "Reshape"):
        return None
    image, is_matrix = flatten.inputs[0], product.weight_rank == 2
    dims = image.proved_shape if image and is_matrix else None
    sizes = _numbers(dims[1:]) if dims and len(dims) == 4 else None
    matrix = product.matrix
    if not sizes or math.prod(sizes) != matrix.shape[1]:
        return None
    is_listable = isinstance(matrix, np.ndarray) or matrix.reshape(-1, *sizes).granularity()
    return image if is_listable else None


class _Builder:
    conv: Node

    def __init__(self, node: Node, product: _Product) -> None:
        self.node, self.product, self.scope = node, product, node.graph
        self.outputs: int = product.matrix.shape[0]
        self.inputs: int = product.matrix.shape[1]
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
        op_type, inputs = "Conv", [image, kernel, self.product.bias]
        if (form := self.product.integer_conv) is not None:
            op_type, inputs = form.op_type, form.with_operands(image, kernel)
        self.conv = build.make(self.scope, op_type, inputs, {"kernel_shape": sizes[1:]})
        return build.only_output(self.conv)

    def _kernel(self, weights: Array | QuantizedWeights) -> Tensor:
        if isinstance(weights, np.ndarray):
            form = self.product.integer_conv
            array = weights if form is None else form.kernel(weights)
            return shared_constant(self.scope, self.product.source, array, "kernel")
        if (kernel := weights.build(self.scope, "kernel")) is None:
            raise _refusal(self.node, "the scales of its weights lie along no one axis of a kernel")
        return kernel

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
