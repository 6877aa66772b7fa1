"""Models that onnxruntime lacks an opset or a kernel for."""

import numpy as np
import onnx
import pytest

import graphedit as ge
from tests.support import floats, model
from tests.verify.outcomes import said, variants

NO_KERNEL = "(int16[N,4] x) => (int16[N,4] y) { a = Relu(x) y = Neg(a) }"


def test_a_missing_kernel_falls_back_and_says_so():
    right = variants(NO_KERNEL, ("Relu(x)", "Max(x, z)"), weights={"z": np.int16(0)})
    assert said(*right).startswith("warning: Compared in onnx.reference")
    assert said(*variants(NO_KERNEL, ("Relu", "Abs"))).startswith("error: Output 'y' differs")


@pytest.mark.needs(onnx="1.20")
def test_an_opset_that_is_too_new():
    newest = {"opset": onnx.defs.onnx_opset_version(), "ir": onnx.IR_VERSION}
    text = "(float[N,4] x) => (float[N,4] y) { m = MatMul(x, w) a = Relu(m) y = Neg(a) }"
    reference = model(text, w=floats(4, 4))
    outcome = said(model(text, **newest, w=floats(4, 4)), reference)
    assert not outcome or outcome.startswith("warning: Compared in onnx.reference")
    with pytest.raises(ge.VerificationError) as caught:
        ge.load(model(text.replace("Relu", "Abs"), **newest, w=floats(4, 4))).verify(reference)
    assert caught.value.first_divergence == "a"


def test_compare_notes_it_and_does_not_time_it():
    found = ge.load(model(NO_KERNEL)).compare(model(NO_KERNEL))
    assert found.equal and found.latency is None and "onnx.reference" in found.notes[0]


def test_an_invalid_model_does_not_fall_back():
    edited, reference = variants("(float[N] x) => (float[N] y) { y = Neg(x) }", ("Neg", "Nag"))
    with pytest.raises(ge.RunError, match="Nag"):
        ge.load(edited).verify(reference)
