"""Removing nodes whose result is one of their inputs.

Each finder gives that input, or None.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from graphedit.core.ir import reading, scopes
from graphedit.core.mutate import wiring
from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.known import dims, listed, same_shape, uniform
from graphedit.passes.fusions.tracing import RESHAPES, maker
from graphedit.passes.steps import Rewrite, Step, at

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

# By operator: the operand that changes nothing, and whether it may also come first.
_NEUTRAL = {
    **dict.fromkeys(["Add", "Sum", "Or", "Xor", "BitwiseOr", "BitwiseXor"], (0, True)),
    **dict.fromkeys(["Sub", "BitShift"], (0, False)),
    **dict.fromkeys(["Mul", "And"], (1, True)),
    **dict.fromkeys(["Div", "Pow"], (1, False)),
    "Max": (-math.inf, True),
    "Min": (math.inf, True),
}
_INITIAL_STATES = 5, 6
_SHIFTING_RESIZES = ("tf_crop_and_resize", "tf_half_pixel_for_nn")


def bypass(node: Node, source: Tensor) -> None:
    """Have `source` stand for the node's result. An Identity stays if it keeps two names apart."""
    result, scope = node.outputs[0], node.graph
    if not reading.is_output_of(result, scope) or wiring.can_become_output(source, scope):
        node.replace_with(source)
    elif node.op_type != "Identity":
        node.replace("Identity", source)


def _no_op(*op_types: str) -> Callable[[Callable[[Node], Tensor | bool | None]], Rewrite]:
    """Makes a rewrite of a finder. True stands for the node's first input."""

    def rewrite(find: Callable[[Node], Tensor | bool | None]) -> Rewrite:
        def remove(node: Node) -> None:
            if reading.result_of(node) is None or (found := find(node)) is None or found is False:
                return
            if any(t is not None and scopes.is_used(t) for t in node.outputs[1:]):
                return
            # Runtimes drop these two before they look for Q/DQ units.
            is_copy = node.op_type in ("Identity", "Dropout")
            if not reading.is_annotated(node.outputs[0]) if is_copy else known.is_plain(node):
                bypass(node, node.inputs[0] if found is True else found)

        return at(*op_types)(remove)

    return rewrite


def _keeps_shape(node: Node) -> bool:
    return same_shape(node.inputs[0], node.outputs[0])


def broadcasts_to(other: Tensor, data: Tensor, node: Node) -> bool:
    """Whether the node's result has the shape of `data`, although it broadcasts `other` too."""
    own = dims(other)
    is_single = own is not None and set(own) <= {1} and len(own) <= len(dims(data) or ())
    return is_single or same_shape(data, node.output)


@_no_op("Identity")
def _identity(node: Node) -> bool:
    return True


@_no_op("Dropout")
def _dropout(node: Node) -> bool:
    return node.graph.opset >= known.FIRST_OPSET and not node.is_random


@_no_op("Cast", "CastLike")
def _cast(node: Node) -> bool:
    source = node.inputs[0]
    wanted = node.argument("to") if node.op_type == "Cast" else known.elem(node.inputs[1])
    return bool(wanted) and known.elem(source) == wanted


@_no_op(*RESHAPES, "Expand")
def _reshape(node: Node) -> bool:
    if _keeps_shape(node):
        return True
    measure = maker(node.inputs[1], "Shape") if node.op_type in ("Reshape", "Expand") else None
    is_own = measure is not None and measure.inputs[0] is node.inputs[0]
    return is_own and measure is not None and dict(measure.attrs) in ({}, {"start": 0})


@_no_op(
    *("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"),
    *("GlobalAveragePool", "GlobalMaxPool", "DepthToSpace", "SpaceToDepth"),
)
def _over_single_elements(node: Node) -> bool:
    if node.op_type in ("DepthToSpace", "SpaceToDepth"):
        return bool(node.argument("blocksize") == 1)
    return _keeps_shape(node)


@_no_op("AveragePool", "MaxPool")
def _pool(node: Node) -> bool:
    window = {*listed(node, "kernel_shape"), *listed(node, "strides")}
    return window == {1} and not any(listed(node, "pads"))


@_no_op("Transpose")
def _transpose(node: Node) -> bool:
    own = dims(node.inputs[0])
    order = listed(node, "perm") or range(len(own or ()))[::-1]
    if own is None:
        return bool(order) and list(order) == list(range(len(order)))
    moved = [axis for axis, source in enumerate(order) if axis != source]
    return len(order) == len(own) and all(own[axis] == 1 for axis in moved)


@_no_op("Tile")
def _tile(node: Node) -> bool:
    return bool(uniform(node.inputs[1]) == 1)


@_no_op("Pad")
def _pad(node: Node) -> bool:
    return set(listed(node, "pads")) == {0}


@_no_op("Slice")
def _slice(node: Node) -> bool:
    source = node.inputs[0]
    if _keeps_shape(node) and set(listed(node, "steps")) <= {1}:
        return True
    return all(
        cut.is_whole(size := known.size_along(source, axis))
        or size == known.size_along(node.output, axis) == 1
        for axis, cut in known.cuts(node).items()
    )


