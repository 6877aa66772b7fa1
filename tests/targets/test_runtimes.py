"""Fitted models on Qualcomm's compiler and simulator, tract and OpenCV."""

from contextlib import ExitStack

import numpy as np
import pytest

import graphedit as ge
from tests import zoo
from tests.support import CALL_IN_IF, floats, model, run, sampled
from tests.targets.lowerings.support import Fixed, one_node
from zoo.fitting import trials
from zoo.inputs import varied_feeds
from zoo.judges import cases, sweep
from zoo.judges.judge import MODULES, Judge, is_installed

pytestmark = pytest.mark.full
EXPORTS = ["resnet", "dinov2", "distilbert", "e5", "whisper", "smollm"]
TOLERANCES = {"qnn": 0.05, "tract": 1e-3, "opencv": 1e-3}


@pytest.fixture(scope="module")
def judge_of():
    with ExitStack() as stack:
        judges = {runtime: stack.enter_context(Judge(runtime)) for runtime in MODULES}

        def judge(runtime):
            if not is_installed(runtime):
                pytest.skip(f"{MODULES[runtime]} of the judges extra is not installed")
            return judges[runtime]

        yield judge


def assert_taken(judge, g, feeds, expected):
    assert not g.audit(judge.runtime)
    fault, error = trials.judged(judge, g, feeds, expected)
    assert not fault
    assert expected is None or error < TOLERANCES[judge.runtime]


def assert_faulty_until_fitted(judge, proto, feeds):
    g, expected = ge.load(proto), run(proto, feeds)
    fault, error = trials.judged(judge, g, feeds, expected)
    assert g.audit(judge.runtime) and (fault or error > TOLERANCES[judge.runtime])
    assert_taken(judge, g.fit(judge.runtime), feeds, expected)


@pytest.mark.parametrize("name", EXPORTS)
@pytest.mark.parametrize("runtime", MODULES)
def test_each_export_runs_once_it_is_fitted(judge_of, runtime, name):
    feeds = trials.fixed_feeds(name, full=False)
    is_slow = (runtime, name) == ("qnn", "whisper")
    expected = None if is_slow else run(zoo.path(name), feeds)
    assert_taken(judge_of(runtime), trials.fitted(zoo.path(name), runtime, feeds), feeds, expected)


@pytest.mark.parametrize("runtime", MODULES)
def test_silero_runs_with_its_rate_pinned(judge_of, real, runtime):
    path, feeds = real("silero"), trials.fixed_feeds("silero", full=True)
    assert_taken(judge_of(runtime), trials.fitted(path, runtime, feeds), feeds, run(path, feeds))


@pytest.mark.parametrize("name", ["distilbert", "e5", "smollm"])
def test_opencv_needs_no_fixed_sizes(judge_of, name):
    g = ge.load(zoo.path(name)).fit("opencv", verify=False)
    for feeds in varied_feeds(name, full=False)[1::2]:
        assert_taken(judge_of("opencv"), g, feeds, run(zoo.path(name), feeds))


@pytest.mark.parametrize("name", ["distilbert", "e5", "whisper"])
def test_the_dynamo_exports_reach_opset_11(name):
    fault, error = trials.at_opset_11(zoo.path(name), varied_feeds(name, full=False))
    assert not fault and error < 1e-4


