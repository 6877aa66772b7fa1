"""Short phrases for types, values and attributes."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from onnx import AttributeProto, SparseTensorProto, TensorProto, TypeProto

from graphedit.core.infer import declarations
from graphedit.core.ir import attributes, constants, scopes
from graphedit.display.card import brief, count, plain
from graphedit.errors import LoadError
from graphedit.ops import facts
from graphedit.storage import arrays
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def type_of(tensor: Tensor) -> str:
    return facts.describe(declarations.shown(tensor))


def node_name(node: Node) -> str:
    return node._name or f"({node._op_type})"


def told_apart(names: Iterable[str]) -> list[str]:
    """The names, with a number after each that came before, such as `x (2)`."""
    seen = Counter[str]()
    found = []
    for name in names:
        word = name
        while word in seen:
            seen[name] += 1
            word = f"{name} ({seen[name]})"
        seen[word] = 1
        found.append(word)
    return found


def operator(node: Node) -> str:
    domain = scopes.domain_of(node)
    return f"{domain}.{node._op_type}" if domain else node._op_type


def number(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def constant(proto: arrays.AnyTensorProto) -> str:
    """The values if there are few, and else the type."""
    if len(proto.dims) <= 1 and 0 <= math.prod(proto.dims) <= 6:
        try:
            values = ", ".join(map(number, arrays.to_array(proto).reshape(-1).tolist()))
            return plain(f"[{values}]" if proto.dims else values, 60)
        except LoadError:
            pass
    return facts.describe(facts.Fact(arrays.dense_part(proto).data_type, tuple(proto.dims)))


def _item(item: object) -> str:
    if isinstance(item, TensorProto | SparseTensorProto):
        return constant(item)
    if isinstance(item, TypeProto):
        return facts.describe(facts.from_type(item))
    return repr(text(item)) if isinstance(item, bytes) else number(item)


def attribute(node: Node, proto: AttributeProto) -> str:
    if proto.ref_attr_name:
        return f"@{text(proto.ref_attr_name)}"
    if group := (node._bodies or {}).get(text(proto.name)):
        return ", ".join(f"body of {count(body._count, 'node')}" for body in group)
    value = attributes.stored(proto)
    names_a_type = proto.name in ("to", "dtype", "output_dtype") and not scopes.domain_of(node)
    if names_a_type and isinstance(value, int) and arrays.numpy_dtype(value) is not None:
        return facts.describe(facts.Fact(value))
    if not attributes.is_list(proto):
        return plain(_item(value))
    rest = f", … {len(value) - 8:,} more" if len(value) > 8 else ""
    return f"[{', '.join(plain(_item(item), 40) for item in value[:8])}{rest}]"


def attribute_rows(node: Node) -> list[tuple[str, str]]:
    return [(text(proto.name), attribute(node, proto)) for proto in node._proto.attribute]


def origin(tensor: Tensor) -> str:
    """Where its value comes from."""
    held = constants.held(tensor)
    if held is not None:
        kind = "constant" if constants.is_constant(tensor) else "input with default"
        values = constant(held)
        return kind if values == type_of(tensor) else f"{kind} {values}"
    if tensor._producer is not None:
        return node_name(tensor._producer)
    return "missing" if tensor._input is None else "input"


def destinations(tensor: Tensor) -> str:
    return brief(
        ["output"] * bool(tensor._exports) + [node_name(n) for n in scopes.readers(tensor)], 3
    )


def tally(counts: Mapping[str, int], most: int = 8) -> str:
    ranked = sorted(Counter(counts).items(), key=lambda item: (-item[1], item[0]))
    return brief((f"{n:,} {name}" for name, n in ranked), most)


def opsets(versions: Mapping[str, int]) -> str:
    return brief(f"{domain or 'ai.onnx'} {version}" for domain, version in versions.items())
