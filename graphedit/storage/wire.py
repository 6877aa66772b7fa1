"""The little of protobuf's wire format that is needed to step around weights."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, TypeVar

from google.protobuf.message import Message

M = TypeVar("M", bound=Message)

RAW_DATA = 9
# For each message, the fields through which a TensorProto can be reached.
TOWARDS_TENSORS: dict[str, dict[int, str]] = {
    "ModelProto": {7: "GraphProto", 20: "TrainingInfoProto", 25: "FunctionProto"},
    "GraphProto": {1: "NodeProto", 5: "TensorProto", 15: "SparseTensorProto"},
    "NodeProto": {5: "AttributeProto"},
    "AttributeProto": {
        **dict.fromkeys((5, 10), "TensorProto"),
        **dict.fromkeys((6, 11), "GraphProto"),
        **dict.fromkeys((22, 23), "SparseTensorProto"),
    },
    "FunctionProto": {7: "NodeProto", 11: "AttributeProto"},
    "TrainingInfoProto": {1: "GraphProto", 2: "GraphProto"},
    "SparseTensorProto": {1: "TensorProto", 2: "TensorProto"},
    "TensorProto": {},
}
_ONE_BYTE = [bytes([n]) for n in range(128)]


class MalformedError(Exception):
    """The bytes are no protobuf message."""


class TruncatedError(MalformedError):
    """A field runs past the end of its message."""


def varint(number: int) -> bytes:
    if number < 128:
        return _ONE_BYTE[number]
    return bytes([number & 127 | 128]) + varint(number >> 7)


@lru_cache(maxsize=1024)
def header(number: int, length: int) -> bytes:
    """What precedes `length` bytes in field `number`."""
    return varint(number << 3 | 2) + varint(length)


def field(number: int, payload: bytes) -> bytes:
    return header(number, len(payload)) + payload


def _read_varint(data: bytes, at: int, longest: int) -> tuple[int, int]:
    number = shift = 0
    for byte in data[at : at + longest]:
        number |= (byte & 127) << shift
        shift += 7
        if byte < 128:
            return number, at + shift // 7
    raise TruncatedError if at + longest > len(data) else MalformedError


def read_field(data: bytes, at: int) -> tuple[int, int, int]:
    """The tag of the field at `at`, and where its payload starts and ends.

    The start and the end of a group count as fields without a payload.
    """
    is_short = at + 1 < len(data) and data[at] < 128
    tag, start = (data[at], at + 1) if is_short else _read_varint(data, at, 5)
    kind = tag & 7
    if tag < 8 or tag >= 2**32 or kind > 5:
        raise MalformedError
    if is_short and kind in (0, 2) and data[start] < 128:
        return (tag, start + 1, start + 1 + data[start]) if kind else (tag, start, start + 1)
    if kind == 0:
        return tag, start, _read_varint(data, start, 10)[1]
    if kind == 2:
        length, start = _read_varint(data, start, 5)
        return tag, start, start + length
    return tag, start, start + {1: 8, 5: 4}.get(kind, 0)


def text(value: str | bytes) -> str:
    """A string field's value. Protobuf gives bytes where it is not UTF-8."""
    return value if isinstance(value, str) else value.decode("utf-8", "surrogateescape")


def encode(value: str) -> bytes:
    return value.encode("utf-8", "surrogateescape")


def set_text(message: Message, name: str, value: str) -> None:
    """Set a string field, or append to a repeated one, even if `value` is not UTF-8."""
    number = message.DESCRIPTOR.fields_by_name[name].number
    message.MergeFromString(field(number, encode(value)))


def clone(message: M, *without: str) -> M:
    """A copy of `message`, less some of its fields."""
    copy = type(message)()
    copy.CopyFrom(message)
    for name in without:
        copy.ClearField(name)
    return copy


def compact(message: M) -> M:
    """A copy that frees the memory that protobuf keeps for cleared fields."""
    return type(message).FromString(message.SerializeToString())


def messages_in(message: Message, kind: str) -> Iterator[Any]:
    """Every graph, node or tensor (by its class's name) in `message`, at any depth."""
    name = message.DESCRIPTOR.name
    if name == kind:
        yield message
    onward = TOWARDS_TENSORS[name]
    if onward:
        for descriptor, value in message.ListFields():
            if descriptor.number in onward:
                for child in [value] if isinstance(value, Message) else value:
                    yield from messages_in(child, kind)
