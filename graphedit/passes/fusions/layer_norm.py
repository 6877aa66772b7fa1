"""LayerNormalization, as one operator or as many."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import reading
from graphedit.ops import schemas
from graphedit.passes.common import (
    FIRST_CAST_LIKE,
    is_settled,
    replacing,
    require_narrow_float,
    require_opset,
)
from graphedit.rewrite.rules import require, rule
from graphedit.transforms.quantized import units

if TYPE_CHECKING:
    from graphedit import Builder, Graph, Match, Node, Tensor

_FIRST_NEGATIVE_AXES, _FIRST_DEFINITION = 11, 17


def _deviation(op: Any, x: Any, epsilon: Any, axes: Any) -> Any:
    # Exporters write the centred value once or twice, and a term of its own matches either.
    centred = x - op.ReduceMean(x, axes=axes)
    return op.Sqrt(op.ReduceMean(centred**2, axes=axes) + epsilon)


def _normalized(op: Any, x: Any, epsilon: Any, *, axes: Any) -> Any:
    return (x - op.ReduceMean(x, axes=axes)) / _deviation(op, x, epsilon, axes)


def _scaled(op: Any, x: Any, epsilon: Any, scale: Any, *, axes: Any) -> Any:
    return _normalized(op, x, epsilon, axes=axes) * scale


def _shifted(op: Any, x: Any, epsilon: Any, scale: Any, bias: Any, *, axes: Any) -> Any:
    return _scaled(op, x, epsilon, scale, axes=axes) + bias


def _multiplied_out(op: Any, x: Any, epsilon: Any, scale: Any, bias: Any, *, axes: Any) -> Any:
    """As Keras writes it."""
    factor = scale / _deviation(op, x, epsilon, axes)
    return x * factor + (bias - op.ReduceMean(x, axes=axes) * factor)


def _parameter(tensor: Tensor, shape: tuple[Any, ...], x: Tensor) -> Any:
    """The scale or the bias, in the shape of the normalized axes."""
    own = tensor.proved_shape
    require(own is not None, f"the shape of {tensor.name} is unknown")
    assert own is not None
    # A free size of `x` may be 1, which Mul and Add stretch and LayerNormalization does not.
    if own == shape and None not in own:
        return tensor
    fits = all(
        a in (1, b) for a, b in zip(own[::-1], (*shape[::-1], *[1] * len(own)), strict=False)
    )
    is_static = all(isinstance(size, int) for size in shape)
    require(
        fits and is_static and tensor.is_constant and len(own) <= len(x.proved_shape or shape),
        f"{tensor.name} is not proved to have the shape of the normalized axes",
    )
    return np.broadcast_to(tensor.value.reshape(tensor.value.shape[-len(shape) :]), shape)


def layer_norm(
    op: Builder,
    x: Tensor,
    epsilon: Tensor,
    axes: Any,
    match: Match,
    scale: Any = None,
    bias: Any = None,
) -> Any:
    require_narrow_float(x, match)
    rank = len(x.proved_shape or ())
    trailing = sorted(axis - rank if axis >= 0 else axis for axis in axes or ())
    require(
        trailing and trailing == list(range(-len(trailing), 0)), "the axes are not the last ones"
    )
    is_number = (
        epsilon.is_constant and epsilon.value.size == 1 and epsilon.value.ndim <= max(rank, 1)
    )
    require(is_number, "epsilon is not one constant number")
    shape = x.proved_shape[-len(trailing) :] if x.proved_shape else (None,) * len(trailing)
    # Older runtimes refuse to normalize a single number.
    is_long = any(isinstance(size, int) and size > 1 for size in shape)
    require(is_long, "no normalized axis is proved to be longer than 1")
    if scale is None:
        require(all(isinstance(size, int) for size in shape), "the normalized sizes are unknown")
        scale = np.ones(np.array(shape), epsilon.dtype)
    else:
        scale = _parameter(scale, shape, x)
    bias = None if bias is None else _parameter(bias, shape, x)
    return op.LayerNormalization(x, scale, bias, axis=trailing[0], epsilon=epsilon.value.item())


# The longest form goes first, or a shorter one would take its first nodes. Before all comes the
# usual spelling, which needs no search.
_FORMS = [
    rule(_shifted),
    rule(_shifted, _multiplied_out, algebraic=True),
    rule(_scaled, algebraic=True),
    rule(_normalized, algebraic=True),
]


def _may_centre(mean: Node) -> bool:
    """What a mean is taken from has a second reader."""
    return any(x is not None and len(reading.uses(x)) > 1 for x in mean.inputs[:1])


def fuse_layer_norm(graph: Graph) -> Graph:
    """Replace normalization over the last axes by a LayerNormalization node. Needs opset 17."""
    require_opset(graph, "LayerNormalization", _FIRST_DEFINITION)
    with graph.transaction(label="fuse_layer_norm"):
        for form in _FORMS:
            if graph.find("ReduceMean", where=_may_centre):
                graph.rewrite(form(layer_norm))
    return graph


def normalized_axes(node: Node) -> list[int]:
    x, axis = node.inputs[0], node.argument("axis", -1)
    rank, counts_back = len(x.proved_shape or ()), node.graph.opset >= _FIRST_NEGATIVE_AXES
    require(
        rank or (axis < 0 and counts_back),
        f"The rank of {x.name!r} is unknown. State it with set_type().",
    )
    axes = range(axis if axis < 0 else axis - rank, 0)
    return [axis if counts_back else axis + rank for axis in axes]


def in_type_of(tensor: Tensor, model: Tensor) -> Any:
    op = tensor.graph.op
    if model.dtype is not None:
        return tensor if tensor.dtype == model.dtype else op.Cast(tensor, to=model.dtype)
    require(
        tensor.graph.opset >= FIRST_CAST_LIKE,
        f"The type of {model.name!r} is unknown. State it with set_type().",
    )
    return op.CastLike(tensor, model)


def spelled_out(node: Node) -> list[Tensor | None]:
    """onnxruntime writes the operator below opset 17 too, where no schema gives the defaults."""
    op, (x, scale, *bias), axes = node.graph.op, node.inputs, normalized_axes(node)
    # The statistics are taken in float32: the squares of 16-bit floats overflow.
    may_be_narrow = x.dtype is None or x.dtype.itemsize < 4
    wide = op.Cast(x, to=np.float32) if may_be_narrow else x
    mean = op.ReduceMean(wide, axes=axes)
    centred = wide - mean
    deviation = op.Sqrt(op.ReduceMean(centred**2, axes=axes) + node.argument("epsilon", 1e-5))
    is_alike = scale.dtype is None and node.graph.opset >= _FIRST_DEFINITION
    result = in_type_of(centred / deviation, x if is_alike else scale) * scale
    results = [result + bias[0] if bias and bias[0] else result]
    for index, output in enumerate(node.outputs[1:]):
        statistic = None
        if output is not None and (output.consumers or output.is_output):
            statistic = op.Reciprocal(deviation) if index else mean
        needs_cast = statistic is not None and statistic.dtype != output.dtype
        results.append(
            op.Cast(statistic, to=node.argument("stash_type", 1)) if needs_cast else statistic
        )
    return results


def _is_decomposable(node: Node) -> bool:
    schema, settings = schemas.latest(node.op_type), reading.node_proto(node).attribute
    assert schema is not None
    own = [setting for setting in settings if setting.name in schema.attributes]
    return is_settled(node) and not schema.violation(node.inputs, len(node.outputs), own)


def _decompose(node: Node) -> None:
    if not units.is_spared(node):
        with replacing(node) as replacement:
            replacement.finish(spelled_out(node))


def decompose_layer_norm(graph: Graph) -> Graph:
    """Replace each LayerNormalization node by ReduceMean and arithmetic, at any opset."""
    graph.find("LayerNormalization", where=_is_decomposable).each(_decompose)
    return graph
