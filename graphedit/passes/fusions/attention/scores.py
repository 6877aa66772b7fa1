"""What happens to the scores between an attention's two products: up from its Softmax, and down."""

from __future__ import annotations

import math
from enum import Enum, auto
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.ir import scopes
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.tracing import RESHAPES, Sizes, operands, sizes_of
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.symbolic import at_most

if TYPE_CHECKING:
    from graphedit import Node, Tensor

PRODUCTS = ("MatMul", "Einsum")
_MOST_STEPS = 32


class Effect(Enum):
    # `scores + tensor * value`
    ADDS = auto()
    # `where(tensor, scores, value)`
    SHOWS = auto()
    # `where(tensor, value, scores)`
    HIDES = auto()
    # `maximum(scores, tensor)`, where `tensor` holds `value`
    FLOORS = auto()


class Mask(NamedTuple):
    """A mask or a bias, for scores that have the sizes `lead` before their last two."""

    effect: Effect
    tensor: Tensor
    value: float
    lead: Sizes


class Scores(NamedTuple):
    """The Softmax reads `product * scale`, capped if `softcap` is not 0, and then masked."""

    product: Node
    scale: float
    softcap: float
    masks: tuple[Mask, ...]
    # The bytes of the widest float that a mask is applied in.
    width: int


class _NoProductError(DeclinedError):
    """This operand is not the scores, so the other may be."""


def _may_be_scores(operand: Tensor, result: Tensor) -> bool:
    """The number of keys is not compared: the values' product cannot take any other."""
    own, after = sizes_of(operand), sizes_of(result)
    # A mask that is cut from a table of fixed size has at most the queries' rows.
    return own[:-2] == after[:-2] and at_most(after[-2], own[-2])


def _alternatives(tensor: Tensor, factor: float) -> list[tuple[Tensor, list[Mask]]]:
    """Each operand of its producer that may be the scores, with what the others do to it."""
    node = tracing.maker(tensor, "Add", "Sub", "Sum", "Where", "Max")
    given, lead = operands(node) if node else [], sizes_of(tensor)[:-2]
    if node is None or len(given) > 3:
        return []
    if node.op_type == "Where":
        flags, first, second = given
        options = [(first, second, Effect.SHOWS), (second, first, Effect.HIDES)]
        return [
            (own, [Mask(effect, flags, value * factor, lead)])
            for own, other, effect in options
            if (value := tracing.number(other)) is not None
        ]
    found = []
    for index, own in enumerate(given[:1] if node.op_type == "Sub" else given):
        others = given[:index] + given[index + 1 :]
        if node.op_type != "Max":
            sign = -1 if node.op_type == "Sub" else 1
            found.append((own, [Mask(Effect.ADDS, t, factor * sign, lead) for t in others]))
        elif len(others) == 1 and (value := tracing.number(others[0])) is not None:
            found.append((own, [Mask(Effect.FLOORS, others[0], value * factor, lead)]))
    return found


def _moved(tensor: Tensor) -> Tensor | None:
    """What it is a copy or a Cast of, or a Reshape of that leaves the last two axes alone."""
    if (source := tracing.copied(tensor) or tracing.converted(tensor)) is not None:
        return source
    node = tracing.maker(tensor, *RESHAPES)
    before = node and tracing.known_sizes(operands(node)[0])
    after = tracing.known_sizes(tensor)
    return operands(node)[0] if node and before and after and before[-2:] == after[-2:] else None


