"""What is known about a tensor before the model runs."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from onnx import TensorProto, TensorShapeProto, TypeProto

from graphedit.errors import EditError, LoadError
from graphedit.storage import arrays, wire

Dim = int | str | None
Shape = tuple[Dim, ...]
# Starts the symbol of a size that has no name. Such symbols tell equal unknowns from others.
ANONYMOUS = "\N{INVERTED QUESTION MARK}"
MOST_VALUES = 64
INDEX_TYPES = (TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL)


class Fact(NamedTuple):
    elem: int = 0
    dims: Shape | None = None
    # A serialized TypeProto, for sequences, maps and the like.
    other: bytes = b""
    # The elements of a short integer vector or scalar, such as a shape.
    values: Shape | None = None
    # A serialized TensorProto, for a short constant of another type.
    data: bytes = b""
    # Whether the rank is unknown only because an operator upstream could not be inferred.
    blind: bool = False

    @property
    def type(self) -> tuple[int, Shape | None, bytes]:
        return self.elem, self.dims, self.other

    @property
    def is_typed(self) -> bool:
        return bool(self.elem or self.other)

    @property
    def shape(self) -> Shape | None:
        """As users see it."""
        return None if self.dims is None else tuple(d if is_known(d) else None for d in self.dims)


UNKNOWN = Fact(blind=True)


class Basis(NamedTuple):
    """What inference alone says of a tensor, and what it was told."""

    inferred: Fact
    given: tuple[Fact | None, ...] = ()


class Outcome(NamedTuple):
    """The result of inferring one node."""

    outputs: tuple[Fact, ...]
    error: str = ""


def is_known(dim: Dim) -> bool:
    return isinstance(dim, int) or (dim is not None and ANONYMOUS not in dim)


def read_dim(dim: TensorShapeProto.Dimension) -> Dim:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return None if dim.dim_param in ("", "?", "-1") else wire.text(dim.dim_param)


def from_type(proto: TypeProto) -> Fact:
    kind = proto.WhichOneof("value")
    if kind != "tensor_type":
        return Fact(other=wire.clone(proto, "denotation").SerializeToString()) if kind else UNKNOWN
    tensor = proto.tensor_type
    dims = tuple(map(read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    return Fact(tensor.elem_type, dims)


@lru_cache(maxsize=4096)
def to_type(elem: int, dims: Shape | None, other: bytes = b"") -> TypeProto:
    """A shared proto, which must not be changed."""
    proto = TypeProto.FromString(other)
    if elem:
        proto.tensor_type.elem_type = elem
    if dims is not None:
        proto.tensor_type.shape.SetInParent()
        for dim in dims:
            entry = proto.tensor_type.shape.dim.add()
            if isinstance(dim, int):
                entry.dim_value = dim
            elif dim is not None:
                wire.set_text(entry, "dim_param", dim)
    return proto


def from_constant(proto: arrays.AnyTensorProto) -> Fact:
    elem, dims = arrays.dense_part(proto).data_type, tuple(proto.dims[:])
    if len(dims) > 1 or (dims and dims[0] > MOST_VALUES) or elem == TensorProto.STRING:
        return Fact(elem, dims)
    try:
        array = arrays.to_array(proto)
    except LoadError:
        return Fact(elem, dims)
    if elem in INDEX_TYPES:
        return Fact(elem, dims, values=tuple(map(int, array.reshape(-1).tolist())))
    return Fact(elem, dims, data=arrays.to_proto(array).SerializeToString())


def to_constant(fact: Fact) -> TensorProto | None:
    """The tensor's value, if all of it is known."""
    if fact.data:
        return TensorProto.FromString(fact.data)
    numbers = integers(fact.values)
    if numbers is None or fact.dims is None:
        return None
    proto = TensorProto(data_type=fact.elem, dims=[len(numbers)] * len(fact.dims))
    (proto.int64_data if fact.elem == TensorProto.INT64 else proto.int32_data).extend(numbers)
    return proto


