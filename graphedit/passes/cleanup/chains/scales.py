"""Chains of constant scales and shifts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from graphedit.core.ir import reading
from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.chains.elementwise import bounds
from graphedit.passes.cleanup.no_ops import bypass
from graphedit.passes.common import only_reader, replacing
from graphedit.passes.fusions.tracing import is_float, maker
from graphedit.passes.steps import at
from graphedit.rewrite.rules import DeclinedError, require

if TYPE_CHECKING:
    from graphedit import Node, Tensor

_AFFINE = ("Add", "Div", "Mul", "Neg", "Sub")
_TYPES = (np.float16, np.float32, np.float64, np.int32, np.int64)
# A constant with no more elements takes less room than the node that goes.
_FEW = 8
_MOST_READ = 4096


class _Link(NamedTuple):
    """A node that scales or shifts `data` by a constant."""

    node: Node
    data: Tensor
    constant: Tensor | None


def _link(node: Node | None) -> _Link | None:
    if node is None:
        return None
    if node.op_type == "Neg":
        return _Link(node, node.inputs[0], None)
    first, second = node.inputs
    is_turned = first.is_constant
    if is_turned == second.is_constant or (is_turned and node.op_type == "Div"):
        return None
    return _Link(node, second, first) if is_turned else _Link(node, first, second)


def _ends_gelu(link: _Link) -> bool:
    """Whether it is the last Mul of a spelt-out GELU, which a fusion finds only with its 0.5."""
    product = maker(link.data, "Mul")
    sums = [maker(t, "Add") for t in product.inputs] if product else []
    return any(maker(t, "Erf", "Tanh") for add in sums if add for t in add.inputs)


def _sum(first: Any, second: Any, dtype: Any) -> Any:
    """Declines where rounding matters, as in `1 - x + 1e-12` and in `x + 2**23 - 2**23`."""
    total = first + second
    if dtype.kind == "f":
        small, large = sorted(np.abs(term).max(initial=0) for term in (first, second))
        lost = np.abs(total.astype(dtype) - total).max(initial=0)
        limit = np.finfo(dtype).eps ** -0.5
        require(lost * limit <= small, "one shift would drown in the other")
        require(large <= max(np.abs(total).max(initial=0), 1) * limit**0.5, "the shifts cancel")
    return total


def _composed(links: list[_Link], dtype: Any) -> tuple[Any, Any]:
    """The scale and the shift of them all, each None if there is none. Integers wrap around."""
    exact = np.dtype(np.float64) if dtype.kind == "f" else dtype
    scale, shift = np.ones((), exact), None
    for node, data, constant in links:
        value = np.array(-1, exact) if constant is None else constant.value.astype(exact)
        if node.op_type in ("Add", "Sub"):
            if node.inputs[0] is not data and node.op_type == "Sub":
                scale, shift = -scale, None if shift is None else -shift
            elif node.op_type == "Sub":
                value = -value
            shift = value if shift is None else _sum(shift, value, dtype)
        else:
            require(bool(value.all()), "times 0, an infinity gives NaN")
            factor = 1 / value if node.op_type == "Div" else value
            scale, shift = scale * factor, None if shift is None else shift * factor
    return np.asarray(scale), None if shift is None else np.asarray(shift)


def _stored(exact: Any, dtype: Any) -> Any:
    stored = exact.astype(dtype)
    if dtype.kind == "f":
        fits = np.abs(stored - exact) <= np.abs(exact) * np.finfo(dtype).eps
        require(bool(fits.all()), "a constant would overflow or fade")
    return stored


def _require_no_growth(links: list[_Link]) -> None:
    """Nor may a bias or a norm's weight take another shape, with which it would not be fused."""
    constants = [link.constant for link in links if link.constant is not None]
    require(all(known.count(t) <= _MOST_READ for t in constants), "a constant is large")
    wide = [t for t in constants if known.count(t) != 1]
    require(len({known.dims(t) for t in wide}) <= 1, "the constants have different shapes")
    require(all(known.count(t) <= _FEW or only_reader(t) for t in wide), "a constant is shared")


