"""Another order of axes for a constant, or for an input or an output of the model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphedit.core.infer import declarations, inference
from graphedit.core.ir import constants, reading, scopes
from graphedit.core.mutate import build, declaring, primitives, wiring
from graphedit.edits import tensors
from graphedit.errors import EditError
from graphedit.ops import facts
from graphedit.ops.facts import Dim, Fact
from graphedit.storage import wire

if TYPE_CHECKING:
    from graphedit.core.ir.state import Declaration
    from graphedit.tensor import Tensor


def relayout(tensor: Tensor, source: str, target: str) -> Tensor:
    """Reorder the axes of a constant, or of an input or an output of the model, by letter.

    A constant changes for all its users. An input or an output changes for the model's callers,
    and a Transpose keeps the rest as it was. New letters are axes of size 1, and the axes of
    dropped letters must be.

    >>> ge.example().tensor("w_up").relayout("ck", "kchw").shape
    (32, 16, 1, 1)
    >>> ge.example().tensor("x").relayout("nlc", "ncl").shape
    ('batch', 16, 'length')
    """
    with tensors.editing(tensor, "relayout"):
        scope = tensor.graph
        is_port = tensor.is_input or reading.is_output_of(tensor, scope)
        if is_port and reading.is_main(scope) and constants.held(tensor) is None:
            return _relayout_port(tensor, source, target)
        value = tensor.value
        _require_fitting(tensor, value.shape, source, target)
        sizes = dict(zip(source, value.shape, strict=True))
        order = [*(letter for letter in target if letter in source), *_only_in(source, target)]
        moved = value.transpose(list(map(source.index, order)))
        return tensor.set_value(moved.reshape([sizes.get(letter, 1) for letter in target]))


def _only_in(letters: str, others: str) -> list[str]:
    return [letter for letter in letters if letter not in others]


def _require_fitting(tensor: Tensor, shape: Sequence[Dim], source: str, target: str) -> None:
    name = tensor.name
    if not len(set(source)) == len(source) == len(shape) or len(set(target)) < len(target):
        raise EditError(
            f"Tensor {name!r} has shape {list(shape)}, so {source!r} to {target!r} "
            "does not fit. Give one letter for each axis, and none twice."
        )
    for letter in _only_in(source, target):
        if (size := shape[source.index(letter)]) != 1:
            has = "no known size" if size is None else f"size {size}"
            raise EditError(f"Axis {letter!r} of {name!r} has {has}, so it must stay.")


def _converted(tensor: Tensor, source: str, target: str) -> Tensor:
    """New nodes that give the tensor, laid out as `source`, as `target`."""
    kept = [letter for letter in source if letter in target]
    perm = [kept.index(letter) for letter in target if letter in source]
    steps = [
        ("Squeeze", "axes", list(map(source.index, _only_in(source, target)))),
        ("Transpose", "perm", perm if perm != sorted(perm) else []),
        ("Unsqueeze", "axes", list(map(target.index, _only_in(target, source)))),
    ]
    scope, name = tensor.graph, tensor.name
    for op_type, setting, value in steps:
        if value:
            tensor = build.emit(scope, f"{name}/{op_type}", op_type, tensor, **{setting: value})
    return tensor


def _restate(tensor: Tensor, known: Fact, source: str, target: str) -> None:
    """Each axis takes along its symbol and its denotation."""
    sizes = dict(zip(source, known.dims or (None,) * len(source), strict=True))
    fact = Fact(known.elem, tuple(sizes.get(letter, 1) for letter in target))

    def moved(old: Declaration) -> Declaration:
        before = old.proto.type.tensor_type.shape.dim
        if len(before) != len(source):
            return old
        proto = wire.clone(old.proto)
        after = proto.type.tensor_type.shape.dim
        del after[:]
        for letter in target:
            if letter in source:
                after.append(before[source.index(letter)])
            else:
                after.add(dim_value=1)
        return old._replace(proto=proto)

    declaring.restate(tensor, moved)
    declaring.declare(tensor, fact)


def _relayout_port(tensor: Tensor, source: str, target: str) -> Tensor:
    """The handle stays the port, and those that read it read what stands for its old layout."""
    known, scope = declarations.shown(tensor), tensor.graph
    if known.other:
        raise EditError(
            f"{tensor.name!r} is {facts.describe(known)}, which has no axes. Choose a tensor."
        )
    shape = (None,) * len(source) if known.shape is None else known.shape
    _require_fitting(tensor, shape, source, target)
    if source == target:
        return tensor
    readers = list(reading.uses(tensor))
    bodies = [body for body in scopes.exports(tensor) if body is not scope]
    if tensor.is_input:
        _restate(tensor, known, source, target)
        inner = _converted(tensor, target, source)
        wiring.move_uses(tensor, inner, readers)
    else:
        is_stated = known.shape != inference.proved(tensor).shape
        inner = _converted(tensor, source, target)
        primitives.trade_producers(tensor, inner)
        wiring.move_uses(tensor, inner)
        wiring.give_fresh_name(inner, f"{tensor.name}_{source}")
        if is_stated:
            declaring.declare(inner, known)
        _restate(tensor, known, source, target)
    for body in bodies:
        outputs = [wiring.identity(inner, body) if t is tensor else t for t in body.outputs]
        body.set_outputs(outputs)
    wiring.drop_if_dead([inner.producer] if tensor.is_input else [], upstream=True)
    return tensor
