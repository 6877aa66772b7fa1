import numpy as np
import pytest

import graphedit as ge
from tests import zoo
from tests.passes.precision.support import error, notes, valid
from tests.passes.precision.test_float16 import MASKED, masks, norm
from tests.support import floats, graph, model, refused, run

HALF = ge.Target("half", dtypes=["float16", "int32", "bool"])
FUSED = "(float[N,16] x) => (float[N,16] y) { a = Mul(x, k) y = LayerNormalization(a, s) }"
LENGTHS = """(float[N,16] x) => (float[N,16] y) {
    a = Mul(x, k) b = Mul(a, a) c = MatMul(b, w) d = Abs(c) r = ReduceL2<axes = [1]>(d)
    i = Reciprocal(r) y = Mul(i, c) }"""


@pytest.mark.parametrize(
    "proto",
    [
        *map(norm, (1, 300, 1e5, 1e-5)),
        *(model(FUSED, k=np.float32(k), s=floats(16)) for k in (1e3, 1e6)),
        model(LENGTHS, k=np.float32(500), w=floats(16, 16)),
    ],
    ids=range(7),
)
def test_without_float32_what_does_not_fit_is_rescaled(proto):
    g = ge.load(proto)
    assert {violation.mendable for violation in g.audit(HALF)} == {"yes"}
    g.fit(HALF, {"x": floats(5, 16)})
    assert not g.audit(HALF) and not g.find("Cast") and "off by" in notes(g)
    assert error(g, proto, {"x": floats(3, 16)}) < 5e-3


def test_masks_are_clamped_and_not_rescaled():
    g = graph(MASKED).fit(HALF, masks())
    assert len(g.nodes) == 6 and error(g, model(MASKED), masks()) < 2e-3


@pytest.mark.parametrize("last", ["Identity", "Sin"])
def test_what_cannot_be_rescaled_is_refused(last):
    g = graph(f"(float[4] x) => (float[4] y) <float k = {{1e6}}> {{ a = Mul(x, k) y = {last}(a) }}")
    with refused(g, "reaches .* cannot be rescaled", ge.FitError):
        g.fit(HALF)
    assert g.fit(HALF, partial=True).inputs[0].dtype == np.float32


def test_a_large_error_is_refused():
    text = "(float[9] x) => (float[9] y) <float k = {5000}> { a = Add(x, k) y = Sub(a, k) }"
    g = graph(text)
    with refused(g, "In float16, output 'y' is off", ge.VerificationError):
        g.fit(HALF)
    assert not g.fit(HALF, verify=False).audit(HALF)


@pytest.mark.parametrize("name", ["double", "float16"])
def test_other_floats_become_float32_and_are_lowered(name):
    chip = ge.Target("chip", ops="Abs Add Div", dtypes=["float32"])
    g, x = graph(f"({name}[N] x) => ({name}[N] y) {{ y = Softsign(x) }}").fit(chip), floats(5)
    np.testing.assert_allclose(run(valid(g), {"x": x})[0], x / (1 + abs(x)), 1e-6)


def test_an_export_fits_a_chip_that_convolves_in_float16():
    chip = ge.targets.conv_npu.replace(dtypes=HALF.dtypes)
    g, feeds = ge.load(zoo.path("distilbert")), zoo.feeds("distilbert")
    original = g.copy()
    assert not g.fit(chip, feeds).audit(chip)
    assert error(g, original, feeds) < 0.01


def test_an_integer_that_does_not_fit_blocks():
    g = graph("(int64[3] x) => (int64[3] y) { y = Add(x, k) }", k=np.array(2**40))
    with refused(g, "does not fit int32", ge.FitError):
        g.fit(HALF)
