"""What is known about a tensor before the model runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto, TensorShapeProto, TypeProto

from graphedit.errors import EditError, LoadError
from graphedit.ops.typed_sizes import typed_dim
from graphedit.storage import arrays, wire
from graphedit.symbolic import Expr, Size, spell, symbol

# A shape as users see it, and as inference holds it. None is a size of which nothing is known.
Dim = int | str | None
Shape = tuple[Dim, ...]
Sizes = tuple[Size | None, ...]
Values = tuple[Any, ...]

# Starts the label of an input's size that has no name.
FED = "fed "
MOST_VALUES = 64
# Floats that bear on a size, such as Resize's scales, come in short lists.
_MOST_FLOATS = 12
ELEMS = frozenset(TensorProto.DataType.values())
INTEGERS = frozenset(code for name, code in TensorProto.DataType.items() if "INT" in name)
_WHOLE = INTEGERS | {TensorProto.BOOL}
FLOATS = frozenset({TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16})


class Fact(NamedTuple):
    # ONNX's number for the element type, or 0.
    elem: int = 0
    # None if even the rank is unknown.
    dims: Sizes | None = None
    # A serialized TypeProto, for sequences, maps and the like.
    other: bytes = b""
    # The elements of a small tensor such as a shape, flattened: numbers, expressions and Nones.
    values: Values | None = None
    # For a tensor of indices: the least and the greatest that it may hold.
    extent: tuple[Size, Size] | None = None
    # Whether the rank is unknown only because an operator upstream could not be inferred.
    is_opaque: bool = False

    @property
    def type(self) -> tuple[int, Sizes | None, bytes]:
        return self.elem, self.dims, self.other

    @property
    def is_typed(self) -> bool:
        return bool(self.elem or self.other)

    @property
    def is_complete(self) -> bool:
        """Whether no declaration could add to it."""
        return bool(self.elem) and self.dims is not None and all(map(is_known, self.dims))

    @property
    def shape(self) -> Shape | None:
        """As users see it."""
        return None if self.dims is None else tuple(map(dim_of, self.dims))


UNKNOWN = Fact(is_opaque=True)


def is_known(size: Size | None) -> bool:
    """Whether it is a number, or made of symbols alone."""
    return size.is_named if isinstance(size, Expr) else size is not None


def dim_of(size: Size | None) -> Dim:
    return (spell(size) if size.is_named else None) if isinstance(size, Expr) else size


def size_of(dim: Dim) -> Size | None:
    """A name is one symbol, however it is spelt."""
    return symbol(dim) if isinstance(dim, str) else dim


def read_dim(dim: TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "-1") else wire.text(dim.dim_param)


def from_type(proto: TypeProto) -> Fact:
    return _from_serialized_type(proto.SerializeToString())


@lru_cache(maxsize=4096)
def _from_serialized_type(data: bytes) -> Fact:
    proto = TypeProto.FromString(data)
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        return Fact(other=wire.clone(proto, "denotation").SerializeToString()) if kind else UNKNOWN
    tensor = proto.tensor_type
    dims = tuple([size_of(read_dim(dim)) for dim in tensor.shape.dim])
    return Fact(tensor.elem_type, dims if tensor.HasField("shape") else None)


@lru_cache(maxsize=4096)
def to_type(elem: int, shape: Shape | None, other: bytes = b"") -> TypeProto:
    """A shared proto, which must not be changed."""
    proto = TypeProto.FromString(other)
    if elem:
        proto.tensor_type.elem_type = elem
    if shape is not None:
        proto.tensor_type.shape.SetInParent()
        for dim in shape:
            entry = proto.tensor_type.shape.dim.add()
            if isinstance(dim, int):
                entry.dim_value = dim
            elif dim is not None:
                wire.set_text(entry, "dim_param", dim)
    return proto


def type_proto(fact: Fact) -> TypeProto:
    return to_type(fact.elem, fact.shape, fact.other)


def from_constant(proto: arrays.AnyTensorProto) -> Fact:
    elem, dims = arrays.dense_part(proto).data_type, tuple(proto.dims[:])
    if elem in _WHOLE:
        most = MOST_VALUES
    else:
        most = _MOST_FLOATS if elem in FLOATS and len(dims) <= 1 else -1
    if most < 0 or not 0 <= arrays.element_count(dims) <= most:
        return Fact(elem, dims)
    if isinstance(proto, TensorProto) and (raw := proto.raw_data):
        return _from_raw_data(elem, dims, raw)
    if (
        elem == TensorProto.FLOAT
        and len(listed := tuple(getattr(proto, "float_data", ())[:])) == math.prod(dims) > 0
    ):
        return Fact(elem, dims, values=listed if all(map(math.isfinite, listed)) else None)
    return Fact(elem, dims, values=_values_in(proto))


@lru_cache(maxsize=4096)
def _from_raw_data(elem: int, dims: tuple[int, ...], raw: bytes) -> Fact:
    """An export has the same few small constants thousands of times."""
    return Fact(elem, dims, values=_values_in(TensorProto(data_type=elem, dims=dims, raw_data=raw)))


def _values_in(proto: arrays.AnyTensorProto) -> Values | None:
    try:
        array = arrays.to_array(proto).reshape(-1)
    except LoadError:
        return None
    if array.dtype.kind == "f":
        return tuple(array.tolist()) if np.isfinite(array).all() else None
    return tuple(map(int, array.tolist()))


def to_array(fact: Fact) -> arrays.Array | None:
    """The tensor's value, if all of it is known."""
    if fact.values is None or (dims := integers(fact.dims)) is None:
        return None
    if not all(isinstance(value, int | float) for value in fact.values):
        return None
    return np.array(fact.values, arrays.numpy_dtype(fact.elem)).reshape(dims)