IMAGE, FLAGS = floats(1, 2, 5, 6), floats(6) > 0
WEIGHTS = [Fixed(floats(1, 8, 3) / 2), Fixed(floats(1, 8, 2) / 2)]
# A runtime, and a node that it refuses or gets wrong as it is.
FAULTS = [
    ("qnn", "Gemm", [floats(2, 3), Fixed(floats(3, 4))], {"alpha": 2.0}),
    ("qnn", "CumSum", [floats(2, 5), 1], {"reverse": 1}),
    ("qnn", "Pad", [floats(4, 7)], {"pads": [1, 0, 1, 1], "mode": "edge"}),
    ("qnn", "TopK", [floats(4, 3)], {"k": [2], "axis": -2, "outputs": 2}),
    ("qnn", "Einsum", [floats(1, 3, 2), floats(1, 2, 3, 4)], {"equation": "bnc,bchw->bnhw"}),
    ("qnn", "Resize", [IMAGE, None, [1, 1, 1, 0.7]], {"mode": "linear"}),
    ("qnn", "Resize", [IMAGE, None, None, [1, 2, 7, 4]], {"nearest_mode": "floor"}),
    ("qnn", "Cast", [np.arange(0, 240, 10, dtype=np.uint8)], {"to": np.float32}),
    ("qnn", "Floor", [floats(1, 2, 3, 4, 4)], {}),
    ("tract", "Celu", [floats(9)], {"alpha": 0.3}),
    ("tract", "Equal", [FLAGS, FLAGS[::-1].copy()], {}),
    ("tract", "GlobalLpPool", [IMAGE], {}),
    ("tract", "Mod", [floats(3), floats(4, 3)], {"fmod": 1}),
    ("tract", "Pad", [IMAGE], {"pads": [0, 0, -1, 0, 0, 0, 1, 1]}),
    ("tract", "Slice", [floats(2, 3)], {"starts": [1 - 2**63], "ends": [2], "axes": [1]}),
    ("tract", "Squeeze", [floats(1, 1, 1, 2)], {"axes": [1, 2, 0]}),
    ("tract", "LSTM", [floats(4, 1, 3), *WEIGHTS], {"hidden_size": 2, "clip": 0.1}),
    ("tract", "LSTM", [floats(4, 3, 3), *WEIGHTS], {"hidden_size": 2, "outputs": 3}),
    ("tract", "Resize", [IMAGE, [1, 1, 2, 2.5]], {"opset": 10}),
    ("opencv", "GatherElements", [IMAGE, np.zeros((1, 1, 2, 2), np.int64)], {"axis": 1}),
    ("opencv", "GatherND", [floats(5), Fixed([[-1], [2]])], {}),
    ("opencv", "Max", [floats(1), floats(1, seed=1), floats(7)], {}),
    ("opencv", "Resize", [IMAGE, None, [1.0, 1, 2, 2]], {}),
    ("opencv", "Resize", [IMAGE, None, [1.0, 2, 2, 1]], {"mode": "linear"}),
    ("opencv", "ScatterElements", [floats(2, 3), Fixed([[2], [0]]), floats(2, 1)], {"axis": -1}),
    ("opencv", "Split", [floats(11, 15)], {"num_outputs": 4, "outputs": 4}),
    ("opencv", "Trilu", [floats(5, 2), 1], {}),
]


@pytest.mark.parametrize(
    ("runtime", "operator", "inputs", "settings"), FAULTS, ids=[f"{r}-{o}" for r, o, *_ in FAULTS]
)
def test_a_limit_stands_for_a_real_fault_and_fit_mends_it(
    judge_of, runtime, operator, inputs, settings
):
    assert_faulty_until_fitted(judge_of(runtime), *one_node(operator, *inputs, **settings))


NORM = """p = Pow(x, two) m = ReduceMean(p, last) v = Add(m, small) s = Sqrt(v) r = {}
    n = Mul(x, r) y = Mul(scale, n)""".format
