"""Products of two activations, as in attention: one Einsum or one MatMul for each head."""

from __future__ import annotations

from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from graphedit.passes.fusions.views import Axis, Layout, axis_of
from graphedit.passes.layout.channels.converting import Stored
from graphedit.passes.layout.channels.forms import (
    BATCH,
    CHANNELS,
    HEIGHT,
    WIDTH,
    Form,
    in_common_digits,
    outermost_first,
    plain,
)
from graphedit.passes.layout.channels.frames import Frame, Operand
from graphedit.rewrite.rules import require
from graphedit.symbolic import Size

if TYPE_CHECKING:
    from graphedit import Node
    from graphedit.passes.layout.channels.operators.linear import Product
    from graphedit.passes.layout.channels.workspace import Workspace

_LETTERS = "bchq"


class _Factor(NamedTuple):
    operand: Operand
    # As it comes, less its heads.
    slots: Layout
    # The digits that only it has.
    own: Axis
    is_convolved: bool


class _Digits(NamedTuple):
    """The digits of a product, by the part that they play."""

    heads: Axis
    shared: Axis
    summed: Axis
    left: _Factor
    right: _Factor


def _heads(form: Form, summed: list[int]) -> Axis:
    """What is apart, and what shares the channels' slot with the axis that is innermost there."""
    slot = form.slots[CHANNELS]
    roles = summed if any(d.role in summed for d in slot) else [d.role for d in slot[-1:]]
    found = (*form.apart, *(digit for digit in slot if digit.role not in roles))
    return tuple(digit for digit in found if digit.role not in summed)


def _digits(space: Workspace, product: Product, sizes: dict[int, Size]) -> _Digits:
    operands, summed = product[:2], product.summed
    whole = plain(tuple(sizes.values())).renamed(list(sizes))
    whole, *forms = in_common_digits(
        whole, *(own.frame(space).stretched(sizes) for own in operands)
    )
    convolved = [own.tensor in space.convolved for own in operands]
    found = chain.from_iterable(
        _heads(f, summed) for f, c in zip(forms, convolved, strict=True) if c
    )
    heads = outermost_first(set(found))
    rest = [digit for digit in whole.digits if digit not in heads and digit.role not in summed]
    shared = tuple(d for d in rest if all(own.varies_along(d.role) for own in operands))
    factors = [
        _Factor(
            operand,
            form.without(heads.__contains__).slots,
            tuple(d for d in rest if d not in shared and operand.varies_along(d.role)),
            is_convolved,
        )
        for operand, form, is_convolved in zip(operands, forms, convolved, strict=True)
    ]
    return _Digits(heads, shared, tuple(d for d in whole.digits if d.role in summed), *factors)


def _as_stored(digits: Axis, *factors: _Factor) -> Axis:
    """In the order that they have in the first of these that stores them all."""
    for factor in sorted(factors, key=lambda factor: not factor.is_convolved):
        found = tuple(digit for slot in factor.slots for digit in slot if digit in digits)
        if len(found) == len(digits):
            return found
    return digits


def _for_matmul(digits: _Digits) -> tuple[Layout, Layout, Layout]:
    left, right = digits.left, digits.right
    shared, summed = (_as_stored(own, left, right) for own in (digits.shared, digits.summed))
    rows, columns = _as_stored(left.own, left), _as_stored(right.own, right)
    return (shared, (), rows, summed), (shared, (), summed, columns), (shared, (), rows, columns)


def _template(digits: _Digits) -> tuple[_Factor, _Factor]:
    """The first gives the result its slots: best, one that is summed over its channels."""

    def merit(factor: _Factor) -> tuple[bool, bool]:
        is_ready = factor.is_convolved and set(factor.slots[CHANNELS]) <= set(digits.summed)
        return is_ready, factor.is_convolved

    left, right = digits.left, digits.right
    return (left, right) if merit(left) >= merit(right) else (right, left)


def _template_slots(digits: _Digits, factor: _Factor) -> tuple[Layout, int]:
    """Each holds digits that play one part. Also says which is summed over."""
    slots, parts = factor.slots, (digits.summed, digits.shared, factor.own)
    is_sorted = all(any(set(slot) <= set(part) for part in parts) for slot in slots)
    is_whole = sum(map(len, slots)) == sum(map(len, parts))
    places = [i for i, slot in enumerate(slots) if set(slot) == set(digits.summed)]
    if is_sorted and is_whole and places:
        return slots, CHANNELS if CHANNELS in places else places[-1]
    summed, shared, own = (_as_stored(part, factor) for part in parts)
    return (shared, summed, (), own), CHANNELS


def _other_slots(digits: _Digits, factor: _Factor, template: Layout, summed: Axis) -> Layout:
    own = _as_stored(factor.own, factor)
    shared = tuple(slot if set(slot) <= set(digits.shared) else () for slot in template)
    wanted = {*shared, summed, own} - {()}
    if set(factor.slots) - {()} == wanted and len(factor.slots) == 4 and own:
        return factor.slots
    is_values = factor.is_convolved and set(factor.slots[CHANNELS]) == set(own)
    spare = [place for place in (CHANNELS, WIDTH, HEIGHT, BATCH) if not shared[place]]
    require(len(spare) > 1, "it would need more than four axes")
    first, second = (own, summed) if is_values else (summed, own)
    return Form(shared).with_slot(spare[0], first).with_slot(spare[1], second).slots


def _equation(template: Layout, other: Layout, place: int) -> str:
    """The result is the template, with the other's own axis in the `place` of the summed one."""
    known = {slot: letter for slot, letter in zip(template, _LETTERS, strict=True) if slot}
    letters = [known.get(slot, "k") if slot else "" for slot in other]
    # Axes of size 1 keep their letters, so that the result has four and reads as any other.
    for at in range(4):
        if (
            not (letters[at] or template[at])
            and at != place
            and ("k" in letters or letters.count("") > 1)
        ):
            letters[at] = _LETTERS[at]
    unused = [_LETTERS[at] for at in (place, *range(4)) if not template[at]]
    for letter in dict.fromkeys(["k", *unused, "x", "y", "z"]):
        if letter not in letters and "" in letters:
            letters[letters.index("")] = letter
    result = _LETTERS.replace(_LETTERS[place], "k")
    return f"{_LETTERS},{''.join(letters)}->{result}"


def cross_product(space: Workspace, node: Node, product: Product, *, einsum: bool) -> None:
    left, right, result = product
    sizes = right.sizes | {i: n for i, n in left.sizes.items() if n != 1 or i not in right.sizes}
    digits = _digits(space, product, sizes)
    if einsum:
        first, second = _template(digits)
        template, place = _template_slots(digits, first)
        other = _other_slots(digits, second, template, template[place])
        made = Form(template).with_slot(place, _as_stored(second.own, second)).slots
        op_type, attrs = "Einsum", {"equation": _equation(template, other, place)}
    else:
        first, second, op_type, attrs = digits.left, digits.right, "MatMul", {}
        template, other, made = _for_matmul(digits)

    def frame(slots: Layout) -> Frame:
        return Frame(Form(tuple(map(axis_of, slots))).with_apart(digits.heads), sizes)

    form = frame(made).form_of(result)
    columns = frame(template).fetch(space, first.operand), frame(other).fetch(space, second.operand)
    heads = [space.maker.node(op_type, pair, attrs).output for pair in zip(*columns, strict=True)]
    space.put(node.output, Stored(form, tuple(heads)))
