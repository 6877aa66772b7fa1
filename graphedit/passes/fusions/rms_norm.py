"""RMSNormalization, as one operator or as many."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.ops import facts
from graphedit.passes.common import decompose_each
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.fusing import Fusion, explained_by, require_narrow_floats
from graphedit.passes.fusions.layer_norm import in_type_of, normalized_axes
from graphedit.rewrite.rules import DeclinedError, require

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor
    from graphedit.passes.fusions.shaping import Shaper

# A float16 holds `1 / n` this well, and a float32 far better.
_ROUNDING = {2: 1e-3, 4: 2e-7}


class RmsNorm(NamedTuple):
    """`result = x / sqrt(mean(x**2) + epsilon) * scale`, over the last `rank` axes."""

    x: Tensor
    rank: int
    epsilon: float
    scale: Tensor | None
    result: Tensor


def _narrowest(tensor: Tensor) -> Tensor:
    """The earliest tensor with the same values."""
    while (source := tracing.copied(tensor) or tracing.widened(tensor)) is not None:
        tensor = source
    return tensor


def _squared(tensor: Tensor) -> Tensor:
    node = tracing.maker(tracing.origin(tensor), "Pow", "Mul")
    if node is not None:
        base, other = tracing.operands(node)
        if node.op_type == "Mul" and _narrowest(base) is _narrowest(other):
            return base
        if node.op_type == "Pow" and _number_beside(base, other) == 2:
            return base
    raise DeclinedError(f"{tensor.name!r} is no square")


def _number_beside(tensor: Tensor, other: Tensor) -> float | None:
    """The value of `other`, if it is one number and adds no axis to `tensor`."""
    sizes, rank = tracing.known_sizes(other), len(inference.proved(tensor).dims or (1,))
    is_single = sizes is not None and set(sizes) <= {1} and len(sizes) <= rank
    return tracing.number(other) if is_single else None


def _steps(tensor: Tensor) -> list[tuple[Node, Tensor, Tensor | None]]:
    """Each node that reads it or a copy of it, with the tensor read and the other operand."""
    found, pending = [], [tensor]
    while pending:
        own = pending.pop()
        for node in tracing.readers(own):
            if node.graph is not own.graph or not tracing.is_op(node, node.op_type):
                continue
            if tracing.copied(node.outputs[0] or own) is own:
                pending += node.outputs[:1]
            else:
                other = next((t for t in tracing.operands(node) if t is not own), None)
                found.append((node, own, other))
    return found


def _root(reduction: Node, share: float) -> tuple[Tensor, float, float]:
    """The root of the mean plus epsilon, the power to which that sum is raised, and epsilon."""
    tensor, epsilon = reduction.output, 0.0
    while len(steps := _steps(tensor)) == 1:
        node, own, other = steps[0]
        value, tensor = _number_beside(own, other) if other else None, node.output
        is_first = node.inputs[0] is own
        if node.op_type == "Add" and value is not None and _is_one(share, own):
            epsilon += value
        elif not epsilon and (multiple := tracing.scaled(tensor)) and multiple[0] is own:
            share *= multiple[1]
        elif node.op_type == "Sqrt" or (
            node.op_type == "Pow" and is_first and value in (0.5, -0.5)
        ):
            require(_is_one(share, own), "the squares are not averaged")
            require(0 <= epsilon < math.inf, "epsilon is negative or not finite")
            return tensor, value or 0.5, epsilon
        else:
            break
    raise DeclinedError("the mean of squares does not go on through a constant epsilon to a root")


def _is_one(share: float, tensor: Tensor) -> bool:
    return math.isclose(share, 1, rel_tol=_ROUNDING.get(tracing.width(tensor), 0))


def _weight(tensor: Tensor | None, x: Tensor, count: int) -> Tensor | None:
    """The tensor, if it can be the scale: it varies along the normalized axes alone."""
    own = None if tensor is None else tracing.known_sizes(tensor)
    dims = inference.proved(x).dims or (None,) * count
    if own is None or len(own) > len(dims) or not set(own[:-count]) <= {1}:
        return None
    fits = all(a in (1, b) for a, b in zip(own[::-1], dims[::-1], strict=False))
    return tensor if fits else None


def _quotient(
    tensor: Tensor, power: float, x: Tensor, count: int, scale: Tensor | None = None
) -> tuple[Tensor, Tensor | None] | None:
    """Where `x` is divided by the root, and the scale if the product has taken that in by then."""
    for node, own, other in _steps(tensor):
        divides = node.op_type == "Div" and node.inputs[1] is own
        inverts = node.op_type == "Reciprocal" or (
            divides and other is not None and _number_beside(own, other) == 1
        )
        found = None
        if inverts and power > 0:
            found = _quotient(node.output, -power, x, count, scale)
        elif tracing.converted(node.outputs[0] or own) is own:
            found = _quotient(node.output, power, x, count, scale)
        elif other is not None and (divides if power > 0 else node.op_type == "Mul"):
            if _narrowest(other) is _narrowest(x):
                return node.output, scale
            if scale is None and (weight := _weighting(other, x, count)) is not None:
                return node.output, weight
            if scale is None and _weight(other, x, count) is not None:
                found = _quotient(node.output, -0.5, x, count, other)
        if found is not None:
            return found
    return None


def _weighting(product: Tensor, x: Tensor, count: int) -> Tensor | None:
    """The scale, if this is `x` times one."""
    node = tracing.maker(tracing.origin(product), "Mul")
    factors = tracing.operands(node) if node else []
    rest = [factor for factor in factors if _narrowest(factor) is not _narrowest(x)]
    return _weight(rest[0], x, count) if len(rest) == 1 else None


def _with_scale(found: RmsNorm) -> RmsNorm:
    """Takes in the Cast back to the type of `x`, and the Mul by a scale, that follow."""
    tensor = found.result
    while (node := tracing.sole_reader(tensor)) is not None and tracing.is_op(node, node.op_type):
        result = node.outputs[0] or tensor
        if tracing.converted(result) is tensor and result.dtype != tensor.dtype:
            if result.dtype != _narrowest(found.x).dtype or result.dtype != np.float16:
                break
        elif node.op_type == "Mul" and found.scale is None:
            other = next((t for t in tracing.operands(node) if t is not tensor), None)
            if _weight(other, found.x, found.rank) is None:
                break
            found = found._replace(scale=other, result=result)
        elif tracing.copied(result) is not tensor:
            break
        tensor = result
        if result.dtype != found.result.dtype and _is_held_as(found.scale, result.dtype):
            found = found._replace(result=result)
    return found


def _is_held_as(tensor: Tensor | None, dtype: Any) -> bool:
    return tensor is None or _narrowest(tensor).dtype == dtype


def _is_centred(x: Tensor, axes: list[int]) -> bool:
    difference = tracing.maker(_narrowest(x), "Sub")
    mean = difference and tracing.maker(_narrowest(tracing.operands(difference)[1]), "ReduceMean")
    if difference is None or mean is None or tracing.reduced_axes(mean) != axes:
        return False
    return _narrowest(tracing.operands(mean)[0]) is _narrowest(tracing.operands(difference)[0])


def recognize_rms_norm(reduction: Node) -> RmsNorm:
    """The normalization that this ReduceMean or ReduceSum is part of, at any opset."""
    x, axes = _squared(tracing.operands(reduction)[0]), tracing.reduced_axes(reduction) or []
    count = len(axes)
    require(axes and axes == list(range(-count, 0)), "it does not reduce and keep the last axes")
    require(not _is_centred(x, axes), "it is a variance, which fuse_layer_norm takes")
    share = 1
    if reduction.op_type == "ReduceSum":
        sizes = facts.integers((inference.proved(x).dims or (None,))[-count:])
        require(sizes, "the number of summed elements is not proved")
        share = math.prod(sizes or ())
    root, power, epsilon = _root(reduction, share)
    if (quotient := _quotient(root, power, x, count)) is None:
        raise DeclinedError(f"{x.name!r} is not divided by the root of its mean square")
    return _with_scale(RmsNorm(x, count, epsilon, quotient[1], quotient[0]))


def _in_type(tensor: Tensor, dtype: Any, shaper: Shaper) -> Any:
    """The earliest tensor that has its values and this type, or else a Cast."""
    best, earlier = None, tensor
    while True:
        best = earlier if earlier.dtype == dtype else best
        if (source := tracing.copied(earlier) or tracing.widened(earlier)) is None:
            return best or shaper.cast(earlier, dtype)
        earlier = source


def _scale(found: RmsNorm, shaper: Shaper) -> Any:
    """In the shape of the normalized axes where that can be had: older runtimes take no other."""
    dtype, dims = found.result.dtype, inference.proved(found.x).dims or (None,)
    shape = facts.integers(dims[-found.rank :])
    if found.scale is None:
        return np.ones(shape or [1], dtype)
    scale = _in_type(found.scale, dtype, shaper)
    own = tracing.sizes_of(scale)
    if shape and scale.is_constant and list(own) != shape:
        return np.broadcast_to(scale.value.reshape(own[-found.rank :]), shape)
    return shaper.reshape(scale, own[-found.rank :])


class _RmsNormFusion(Fusion):
    makes, starts_at = "RMSNormalization", ("ReduceMean", "ReduceSum")

    def fuse(self, node: Node) -> None:
        found = recognize_rms_norm(node)
        require_narrow_floats(found.x, found.result)
        is_wide_enough = tracing.width(_narrowest(found.x)) <= tracing.width(found.result)
        require(is_wide_enough, f"{found.x.name!r} is wider than the result")

        def make(shaper: Shaper) -> list[Tensor]:
            x, scale = _in_type(found.x, found.result.dtype, shaper), _scale(found, shaper)
            return [shaper.op.RMSNormalization(x, scale, axis=-found.rank, epsilon=found.epsilon)]

        self.replace([found.result], [_narrowest(found.x)], make)


@explained_by(_RmsNormFusion)
def fuse_rms_norm(graph: Graph) -> Graph:
    """Replace `x / sqrt(mean(x**2) + epsilon) * scale` by an RMSNormalization node. Needs opset 23.

    It takes any order of the factors, and Casts around them. `fuse_rms_norm.explain(node)` says
    why it leaves a ReduceMean.

    >>> g = ge.new(opset=23)
    >>> x = g.add_input("x", "float32", ("N", 4))
    >>> _ = g.add_output(x / g.op.Sqrt(g.op.ReduceMean(x**2, axes=[-1]) + 1e-6), "y")
    >>> [node.op_type for node in g.apply(ge.passes.fuse_rms_norm).nodes]
    ['RMSNormalization']
    """
    return _RmsNormFusion().run(graph, "fuse_rms_norm")


def spelled_out(node: Node) -> list[Tensor | None]:
    op, (x, scale) = node.graph.op, tracing.operands(node)
    # The squares of 16-bit floats overflow.
    wide = op.Cast(x, to=np.float32) if tracing.width(x) < 4 else x
    mean = op.ReduceMean(wide**2, axes=normalized_axes(node))
    return [in_type_of(wide / op.Sqrt(mean + node.argument("epsilon", 1e-5)), scale) * scale]


def decompose_rms_norm(graph: Graph) -> Graph:
    """Replace each RMSNormalization node by ReduceMean and arithmetic."""
    return decompose_each(graph, "RMSNormalization", spelled_out)
