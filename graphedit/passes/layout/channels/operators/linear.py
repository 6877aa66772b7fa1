"""Products with constant weights, as Convs with their bias."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import reading, scopes
from graphedit.ops import schemas
from graphedit.passes.common import constant_or_zero, narrowed
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.views import Axis, Digit
from graphedit.passes.layout.channels import weights
from graphedit.passes.layout.channels.converting import Stored
from graphedit.passes.layout.channels.forms import (
    CHANNELS,
    HEIGHT,
    WIDTH,
    Form,
    numbers,
    plain,
    repeats,
    size_of,
)
from graphedit.passes.layout.channels.frames import Frame, Operand, standard
from graphedit.passes.layout.channels.operators.views import VIEWS
from graphedit.passes.layout.channels.workspace import Workspace, producer
from graphedit.rewrite.rules import require

if TYPE_CHECKING:
    from graphedit import Node, Tensor
    from graphedit.ops.axes import Axes
    from graphedit.passes.layout.channels.survey import Leave

PRODUCTS = ("MatMul", "Gemm", "Einsum")
# A flattened image up to this high and wide is taken by one kernel. Chips take few larger ones.
_LARGEST_KERNEL = 7


class Product(NamedTuple):
    """Of two operands. Each label is in at least two of the three."""

    left: Operand
    right: Operand
    result: Operand

    @property
    def summed(self) -> list[int]:
        return [label for label in self.left.labels if label not in self.result.labels]


def product_of(node: Node) -> Product | None:
    axes = inference.axes(node) if tracing.is_op(node, *PRODUCTS) else None
    if axes is None or (node.op_type == "Einsum" and len(node.inputs) != 2):
        return None
    labels = [own or () for own in (*axes.inputs[:2], *axes.outputs)]
    left, right, result = map(set, labels)
    tensors = *node.inputs[:2], node.output
    if not left ^ right <= result or not left & right - result:
        return None
    for tensor, own in zip(tensors, labels, strict=True):
        sizes = tracing.known_sizes(tensor)
        if sizes is None or not len(set(own)) == len(own) == len(sizes):
            return None
    found = Product(*map(Operand, tensors, labels))
    is_alike = all(found.left.varies_along(i) == found.right.varies_along(i) for i in found.summed)
    return found if is_alike else None


def holds_weights(tensor: Tensor) -> bool:
    """Also behind layout nodes, which no pass folds into quantized weights."""
    while (view := tracing.maker(tensor, "Transpose", *tracing.RESHAPES)) is not None:
        tensor = view.inputs[0]
    return weights.is_weight(tensor)


def is_layer(node: Node) -> bool:
    """Whether it is a product with constant weights."""
    factors = scopes.present(node.inputs[:2]) if scopes.is_op(node, *PRODUCTS) else []
    return len(factors) == 2 and any(map(holds_weights, factors))


def linear_of(node: Node) -> Product | None:
    """With the data on the left and the weights on the right, if a Conv can stand for the node."""
    if not is_layer(node):
        return None
    found, conv = product_of(node), schemas.lookup("Conv", node.graph.opset)
    # Runtimes have no Conv in float64.
    if found is None or conv is None or node.output.dtype == np.float64:
        return None
    if inference.proved(node.output).elem not in conv.allowed_elems("T"):
        return None
    is_on_right = holds_weights(found.right.tensor)
    return found if is_on_right else Product(found.right, found.left, found.result)


def channel_labels(linear: Product) -> list[int]:
    """The data's axes that are a Conv's channels: one group for each matrix, then those summed."""
    data, matrices, _ = linear
    groups = [i for i in data.labels if data.varies_along(i) and matrices.varies_along(i)]
    return [label for label in groups if label not in linear.summed] + linear.summed


def _is_scattered(form: Form) -> bool:
    """Whether an image or its windows are yet to become tokens."""
    height, width = form.joined().slots[HEIGHT:]
    shared = {digit.role for digit in height} & {digit.role for digit in width}
    return bool(shared) or max(len(height), len(width)) > 1


def _fills_a_kernel(form: Form, summed: list[int]) -> bool:
    image = form.slots[CHANNELS:]
    is_summed = not form.apart and all(digit.role in summed for slot in image for digit in slot)
    is_small = all(isinstance(n, int) and n <= _LARGEST_KERNEL for n in form.sizes[HEIGHT:])
    return bool(image[0]) and is_summed and is_small


def _data_frame(space: Workspace, linear: Product, leave: Leave) -> Frame:
    """All that can stay where it is does. The weights follow any order of the channels."""
    data, channels = linear.left, channel_labels(linear)
    usual = standard(data.sizes, channels)
    if data.tensor not in space.convolved:
        return usual
    frame = data.frame(space)
    form = frame.form
    if repeats(form, frame.sizes) or (leave.may_part and _is_scattered(form)):
        return usual
    if _fills_a_kernel(form, linear.summed):
        return frame
    own = [digit for digit in form.digits if digit.role in channels]
    own.sort(key=lambda digit: digit.role in linear.summed)
    rest = form.without(own.__contains__)
    if others := rest.slots[CHANNELS]:
        empty = [place for place, slot in enumerate(rest.slots) if not slot]
        vacated = [place for place in empty if form.slots[place]]
        if leave.may_part and form.slots[CHANNELS][-1] in own:
            rest = rest.with_apart(others)
        elif empty:
            rest = rest.with_slot((vacated or empty)[-1], others)
        else:
            return usual
    frame = frame._replace(form=rest.with_slot(CHANNELS, own))
    if rest.slots[WIDTH] or space.is_free(data.tensor, frame.form_of(data)):
        return frame
    # It moves anyway, so its tokens go where the others have theirs.
    return frame._replace(
        form=frame.form.with_slot(WIDTH, rest.slots[HEIGHT]).with_slot(HEIGHT, ())
    )


def _bias(space: Workspace, node: Node, outputs: Axis) -> Tensor | None:
    """A Gemm's. One that is no Conv's as it stands is left to `to_conv`."""
    require(node.argument("alpha", 1) == 1)
    addend = node.inputs[2] if node.op_type == "Gemm" and len(node.inputs) > 2 else None
    if addend is None:
        return None
    beta, sizes, count = node.argument("beta"), tracing.sizes_of(addend), size_of(outputs)
    require(holds_weights(node.inputs[1]) and weights.is_weight(addend))
    if beta == 1 and sizes == (count,):
        return space.restore(addend)
    require(addend.is_constant and sizes in ((), (1,), (1, 1), (count,), (1, count)))
    row = np.broadcast_to(addend.value.ravel(), numbers(outputs) or 1)
    return _new_bias(space, row.astype(np.float64) * beta, addend)


def _new_bias(space: Workspace, exact: Any, addend: Tensor) -> Tensor:
    stored = narrowed(exact, addend.dtype)
    require(stored is not None, "the bias does not fit its type")
    return space.maker.array(stored, f"{addend.name}_nchw")


def cross_linear(space: Workspace, node: Node, linear: Product, leave: Leave) -> None:
    data, matrices, result = linear
    frame = _data_frame(space, linear, leave)
    summed = frame.form.without(lambda digit: digit.role not in linear.summed).slots
    groups = tuple(d for d in frame.form.slots[CHANNELS] if d.role not in linear.summed)
    added = {i: n for i, n in matrices.sizes.items() if n != 1 and not data.varies_along(i)}
    outputs = groups + tuple(Digit(label, size) for label, size in added.items())
    sizes = frame.sizes | added
    kernel_frame = Frame(Form((outputs, *summed[CHANNELS:])), sizes)
    made = frame.form.without(lambda digit: digit.role in linear.summed)
    form = Frame(made.with_slot(CHANNELS, outputs), sizes).form_of(result)

    bias = _bias(space, node, outputs)
    (kernel,) = kernel_frame.fetch(space, matrices)
    require(weights.is_weight(kernel), "its weights cannot be laid out anew")
    attrs: dict[str, Any] = {"kernel_shape": kernel_frame.form.sizes[HEIGHT:]}
    if groups:
        attrs["group"] = int(np.prod(numbers(groups)))
    convs = [space.maker.node("Conv", [t, kernel, bias], attrs) for t in frame.fetch(space, data)]
    space.put(node.output, Stored(form, tuple(conv.output for conv in convs)))


def _private_linear(tensor: Tensor) -> Node | None:
    """The product whose result it is, if nothing else reads that."""
    while tracing.sole_reader(tensor) is not None and (node := tensor.producer) is not None:
        if not tracing.is_op(node, *VIEWS) or node.op_type == "Expand":
            return node if node.op_type in PRODUCTS else None
        tensor = node.inputs[0]
    return None


def fold_bias(space: Workspace, add: Node, axes: Axes) -> None:
    """Into the Conv that has just been made of a product."""
    operands = [Operand(t, own or ()) for t, own in zip(add.inputs, axes.inputs, strict=True)]
    data, addend = operands[::-1] if weights.is_weight(add.inputs[0]) else operands
    linear = _private_linear(data.tensor)
    require(weights.is_weight(addend.tensor))
    require(linear in space.successors and data.tensor in space.moved)
    frame, convs = (
        data.frame(space),
        [producer(piece) for piece in space.stored(data.tensor).pieces],
    )
    channels, own = frame.form.slots[CHANNELS], frame.for_sizes(addend.sizes)
    require(all(conv.op_type == "Conv" and not reading.uses(conv.output) for conv in convs))
    require(all(size in (1, frame.sizes.get(label)) for label, size in addend.sizes.items()))
    require(own.digits == own.slots[CHANNELS], "it has more than one value for each channel")
    source = plain(tracing.sizes_of(addend.tensor)).renamed(addend.labels)
    if source.slots == (channels,) and len(convs[0].inputs) < 3:
        bias = space.restore(addend.tensor)
    else:
        earlier = constant_or_zero(convs[0], 2)
        require(addend.tensor.is_constant and earlier is not None)
        values = weights.spread(addend.tensor, source, Form((channels,)))
        bias = _new_bias(space, earlier + values.astype(np.float64), addend.tensor)
    for conv in convs:
        conv.set_input(2, bias)
    space.successors[add] = None
    form = frame.form_of(Operand(add.output, axes.outputs[0]))
    space.put(add.output, Stored(form, tuple(conv.output for conv in convs)))
