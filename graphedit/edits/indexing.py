"""`t[...]`, `t.T` and `t.astype`, as nodes that hold at any size."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from graphedit.core.infer import declarations
from graphedit.core.ir.state import NodeState, TensorState
from graphedit.core.mutate import build
from graphedit.edits import subscripts
from graphedit.edits.subscripts import Cut, SubscriptError, axis_of
from graphedit.edits.tensors import editing
from graphedit.errors import EditError
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit.tensor import Tensor

_WHOLE = slice(None, None, 1)
# From this opset on, axes and Gather's indices may be negative.
_FROM_THE_END = 11


def transposed(tensor: Tensor) -> Tensor:
    """The tensor with its axes reversed. Reading this adds a Transpose.

    >>> ge.example().tensor("w_up").T.shape
    (32, 16)
    """
    # Many compilers want the order written out.
    perm = list(range(len(tensor.proved_shape or ())))[::-1]
    result: Tensor = tensor.graph.op("Transpose", tensor, perm=perm or None)
    return result


def astype(tensor: Tensor, dtype: DTypeLike | int) -> Tensor:
    """Add a Cast to this type.

    >>> ge.example().tensor("y").astype(np.float16).dtype
    dtype('float16')
    """
    result: Tensor = tensor.graph.op("Cast", tensor, to=arrays.elem_type(dtype))
    return result


def indexed(tensor: Tensor, key: object) -> Tensor:
    with editing(tensor, "index"):
        if declarations.shown(tensor).other:
            raise SubscriptError(
                f"{tensor.name!r} is no plain tensor, so it cannot be indexed. For an element of "
                "a sequence, use op.SequenceAt()."
            )
        items = subscripts.parse(key, lambda item: isinstance(item, TensorState | NodeState))
        return _Indexing(tensor, items).result()


def _is_array(item: object) -> bool:
    return isinstance(item, np.ndarray | TensorState)


class _Indexing:
    """Each step does the work of one kind of item, and leaves the rest for the axes as they are."""

    def __init__(self, tensor: Tensor, items: list[Any]) -> None:
        self.source = self.x = tensor
        self.op, self.opset = tensor.graph.op, tensor.graph.opset
        items = [build.only_output(i) if isinstance(i, NodeState) else i for i in items]  # type: ignore[arg-type]
        picks = [at for at, item in enumerate(items) if isinstance(item, int) or _is_array(item)]
        # Where something parts the indices, NumPy puts the axes that they make first.
        self.are_parted = bool(picks) and picks[-1] - picks[0] >= len(picks)
        self.items = self._one_for_each_axis(items)

    def result(self) -> Tensor:
        self._take_numbers()
        self._slice()
        self._add_axes()
        self._take_arrays()
        return self.op.Identity(self.x) if self.x is self.source else self.x

    def _refusal(self, cause: str) -> SubscriptError:
        return SubscriptError(f"Cannot index {self.source.name!r}: {cause}.")

    def _require_opset(self, least: int, what: str) -> None:
        if self.opset < least:
            raise self._refusal(
                f"{what} needs opset {least}, and this graph has {self.opset}. "
                f"Call convert_opset({least}) first"
            )

    def _one_for_each_axis(self, items: list[Any]) -> list[Any]:
        """With masks as indices and, if the rank is known, the `...` spelt out."""
        shape = self.x.proved_shape
        if shape is None and (self.opset < _FROM_THE_END or any(map(_is_array, items))):
            shape = None if self.x.ndim is None else (None,) * self.x.ndim
        widths = [self._width(item) for item in items]
        if shape is None:
            if items[-1] is not ...:
                self._require_opset(_FROM_THE_END, "its rank is unknown, so counting from the end")
            return [each for item in items for each in self._indices(item, ())]
        if (spare := len(shape) - sum(widths)) < 0:
            raise self._refusal(f"it has {len(shape)} axes, and the index is for {sum(widths)}")
        spelt: list[Any] = []
        axis = 0
        for item, width in zip(items, widths, strict=True):
            spelt += [_WHOLE] * spare if item is ... else self._indices(item, shape[axis:])
            axis += spare if item is ... else width
        return spelt

    def _width(self, item: Any) -> int:
        """How many axes an item is for."""
        if not _is_array(item) or item.dtype != np.bool_:
            return item is not None and item is not ...
        if not item.ndim:
            raise self._refusal(f"the mask {item.name!r} needs a known rank of 1 or more")
        return int(item.ndim)

    def _indices(self, item: Any, sizes: Sequence[object]) -> list[Any]:
        """The item, checked against the sizes from its axis on. A mask gives one for each axis."""
        if _is_array(item) and item.dtype == np.bool_:
            return self._true_places(item, sizes)
        if isinstance(item, TensorState):
            return [self._whole_numbers(item, np.int32, np.int64)]
        size = sizes[0] if sizes else None
        if isinstance(item, int | np.ndarray) and isinstance(size, int):
            for index in np.extract((item < -size) | (item >= size), item)[:1]:
                raise self._refusal(f"index {index} is outside an axis of size {size}")
        return [item]

    def _true_places(self, mask: Any, sizes: Sequence[object]) -> list[Any]:
        for own, size in zip(mask.shape, sizes, strict=False):
            if isinstance(own, int) and isinstance(size, int) and own != size:
                raise self._refusal(f"the mask has {own} entries for an axis of size {size}")
        if isinstance(mask, np.ndarray):
            return [places.astype(np.int64) for places in mask.nonzero()]
        self._require_opset(9, "a computed mask")
        places = self.op.NonZero(mask)
        return [self.op.Gather(places, row, axis=0) for row in range(mask.ndim)]

    def _whole_numbers(self, tensor: Any, *dtypes: type) -> Any:
        """The tensor with one of these types. One of unknown type is taken to have it."""
        if tensor.dtype is None or tensor.dtype in dtypes:
            return tensor
        if tensor.dtype.kind not in "iu":
            raise self._refusal(
                f"{tensor.name!r} is {tensor.dtype}, and an index is a whole number. "
                "Use astype(np.int64)"
            )
        return tensor.astype(np.int64)

    def _size(self, axis: int) -> object:
        shape = self.x.proved_shape
        return None if shape is None else shape[axis]

    def _gather(self, index: Any, axis: int) -> None:
        if self.opset < _FROM_THE_END:
            index = self._from_the_start(index, axis)
        self.x = self.op.Gather(self.x, index, axis=axis)

    def _from_the_start(self, index: Any, axis: int) -> Any:
        is_computed = isinstance(index, TensorState)
        if not is_computed and np.all(index >= 0):
            return index
        size: Any = self._size(axis)
        if not isinstance(size, int):
            size = self.op.Gather(self.op.Shape(self.x), axis, axis=0)
        if is_computed:
            index = self._whole_numbers(index, np.int64)
            return index + (index < 0).astype(np.int64) * size
        return index + (size if np.all(index < 0) else np.asarray(index < 0, np.int64) * size)

    def _take_numbers(self) -> None:
        for place in reversed(range(len(self.items))):
            if isinstance(self.items[place], int):
                self._gather(self.items[place], axis_of(self.items, place))
                del self.items[place]

    def _slice(self) -> None:
        cuts: dict[int, list[Cut]] = {}
        for place, item in enumerate(self.items):
            if not isinstance(item, slice) or subscripts.is_whole(item):
                continue
            axis = axis_of(self.items, place)
            size = self._size(axis)
            item = slice(self._bound(item.start), self._bound(item.stop), item.step)
            if item.step != 1 and self.opset < 10 and isinstance(size, int):
                self._gather(np.arange(*item.indices(size), dtype=np.int64), axis)
            else:
                cuts[axis] = subscripts.cuts(item, size)
        for turn in zip_longest(*cuts.values()):
            self._cut({axis: cut for axis, cut in zip(cuts, turn, strict=True) if cut})

    def _bound(self, bound: Any) -> Any:
        """A number, or a tensor of shape [1]."""
        if not build.is_reference(bound):
            return bound
        tensor = self._whole_numbers(build.as_tensor(self.x.graph, bound), np.int64)
        if any(isinstance(size, int) and size != 1 for size in tensor.shape or ()):
            raise self._refusal(f"{tensor.name!r} is not one number, so it cannot bound a slice")
        if tensor.is_constant:
            return tensor.value.item()
        self._require_opset(10, "a computed bound")
        return tensor if tensor.proved_shape == (1,) else self.op.Reshape(tensor, [1])

    def _cut(self, cuts: dict[int, Cut]) -> None:
        starts, ends, steps = zip(*cuts.values(), strict=True)
        inputs = [self._vector(starts), self._vector(ends), list(cuts)]
        if set(steps) != {1}:
            self._require_opset(10, "a step along an axis of free size")
            inputs.append(list(steps))
        self.x = self.op.Slice(self.x, *inputs)

    def _vector(self, bounds: Sequence[Any]) -> Any:
        if all(isinstance(bound, int) for bound in bounds):
            return list(bounds)
        parts = [np.array([b], np.int64) if isinstance(b, int) else b for b in bounds]
        return self.op.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]

    def _add_axes(self) -> None:
        places = [place for place, item in enumerate(self.items) if item is None]
        if places:
            axes = [axis_of(self.items, place, with_new=True) for place in places]
            self.x = self.op.Unsqueeze(self.x, axes=axes)
            self.items = [_WHOLE if item is None else item for item in self.items]

    def _take_arrays(self) -> None:
        places = [place for place, item in enumerate(self.items) if _is_array(item)]
        if not places:
            return
        indices, first = [self.items[place] for place in places], places[0]
        home = 0 if self.are_parted else first
        if len(places) == 1:
            self._gather(indices[0], axis_of(self.items, first))
            self._move_new_axes(indices, first, home)
            return
        self._require_opset(11, "indexing with several arrays, or with a mask of several axes,")
        self._bring_to_front(places)
        self.x = self.op.GatherND(self.x, self._stacked(indices))
        self._move_new_axes(indices, 0, home)

    def _rank(self) -> int:
        if any(item is ... for item in self.items):
            raise self._refusal(
                "these indices move axes, and its rank is unknown. State that with set_type()"
            )
        return len(self.items)

    def _bring_to_front(self, places: list[int]) -> None:
        if places != list(range(len(places))):
            rest = [axis for axis in range(self._rank()) if axis not in places]
            self.x = self.op.Transpose(self.x, perm=[*places, *rest])

    def _move_new_axes(self, indices: Sequence[Any], now: int, home: int) -> None:
        """Move the axes that the indices have made, which begin at `now`."""
        ranks = [index.ndim for index in indices]
        if now == home or set(ranks) == {0}:
            return
        if None in ranks:
            name = indices[ranks.index(None)].name
            raise self._refusal(f"the rank of {name!r} is unknown. State it with set_type()")
        axes = list(range(self._rank() - len(indices) + max(ranks)))
        new, rest = axes[now : now + max(ranks)], axes[:now] + axes[now + max(ranks) :]
        self.x = self.op.Transpose(self.x, perm=[*rest[:home], *new, *rest[home:]])

    def _stacked(self, indices: Sequence[Any]) -> Any:
        """The indices, broadcast together, along a new last axis."""
        shapes = [[n if isinstance(n, int) else 1 for n in i.shape or ()] for i in indices]
        try:
            np.broadcast_shapes(*shapes)
        except ValueError:
            shown = " and ".join(str(index.shape) for index in indices)
            raise self._refusal(f"indices of the shapes {shown} do not broadcast") from None
        if all(isinstance(index, np.ndarray) for index in indices):
            return np.stack(np.broadcast_arrays(*indices), axis=-1)
        # Each is put in its own column of zeros, so that adding them broadcasts and stacks them.
        columns = [
            self._whole_numbers(index[..., None], np.int64) * unit
            for index, unit in zip(indices, np.eye(len(indices), dtype=np.int64), strict=True)
        ]
        return reduce(lambda total, column: total + column, columns)


def refuse_assignment(tensor: Tensor, key: object, value: object) -> None:
    raise EditError(
        f"Elements of {tensor.name!r} cannot be assigned to. Change a constant with map_value(), "
        "or build a new tensor with op.Where() or op.ScatterND()."
    )
