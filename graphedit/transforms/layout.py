"""Small layout edits for accelerator targets."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from onnx import AttributeProto

from graphedit.core.infer import inference, operators
from graphedit.core.ir import constants, reading, scopes
from graphedit.core.mutate import build
from graphedit.edits import nodes, tensors
from graphedit.errors import EditError
from graphedit.ops import Trait
from graphedit.ops.apply import attempt
from graphedit.ops.facts import Fact
from graphedit.transforms.quantized import mending

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def _rank(tensor: Tensor | None) -> int | None:
    return None if tensor is None or tensor.proved_shape is None else len(tensor.proved_shape)


def matmul_equation(node: Node) -> str:
    """Of the Einsum that computes what this MatMul does."""
    left, right = map(_rank, node.inputs)
    if left is None and right in (1, 2):
        return "...j,j->..." if right == 1 else "...j,jk->...k"
    if not left or not right:
        raise EditError(
            f"The ranks at {scopes.label(node)} are unknown. Give the equation, or use set_type()."
        )
    # onnx infers an axis from the first input alone, so one that broadcasts there is summed away.
    lefts, rights = (tensor.proved_shape or () for tensor in node.inputs)
    pairs = enumerate(zip(lefts[-3::-1], rights[-3::-1], strict=False))
    stretched = {back for back, (ours, theirs) in pairs if ours == 1 != theirs}
    if left == right > 2 and not stretched:
        return "...ij,...jk->...ik"
    batch = "abcdefghlmnopqrstuvwxyz"[: max(left, right, 2) - 2]
    rows, columns = "i" * (left > 1), "k" * (right > 1)
    own = [batch[len(batch) - max(rank - 2, 0) :] for rank in (left, right)]
    own[0] = "".join(
        letter.upper() if len(own[0]) - 1 - i in stretched else letter
        for i, letter in enumerate(own[0])
    )
    return f"{own[0]}{rows}j,{own[1]}j{columns}->{batch}{rows}{columns}"


def to_einsum(node: Node, equation: str | None = None) -> Node:
    """Turn a MatMul into an Einsum, and return that. The equation defaults to the MatMul's own.

    >>> ge.example().node("MatMul_3").to_einsum().attrs["equation"]
    'aij,jk->aik'
    """
    with nodes.editing(node, "to_einsum"):
        if not scopes.is_op(node, "MatMul") or build.violation(node):
            raise EditError(f"{scopes.label(node)} is not a MatMul. Use replace('Einsum', ...).")
        equation = matmul_equation(node) if equation is None else equation
        term = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
        found = re.fullmatch(rf"({term}),({term})(?:->({term}))?", str(equation).replace(" ", ""))
        if found is None or not set(found[3] or "") <= set(found[1] + found[2]):
            raise EditError(f"{equation!r} is no equation of two inputs, as 'ij,jk->ik' is.")
        return node.replace("Einsum", equation=equation)


def _permutation(node: Node, perm: Sequence[int]) -> list[int]:
    if sorted(perm) != list(range(len(perm))):
        raise EditError(
            f"{list(perm)} cannot wrap {scopes.label(node)}: it must name each axis once, from 0."
        )
    return list(perm)


def _inputs_to_wrap(node: Node, rank: int) -> Sequence[int]:
    """Those that share one layout. An input of unknown rank is taken to have this one."""
    entry, known = constants.entry_of(node), Fact(dims=(1,) * rank)
    if entry.has(Trait.BROADCASTS):
        return range(len(node.inputs))
    given = tuple(t and (known if _rank(t) is None else inference.proved(t)) for t in node.inputs)
    call = operators.call_of(node, reading.node_proto(node), given, len(node.outputs))
    # What a function's caller will set has no bearing on which inputs go together.
    call.attrs = {k: v for k, v in call.attrs.items() if not isinstance(v, AttributeProto)}
    axes = attempt(entry.axes, call)
    if axes is None or axes.follow is None:
        return range(len(node.inputs))[:1]
    return axes.moving_inputs


def wrap_transpose(node: Node, before: Sequence[int], after: Sequence[int] | None = None) -> Node:
    """Transpose the node's input by `before`, and its output by `after`, by default the inverse.

    Inputs that share the first one's layout are transposed too, constants as a copy: those of
    Concat, for one, and of operators that broadcast. Attributes stay as they are, and a quantized
    unit stays whole. Returns the node.

    >>> ge.example().node("Softmax_0").wrap_transpose([0, 2, 1]).set_attrs(axis=1).producers.names
    ['Transpose']
    """
    with nodes.editing(node, "wrap_transpose"), mending.keeping_unit(node) as results:
        before = _permutation(node, before)
        after = np.argsort(before).tolist() if after is None else _permutation(node, after)
        rank = len(before)
        wrapped = _inputs_to_wrap(node, rank)
        ranks = {index: _rank(node.inputs[index]) for index in wrapped}
        if not ranks or (
            None not in ranks.values() and max(filter(None, ranks.values()), default=0) != rank
        ):
            raise EditError(
                f"{before} has {rank} axes, which is not the rank at {scopes.label(node)}."
            )
        for index, own in ranks.items():
            if own and len(ranks) > 1 and node.inputs[index].is_constant:
                value = node.inputs[index].value
                node.set_input(
                    index, value.reshape((1,) * (rank - own) + value.shape).transpose(before)
                )
            elif own != 0:
                if own is not None and own < rank:
                    node.insert_before("Unsqueeze", index=index, axes=list(range(rank - own)))
                node.insert_before("Transpose", index=index, perm=before)
        results[:1] = node.insert_after("Transpose", perm=after).outputs
    return node


def slices(tensor: Tensor, axis: int, count: int, size: int | None = None) -> list[Tensor]:
    """Cut `count` consecutive Slices along an axis: of `size` each, or else sharing it evenly.

    >>> g = ge.example()
    >>> t = g.tensor("y").insert(lambda t: g.op.Concat(*t.slices(-1, 2)[::-1], axis=-1))
    """
    with tensors.editing(tensor, "slices"):
        shape, name = tensor.shape, tensor.name
        if shape is not None and not -len(shape) <= axis < len(shape):
            raise EditError(f"Tensor {name!r} has {len(shape)} axes, so there is no axis {axis}.")
        length = shape[axis] if shape else None
        if count < 1 or (size is not None and size < 1):
            raise EditError(f"Cannot cut {count} slices of size {size}. Give counts above 0.")
        about = f"Axis {axis} of {name!r} has size {length}"
        if size is None and not (isinstance(length, int) and length % count == 0):
            raise EditError(f"{about}, which may not divide into {count} equal slices. Pass size=.")
        size = size or int(length or 0) // count
        if isinstance(length, int) and size * (count - 1) >= length:
            raise EditError(f"{about}, too little for {count} slices of {size}. Ask for fewer.")
        scope, axes = build.home_scope(tensor.graph), [axis % len(shape) if shape else axis]
        return [
            build.emit(
                scope,
                f"{name}/Slice_{i}",
                "Slice",
                tensor,
                starts=[i * size],
                ends=[(i + 1) * size],
                axes=axes,
            )
            for i in range(count)
        ]
