"""Operators that reorder, join, part, repeat or pad."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphedit.ops import axes, facts
from graphedit.ops.axes import Axes, Labels, Settings
from graphedit.ops.call import Call, UnknownError, same_shape
from graphedit.ops.facts import Sizes
from graphedit.ops.registry import Kind, Operator, Trait, register
from graphedit.symbolic import ContradictionError, Size, at_most


def moving(**rules: Any) -> Operator:
    """Each element of the result is one of the first input's."""
    return Operator(Kind.MOVEMENT, Trait.MOVES_DATA, **rules)


def _perm(call: Call) -> Labels:
    perm = tuple(call.attrs.get("perm") or reversed(range(call.rank())))
    dims = call.fact().dims
    if sorted(perm) != list(range(len(perm if dims is None else dims))):
        raise ContradictionError("perm does not name each axis once")
    return perm


def _transposed(call: Call) -> Sizes:
    dims = call.fact().dims
    return tuple(None if dims is None else dims[axis] for axis in _perm(call))


def _transpose_axes(call: Call) -> Axes:
    def follow(source: Labels, result: Labels) -> Settings:
        return {"perm": axes.positions(result, source)}

    return Axes((axes.labels(len(_perm(call))),), (_perm(call),), follow=follow)


def _concatenated(call: Call) -> Sizes:
    shapes = [call.shape(index) for index in call.present() if call.fact(index).dims is not None]
    if not shapes:
        raise UnknownError
    joined = call.axis(call.attrs.get("axis", 1), len(shapes[0]))
    # onnxruntime passes over an empty input whatever its other sizes, so those that add rows lead.
    leading = [shape for shape in shapes if at_most(1, shape[joined])] or shapes
    dims: list[Size | None] = []
    for axis, sizes in enumerate(zip(*shapes, strict=True)):
        if axis == joined:
            dims.append(sum(sizes) if len(shapes) == len(call.inputs) else None)
        else:
            call.require_equal(*sizes)
            dims.append(max((shape[axis] for shape in leading), key=facts.certainty))
    return tuple(dims)


def _concatenated_values(call: Call) -> Any:
    if call.rank() == 1:
        return tuple(value for index in call.present() for value in call.values(index))
    return np.concatenate(list(map(call.array, call.present())), call.attrs.get("axis", 1))


def _concat_axes(call: Call) -> Axes:
    return axes.along(call, call.attrs.get("axis", 1), data=len(call.inputs))


