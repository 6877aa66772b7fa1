"""Writing a recognized rotation as one RotaryEmbedding node."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.passes.fusions import tracing, views
from graphedit.passes.fusions.fusing import Fusion, explained_by, require_narrow_floats
from graphedit.passes.fusions.rotary.lanes import Lanes
from graphedit.passes.fusions.rotary.recognize import Part, Rotation, recognize_rotation
from graphedit.passes.fusions.shaping import padded
from graphedit.passes.fusions.tracing import RESHAPES, Sizes, sizes_of
from graphedit.symbolic import product_of

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor
    from graphedit.passes.fusions.shaping import Shaper


def _lead(part: Part, rank: int = 0) -> Sizes:
    sizes = sizes_of(part.tensor)
    return padded(sizes[: len(sizes) - part.tail], rank)


def _built(part: Part, lead: Sizes, dtype: Any, shaper: Shaper) -> Any:
    """With the axes `lead` before its lanes."""
    count = product_of(sizes_of(part.tensor)[len(_lead(part)) :])
    tensor = shaper.reshape(part.tensor, (*lead, count))
    if len(range(part.start, part.stop, part.step)) != count:
        steps = [part.step] if part.step > 1 else None
        tensor = shaper.op.Slice(tensor, [part.start], [part.stop], [-1], steps)
    return shaper.cast(tensor if part.sign > 0 else -tensor, dtype)


def _before_reshaping(part: Part) -> Part:
    """Each layer gives a shared table its own axis for the heads."""
    tensor, sizes = part.tensor, sizes_of(part.tensor)
    for place in views.trail(tensor, views.layout_of(views.digits_of(0, sizes))):
        own = sizes_of(place.tensor)
        if place.factor != 1 or own[len(own) - part.tail :] != sizes[len(sizes) - part.tail :]:
            break
        tensor = place.tensor
        if not (tracing.copied(tensor) or tracing.maker(tensor, *RESHAPES)):
            break
    return part._replace(tensor=tensor)


class _Axes:
    """Which of the axes before the channels are the batch, the heads and the positions."""

    def __init__(self, found: Rotation) -> None:
        self.lead = lead = sizes_of(found.result)[:-1]
        tables = [_lead(part, len(lead)) for part in (found.cos, found.sin)]
        is_shared = [all(table[axis] == 1 for table in tables) for axis in range(len(lead))]
        self.has_heads_first = len(lead) == 3 and is_shared[1]
        end = len(lead)
        while end > 1 and is_shared[end - 1] and isinstance(lead[end - 1], int):
            end -= 1
        self.heads = list(range(1, 2) if self.has_heads_first else range(end, len(lead)))
        self.others = self.without_heads(lead)
        self.batch_and_length = product_of(self.others[:-1]), product_of(self.others[-1:])
        self.head_count = product_of(lead[axis] for axis in self.heads)
        sizes = sizes_of(found.result)
        packed = (*self.batch_and_length, self.head_count * sizes[-1])
        self.operand = sizes if self.has_heads_first else packed

    def without_heads(self, sizes: Sizes) -> Sizes:
        return tuple(size for axis, size in enumerate(sizes) if axis not in self.heads)


def _table(part: Part, axes: _Axes, dtype: Any, shaper: Shaper) -> Any:
    """onnxruntime does not broadcast it."""
    lead, source = axes.without_heads(_lead(part, len(axes.lead))), _before_reshaping(part)

    def build() -> Any:
        tensor = shaper.regroup(_built(source, lead, dtype, shaper), axes.others, wanted, 1)
        sizes = (*wanted, sizes_of(tensor)[-1])
        return shaper.reshape(shaper.expand(tensor, sizes), sizes)

    wanted = axes.batch_and_length
    return shaper.once((source, lead, axes.others, dtype), build)


def _packed_already(tensor: Tensor, sizes: Sizes, *, downstream: bool = False) -> Tensor:
    """What it is a Reshape of, or is reshaped to, if that has the sizes that the node takes."""
    node = tracing.sole_reader(tensor) if downstream else tensor.producer
    if node is None or not tracing.is_op(node, *RESHAPES):
        return tensor
    other = node.output if downstream else tracing.operands(node)[0]
    return other if tracing.known_sizes(other) == sizes else tensor


def _rotated(found: Rotation, axes: _Axes, shaper: Shaper) -> Any:
    dtype, settings = found.result.dtype, dict[str, Any]()
    x = _built(found.x, axes.lead, dtype, shaper)
    if not axes.has_heads_first:
        settings["num_heads"] = axes.head_count
        x = shaper.reshape(_packed_already(x, axes.operand), axes.operand)
    if found.is_interleaved:
        settings["interleaved"] = 1
    if found.width != sizes_of(found.result)[-1]:
        settings["rotary_embedding_dim"] = found.width
    tables = [_table(part, axes, dtype, shaper) for part in (found.cos, found.sin)]
    return shaper.op.RotaryEmbedding(x, *tables, **settings)


class _RotaryFusion(Fusion):
    makes, starts_at = "RotaryEmbedding", ("Add", "Sub")

    def __init__(self) -> None:
        super().__init__()
        self.lanes = Lanes()

    def fuse(self, node: Node) -> None:
        found = recognize_rotation(node, self.lanes)
        require_narrow_floats(found.result)
        axes = _Axes(found)
        old = _packed_already(found.result, axes.operand, downstream=True)

        def make(shaper: Shaper) -> list[Tensor]:
            return [shaper.reshape(_rotated(found, axes, shaper), sizes_of(old))]

        self.replace([old], [found.x.tensor], make)


@explained_by(_RotaryFusion)
def fuse_rotary_embedding(graph: Graph) -> Graph:
    """Replace `x * cos + rotate(x) * sin` by a RotaryEmbedding node. Needs opset 23.

    It takes halves or interleaved pairs, of all channels or the first ones. Both channels of a pair
    must be proved to have one angle. `fuse_rotary_embedding.explain(node)` says why an Add stays.

    >>> g = ge.new(opset=23)
    >>> x, angle = g.add_input("x", "float32", (1, 5, 8)), g.add_input("a", "float32", (1, 5, 4))
    >>> both = g.op.Concat(angle, angle, axis=-1)
    >>> left, right = g.op.Split(x, axis=-1, num_outputs=2, outputs=2)
    >>> turned = g.op.Concat(-right, left, axis=-1)
    >>> _ = g.add_output(x * g.op.Cos(both) + turned * g.op.Sin(both), "y")
    >>> g.apply(ge.passes.fuse_rotary_embedding).outputs[0].producer.op_type
    'RotaryEmbedding'
    """
    return _RotaryFusion().run(graph, "fuse_rotary_embedding")
