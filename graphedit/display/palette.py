"""The colours of pictures. Fills are pale under dark text, so any page suits them."""

from __future__ import annotations

from typing import NamedTuple


class Paint(NamedTuple):
    fill: str
    line: str


INK, FAINT_INK = "#1f2328", "#4d555e"
# For what lies on the page itself: as far from white as from a dark theme's black.
ON_PAGE = "#78818c"
OTHER = Paint("#f1f2f4", "#8c959f")
PORT = Paint("#ffffff", "#6e7781")
FOLDED = Paint("#e4e9f2", "#66758f")
MARKS = {
    "added": Paint("#d3f5dc", "#2a9147"),
    "removed": Paint("#ffdfdc", "#e0453c"),
    "changed": Paint("#fff1c2", "#bf8700"),
}

_LINEAR = Paint("#cfe2ff", "#4c8bd9")
_ACTIVATION = Paint("#ffdcc4", "#dd7f3b")
_POOLING = Paint("#c9efe9", "#35a08f")
_ARITHMETIC = Paint("#fbf0c0", "#b99d22")
_LAYOUT = Paint("#e6dcfa", "#9274d1")
_CONTROL = Paint("#fbd5e8", "#cf5f9b")
_QUANTIZING = Paint("#dcedc2", "#76a034")
_OPERATORS = {
    _LINEAR: "Attention Conv ConvInteger ConvTranspose DeformConv Einsum GRU Gemm LSTM MatMul "
    "MatMulInteger QLinearConv QLinearMatMul RNN",
    _ACTIVATION: "Celu Clip Elu Erf Gelu HardSigmoid HardSwish Hardmax LeakyRelu LogSoftmax Mish "
    "PRelu Relu Selu Sigmoid Softmax Softplus Softsign Swish Tanh ThresholdedRelu",
    _POOLING: "ArgMax ArgMin CumSum LRN TopK",
    _ARITHMETIC: "Abs Add And Ceil Cos Div Equal Exp Floor Greater GreaterOrEqual Less LessOrEqual "
    "Log Max Mean Min Mod Mul Neg Not Or Pow Reciprocal Round Sign Sin Sqrt Sub Sum Tan Where Xor",
    _LAYOUT: "Compress Concat ConstantOfShape DepthToSpace Expand Flatten NonZero Pad Range "
    "Reshape Resize Shape Size Slice SpaceToDepth Split Squeeze Tile Transpose Unsqueeze Upsample",
    _CONTROL: "If Loop Scan SequenceMap",
    _QUANTIZING: "Cast CastLike DequantizeLinear DynamicQuantizeLinear QuantizeLinear",
}
_BY_NAME = {name: paint for paint, names in _OPERATORS.items() for name in names.split()}
_FAMILIES = {
    "Normalization": _POOLING,
    "Pool": _POOLING,
    "Reduce": _POOLING,
    "Gather": _LAYOUT,
    "Scatter": _LAYOUT,
    "Bit": _ARITHMETIC,
}


def paint_of(op_type: str) -> Paint:
    family = (paint for part, paint in _FAMILIES.items() if part in op_type)
    return _BY_NAME.get(op_type) or next(family, OTHER)