def to_constant(fact: Fact) -> TensorProto | None:
    return None if (value := to_array(fact)) is None else arrays.to_proto(value)


def integers(items: Sequence[object] | None) -> list[int] | None:
    """The same list, if it holds whole numbers alone."""
    numbers = [item for item in items or () if isinstance(item, int)]
    return numbers if items is not None and len(numbers) == len(items) else None


def conflict(first: Fact, second: Fact) -> bool:
    """Whether no tensor could have both types."""
    if first.other or second.other:
        return bool(first.elem or second.elem)
    if first.elem and second.elem and first.elem != second.elem:
        return True
    if first.dims is None or second.dims is None:
        return False
    return len(first.dims) != len(second.dims) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(first.dims, second.dims, strict=True)
    )


def refine(fact: Fact, extra: Fact) -> Fact:
    """`fact`, with numbers and missing names from one that does not conflict with it."""
    return _merged(fact, extra, lambda ours, theirs: certainty(theirs) > certainty(ours))


def fill_gaps(fact: Fact, extra: Fact) -> Fact:
    """`fact`, with what it does not know taken from `extra`, unless the two conflict."""
    if conflict(fact, extra):
        return fact
    return _merged(fact, extra, _fills_gap)


def _fills_gap(ours: Size | None, theirs: Size | None) -> bool:
    if isinstance(ours, Expr) and follows_inputs(ours):
        # It is no gap that a size varies with the inputs. All that it can lack is a name.
        return ours.is_leaf and not ours.is_named and certainty(theirs) == 2
    return certainty(ours) < min(certainty(theirs), 2)


def follows_inputs(size: Size | None) -> bool:
    """Whether it is an expression of the inputs' sizes alone, be they named or not."""
    leaves = size.leaves if isinstance(size, Expr) else ()
    return bool(leaves) and all(a.kind == "symbol" or a.name.startswith(FED) for a in leaves)


def _merged(fact: Fact, extra: Fact, is_better: Callable[[Any, Any], bool]) -> Fact:
    if fact.other or extra.other:
        return Fact(other=fact.other or extra.other)
    dims = fact.dims if extra.dims is None else extra.dims
    if fact.dims is not None and extra.dims is not None:
        dims = tuple(
            b if is_better(a, b) else a for a, b in zip(fact.dims, extra.dims, strict=True)
        )
    is_opaque = fact.is_opaque and dims is None
    return Fact(fact.elem or extra.elem, dims, b"", fact.values, fact.extent, is_opaque)


def with_hint(known: Fact, hint: Fact | None) -> Fact:
    """`known`, refined by `hint` unless the two conflict."""
    return known if hint is None or conflict(known, hint) else refine(known, hint)


