"""Finding the layer, before or after a scale or a shift, that can do its work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import reading
from graphedit.passes.common import is_quantized
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.weights.affine import BATCH_NORM, Affine, Terms, affine_at
from graphedit.passes.fusions.weights.layers import LAYERS, Channels, Layer, Slot, layer_at
from graphedit.passes.fusions.weights.revision import Revision
from graphedit.rewrite.rules import DeclinedError, require

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# One number passes the first as a scale or a shift, and the second as a positive scale.
_MOVES = (*tracing.RESHAPES, "Transpose", "Identity")
_RECTIFIERS = ("Relu", "LeakyRelu")
_ON_THE_WAY = frozenset({*LAYERS, *_MOVES, *_RECTIFIERS, "Add", "Sub"})
_FURTHEST = 8

# What lies before the last scale or shift of a GELU or a norm that is spelt out, backwards.
# Runtimes fuse these only if they are whole.
_NORMS = [["Div", "Sqrt"], ["Mul", "Div", "Sqrt"], ["Mul", "Reciprocal", "Sqrt"]]
_NORMS += [["Cast", *path] for path in _NORMS]
_BEFORE_THE_END = {
    "Mul": [["Mul", "Add", "Erf"], ["Mul", "Add", "Tanh"], *_NORMS],
    "Add": [["Mul", *path] for path in _NORMS],
}


def _is_made_by(tensor: Tensor, path: Sequence[str]) -> bool:
    if (node := tensor.producer) is None or node.op_type != path[0]:
        return False
    return len(path) == 1 or any(_is_made_by(t, path[1:]) for t in tracing.operands(node))


def _ends_a_fusion(affine: Affine) -> bool:
    paths = _BEFORE_THE_END.get(affine.node.op_type, ())
    return any(_is_made_by(affine.data, path) for path in paths)


def _passes(affine: Affine, node: Node) -> bool:
    carriers = _MOVES if affine.shifts else _MOVES + _RECTIFIERS
    return affine.axis is None and node.op_type in carriers and tracing.is_op(node, *carriers)


def _fits(affine: Affine, layer: Layer, channels: Channels, path: Sequence[Node]) -> bool:
    """`path` has the nodes between the two."""
    if any(map(is_quantized, (affine.node, layer.node, *path))):
        return False
    if affine.axis is None:
        return affine.keeps_shape() or (not path and affine.rank <= layer.rank)
    if affine.axis > 0:
        rank = layer.rank if layer.is_ranked and not path else tracing.rank_of(affine.data)
        return affine.lies_along(channels.axis, channels.number, rank)
    return affine.lies_along(channels.axis, channels.number, layer.rank)


def _terms_through(affine: Affine, path: Sequence[Node], revision: Revision) -> Terms:
    terms, passed = affine.terms(), {node.op_type for node in path}
    if not passed.isdisjoint(_RECTIFIERS):
        require(terms.scale is not None and (terms.scale > 0).all(), "the scale is not positive")
    if not passed.isdisjoint((*_RECTIFIERS, "MatMul")):
        require(revision.dtype.itemsize > 2, "values on the way might overflow")
    return terms


def _private_maker(tensor: Tensor, reader: Node) -> Node | None:
    node = tensor.producer
    if node is None or tensor is not reading.result_of(node):
        return None
    return node if tracing.sole_reader(tensor) is reader else None


def _is_product_to_pass(affine: Affine, node: Node) -> bool:
    """A MatMul without weights. onnxruntime knows an attention by a Div after it, so that stays."""
    if node.op_type != "MatMul" or affine.node.op_type != "Mul" or affine.axis is not None:
        return False
    operands = tracing.operands(node)
    is_plain = tracing.is_op(node, "MatMul") and operands[0] is not operands[1]
    return is_plain and not any(tensor.is_constant for tensor in operands)


def _layer_before(
    affine: Affine, tensor: Tensor, path: list[Node]
) -> tuple[Layer, list[Node]] | None:
    """`path` leads back from the affine node to the tensor's reader."""
    if (node := tensor.producer) is None or node.op_type not in _ON_THE_WAY:
        return None
    if node.op_type == "MatMul" and affine.shifts and tracing.rank_of(tensor) != 2:
        return None  # The commonest case by far: the Add of a bias.
    if len(path) > _FURTHEST or not _private_maker(tensor, path[-1] if path else affine.node):
        return None
    if _passes(affine, node):
        return _layer_before(affine, node.inputs[0], [*path, node])
    if _is_product_to_pass(affine, node):
        found = (_layer_before(affine, operand, [*path, node]) for operand in node.inputs)
        return next(filter(None, found), None)
    if node.op_type != "Add":
        return (layer, path) if (layer := layer_at(node)) else None
    for operand in tracing.operands(node):
        product = tracing.maker(operand, "MatMul") and _private_maker(operand, node)
        if product and (bare := layer_at(product)) and (layer := bare.with_bias(node)):
            return layer, [*path, node]
    return None