def _upstream(tensor: Tensor, factor: float, path: list[Tensor], is_capped: bool) -> Scores:
    if len(path) > _MOST_STEPS or len(tracing.known_sizes(tensor) or ()) < 2:
        raise _NoProductError(f"the shape of {tensor.name!r} is not proved, or is no matrix")
    path = [*path, tensor]
    if (product := tracing.maker(tensor, *PRODUCTS)) is not None:
        shared = next((t for t in path[1:] if tracing.sole_reader(t) is None), None)
        if shared is not None:
            raise DeclinedError(f"the scores {shared.name!r} are also used elsewhere")
        return Scores(product, factor, 0, (), 0)
    if (source := _moved(tensor)) is not None:
        return _upstream(source, factor, path, is_capped)
    if (multiple := tracing.scaled(tensor)) is not None:
        return _upstream(multiple[0], factor * multiple[1], path, is_capped)
    reason = f"{tensor.name!r} is not a product of queries and keys, scaled and masked"
    if is_capped or factor <= 0:
        raise _NoProductError(reason)
    if (tanh := tracing.maker(tensor, "Tanh")) is not None:
        return _upstream(operands(tanh)[0], factor, path, True)._replace(softcap=factor)
    for own, masks in _alternatives(tensor, factor):
        if tracing.known_sizes(own) is None or own.producer is None:
            continue
        try:
            found = _upstream(own, factor, path, False)
        except _NoProductError:
            continue
        require(
            _may_be_scores(own, tensor),
            f"the mask that makes {tensor.name!r} may add to the scores' batch, heads or queries",
        )
        hides_fully = all(mask.value == -math.inf for mask in masks)
        width = max(found.width, 0 if hides_fully else tracing.width(tensor))
        return found._replace(masks=(*found.masks, *masks), width=width)
    raise _NoProductError(reason)


def scores_before(softmax: Node) -> Scores:
    tensor = operands(softmax)[0]
    rank = len(sizes_of(tensor))
    require(softmax.argument("axis") in (-1, rank - 1), "it is not over the last axis")
    require(tracing.sole_reader(tensor), f"the scores {tensor.name!r} are also used elsewhere")
    return _upstream(_before_shifting(tensor), 1.0, [], False)


def _before_shifting(tensor: Tensor) -> Tensor:
    """Some models subtract each row's largest score, as Softmax does by itself."""
    difference = tracing.maker(tensor, "Sub")
    if difference is not None:
        own, shift = operands(difference)
        peak = tracing.maker(tracing.origin(shift), "ReduceMax")
        if peak and operands(peak)[0] is own and tracing.reduced_axes(peak) == [-1]:
            is_private = set(tracing.readers(own)) == {peak, difference} and not own.is_output
            return own if is_private else tensor
    return tensor


class Weights(NamedTuple):
    """The Softmax's result on its way to `product`, which reads it as `tensor`."""

    product: Node
    tensor: Tensor
    # Whether NaN, which a row gives that is masked throughout, is replaced by 0 on the way.
    is_guarded: bool = False
    # The tensors on the way that something else uses too.
    exposed: tuple[Tensor, ...] = ()


def _nan_test(node: Node, tensor: Tensor) -> Node | None:
    """The IsNaN, if the node is `where(isnan(tensor), 0, tensor)`."""
    if not tracing.is_op(node, "Where") or node.inputs[2] is not tensor:
        return None
    flags, zero, _ = operands(node)
    test = tracing.maker(tracing.origin(flags), "IsNaN")
    is_guard = test and operands(test)[0] is tensor and tracing.number(zero) == 0
    return test if is_guard and tracing.same_sizes(tensor, node.output) else None


def _downstream(tensor: Tensor, depth: int) -> Weights | None:
    readers = tracing.readers(tensor)
    for node in readers if depth else ():
        result, test = node.outputs[0] if node.outputs else None, _nan_test(node, tensor)
        found = None
        if result is None or node.graph is not tensor.graph:
            continue
        if tracing.is_op(node, *PRODUCTS) and operands(node).count(tensor) == 1:
            is_weights = node.op_type == "Einsum" or node.inputs[0] is tensor
            found = Weights(node, tensor) if is_weights else None
        elif test or _moved(result) is tensor:
            found = _downstream(result, depth - 1)
        if found is not None:
            is_exposed = tensor.is_output or not set(readers) <= {node, test}
            exposed = (tensor,) * is_exposed + found.exposed
            return found._replace(is_guarded=found.is_guarded or bool(test), exposed=exposed)
    return None


def weights_after(softmax: Node) -> Weights:
    found = _downstream(softmax.output, _MOST_STEPS)
    if found is None:
        readers = ", ".join(map(scopes.label, tracing.readers(softmax.output)[:2])) or "nothing"
        raise DeclinedError(f"its result does not go on to multiply values: {readers} reads it")
    return found
