"""The few words that fit in a picture's boxes and on its arrows."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from graphedit.core.infer import declarations
from graphedit.core.ir import attributes, constants
from graphedit.display import words
from graphedit.display.card import plain
from graphedit.ops import facts
from graphedit.structure.sizes import computed_sizes

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

LONGEST_ROW = 32
_PER_AXIS = {"strides": 1, "dilations": 1, "pads": 0}
# What exporters write for a Slice that goes to the end.
_ENDLESS = re.compile(r"\b922337203685477580[78]\b")


def tail(name: str, most: int = LONGEST_ROW) -> str:
    """A long scoped name is told apart by its end."""
    cuts = [i for i, letter in enumerate(name) if letter == "/"] if len(name) > most else []
    start = next((i for i in cuts if len(name) - i <= most), cuts[-1] if cuts else 0)
    return "…" * bool(start) + name[start:]


def shape(tensor: Tensor) -> str:
    sizes = declarations.shown(tensor).shape
    if sizes is None:
        return words.type_of(tensor).strip("?")
    short = tuple(plain(dim, 16) if isinstance(dim, str) else dim for dim in sizes)
    return facts.describe_shape(short) if sizes else "scalar"


def lines(listed: str, most: int = LONGEST_ROW) -> list[str]:
    """A list in words, broken only after its commas."""
    found: list[str] = []
    for item in re.split("(?<=,) ", listed):
        if found and len(found[-1]) + len(item) < most:
            found[-1] += f" {item}"
        else:
            found.append(item)
    return found


def families(tensors: Sequence[Tensor]) -> dict[str, list[Tensor]]:
    """Those that are numbered by layer, as a cache's are, under a name such as `past.*.key`."""
    stems = [re.sub(r"(?<=[._/])\d+(?=$|[._/])", "*", tensor._name) for tensor in tensors]
    sizes, found = Counter(stems), dict[str, list["Tensor"]]()
    for tensor, stem in zip(tensors, stems, strict=True):
        found.setdefault(stem if sizes[stem] > 2 else tensor._name, []).append(tensor)
    return found


def roles(node: Node) -> list[str]:
    """What the operator calls each of the node's inputs."""
    schema = constants.schema_of(node)
    named = schema.inputs[: len(schema.inputs) - schema.is_variadic] if schema else ()
    return [named[i] if i < len(named) else f"input {i}" for i in range(len(node._inputs))]


def operands(node: Node, hidden: Collection[Node], *, sizes_alone: bool = False) -> list[str]:
    """Its constants, and what the hidden shape arithmetic gives it."""
    rows = []
    for role, tensor in zip(roles(node), node._inputs, strict=True):
        if tensor is not None and tensor._producer in hidden:
            said = computed_sizes(tensor)
            rows += lines(f"{role}: {said if said.strip('[?,… ]') else 'from sizes'}")
        elif tensor is not None and not sizes_alone and (held := constants.held(tensor)):
            rows.append(f"{role}: {words.constant(held)}")
    return [_ENDLESS.sub("∞", row) for row in rows]


def settings(node: Node) -> list[str]:
    """The attributes that differ from their defaults."""
    schema, rows = constants.schema_of(node), []
    defaults = schema.defaults if schema else {}
    for proto, (name, value) in zip(node._proto.attribute, words.attribute_rows(node), strict=True):
        usual = name in defaults and attributes.stored(defaults[name]) == attributes.stored(proto)
        implied = schema and proto.ints and name in _PER_AXIS
        if name not in (node._bodies or ()) and not usual:
            rows += [f"{name} = {value}"] * (not implied or set(proto.ints) != {_PER_AXIS[name]})
    return rows
