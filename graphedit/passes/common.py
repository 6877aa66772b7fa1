"""What several passes share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import attributes, constants, reading
from graphedit.core.mutate import build
from graphedit.edits.nodes import editing
from graphedit.edits.replace import Replacement
from graphedit.ops import facts
from graphedit.rewrite.rules import require
from graphedit.storage import arrays
from graphedit.transforms.quantized import units

if TYPE_CHECKING:
    from graphedit import Graph, Match, Node, Tensor

# The most that one rewrite may add to a model's weights.
SMALL_BYTES = 1 << 20
# From this opset on, a number can follow a tensor whose type is unknown, as in a function.
FIRST_CAST_LIKE = 15
# Their schemas let an omitted input or output pass, and no runtime does.
_VARIADIC = frozenset({"Concat", "Max", "Mean", "Min", "Sum"})


def require_opset(graph: Graph, op_type: str, version: int) -> None:
    require(
        graph.opset >= version,
        f"{op_type} needs opset {version}, and this graph has {graph.opset}. "
        f"Call convert_opset({version}) first.",
    )


def require_narrow_float(x: Tensor, match: Match) -> None:
    """Runtimes lack the fused operators in float64, or compute them in float32."""
    # A constant in the arithmetic tells the type without inference, and where `x` has none.
    arithmetic = (node for node in match.nodes if node.op_type in ("Add", "Div", "Mul", "Sub"))
    constant = next((t for node in arithmetic for t in node.inputs if t.is_constant), None)
    held = None if constant is None else constants.held(constant)
    dtype = x.dtype if held is None else arrays.numpy_dtype(arrays.dense_part(held).data_type)
    require(dtype is None or dtype in (np.float32, np.float16), "needs float32 or float16")


def is_settled(node: Node) -> bool:
    """Whether it is ONNX's own, and no call of its function decides an attribute."""
    return not node.domain and not attributes.has_reference(reading.node_proto(node))


def is_sound(node: Node) -> bool:
    """Whether it is settled, and has the inputs and attributes that its operator takes."""
    return is_settled(node) and not build.violation(node)


def is_built_in(node: Node) -> bool:
    """Whether it is sound, and no local function has its name."""
    if reading.is_ordinary(node):
        return True
    lacks_one = node.op_type in _VARIADIC and None in (*node.inputs, *node.outputs)
    return not lacks_one and node.function is None and is_sound(node)


def is_quantized(node: Node) -> bool:
    """Whether it is a QuantizeLinear or a DequantizeLinear, or the operator of a unit of them.

    Runtimes fuse such a unit only as it stands.
    """
    return reading.is_beside(node, "DequantizeLinear", "QuantizeLinear")


def byte_count(tensor: Any) -> int:
    """0 unless its type and all its sizes are proved."""
    shape = facts.integers(tensor.proved_shape)
    return (
        0 if shape is None or (dtype := tensor.dtype) is None else math.prod(shape) * dtype.itemsize
    )


def narrowed(exact: Any, dtype: Any) -> Any:
    """The array as `dtype`, or None if it would overflow or fade there."""
    with np.errstate(all="ignore"):
        stored = exact.astype(dtype)
        lost = np.abs(stored.astype(np.float64) - exact).max(initial=0)
    fits = np.isfinite(lost) and lost <= np.abs(exact).max(initial=0) / 128  # Rounding loses less.
    return stored if fits else None


def only_reader(tensor: Tensor) -> Node | None:
    """The one node that uses the tensor, if nothing else does and it is in the same scope."""
    readers = tensor.consumers
    is_private = len(readers) == 1 and not tensor.is_output and readers[0].graph is tensor.graph
    return readers[0] if is_private else None


def bias_after(node: Node) -> tuple[Node, Any] | None:
    """The Add that follows, and its constant, if that has one value for each output column."""
    weights, add = node.inputs[1], only_reader(node.output)
    if add is None or (add.domain, add.op_type) != ("", "Add") or add.attrs:
        return None
    bias = add.inputs[add.inputs[0] is node.output]
    if not units.is_weight(weights) or len(weights.proved_shape or ()) < 2 or not bias.is_constant:
        return None
    columns = weights.proved_shape[0 if node.argument("transB") else -1]
    value = bias.value
    is_row = value.size == 1 or value.size == value.shape[-1] == columns
    fits = is_row and value.ndim <= len(node.output.proved_shape or (columns,))
    return (add, np.broadcast_to(value.reshape(-1), columns)) if fits else None


def constant_or_zero(node: Node, index: int) -> Any:
    """An optional input's value, or None if it is computed."""
    tensor = node.inputs[index] if index < len(node.inputs) else None
    if tensor is None:
        return np.zeros(())
    return tensor.value.astype(np.float64) if tensor.is_constant else None


@contextmanager
def replacing(node: Node) -> Iterator[Replacement]:
    """One edit, in which to build what stands for the node and then `finish`."""
    with editing(node, "replace"), Replacement(node) as replacement:
        yield replacement


def absorb(node: Node, tensor: Tensor) -> None:
    """Remove a node whose work the maker of `tensor` now does. That takes its output's name."""
    with replacing(node) as replacement:
        replacement.finish([tensor], rename=True)


def decompose_each(
    graph: Graph, op_type: str, spelled_out: Callable[[Node], Sequence[Tensor | None]]
) -> Graph:
    """Replace each sound node of this operator by what `spelled_out` builds for its outputs."""

    def decompose(node: Node) -> None:
        if not units.is_spared(node):
            with replacing(node) as replacement:
                replacement.finish(spelled_out(node))

    graph.find(op_type, where=is_sound).each(decompose)
    return graph