@_no_op("Split")
def _split(node: Node) -> bool:
    return len(node.outputs) == 1 or _keeps_shape(node)


@at("Concat")
def _concat(node: Node) -> None:
    parts, axis = list(node.inputs), node.argument("axis")
    if not isinstance(axis, int) or None in parts:
        return
    kept = [part for part in parts if (dims(part) or ())[axis:][:1] != (0,)] or parts
    if (len(kept) == 1 or len(kept) < len(parts)) and known.is_plain(node):
        if len(kept) == 1:
            bypass(node, kept[0])
        else:
            node.replace("Concat", *kept, axis=axis)


@_no_op("Gather")
def _gather(node: Node) -> bool:
    source, indices = node.inputs
    if len(dims(indices) or ()) != 1 or not _keeps_shape(node):
        return False
    axis = known.axis_of(source, node.argument("axis"))
    return known.counts_up(indices, known.size_along(source, axis))


@_no_op("ScatterND")
def _scatter_over_all(node: Node) -> Tensor | None:
    """As `x[:] = y` is exported."""
    source, indices, updates = node.inputs
    rows = known.size_along(source, 0)
    fits = dims(indices) == (rows, 1) and same_shape(source, updates)
    overwrites = fits and node.argument("reduction", "none") == "none"
    return updates if overwrites and known.counts_up(indices, rows) else None


@_no_op("Resize", "Upsample")
def _resize(node: Node) -> bool:
    if node.argument("coordinate_transformation_mode") in _SHIFTING_RESIZES:
        return False
    if scales := listed(node, "scales"):
        return set(scales) == {1}
    return node.argument("keep_aspect_ratio_policy", "stretch") == "stretch" and _keeps_shape(node)


@_no_op("Clip")
def _clip(node: Node) -> bool:
    if node.graph.opset < 11:
        low, high = node.attrs.get("min", -math.inf), node.attrs.get("max", math.inf)
        return (low, high) == (-math.inf, math.inf)
    return set(listed(node, "min")) <= {-math.inf} and set(listed(node, "max")) <= {math.inf}


@_no_op("LeakyRelu")
def _leaky_relu(node: Node) -> bool:
    return bool(node.argument("alpha") == 1)


@_no_op("Sum", "Mean", "Max", "Min", "And", "Or")
def _of_one_tensor(node: Node) -> bool:
    inputs = node.inputs
    return len(inputs if node.op_type in ("Sum", "Mean") else set(inputs)) == 1


def is_end_of_norm(node: Node) -> bool:
    """Whether it is the scale or the shift of a spelt-out norm, which fusions need to see."""
    tensors = list(node.inputs)
    for _ in range(4):
        makers = [maker(t, "Mul", "Div", "Reciprocal", "Cast", "Sqrt") for t in tensors]
        if any(n is not None and n.op_type == "Sqrt" for n in makers):
            return True
        tensors = [t for n in makers if n is not None for t in n.inputs]
    return False


@_no_op(*_NEUTRAL)
def _neutral_operand(node: Node) -> Tensor | None:
    neutral, commutes = _NEUTRAL[node.op_type]
    if len(inputs := tuple(node.inputs)) != 2:
        return None
    for data, other in (inputs, inputs[::-1]) if commutes else (inputs,):
        if uniform(other) == neutral and broadcasts_to(other, data, node):
            is_weight = other.is_constant and known.count(other) > 1
            return None if is_weight and is_end_of_norm(node) else data
    return None


@_no_op("Where")
def _where(node: Node) -> Tensor | None:
    condition, first, second = node.inputs
    if first is not second and (flag := uniform(condition)) is None:
        return None
    taken, other = (first, second) if first is second or flag else (second, first)
    fits = all(t is taken or broadcasts_to(t, taken, node) for t in (condition, other))
    return taken if fits else None


@at("RNN", "GRU", "LSTM")
def _initial_zeros(node: Node) -> None:
    """A state that is left out is 0. Exporters take several nodes to give one the right size."""
    for index in reversed(_INITIAL_STATES):
        state = node.inputs[index] if index < len(node.inputs) else None
        if state is not None and node.graph.opset >= known.FIRST_OPSET and uniform(state) == 0:
            node.set_input(index, None)


NO_OPS = Step(
    "remove_no_ops",
    *(_identity, _dropout, _cast, _reshape, _over_single_elements, _pool, _transpose, _tile, _pad),
    *(_slice, _split, _concat, _gather, _scatter_over_all, _resize, _clip, _leaky_relu),
    *(_of_one_tensor, _neutral_operand, _where, _initial_zeros),
)


def remove_no_ops(graph: Graph) -> Graph:
    """Remove the nodes that are proved to pass an input on as it is, such as a Mul by 1.

    >>> g = ge.example()
    >>> _ = g.tensor("x").insert(lambda x: g.op.Reshape(x * 1, g.op.Shape(x)))
    >>> len(remove_no_ops(g).nodes) == len(ge.example().nodes)
    True
    """
    return NO_OPS.run(graph)
