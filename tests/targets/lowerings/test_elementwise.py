"""Each element-wise lowering on its own, on all the cases that it does not decline."""

import numpy as np
import onnx
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as runtime

import graphedit as ge
from graphedit.rewrite.rules import DeclinedError
from graphedit.targets import lowerings
from tests.support import run
from tests.targets.lowerings.drawing import EFFORT
from tests.targets.lowerings.elementwise_cases import FLAGS, cases
from tests.targets.lowerings.support import assert_equal_outputs, lowered, one_node, reference_run

NEWEST = onnx.defs.onnx_opset_version()
# Those that need a second node, or values of their own, are in `test_elementwise_routes.py`.
ELSEWHERE = {
    "where_by_sign",
    "div_by_reciprocal",
    "elementwise_at_a_lower_rank",
    "cast_through_int32",
}
# At an infinity these differ as C's functions do among themselves, or give the largest float.
LOOSE_AT_INFINITY = {"bound_as_clip", "clip_as_extremes", "relu_as_clip", "leaky_relu_as_relus"}
LOOSE_AT_INFINITY |= {"pow_by_roots", "pow_by_exp", "sqrt_as_power"}
KINDS = [("float32", False), ("float32", True), ("float16", False), ("int32", False)]
KINDS += [("int8", True)] + [("float64", False), ("uint32", True)] * (EFFORT > 1)
if NEWEST < 24:  # Older judges are themselves wrong at infinities, and overflow in float16.
    KINDS = [kind for kind in KINDS if kind not in (("float32", True), ("float16", False))]


def _opset(operator):
    """21 where that has the operator with all its settings. None if this onnx lacks it."""
    first = {"Swish": 24, "SwiGLU": 28, "GeGLU": 29, "Log1p": 29, "Expm1": 29}.get(operator, 21)
    return first if first <= NEWEST else None


PAIRS = [
    pytest.param(operator, lowering, id=f"{operator}-{lowering.name}")
    for operator, found in lowerings.by_operator().items()
    for lowering in found
    if ".elementwise." in lowering.build.__module__ and lowering.name not in ELSEWHERE
    if _opset(operator) and (NEWEST >= 28 or lowering.name != "mod_by_fmod")
]


def _judged_cases(operator, dtype, is_special):
    """Those that the operator takes, and that its judge can run."""
    for inputs, settings in cases(operator, dtype, is_special):
        is_floored = operator == "Mod" and dtype.startswith("float") and not settings["fmod"]
        opset = 28 if is_floored else _opset(operator)
        if opset > NEWEST or ("." in operator and dtype != "float32"):
            continue
        has_no_kernel = opset > 28 or (operator == "Where" and inputs[1] is FLAGS)
        judge = reference_run if dtype == "float16" or has_no_kernel else run
        try:
            model, feeds = one_node(operator, *inputs, opset=opset, free=[0], **settings)
            onnx.checker.check_model(model, full_check=True)
            yield model, feeds, judge, judge(model, feeds)
        except (ge.GraphEditError, onnx.shape_inference.InferenceError, runtime.NotImplemented):
            continue


@pytest.mark.parametrize(("operator", "lowering"), PAIRS)
def test_it_computes_the_same(operator, lowering):
    taken = 0
    for dtype, is_special in KINDS:
        is_bound = lowering.holds or lowering.error or lowering.name in LOOSE_AT_INFINITY
        if is_special and is_bound:
            continue
        tolerance = float(lowering.error.split()[2]) if lowering.error else 2e-5
        for model, feeds, judge, expected in _judged_cases(operator, dtype, is_special):
            try:
                g = lowered(lowering, model)
            except DeclinedError:
                continue
            onnx.checker.check_model(g.to_model(), full_check=True)
            assert_equal_outputs(judge(g, feeds), expected, tolerance + 1e-2 * (dtype == "float16"))
            taken += 1
    assert taken


@pytest.mark.parametrize(
    ("operator", "exact"),
    [("Sinh", np.sinh), ("Asinh", np.arcsinh), ("Atanh", np.arctanh)],
)
def test_a_small_result_keeps_its_digits(operator, exact):
    x = np.array([1e-12, -1e-8, 3e-5, -0.01], np.float32)
    model, feeds = one_node(operator, x)
    np.testing.assert_allclose(run(ge.load(model).lower(operator), feeds)[0], exact(x), 1e-5)


@pytest.mark.parametrize("gone", [["Softplus"], ["Softplus", "Log"]])
def test_softplus_keeps_its_digits_at_both_ends(gone):
    x = np.array([-60, -20, -9, 0, 20, 1e30], np.float32)
    model, feeds = one_node("Softplus", x)
    np.testing.assert_allclose(run(ge.load(model).lower(gone), feeds)[0], np.logaddexp(x, 0), 1e-5)


@pytest.mark.parametrize(
    ("operator", "value"),
    [("Cosh", 11.7), ("Sinh", -11.7), ("Asinh", 6e4), ("Mish", 6e4), ("Gelu", 6e4), ("Elu", 6e4)],
)
def test_float16_overflows_no_sooner(operator, value):
    x = np.array([value], np.float16)
    model, feeds = one_node(operator, x, opset=21)
    (expected,) = run(*one_node(operator, x.astype(np.float32), opset=21))
    np.testing.assert_allclose(
        reference_run(ge.load(model).lower(operator), feeds)[0], expected, 5e-3
    )


def _wide(most):
    return np.concatenate([np.linspace(-8, 8, 4001), np.linspace(-most, most, 4001)])


@pytest.mark.parametrize(("operator", "lowering"), [p for p in PAIRS if p.values[1].error])
def test_an_approximation_is_about_as_far_off_as_it_states(operator, lowering):
    model, feeds = one_node(operator, _wide(1e5).astype(np.float32), opset=21)
    error = np.abs(run(lowered(lowering, model), feeds)[0] - run(model, feeds)[0]).max()
    assert 0.2 < error / float(lowering.error.split()[2]) <= 1