# A runtime, and nodes that it refuses only together.
FAULTY_TOGETHER = {
    "a Llama's RMSNorm": ("qnn", NORM("Reciprocal(s)")),
    "the same with a Div": ("qnn", NORM("Div(one, s)")),
    "nothing left over by a rotation": (
        "qnn",
        "e = Slice(x, eight, far, last) t = Tanh(x) y = Concat<axis = 2>(t, e)",
    ),
    "positions counted from a mask": (
        "tract",
        "b = Greater(x, small) i = Cast<to = 7>(b) c = CumSum(i, axis) y = Cast<to = 1>(c)",
    ),
    "a GELU whose gate is halved": (
        "opencv",
        "d = Div(x, root) e = Erf(d) a = Add(e, one) h = Mul(a, half) y = Mul(x, h)",
    ),
    "a GELU that gates another tensor": (
        "opencv",
        """d = Div(x, root) e = Erf(d) a = Add(e, one) h = Mul(x, half) g = Mul(h, a)
        r = Relu(x) y = Mul(g, r)""",
    ),
    "the same by Tanh": (
        "opencv",
        """s = Mul(x, x) c = Mul(s, x) m = Mul(c, cubic) i = Add(x, m) d = Mul(i, slope) e = Tanh(d)
        a = Add(e, one) h = Mul(x, half) g = Mul(h, a) r = Relu(x) y = Mul(g, r)""",
    ),
    "an InstanceNorm of audio": ("opencv", "c = Conv(x, w) y = InstanceNormalization(c, k, k)"),
    "a GroupNorm of audio": (
        "opencv",
        "c = Conv(x, w) y = GroupNormalization<num_groups = 2>(c, k, k)",
    ),
}


@pytest.mark.parametrize("name", FAULTY_TOGETHER)
def test_a_limit_stands_for_a_fault_that_takes_several_nodes(judge_of, name):
    runtime, body = FAULTY_TOGETHER[name]
    text = f"""(float[1,4,8] x) => (float[1,4,8] y) <float one = {{1}}, float two = {{2}},
        float small = {{1e-5}}, int64 axis = {{2}}, int64[1] last = {{-1}}, int64[1] eight = {{8}},
        int64[1] far = {{99}}, float half = {{0.5}}, float root = {{1.41421356}},
        float cubic = {{0.044715}}, float slope = {{0.79788456}}> {{ {body} }}"""
    proto = model(text, 21, 10, scale=floats(8), w=floats(4, 4, 1), k=floats(4))
    assert_faulty_until_fitted(judge_of(runtime), proto, {"x": floats(1, 4, 8)})


@pytest.mark.parametrize("form", ["none", "tanh"])
def test_opencv_runs_a_gelu_that_was_spelled_out(judge_of, form):
    proto = model(f'(float[6] x) => (float[6] y) {{ y = Gelu<approximate = "{form}">(x) }}', 20, 9)
    feeds = {"x": floats(6)}
    assert_taken(judge_of("opencv"), ge.load(proto).convert_opset(17), feeds, run(proto, feeds))


@pytest.mark.parametrize("runtime", ["tract", "opencv"])
def test_local_functions_are_inlined_where_a_runtime_lacks_them(judge_of, runtime):
    proto = model(CALL_IN_IF, imports='"my": 1')
    feeds = sampled(proto, 3)
    g, expected = ge.load(proto).fix_dims(N=3), run(proto, feeds)
    assert trials.judged(judge_of(runtime), g, feeds, expected).fault
    assert_taken(judge_of(runtime), g.fit(runtime), feeds, expected)


@pytest.mark.parametrize("runtime", ["tract", "opencv"])
def test_drawn_nodes_are_taken_or_mended(judge_of, runtime):
    operators = "Add Conv Gather GatherND Gemm Pad ReduceMean Softmax Squeeze Trilu Where".split()
    drawn = [case for operator in operators for case in cases.drawn(operator, 4)]
    words = [sweep.outcome(judge_of(runtime), case) for case in drawn]
    assert [each for each in words if each[0] == "faulty"] == []
    assert words.count(("taken", "")) > 20 and words.count(("mended", "")) > 3


def test_a_judge_outlives_its_runtime(judge_of):
    """tract aborts its process on this Squeeze."""
    crashing, feeds = one_node("Squeeze", floats(1, 1), axes=[-1, 0])
    outcome = trials.judged(judge_of("tract"), ge.load(crashing), feeds, run(crashing, feeds))
    assert outcome.fault == "Refused: Crashed"
    sound, feeds = one_node("Relu", floats(3))
    assert_taken(judge_of("tract"), ge.load(sound), feeds, run(sound, feeds))
