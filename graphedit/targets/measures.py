"""What a limit can bound though it is no setting: a node's ranks, sizes, types and counts."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from graphedit.targets import implied, names
from graphedit.targets.implied import NotProvedError

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor


class Measure(NamedTuple):
    read: Callable[[Node], Any]
    # The values that it can have, if those are words.
    words: str = ""


def lookup(operator: str, name: str) -> Measure | None:
    return _OF_ANY.get(name) or of(operator).get(name)


@cache
def of(operator: str) -> dict[str, Measure]:
    """Besides the tables below, an input such as `indices` has `indices_rank` and the like."""
    definitions = names.definitions(operator)
    found = {
        f"{formal}_{suffix}": Measure(partial(_of_input, slot, read))
        for schema in definitions
        for slot, formal in enumerate(schema.inputs)
        for suffix, read in _OF_INPUTS.items()
    }
    settings = {name for schema in definitions for name in (*schema.attributes, *schema.inputs)}
    found = {name: measure for name, measure in found.items() if name not in settings}
    return _OF_ANY | _OF_SOME.get(operator, {}) | found


def _of_input(slot: int, read: Callable[[Tensor], Any], node: Node) -> Any:
    tensor = node.inputs[slot] if slot < len(node.inputs) else None
    return None if tensor is None else read(tensor)


def _first(node: Node) -> Tensor | None:
    return next(iter(node.inputs), None)


def _dtype(tensor: Tensor | None) -> str:
    if tensor is None or tensor.dtype is None:
        raise NotProvedError("is not known")
    return names.dtype_name(tensor.dtype)


def _batch(node: Node) -> int:
    axis = int(node.op_type in ("GRU", "LSTM", "RNN") and not node.argument("layout"))
    return math.prod(implied.sizes(_first(node), slice(axis, axis + 1)))


def _grouping(node: Node) -> str:
    if (groups := node.argument("group", 1)) == 1:
        return "dense"
    (channels,) = implied.sizes(node.inputs[0], slice(1, 2))
    return "depthwise" if groups == channels else "grouped"


_OF_INPUTS: dict[str, Callable[[Tensor], Any]] = {
    "rank": lambda tensor: len(implied.shape(tensor)),
    "dtype": _dtype,
    "elements": lambda tensor: math.prod(implied.sizes(tensor)),
}
_OF_ANY = {
    "rank": Measure(implied.rank),
    "inputs": Measure(lambda node: sum(tensor is not None for tensor in node.inputs)),
    "outputs": Measure(lambda node: sum(tensor is not None for tensor in node.outputs)),
    "input_dtype": Measure(lambda node: _dtype(_first(node))),
    "result_dtype": Measure(lambda node: _dtype(next(filter(None, node.outputs), None))),
    "result_rank": Measure(lambda node: len(implied.shape(next(filter(None, node.outputs), None)))),
    "batch": Measure(_batch),
    "plane": Measure(lambda node: math.prod(implied.sizes(_first(node), slice(2, None)))),
    "long_axes": Measure(lambda node: sum(size != 1 for size in implied.shape(_first(node)))),
}
_GROUPING = {"grouping": Measure(_grouping, "dense depthwise grouped")}
_OF_SOME = {
    "Conv": _GROUPING,
    "ConvTranspose": _GROUPING,
    "Split": {"equal_parts": Measure(lambda node: len(set(implied.value(node, "split"))) == 1)},
}
