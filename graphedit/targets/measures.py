"""What a limit can bound though it is no setting: a node's ranks, sizes, types and counts."""

from __future__ import annotations

import math
import string
from collections.abc import Callable
from functools import cache, partial
from itertools import count, pairwise, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from graphedit.passes.fusions import tracing
from graphedit.targets import implied, names
from graphedit.targets.implied import NotProvedError

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor


class Measure(NamedTuple):
    read: Callable[[Node], Any]
    is_text: bool = False
    # The values that it can have, if those are a few words.
    words: str = ""


def lookup(operator: str, name: str) -> Measure | None:
    return _OF_ANY.get(name) or of(operator).get(name)


@cache
def of(operator: str) -> dict[str, Measure]:
    """Besides the tables below, an input such as `indices` has `indices_rank` and the like."""
    definitions = names.definitions(operator)
    found = {
        f"{formal}_{suffix}": Measure(partial(_of_input, slot, read))
        for schema in definitions
        for slot, formal in enumerate(schema.inputs)
        for suffix, read in _OF_INPUTS.items()
    }
    found |= {
        f"{formal}_broadcast": Measure(partial(_is_broadcast, slot))
        for schema in definitions
        for slot, formal in enumerate(schema.inputs)
    }
    settings = {name for schema in definitions for name in (*schema.attributes, *schema.inputs)}
    found = {name: measure for name, measure in found.items() if name not in settings}
    return _OF_ANY | _OF_SOME.get(operator, {}) | found


def _of_input(slot: int, read: Callable[[Tensor], Any], node: Node) -> Any:
    tensor = node.inputs[slot] if slot < len(node.inputs) else None
    return None if tensor is None else read(tensor)


def _is_broadcast(slot: int, node: Node) -> Any:
    return _of_input(slot, lambda t: implied.shape(t) != implied.shape(node.outputs[0]), node)


def _first(node: Node) -> Tensor | None:
    return next(iter(node.inputs), None)


def _dtype(tensor: Tensor | None) -> str:
    if tensor is None or tensor.dtype is None:
        raise NotProvedError("is not known")
    return names.dtype_name(tensor.dtype)


def _batch(node: Node) -> int:
    axis = int(node.op_type in ("GRU", "LSTM", "RNN") and not node.argument("layout"))
    return math.prod(implied.sizes(_first(node), slice(axis, axis + 1)))


def _is_empty(node: Node) -> bool:
    """Whether the first output is proved to have no elements."""
    result = next(filter(None, node.outputs), None)
    return result is not None and 0 in (result.proved_shape or ())


def _unreshaped_rank(node: Node) -> int:
    """Of the first input, before the Reshapes with which exporters spell out a GroupNorm."""
    tensor, seen = node.inputs[0], {node}
    while (maker := tracing.maker(tensor, *tracing.RESHAPES)) is not None and maker not in seen:
        seen.add(maker)
        tensor = maker.inputs[0]
    return len(implied.shape(tensor))


def _grouping(node: Node) -> str:
    if (groups := node.argument("group", 1)) == 1:
        return "dense"
    (channels,) = implied.sizes(node.inputs[0], slice(1, 2))
    return "depthwise" if groups == channels else "grouped"


def _axis_size(node: Node) -> int:
    axis = node.attrs.get("axis", implied.value(node, "axis")) % max(implied.rank(node), 1)
    return math.prod(implied.sizes(_first(node), slice(axis, axis + 1)))


def pattern(equation: str) -> str:
    """An Einsum's equation with its letters renamed in the order in which they first occur."""
    letters = dict.fromkeys(filter(str.isalpha, equation))
    renamed = dict(zip(letters, string.ascii_letters, strict=False))
    return "".join(renamed.get(each, each) for each in equation if not each.isspace())


def _starts_inside(node: Node) -> bool:
    """True unless a constant start is proved to lie outside its axis, and has to be clamped."""
    starts, axes, steps = (node.argument(name) for name in ("starts", "axes", "steps"))
    shape = node.inputs[0].proved_shape
    if shape is None or not all(isinstance(v, list | tuple | None) for v in (starts, axes, steps)):
        return True
    for start, axis, step in zip(starts, axes or count(), steps or repeat(1), strict=False):
        size = shape[axis] if -len(shape) <= axis < len(shape) else None
        if isinstance(size, int) and not -size <= start < size + (step > 0):
            return False
    return True


def _ascending_axes(node: Node) -> bool:
    axes = node.argument("axes", ())
    return isinstance(axes, list | tuple) and all(
        0 <= a < b or a < b < 0 for a, b in pairwise(axes)
    )


def _spans_data(node: Node) -> bool:
    """Whether the indices are as long as the data on every other axis."""
    data, indices = (implied.shape(tensor) for tensor in node.inputs[:2])
    own = node.argument("axis", 0) % len(data)
    pairs = (pair for axis, pair in enumerate(zip(data, indices, strict=False)) if axis != own)
    return all(whole is not None and whole == part for whole, part in pairs)


def _in_gelu(node: Node) -> bool:
    """Whether an Erf stands as in `x * (erf(x / sqrt(2)) + 1)`, which compilers take whole."""
    scaling = node.inputs[0].producer
    factor = {"Div": math.sqrt(2), "Mul": math.sqrt(0.5)}.get(scaling.op_type if scaling else "")
    x = _beside(scaling, factor) if scaling and factor else None
    users = list(node.output.consumers)
    if x is None or [user.op_type for user in users] != ["Add"] or _beside(users[0], 1) is None:
        return False
    return all(any(user.op_type == "Mul" for user in t.consumers) for t in (x, users[0].output))