def integers(dims: Shape | None) -> list[int] | None:
    """The same list, if it holds numbers alone."""
    numbers = [dim for dim in dims or () if isinstance(dim, int)]
    return numbers if dims is not None and len(numbers) == len(dims) else None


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
    """`fact`, with its gaps filled from one that does not conflict with it."""
    if fact.other or extra.other:
        return Fact(other=fact.other or extra.other)
    dims = fact.dims if extra.dims is None else extra.dims
    if fact.dims is not None and extra.dims is not None:
        dims = tuple(
            b if _certainty(b) > _certainty(a) else a
            for a, b in zip(fact.dims, extra.dims, strict=True)
        )
    return fact._replace(elem=fact.elem or extra.elem, dims=dims, blind=fact.blind and dims is None)


def with_hint(known: Fact, hint: Fact | None) -> Fact:
    """`known`, with its gaps filled from `hint` unless the two conflict."""
    return known if hint is None or conflict(known, hint) else refine(known, hint)


def _certainty(dim: Dim) -> int:
    return 3 if isinstance(dim, int) else 2 if is_known(dim) else 0 if dim is None else 1


def common(first: Fact, second: Fact) -> Fact:
    """What holds of a tensor that is one or the other."""
    if first.other or second.other:
        return Fact(other=first.other or second.other)
    dims = None
    if first.dims is not None and second.dims is not None and len(first.dims) == len(second.dims):
        dims = tuple(a if a == b else None for a, b in zip(first.dims, second.dims, strict=True))
    return Fact(first.elem or second.elem, dims, blind=first.blind or second.blind)


def checked_shape(shape: Iterable[object] | None) -> Shape | None:
    """A shape that a user gave."""
    if shape is None:
        return None
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise EditError(f"{shape!r} is not a shape. Give a sequence, such as ('N', 3).")
    dims: list[Dim] = []
    for dim in shape:
        if dim is None or isinstance(dim, str):
            dims.append(None if dim in ("", "?") else dim)
        elif hasattr(dim, "__index__") and -1 <= dim.__index__() < 2**63:
            dims.append(None if dim == -1 else dim.__index__())
        else:
            raise EditError(f"{dim!r} is not a size. Give a count, a symbol's name or None.")
    return tuple(dims)


def describe(fact: Fact) -> str:
    """Such as `float32[N,3]`."""
    if fact.other:
        return _describe_other(TypeProto.FromString(fact.other))
    dtype = arrays.numpy_dtype(fact.elem)
    name = "?" if dtype is None else "string" if dtype.kind == "O" else dtype.name
    return name + ("" if fact.shape is None else describe_shape(fact.shape))


def describe_shape(shape: Shape) -> str:
    return f"[{','.join('?' if dim is None else str(dim) for dim in shape)}]"


def _describe_other(proto: TypeProto) -> str:
    kind = str(proto.WhichOneof("value"))
    inner = getattr(proto, kind)
    if kind == "map_type":
        return f"map({describe(Fact(inner.key_type))}, {describe(from_type(inner.value_type))})"
    if kind in ("sequence_type", "optional_type"):
        return f"{kind.removesuffix('_type')}({describe(from_type(inner.elem_type))})"
    return kind.removesuffix("_type")


def _shapes_in(proto: TypeProto) -> list[TensorShapeProto]:
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        return [getattr(proto, kind).shape]
    if kind in ("sequence_type", "optional_type"):
        return _shapes_in(getattr(proto, kind).elem_type)
    return _shapes_in(proto.map_type.value_type) if kind == "map_type" else []


def symbols(fact: Fact) -> list[str]:
    """Those of a sequence's items too."""
    inner = [
        read_dim(dim) for shape in _shapes_in(TypeProto.FromString(fact.other)) for dim in shape.dim
    ]
    return [dim for dim in (*(fact.shape or ()), *inner) if isinstance(dim, str)]


def map_dims(fact: Fact, change: Callable[[Dim], Dim]) -> Fact:
    if not fact.other:
        return Fact(fact.elem, fact.dims and tuple(map(change, fact.dims)), blind=fact.blind)
    proto = TypeProto.FromString(fact.other)
    for shape in _shapes_in(proto):
        for dim in shape.dim:
            dim.CopyFrom(to_type(0, (change(read_dim(dim)),)).tensor_type.shape.dim[0])
    return Fact(other=proto.SerializeToString())
