"""Short names that are safe in Python, for tensors whose own are an exporter's.

Each tensor gets some words, the most telling last, and a name is as few of them as set it apart.
"""

from __future__ import annotations

import builtins
import keyword
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain, count
from typing import TYPE_CHECKING

from graphedit.core.ir import constants, scopes

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

Words = tuple[str, ...]

_LONGEST = 24
_MOST_WORDS = 3
_MADE_UP = re.compile(r"_output(_\d+)*$|^onnx::|^(val|tmp|t)?[_.]?\d+$")
_EMPTY_WORDS = {"self", "data", "input", "inputs", "model", "tmp"}
_RESULTS = {
    "Abs": "magnitude",
    "Add": "total",
    "Div": "ratio",
    "Max": "largest",
    "Min": "least",
    "Mul": "product",
    "Pow": "power",
    "Range": "steps",
    "ReduceMean": "mean",
    "Slice": "part",
    "Sqrt": "root",
    "Sub": "diff",
    "Sum": "total",
}
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm")
_ROLES: dict[str, Words] = {
    **dict.fromkeys(_WEIGHTED, ("", "weight", "bias")),
    "Add": ("bias", "bias"),
    "Gather": ("table",),
    "MatMul": ("weight", "weight"),
    "Mul": ("scale", "scale"),
}


def _words(name: str) -> Words:
    """`/layer.0/LayerNorm_1` has `layer` and `layer_norm`."""
    plain = re.sub(r"_output_\d+", "/", name[-200:]).replace("MatMul", "Matmul")
    parts = re.findall(r"[A-Za-z][A-Za-z0-9_]*", plain)
    snakes = (re.sub(r"(?<=[a-z0-9])(?=[A-Z][a-z])", "_", part).lower() for part in parts)
    return tuple(map(_shortened, snakes))


def _shortened(word: str) -> str:
    """Without a number at its end, and without its first parts if it is long."""
    parts = [part for part in word.split("_") if part]
    while parts[-1].isdigit():
        parts.pop()
    tails = ("_".join(parts[start:]) for start in range(len(parts)))
    return next((t for t in tails if len(t) <= _LONGEST and t[0].isalpha()), parts[0][:_LONGEST])


def _own_words(tensor: Tensor) -> Words:
    words = () if _MADE_UP.search(tensor._name) else _words(tensor._name)
    return tuple(word for word in words if word not in _EMPTY_WORDS)


def _module(node: Node) -> str:
    return node._name.rpartition("/")[0]


def _module_words(node: Node) -> Words:
    return tuple(word for word in _words(_module(node)) if word not in _EMPTY_WORDS)


def _formal_words(tensor: Tensor, reader: Node) -> Words:
    """What the operator calls this input, unless that is as vague as `A` or `data`."""
    schema = constants.schema_of(reader)
    formals = zip(schema.inputs if schema else (), reader._inputs, strict=False)
    formal = next((name for name, given in formals if given is tensor), "")
    return tuple(word for word in _words(formal) if len(word) > 1 and word not in _EMPTY_WORDS)


def of_input(tensor: Tensor, reader: Node) -> Words:
    """For what `reader` takes from outside a region. No words, if it is just some tensor."""
    is_constant = constants.is_constant(tensor)
    if (is_constant or tensor._producer is None) and (own := _own_words(tensor)):
        return own
    roles = zip(_ROLES.get(reader._op_type, ()), reader._inputs, strict=False)
    role = tuple(name for name, given in roles if given is tensor and name)[:1]
    if is_constant:
        return (*_module_words(reader), *(role or _formal_words(tensor, reader) or ["constant"]))
    # A quantized model computes its weights.
    return role if reader._op_type in _WEIGHTED else _formal_words(tensor, reader)


def ends_module(tensor: Tensor) -> bool:
    """Whether it is what a module such as `/attention/query` hands on."""
    maker = tensor._producer
    if maker is None or not _module_words(maker):
        return False
    module = _module(maker) + "/"
    return not any(reader._name.startswith(module) for reader in scopes.dependents(tensor))


def of_result(tensor: Tensor, maker: Node) -> Words:
    if ends_module(tensor):
        return _module_words(maker)[-2:]
    operator = _words(_RESULTS.get(maker._op_type, maker._op_type))[-1:] or ("result",)
    own = _own_words(tensor)[-1:]
    is_telling = own and own != _words(maker._op_type) and "/" not in tensor._name
    return own if is_telling else operator


def _shortest(many: Sequence[Words]) -> list[str]:
    """Words are added to a name for as long as that tells it from another."""
    names = [words[-1] if words else "" for words in many]
    for length in range(2, _MOST_WORDS + 1):
        groups = defaultdict(list)
        for index, name in enumerate(names):
            groups[name].append(index)
        for group in groups.values():
            longer = {index: "_".join(many[index][-length:]) for index in group}
            if len(set(longer.values())) > 1:
                for index, name in longer.items():
                    names[index] = name if len(name) <= _LONGEST else names[index]
    return names


class Identifiers:
    """Hands out each name once, and none that Python or the caller has reserved."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._reserved = {*keyword.kwlist, *vars(builtins)}
        self.taken = set(reserved)
        self._numbers: dict[str, count[int]] = defaultdict(lambda: count(1))

    def take(self, base: str) -> str:
        """`base`, or `base` with a number. Without one, `x`, `y`, `z` and then `x_1`."""
        plain = [base + "_" * (base in self._reserved)] if base else ["x", "y", "z"]
        numbered = (f"{base or 'x'}_{number}" for number in self._numbers[base])
        name = next(name for name in chain(plain, numbered) if name not in self.taken)
        self.taken.add(name)
        return name

    def take_for(self, many: Sequence[Words]) -> list[str]:
        return [self.take(name) for name in _shortest(many)]


def of_attribute(name: str, node: Node) -> Words:
    return (*_words(node._op_type)[-1:], *(_words(name) or ["setting"]))
