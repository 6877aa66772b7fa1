"""Letting an Attention node split and join its heads itself, as it does for operands of rank 3."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from graphedit.passes.cleanup import known
from graphedit.passes.cleanup.chains.reshapes import Move, built, reshaping
from graphedit.passes.common import only_reader, replacing
from graphedit.passes.fusions.tracing import RESHAPES, is_op
from graphedit.passes.steps import Step, at
from graphedit.rewrite.rules import DeclinedError, require

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

_HEADS_FIRST = (0, 2, 1, 3)


class _Operand(NamedTuple):
    """`moves` give `source` its heads side by side. `rotation` comes after that."""

    source: Tensor
    moves: list[Move]
    heads: int
    rotation: Node | None
    saved: int


def _swaps_heads(node: Node | None) -> bool:
    return node is not None and known.listed(node, "perm") == _HEADS_FIRST


def _operand(node: Node, tensor: Tensor) -> _Operand:
    require(len(sizes := known.sizes(tensor)) == 4, "it is packed already")
    batch, heads, length, width = sizes
    rotation = known.private_link(node, tensor, "RotaryEmbedding")
    swap = known.private_link(node, rotation.inputs[0] if rotation else tensor, "Transpose")
    if swap is None or not _swaps_heads(swap) or not isinstance(heads, int):
        raise DeclinedError("its heads are not split by a Transpose")
    split = known.private_link(node, swap.inputs[0], *RESHAPES)
    source = (split or swap).inputs[0]
    moves = reshaping(known.sizes(source), (batch, length, heads * width), source)
    if moves is None:
        raise DeclinedError("its sizes would have to be computed")
    return _Operand(source, moves, heads, rotation, 1 + bool(split) - len(moves))


def _packed(operand: _Operand, scope: Graph) -> Tensor:
    tensor, rotation = built(scope, operand.source, operand.moves), operand.rotation
    if rotation is not None:
        settings = {**rotation.attrs, "num_heads": operand.heads}
        tensor = scope.op.RotaryEmbedding(tensor, *rotation.inputs[1:], **settings)
    return tensor


@at("Attention")
def _pack(node: Node) -> None:
    if not known.is_plain(node) or len(set(node.inputs[:3])) < 3 or None in node.outputs:
        return
    swap = only_reader(node.outputs[0])
    if swap is None or not is_op(swap, "Transpose") or not _swaps_heads(swap):
        return
    join = only_reader(swap.output)
    last = join if join and is_op(join, *RESHAPES) and known.is_plain(join) else swap
    query, key, value = operands = [_operand(node, tensor) for tensor in node.inputs[:3]]
    batch, heads, length, width = known.sizes(node.outputs[0])
    moves = reshaping((batch, length, heads * width), known.sizes(last.output), last.output)
    if moves is None or key.heads != value.heads or not known.is_plain(swap):
        return
    if sum(operand.saved for operand in operands) + 1 + (last is join) <= len(moves):
        return
    scope, olds = node.graph, [last.output, *node.outputs[1:]]
    settings = {**node.attrs, "q_num_heads": query.heads, "kv_num_heads": key.heads}
    with replacing(node) as replacement:
        inputs = [*(_packed(operand, scope) for operand in operands), *node.inputs[3:]]
        made = scope.op.Attention(*inputs, outputs=len(olds), **settings)
        result, *others = made if len(olds) > 1 else [made]
        replacement.finish_match(olds, [built(scope, result, moves), *others], [node, swap, last])


HEADS = Step("pack_attention_heads", _pack)


def pack_attention_heads(graph: Graph) -> Graph:
    """Give Attention nodes operands of rank 3, where Reshapes and Transposes made their heads.

    A RotaryEmbedding on the way takes rank 3 too.

    >>> g = ge.new(opset=23)
    >>> given = [g.add_input(name, "float32", ("batch", "length", 8)) for name in "qkv"]
    >>> split = [g.op.Transpose(g.op.Reshape(t, [0, 0, 2, 4]), perm=[0, 2, 1, 3]) for t in given]
    >>> joined = g.op.Transpose(g.op.Attention(*split), perm=[0, 2, 1, 3])
    >>> _ = g.add_output(g.op.Reshape(joined, [0, 0, 8]), "y")
    >>> [node.attrs["q_num_heads"] for node in pack_attention_heads(g).nodes]
    [2]
    """
    return HEADS.run(graph)