def _fold_backwards(affine: Affine) -> None:
    if (found := _layer_before(affine, affine.data, [])) is None:
        return
    layer, path = found
    if (layer.bias or not affine.shifts) and _fits(affine, layer, layer.outputs, path):
        revision = Revision(layer, affine)
        revision.change_outputs(_terms_through(affine, path, revision))
        changed = [node.outputs[0] for node in (*path, layer.node)[1:]]
        revision.apply(changed, is_after=True)


def _shift_passed(affine: Affine, node: Node) -> Affine | None:
    """`a * x + b` is `a * (x + b / a)`, for a `b` that has a value for each of `a`."""
    if affine.shifts or node.op_type not in ("Add", "Sub") or not tracing.is_op(node, node.op_type):
        return None
    shift = affine_at(node)
    if shift is None or not shift.keeps_shape():
        return None
    is_alike = affine.axis is None or (affine.axis, affine.length) == (shift.axis, shift.length)
    return shift if is_alike else None


def _layer_after(affine: Affine) -> tuple[Layer | None, list[Node], list[Affine]]:
    """With the nodes on the way there, and the shifts among them."""
    path: list[Node] = []
    tensor, shifts = affine.node.output, list[Affine]()
    while (node := tracing.sole_reader(tensor)) is not None and len(path) < _FURTHEST:
        if node.op_type in LAYERS:
            layer = layer_at(node) if node.inputs.count(tensor) == 1 else None
            return layer if layer and layer.data is tensor else None, path, shifts
        if shift := _shift_passed(affine, node):
            shifts.append(shift)
        elif not _passes(affine, node):
            break
        path.append(node)
        tensor = node.output
    return None, path, shifts


def _sees_only_its_input(layer: Layer) -> bool:
    """Whether every output takes the same weights times elements of the input, and no zeros."""
    node = layer.node
    if node.op_type != "Conv":
        return node.op_type != "ConvTranspose" and layer.grid[0] == 1
    is_same = node.argument("auto_pad", "NOTSET").startswith("SAME")
    return not any(node.argument("pads", ())) and not (is_same and layer.grid[3] > 1)


def _into_batch_norm(revision: Revision, terms: Terms) -> None:
    """`a * x + b - mean` is `a * (x - (mean - b) / a)`."""
    layer, (scale, shift) = revision.layer, terms
    mean = layer.node.inputs[3].value.astype(np.float64)
    mean = mean if shift is None else mean - shift
    revision.scale_weights(scale, layer.outputs)
    revision.put(Slot(layer.node, 3), mean if scale is None else mean / scale)


def _fold_forwards(affine: Affine) -> None:
    layer, path, shifts = _layer_after(affine)
    if layer is None or _ends_a_fusion(affine):
        return
    if shifts and _is_folded(_fold_forwards, shifts[-1]):  # It is smaller before it is passed.
        return
    is_norm = layer.node.op_type == BATCH_NORM
    channels = layer.outputs if is_norm else layer.inputs
    if channels is None or not affine.keeps_shape() or not _fits(affine, layer, channels, path):
        return
    if affine.shifts and not is_norm:
        add = tracing.sole_reader(layer.node.output)
        layer = (add and not is_quantized(add) and layer.with_bias(add)) or layer
        if layer.bias is None or not _sees_only_its_input(layer):
            return
    revision = Revision(layer, affine)
    scale, shift = terms = _terms_through(affine, path, revision)
    require(revision.dtype.itemsize > 2 or not (shifts or is_norm), "it would round")
    for passed in shifts if scale is not None else ():
        (constant,) = passed.constants
        value = (constant.value.reshape(-1) / scale).reshape(constant.value.shape)
        revision.put(Slot(passed.node, passed.node.inputs.index(constant)), value)
    if is_norm:
        _into_batch_norm(revision, terms)
    else:
        revision.scale_weights(scale, channels)
        if shift is not None:
            revision.change_bias(Terms(None, revision.response_to(shift, channels)))
    changed = [node.output for node in path]
    if layer.bias in revision.values and layer.bias.node is not layer.node:
        changed.append(layer.node.output)
    revision.apply(changed, is_after=False)


def _is_folded(fold: Callable[[Affine], None], affine: Affine) -> bool:
    with suppress(DeclinedError), np.errstate(all="ignore"):
        fold(affine)
    return reading.is_removed(affine.node)


def fold_affine(node: Node) -> None:
    if (result := reading.result_of(node)) is None:
        return
    follows = reading.follows(node, _ON_THE_WAY)
    reader = tracing.sole_reader(result)
    leads = reader is not None and reader.op_type in _ON_THE_WAY
    if not (follows or leads) or (affine := affine_at(node)) is None:
        return
    if not (follows and _is_folded(_fold_backwards, affine)) and leads:
        _is_folded(_fold_forwards, affine)
