"""The activations that a recurrent node names in its attributes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import setting

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_USUAL = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
# The defaults of alpha and beta, as far as each takes them. None where runtimes differ.
_DEFAULTS: dict[str, tuple[float | None, ...]] = {
    **dict.fromkeys(["Relu", "Tanh", "Sigmoid", "Softsign", "Softplus"], ()),
    "Affine": (None, None),
    "ScaledTanh": (None, None),
    "ThresholdedRelu": (None,),
    "LeakyRelu": (0.01,),
    "Elu": (1.0,),
    "HardSigmoid": (0.2, 0.5),
}
_BY_LOWER_CASE = {name.lower(): name for name in _DEFAULTS}
_NUMBERS = ("activation_alpha", "activation_beta")
# All that one may build.
ACTIVATIONS = " ".join(f"{name}?" for name in _DEFAULTS if name not in ("Affine", "ScaledTanh"))


class Activation(NamedTuple):
    name: str
    numbers: tuple[float, ...]

    def __call__(self, op: Builder, x: Tensor) -> Any:
        if self.name == "Affine":
            return op.Add(op.Mul(x, self.numbers[0]), self.numbers[1])
        if self.name == "ScaledTanh":
            return op.Mul(op.Tanh(op.Mul(x, self.numbers[1])), self.numbers[0])
        return op(self.name, x, attrs=dict(zip(("alpha", "beta"), self.numbers, strict=False)))


def read(node: Node, directions: int) -> list[list[Activation]]:
    """Those of each direction. An alpha or a beta goes to the next that takes one."""
    usual = _USUAL[node.op_type]
    names = node.attrs.get("activations") or usual * directions
    if node.op_type == "RNN":  # Its default names two, whatever the direction.
        names = names[:directions]
    require(len(names) == len(usual) * directions, "it has the wrong number of activations")
    stated = [setting(node, name) or [] for name in _NUMBERS]
    unread, found = [iter(numbers) for numbers in stated], []
    for index, given in enumerate(names):
        name = _BY_LOWER_CASE.get(given.lower(), "")
        require(name, f"{given!r:.40} is no activation")
        numbers = [
            next(rest, default) for rest, default in zip(unread, _DEFAULTS[name], strict=False)
        ]
        is_agreed = None not in numbers
        if node.op_type == "RNN":  # There, onnxruntime takes one for each direction, or else 0.
            theirs = [(each[index:] or [0])[0] for each in stated[: len(numbers)]]
            is_agreed = numbers == theirs
        require(is_agreed, f"runtimes differ on the alpha or beta of its {name}, so state them")
        found.append(Activation(name, tuple(n for n in numbers if n is not None)))
    return [found[start : start + len(usual)] for start in range(0, len(found), len(usual))]


def as_attributes(node: Node, activations: list[Activation]) -> dict[str, Any]:
    """For a node of one direction."""
    names = [each.name for each in activations]
    numbers = {
        name: [n for each in activations for n in each.numbers[index : index + 1]] or None
        for index, name in enumerate(_NUMBERS)
    }
    return {"activations": None if names == _USUAL[node.op_type] else names, **numbers}