def certainty(size: Size | None) -> int:
    """Ranks the ways to give one size: nothing, an unknown, symbols, a number."""
    return 3 if isinstance(size, int) else 0 if size is None else 1 + size.is_named


def common(first: Fact, second: Fact) -> Fact:
    """What holds of a tensor that is one or the other."""
    if first.other or second.other:
        either = first if first.other else second
        return either if first.other == second.other else without_shape(either)
    dims = None
    if first.dims is not None and second.dims is not None and len(first.dims) == len(second.dims):
        dims = tuple(a if a == b else None for a, b in zip(first.dims, second.dims, strict=True))
    return Fact(first.elem or second.elem, dims, is_opaque=first.is_opaque or second.is_opaque)


def checked_shape(shape: Iterable[object] | None) -> Sizes | None:
    """A shape that a user gave."""
    if shape is None:
        return None
    is_ordered = isinstance(shape, Iterable) and not isinstance(shape, str | bytes | Mapping | Set)
    if not is_ordered or getattr(shape, "ndim", 1) != 1:
        raise EditError(f"{shape!r:.80} is not a shape. Give a sequence, such as ('N', 3).")
    return tuple(size_of(typed_dim(dim)) for dim in shape)


def describe(fact: Fact) -> str:
    """Such as `float32[N,3]`."""
    if fact.other:
        return _describe_other(TypeProto.FromString(fact.other))
    dtype = arrays.numpy_dtype(fact.elem)
    name = "?" if dtype is None else "string" if dtype.kind == "O" else dtype.name
    return name + ("" if fact.shape is None else describe_shape(fact.shape))


def describe_shape(shape: Sequence[object]) -> str:
    return f"[{','.join('?' if dim is None else str(dim) for dim in shape)}]"


def _describe_other(proto: TypeProto) -> str:
    kind = str(proto.WhichOneof("value"))
    inner = getattr(proto, kind)
    if kind == "map_type":
        return f"map({describe(Fact(inner.key_type))}, {describe(from_type(inner.value_type))})"
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({describe(from_type(inner.elem_type))})"
    return kind.removesuffix("_type")


def _tensor_types_in(proto: TypeProto) -> list[TypeProto.Tensor]:
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        return [getattr(proto, kind)]
    if kind in ("sequence_type", "optional_type"):
        return _tensor_types_in(getattr(proto, kind).elem_type)
    return _tensor_types_in(proto.map_type.value_type) if kind == "map_type" else []


def without_shape(fact: Fact) -> Fact:
    """Its element type alone, or that of a sequence's items."""
    proto = TypeProto.FromString(fact.other)
    for holder in _tensor_types_in(proto):
        holder.ClearField("shape")
    return Fact(fact.elem, other=proto.SerializeToString(), is_opaque=True)


def symbols(fact: Fact) -> list[str]:
    """The names in its sizes, those of a sequence's items too."""
    inner = (dim for t in _tensor_types_in(TypeProto.FromString(fact.other)) for dim in t.shape.dim)
    sizes = (*(fact.dims or ()), *(size_of(read_dim(dim)) for dim in inner))
    leaves = (leaf for size in sizes if isinstance(size, Expr) for leaf in size.leaves)
    return [leaf.name for leaf in leaves if leaf.kind == "symbol"]


def map_dims(fact: Fact, change: Callable[[Size | None], Size | None]) -> Fact:
    if not fact.other:
        dims = fact.dims and tuple(map(change, fact.dims))
        return Fact(fact.elem, dims, is_opaque=fact.is_opaque)
    proto = TypeProto.FromString(fact.other)
    for holder in _tensor_types_in(proto):
        for dim in holder.shape.dim:
            changed = dim_of(change(size_of(read_dim(dim))))
            dim.CopyFrom(to_type(0, (changed,)).tensor_type.shape.dim[0])
    return Fact(other=proto.SerializeToString())


def innermost(fact: Fact) -> Fact:
    """The tensors' type, inside any sequence or optional."""
    while fact.other:
        proto = TypeProto.FromString(fact.other)
        kind = proto.WhichOneof("value")
        if kind not in ("sequence_type", "optional_type"):
            return Fact()
        fact = from_type(getattr(proto, kind).elem_type)
    return fact