def _split_shapes(call: Call) -> list[Any]:
    shape, axis = call.shape(), call.axis(call.attrs.get("axis", 0), call.rank())
    total, count = shape[axis], call.outputs
    parts: Sizes = (None,) * count
    if "split" in call.attrs or call.has(1):
        if "split" in call.attrs or call.fact(1).values:
            parts = call.setting("split", 1) or parts
        if None not in parts:
            call.require_equal(sum(part or 0 for part in parts), total)
    elif "num_outputs" in call.attrs:  # The last part is what is left.
        each = (total + count - 1) // count
        parts = (*[each] * (count - 1), total - each * (count - 1))
        call.require_at_most(each * (count - 1) + 1, total, is_certain=False)
    else:
        call.require_equal(total % count, 0)
        parts = (total // count,) * count
    return [(*shape[:axis], part, *shape[axis + 1 :]) for part in parts]


def _split_values(call: Call) -> dict[int, Any]:
    axis = call.attrs.get("axis", 0)
    lengths = call.numbers([shape[axis] for shape in _split_shapes(call)])
    return dict(enumerate(np.split(call.array(), np.cumsum(lengths)[:-1], axis)))


def _expanded(call: Call) -> Sizes:
    return call.broadcast([call.shape(), call.values(1)])


def _expanded_values(call: Call) -> Any:
    return np.broadcast_to(call.array(), call.numbers(_expanded(call)))


def _expand_axes(call: Call) -> Axes:
    target = call.values(1)
    own = axes.labels(max(call.rank(), len(target)))
    sizes = dict(zip(own[::-1], target[::-1], strict=False))

    def follow(_: Labels, result: Labels) -> Settings:
        return {1: axes.reordered(sizes, result, 1)}

    movable = follow if facts.integers(target) is not None else None
    return Axes((own[len(own) - call.rank() :], None), (own,), follow=movable, broadcasts=True)


def _tiled(call: Call) -> Sizes:
    repeats = call.fact(1).values or (None,) * call.rank()
    if call.fact().dims is None:  # It still has one axis for each repeat.
        return (None,) * len(repeats)
    return tuple(n and size * n for size, n in zip(call.shape(), repeats, strict=True))


def _tile_axes(call: Call) -> Axes:
    repeats = call.values(1)

    def follow(source: Labels, _: Labels) -> Settings:
        return {1: axes.reordered(repeats, source, 1)}

    repeated = [axis for axis, count in enumerate(repeats) if count != 1]
    return axes.through(call, repeated, None if facts.integers(repeats) is None else follow)


def _paddings(call: Call) -> dict[int, tuple[Size | None, Size | None]]:
    """What is added before and after each axis that the node names."""
    named = call.axes(call.values(3), call.rank()) if call.has(3) else range(call.rank())
    pads = call.attrs.get("pads", call.attrs.get("paddings")) or call.fact(1).values
    pads = pads or (None,) * 2 * len(named)
    pairs = zip(pads[: len(named)], pads[len(named) :], strict=True)
    return dict(zip(named, pairs, strict=True))


def _padded(call: Call) -> Sizes:
    dims: list[Size | None] = list(call.shape())
    if call.has(3) and facts.integers(call.fact(3).values) is None:
        return (None,) * len(dims)
    for axis, (before, after) in _paddings(call).items():
        size = call.shape()[axis]
        dims[axis] = None if before is None or after is None else size + before + after
        if call.attrs.get("mode") == "reflect":
            for pad in filter(None, (before, after)):
                call.require_at_most(pad + 1, size, is_certain=False)
    return tuple(dims)


def _pad_axes(call: Call) -> Axes:
    paddings = _paddings(call)

    def follow(source: Labels, _: Labels) -> Settings:
        if call.has(3):
            return {3: axes.positions(paddings, source)}
        pairs = axes.reordered(paddings, source, (0, 0))
        return {"pads": [pair[side] for side in (0, 1) for pair in pairs]}

    is_fixed = facts.integers([pad for pair in paddings.values() for pad in pair]) is not None
    padded = [axis for axis, pair in paddings.items() if pair != (0, 0)]
    return axes.through(call, padded, follow if is_fixed and call.version > 1 else None)


def _depth_to_space(call: Call) -> Sizes:
    (batch, depth, height, width), block = call.shape(), call.attrs["blocksize"]
    call.require_equal(depth % block**2, 0)
    return batch, depth // block**2, height * block, width * block


def _space_to_depth(call: Call) -> Sizes:
    (batch, depth, height, width), block = call.shape(), call.attrs["blocksize"]
    call.require_equal(height % block, width % block, 0)
    return batch, depth * block**2, height // block, width // block


def _triangle_axes(call: Call) -> Axes:
    return axes.trailing(call, 2)


register(
    "Transpose",
    moving(
        shape=_transposed,
        values=lambda call: call.array().transpose(_perm(call)),
        axes=_transpose_axes,
    ),
)
register(
    "Concat",
    Operator(Kind.MOVEMENT, shape=_concatenated, values=_concatenated_values, axes=_concat_axes),
)
register(
    "Split",
    moving(
        shape=_split_shapes,
        values=_split_values,
        axes=lambda call: axes.along(call, call.attrs.get("axis", 0)),
    ),
)
register(
    "Expand", moving(shape=_expanded, values=_expanded_values, axes=_expand_axes, sizes_input=1)
)
register("Tile", moving())
register(
    "Tile",
    moving(
        shape=_tiled,
        values=lambda call: np.tile(call.array(), call.numbers(call.values(1))),
        axes=_tile_axes,
    ),
    since=6,
)
register("Pad", Operator(Kind.MOVEMENT, shape=_padded, axes=_pad_axes))
register("DepthToSpace", moving(shape=_depth_to_space, axes=axes.batched))
register("SpaceToDepth", moving(shape=_space_to_depth, axes=axes.batched))
register("Trilu", Operator(Kind.MOVEMENT, shape=same_shape, axes=_triangle_axes))
register("ReverseSequence", moving(shape=same_shape))