def _multiplied_twice(node: Node) -> bool:
    """Whether it stands as in `((f(x) + 1) * a) * b` with a computed `b`, as in a gated GELU."""
    gates = [n for n in node.output.consumers if n.op_type == "Add" and _beside(n, 1) is not None]
    products = [n for gate in gates for n in gate.consumers if n.op_type == "Mul"]
    return any(
        user.op_type == "Mul" and not any(tensor.is_constant for tensor in user.inputs)
        for product in products
        for user in product.consumers
    )


def _scale_before_norm(node: Node) -> bool:
    """Whether a Mul stands as in `constant * (x * (1 / sqrt(...)))`, in that order."""
    chain = ("Mul",), ("Reciprocal", "Div"), ("Sqrt",)
    maker: Node | None = node
    for op_types in chain:
        maker = maker.inputs[-1].producer if maker else None
        if maker is None or maker.op_type not in op_types:
            return False
    return bool(node.inputs[0].is_constant)


def _beside(node: Node, number: float) -> Tensor | None:
    """The other input, if one of the two is this number."""
    for given, other in node.inputs[::-1], node.inputs:
        is_number = given.is_constant and given.proved_shape in ((), (1,))
        if is_number and math.isclose(given.value.item(), number, rel_tol=1e-3):
            found: Tensor = other
            return found
    return None


def _whole_scales(node: Node) -> bool:
    """Whether no size of the result had to be rounded."""
    scales = node.argument("scales")
    if not isinstance(scales, list | tuple):
        return True
    sizes = implied.sizes(node.inputs[0])
    scaled = zip(node.attrs.get("axes", count()), scales, strict=False)
    return all(sizes[axis] * scale % 1 == 0 for axis, scale in scaled)


def _nearest_rule(node: Node) -> str | None:
    names = "mode", "coordinate_transformation_mode", "nearest_mode"
    mode, *rule = (node.attrs.get(name) or implied.value(node, name) for name in names)
    return " ".join(rule) if mode == "nearest" else None


def _conversion(node: Node) -> str:
    return f"{_dtype(node.inputs[0])} to {_dtype(node.outputs[0])}"


def _resized_axes(node: Node) -> list[int]:
    """Those with a constant scale other than 1, or else with two known sizes that differ."""
    before, after = implied.shape(node.inputs[0]), implied.shape(node.outputs[0])
    if isinstance(scales := node.argument("scales"), list | tuple) and scales:
        scaled = zip(node.attrs.get("axes", count()), scales, strict=False)
        return sorted(axis % len(before) for axis, scale in scaled if scale != 1)
    pairs = enumerate(zip(before, after, strict=False))
    return [axis for axis, (old, new) in pairs if None not in (old, new) and old != new]


_OF_INPUTS: dict[str, Callable[[Tensor], Any]] = {
    "rank": lambda tensor: len(implied.shape(tensor)),
    "dtype": _dtype,
    "elements": lambda tensor: math.prod(implied.sizes(tensor)),
    "is_constant": lambda tensor: tensor.is_constant,
    "if_constant": lambda tensor: tensor.value if tensor.is_constant else None,
}
_OF_ANY = {
    "rank": Measure(implied.rank),
    "inputs": Measure(lambda node: sum(tensor is not None for tensor in node.inputs)),
    "outputs": Measure(lambda node: sum(tensor is not None for tensor in node.outputs)),
    "input_dtype": Measure(lambda node: _dtype(_first(node))),
    "result_dtype": Measure(lambda node: _dtype(next(filter(None, node.outputs), None))),
    "result_rank": Measure(lambda node: len(implied.shape(next(filter(None, node.outputs), None)))),
    "is_empty": Measure(_is_empty),
    "opset": Measure(lambda node: node.graph.opset),
    "written_axis": Measure(lambda node: node.attrs.get("axis")),
    "batch": Measure(_batch),
    "plane": Measure(lambda node: math.prod(implied.sizes(_first(node), slice(2, None)))),
    "long_axes": Measure(lambda node: sum(size != 1 for size in implied.shape(_first(node)))),
}
_GROUPING = {"grouping": Measure(_grouping, True, "dense depthwise grouped")}
_GATE = {"multiplied_twice": Measure(_multiplied_twice)}
_OF_SOME = {
    "Conv": _GROUPING,
    "ConvTranspose": _GROUPING,
    "Einsum": {"pattern": Measure(lambda node: pattern(node.attrs["equation"]), True)},
    "Erf": {"in_gelu": Measure(_in_gelu), **_GATE},
    "Tanh": _GATE,
    "GatherElements": {"spans_data": Measure(_spans_data)},
    "InstanceNormalization": {"unreshaped_rank": Measure(_unreshaped_rank)},
    "Mul": {"scale_before_norm": Measure(_scale_before_norm)},
    "Cast": {"conversion": Measure(_conversion, True)},
    "Resize": {
        "whole_scales": Measure(_whole_scales),
        "resized_axes": Measure(_resized_axes),
        "nearest_rule": Measure(_nearest_rule, True),
    },
    "Slice": {"starts_inside": Measure(_starts_inside)},
    **{name: {"axis_size": Measure(_axis_size)} for name in ("Softmax", "LogSoftmax", "Hardmax")},
    "Squeeze": {"ascending_axes": Measure(_ascending_axes)},
    "Split": {"equal_parts": Measure(lambda node: len(set(implied.value(node, "split"))) == 1)},
}
