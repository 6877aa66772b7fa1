"""Nodes of the element-wise operators, with settings and values that a lowering may get wrong."""

import numpy as np

from tests.targets.lowerings.support import Fixed

SPREAD = [-300, -88, -17, -9, -3, -2.5, -1.5, -1, -0.7, -0.5, -1e-3, -1e-6, 0]
SPREAD += [-value for value in SPREAD[-2::-1]] + [0.49999997, 6, 11]
SPECIAL = [np.inf, -np.inf, np.nan, 3e4, -3e4, 1, 0]
UNARY = """Abs Neg Sign Reciprocal Relu Floor Ceil Round Sqrt Exp Log Expm1 Log1p Sigmoid Tanh Erf
Softplus Softsign Mish HardSwish Sinh Cosh Asinh Acosh Atanh Sin Cos Tan Asin Acos Atan IsNaN
Identity BitwiseNot com.microsoft.Gelu""".split()
BINARY = "Add Sub Mul Div Equal Less Greater LessOrEqual GreaterOrEqual".split()
ALPHAS = [{}, {"alpha": 0.3}, {"alpha": 2.5}, {"alpha": -0.5}, {"alpha": 0.0}]
FORMS = [{}, {"approximate": "tanh"}]
SETTINGS = {
    **{name: [{}] for name in UNARY},
    **dict.fromkeys(["Elu", "LeakyRelu", "ThresholdedRelu", "Swish"], ALPHAS),
    "com.microsoft.QuickGelu": ALPHAS,
    "Celu": ALPHAS[:-1],
    "Gelu": FORMS,
    "Selu": [{}, {"alpha": 2.0, "gamma": -3.0}],
    "HardSigmoid": [{}, {"alpha": -0.5, "beta": 0.6}],
    "Shrink": [{}, {"lambd": 1.5, "bias": 0.25}, {"lambd": -1.0, "bias": 1.0}],
    "IsInf": [{"detect_positive": p, "detect_negative": n} for p in (1, 0) for n in (1, 0)],
}
FLAGS = np.array([True, False, True])


def numbers(dtype, is_special=False):
    if np.dtype(dtype).kind == "f":
        return np.array(SPECIAL if is_special else SPREAD, dtype)
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max, 1] if is_special else []
    return np.array(ends or [-100, -7, -2, -1, 0, 1, 2, 3, 7, 100]).astype(dtype)


def cases(operator, dtype, is_special=False):
    """Pairs of inputs and settings. The `special` values are infinities, NaN and a type's ends."""
    x = numbers(dtype, is_special)
    column, is_float = x.reshape(-1, 1), x.dtype.kind == "f"
    divisors = column if is_float else column[column[:, 0] > 0] * np.array([1, -1]).astype(dtype)
    divisors = divisors.reshape(-1, 1)
    if not is_float and is_special:
        divisors = divisors[np.abs(divisors[:, 0]) != 1]

    def fixed(value):
        return Fixed(np.array(value if is_float else np.nan_to_num(value, neginf=0)).astype(dtype))

    if operator in SETTINGS:
        return [([x], settings) for settings in SETTINGS[operator]]
    if operator in BINARY:
        pairs = [[x, divisors if operator == "Div" else column], [x, fixed(3)]]
        pairs += [[fixed([[2]]), divisors]]
        pairs += [[x, fixed(0)], [x, x[::-1].copy()], [x, fixed(-np.inf)]] * is_float
        return [(pair, {}) for pair in pairs + [[FLAGS, FLAGS[:, None]]] * (operator == "Equal")]
    if operator in ("Max", "Min", "Sum", "Mean"):
        lists = [[x, column], [x, fixed(0)], [fixed(2), x], [x, fixed([[0]])], [x, fixed(100)]]
        return [(inputs, {}) for inputs in [*lists, [x, column, fixed(1)]]]
    if operator == "Clip":
        bounds = [{"min": 0, "max": 6}, {"min": 1}, {"max": 2}, {"min": 3, "max": 1}]
        return [([x], each) for each in bounds] + [([x, np.array(1, dtype)], {})]
    if operator == "Pow":
        single = [fixed(e) for e in (2, 3, 0, [[2]])]
        more = [*map(fixed, (-2, 0.5, -1.5, 0.25, 0.3, [[1], [2], [-3], [0]])), Fixed(3)]
        more += [np.array([[-3], [-0.5], [0], [1], [2], [2.5]], dtype)] if is_float else []
        base = [([fixed(1.5), x], {})] * is_float
        return [([x, exponent], {}) for exponent in single + more * is_float] + base
    if operator == "Mod":
        wholes = np.array([[-4], [-0.75], [2], [8]], dtype) if is_float else divisors
        return [([x, b], {"fmod": fmod}) for b in (wholes, fixed(3)) for fmod in (1, 0)]
    if operator == "PRelu":
        return [([x, slope], {}) for slope in (fixed([3]), numbers(dtype)[: len(x)])]
    if operator == "Where":
        flags, flag = FLAGS.reshape(3, 1, 1), FLAGS[:, None]
        sides = [[x, column], [x, fixed(0)], [fixed(0), x], [fixed(1), fixed(100)]]
        sides += [[x, fixed(np.zeros((2, 1)))]]
        sides += [[x, fixed(np.finfo(dtype).min)], [fixed(0), fixed(-np.inf)]] if is_float else []
        return [([flags, *pair], {}) for pair in [*sides, [FLAGS, flag]]]
    others = {
        **{name: [([FLAGS, FLAGS[:, None]], {})] for name in ("And", "Or", "Xor")},
        "Not": [([FLAGS], {})],
        "CastLike": [([x, np.zeros(1, np.float64)], {})],
        "SwiGLU": [([x, x[::-1].copy()], settings) for settings in ALPHAS],
        "GeGLU": [([x, x[::-1].copy()], settings) for settings in FORMS],
        "com.microsoft.BiasGelu": [([np.stack([x, -x]), x / 2], {})],
        "com.microsoft.FastGelu": [([np.stack([x, -x]), *bias], {}) for bias in ([], [x / 2])],
    }
    return others[operator]