def _merge(links: list[_Link]) -> bool:
    source, node = links[0].data, links[-1].node
    dtype = source.dtype
    require(dtype in _TYPES and not _ends_gelu(links[0]), "it has to stay")
    require(is_float(source) or all(n.node.op_type != "Div" for n in links), "a quotient is cut")
    require(all(n.constant is None or n.constant.dtype == dtype for n in links), "types differ")
    _require_no_growth(links)
    with np.errstate(all="ignore"):
        scale, shift = _composed(links, dtype)
        scale, shift = _stored(scale, dtype), None if shift is None else _stored(shift, dtype)
    is_sign = scale.size == 1 and scale.item() in (1, -1)
    is_sign = is_sign and scale.ndim <= (0 if shift is None else shift.ndim)
    if is_sign and shift is None and scale == 1:
        bypass(node, source)
    elif shift is None:
        node.replace("Mul", source, scale)
    elif is_sign:
        node.replace(*(("Add", source, shift) if scale == 1 else ("Sub", shift, source)))
    elif len(links) > 2 and dtype != np.float16:  # The product alone might overflow there.
        room = sum(known.count(link.constant) for link in links if link.constant)
        require(scale.size + shift.size <= room + _FEW, "the constants would grow")
        with replacing(node) as replacement:
            replacement.finish([node.graph.op.Add(node.graph.op.Mul(source, scale), shift)])
    else:
        return False
    return True


@at(*_AFFINE)
def scales_and_shifts(node: Node) -> None:
    """Two of a kind become one, and any three become two."""
    if not reading.follows(node, _AFFINE):
        return
    links = [_link(node)]
    while (first := links[0]) is not None and len(links) < 3:
        links.insert(0, _link(known.private_link(node, first.data, *_AFFINE)))
        chain = [link for link in links if link is not None]
        kinds = {link.node.op_type in ("Add", "Sub") for link in chain if link.constant}
        if links[0] is not None and (len(kinds) < 2 or len(chain) > 2) and _merge(chain):
            return


@at("Add", "Sub")
def negated_operand(node: Node) -> None:
    if not reading.follows(node, ("Neg",)):
        return
    first, second = node.inputs
    if first is second or first.dtype not in _TYPES:
        return
    if negation := known.private_link(node, second, "Neg"):
        node.replace("Sub" if node.op_type == "Add" else "Add", first, negation.inputs[0])
    elif node.op_type == "Add" and (negation := known.private_link(node, first, "Neg")):
        node.replace("Sub", second, negation.inputs[0])


@at("Mul")
def times_reciprocal(node: Node) -> None:
    """A quotient is also what onnxruntime looks for in an RMS norm."""
    if not reading.follows(node, ("Reciprocal", "Div")):
        return
    for own, other in node.inputs, node.inputs[::-1]:
        earlier = known.private_link(node, own, "Reciprocal", "Div")
        if earlier is None or own is other or not is_float(own):
            continue
        one, divisor = earlier.inputs[0], earlier.inputs[-1]
        if earlier.op_type == "Reciprocal" or (
            known.uniform(one) == 1 and (known.dims(one) == () or known.same_shape(divisor, own))
        ):
            node.replace("Div", other, divisor)
            return


def _fixed_number(link: _Link) -> float:
    """Its constant, if that is one number and adds no axis."""
    if (constant := link.constant) is None or known.count(constant) != 1:
        raise DeclinedError("it is no single number")
    require(len(known.dims(constant) or ()) <= len(known.dims(link.data) or ()), "it adds an axis")
    return float(constant.value.item())


@at("Div", "Mul")
def hard_sigmoid(node: Node) -> None:
    """`Clip(x + 3, 0, 6) / 6`, also with a factor before the Div, as in a hard swish."""
    if not reading.follows(node, ("Clip", "Mul")) or (last := _link(node)) is None:
        return
    product = known.private_link(node, last.data, "Mul")
    for gate in product.inputs if product else [last.data]:
        clip = known.private_link(node, gate, "Clip")
        first = _link(clip and known.private_link(node, clip.inputs[0], "Add"))
        if clip is None or first is None or gate.dtype not in (np.float32, np.float16):
            continue
        (low, high), factor, shift = bounds(clip), _fixed_number(last), _fixed_number(first)
        top = high * factor if node.op_type == "Mul" else factor and high / factor
        require(low == 0 and abs(top - 1) <= np.finfo(gate.dtype).eps, "it does not end at 1")
        others = [t for t in product.inputs if t is not gate] if product else []
        require(len(others) == bool(product), "the gate is squared")
        with replacing(node) as replacement:
            result = node.graph.op.HardSigmoid(first.data, alpha=1 / high, beta=shift / high)
            replacement.finish([node.graph.op.Mul(*others, result) if others else result])
        return
