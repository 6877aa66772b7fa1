"""The layers that onnxruntime's optimizer joins with the activation after them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.operands import optional_input
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node

# Each with the names of the numbers that it takes.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}
_ANY_ONE = " ".join(f"{name}?" for name in _ACTIVATIONS)


def _plain_layer(op: Builder, node: Node, operator: str) -> Any:
    attrs = {k: v for k, v in node.attrs.items() if not k.startswith("activation")}
    return op(operator, *node.inputs[:3], attrs=attrs)


def _activation(node: Node) -> tuple[str, tuple[str, ...]]:
    name = node.attrs.get("activation", "Identity")
    require(name in (*_ACTIVATIONS, "Identity"), f"its activation {name!r:.40} is not known")
    return name, _ACTIVATIONS.get(name, ())


@lowering("com.microsoft.FusedConv", makes=f"Conv Add? {_ANY_ONE}")
def fused_conv_in_steps(op: Builder, node: Node) -> Any:
    """`activation(Conv(X, W, B) + Z)`"""
    (name, settings), numbers = _activation(node), node.attrs.get("activation_params", [])
    require(len(numbers) == len(settings), f"its {name} takes {len(settings)} numbers")
    result = _plain_layer(op, node, "Conv")
    if (addend := optional_input(node, 3)) is not None:
        result = op.Add(result, addend)
    return op(name, result, attrs=dict(zip(settings, numbers, strict=True)))


@lowering("com.microsoft.FusedGemm", makes=f"Gemm {_ANY_ONE}")
def fused_gemm_in_steps(op: Builder, node: Node) -> Any:
    """`activation(Gemm(A, B, C))`"""
    name, settings = _activation(node)
    numbers = {setting: node.attrs.get(f"activation_{setting}") for setting in settings}
    return op(name, _plain_layer(op, node, "Gemm"), attrs=numbers)
