import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest

import graphedit as ge
from tests.support import LOOP, NESTED, assert_same, data, floats, graph, ops, run, sampled
from zoo import inputs

CHIP = ge.Target("chip").without("Erf")
TINY = Path(__file__).parents[1] / "zoo" / "models"


def parted(g, target=CHIP, feeds=None, *, check=True):
    """The stages, once they are known to fit, to be valid, and to give the model's outputs."""
    before = data(g), len(g.history)
    stages = g.partition(target)
    assert (data(g), len(g.history)) == before
    assert all(a != b for a, b in itertools.pairwise(stages.on_target))
    feeds = feeds or sampled(g.to_model(), 3)
    values = dict(feeds)
    for stage, is_on_target in zip(stages, stages.on_target, strict=True):
        assert not (is_on_target and stage.audit(target))
        if check:
            stage.check()
        values |= zip(stage.outputs.names, run(stage, values), strict=True)
    results = stages.run(feeds)
    assert list(results) == g.outputs.names
    for name, expected in zip(g.outputs.names, run(g, feeds), strict=True):
        np.testing.assert_allclose(values[name], expected, 1e-5, 1e-5)
        np.testing.assert_allclose(results[name], expected, 1e-5, 1e-5)
    return stages


def made(stages):
    return [" ".join(sorted(node.output.name for node in stage.nodes)) for stage in stages]


def unary(body, outputs="y", size="2,4", **options):
    ends = ", ".join(f"float[{size}] {name}" for name in outputs.split())
    return graph(f"(float[{size}] x) => ({ends}) {{ {body} }}", **options)


def test_a_model_that_fits_or_does_not_at_all_is_one_stage():
    assert parted(unary("y = Identity(x)")).on_target == [True]
    assert parted(unary("y = Erf(x)")).on_target == [False]


def test_branches_share_stages_whatever_the_stored_order():
    branch = "a{0} = Sin(x) e{0} = Erf(a{0}) c{0} = Cos(e{0})"
    g = unary(" ".join(map(branch.format, range(3))) + " y = Sum(c0, c1, c2)")
    assert made(parted(g)) == ["a0 a1 a2", "e0 e1 e2", "c0 c1 c2 y"]


def test_it_starts_on_the_side_that_needs_fewer():
    stages = parted(unary("a = Sin(x) e = Erf(x) y = Add(a, e)"))
    assert (made(stages), stages.on_target) == (["e", "a y"], [False, True])


@pytest.mark.parametrize("seed", range(12))
def test_no_order_has_fewer_stages(seed):
    random, names, lines = np.random.default_rng(seed), ["x"], []
    # For each tensor: the most changes of side on a path to it, by the side that the path starts on.
    turns = {"x": None}
    for index in range(12):
        name, is_ours = f"t{index}", random.random() < 0.6
        reads = list(random.choice(names[-4:], 1 + is_ours))
        lines.append(f"{name} = {'MatMul' if is_ours else 'Erf'}({', '.join(reads)})")
        ready = np.max([turns[read] or (0, 0) for read in reads], axis=0)
        turns[name] = tuple(n + ((n + start) % 2 != is_ours) for start, n in enumerate(ready))
        names.append(name)
    g = unary(" ".join(lines), " ".join(names[1:]), "2,2")
    fewest = np.max([turns[name] for name in names[1:]], axis=0).min() + 1
    stages = parted(g, feeds={"x": floats(2, 2) / 2})
    assert len(stages) == fewest and sum(len(stage.nodes) for stage in stages) == 12


def test_slight_work_is_not_worth_a_switch():
    body = "a = MatMul(x, w) e = Erf(a) r = Relu(e) f = Erf(r) y = MatMul(f, w)"
    stages = parted(unary(body, size="2,256", w=floats(256, 256) / 16))
    assert made(stages) == ["a", "e f r", "y"] and "Too little work" in str(stages)
    assert len(parted(unary("a = Sin(x) e = Erf(a) r = Relu(e) f = Erf(r) y = Sin(f)"))) == 5


def test_a_side_input_does_not_cost_a_stage():
    body = "a = MatMul(x, w) t = Transpose(x) e = Erf(t) y = Add(a, e)"
    assert made(parted(unary(body, size="4,4", w=floats(4, 4)))) == ["e t", "a y"]


def test_constants_and_free_nodes_go_with_their_readers():
    body = "v = Neg(w) m = Cos(x) a = MatMul(x, v) e = Erf(a) b = MatMul(e, v) y = Add(b, m)"
    stages = parted(unary(body, w=floats(4, 4)))
    assert made(stages) == ["a v", "e", "b m v y"]
    assert [stage.initializers.names for stage in stages] == [["w"], [], ["w"]]


def test_a_refused_node_on_constants_runs_on_the_cpu():
    stages = parted(unary("v = Erf(w) y = MatMul(x, v)", w=floats(4, 4)))
    assert (made(stages), stages.on_target) == (["v", "y"], [False, True])


def test_outputs_of_every_kind():
    text = """(float[2] x, float[2] idle) => (float[2] y, float[2] x, float[2] k, float[2] a) {
        k = Constant<value_floats = [1.0, 2.0]>() a = Sin(x) dead = Erf(x) e = Erf(a) y = Sin(e) }"""
    g = graph(text)
    stages = parted(g)
    assert stages.on_target == [True, False, True]
    whole = stages.merge()
    assert (whole.inputs.names, whole.outputs.names) == (g.inputs.names, g.outputs.names)


@pytest.mark.parametrize(("text", "lacking"), [(LOOP, "Sub"), (NESTED, "Abs")])
def test_a_node_with_bodies_stays_whole(text, lacking):
    stages = parted(graph(text), CHIP.without(lacking))
    assert stages.on_target == [True, False] and ops(stages[1])[lacking] == 1


def test_a_call_goes_where_its_function_can_run():
    g = unary("a = Sin(x) e = Erf(a) n = Neg(e) c = Cos(n) y = Tanh(c)")
    g.find(["Erf", "Neg"]).to_function("Rough")
    g.find(["Cos", "Tanh"]).to_function("Smooth")
    stages = parted(g)
    assert stages.on_target == [True, False, True]
    assert [len(stage.functions) for stage in stages] == [0, 1, 1]


def test_sizes_that_depend_on_the_data_stay_on_the_cpu():
    text = """(float[2,4] x) => (float[2,4] y) {
        r = Relu(x) i = NonZero(r) f = Cast<to = 1>(i) s = Sin(f)
        t = ReduceSum<keepdims = 0>(s) y = Mul(x, t) }"""
    assert made(parted(graph(text), CHIP.replace(static=True))) == ["r", "f i s t", "y"]
    assert parted(graph(text)).on_target == [True]


def test_free_sizes_leave_a_static_target_nothing():
    stages = parted(unary("y = Sin(x)", size="N,4"), CHIP.replace(static=True))
    assert stages.on_target == [False] and "not fixed" in str(stages)


def test_a_reshape_does_not_take_its_sizes_from_another_stage():
    body = "a = Sin(x) s = Shape(a) t = Transpose(a) r = Reshape(t, s) y = Cos(r)"
    stages = parted(unary(body), CHIP.without("Shape").replace(static=True))
    assert made(stages) == ["a t", "r s", "y"]


def test_ranks_and_types_of_what_crosses():
    text = """(float[2,4] x) => (float[2,4] y) <int64[1] axes = {0}> {
        a = Sin(x) u = Unsqueeze(a, axes) c = Cos(u) q = Squeeze(c, axes) b = Sin(q)
        d = Cast<to = 11>(b) n = Neg(d) f = Cast<to = 1>(n) y = Sin(f) }"""
    stages = parted(graph(text), CHIP.replace(max_rank=2, dtypes=["float32"]))
    assert made(stages) == ["a", "c q u", "b", "d f n", "y"]


def test_stages_on_the_target_get_its_opset():
    g = ge.example()
    stages = parted(g, ge.Target("old", opset=13, ir_version=7))
    assert stages.on_target[0] and not stages.on_target[1]
    versions = [(13, 7) if is_on else (21, g.ir_version) for is_on in stages.on_target]
    assert [(stage.opset, stage.ir_version) for stage in stages] == versions
    assert not stages[0].history
    stages.verify(g)


def test_a_node_whose_conversion_adds_what_the_target_lacks():
    g = unary("a = Sin(x) s = Softmax<axis = 0>(a) y = Cos(s)")
    stages = parted(g, ge.Target("old", ops=["Sin", "Cos", "Softmax"], opset=11))
    assert made(stages) == ["a", "s", "y"]


def test_a_tensor_without_a_type_does_not_cross():
    g = unary("a = Sin(x) u = my.Op(a) r = Cos(u) y = Sin(r)", imports='"my": 1')
    stages = g.partition(CHIP)
    assert made(stages) == ["a", "r u y"] and "set_type()" in str(stages)
    g.tensor("u").set_type(dtype=np.float32, shape=[2, 4])
    assert made(g.partition(CHIP)) == ["a", "u", "r y"]


QUANTIZED = """(float[2,4] x) => (float[2,4] y) <float s = {0.05}, int8 z = {0}> {
    q0 = QuantizeLinear(x, s, z) d0 = DequantizeLinear(q0, s, z) v = DequantizeLinear(w, s, z)
    m = MatMul(d0, v) r = Relu(m) q1 = QuantizeLinear(r, s, z) d1 = DequantizeLinear(q1, s, z)
    e = Erf(d1) q2 = QuantizeLinear(e, s, z) d2 = DequantizeLinear(q2, s, z)
    a = MatMul(d2, v) b = Add(a, d1) q3 = QuantizeLinear(b, s, z) y = DequantizeLinear(q3, s, z) }"""


def test_quantized_units_stay_whole():
    g = graph(QUANTIZED, w=(floats(4, 4) * 10).astype(np.int8))
    stages = parted(g)
    assert made(stages) == ["d0 m q0 q1 r v", "d1 e q2", "a b d1 d2 q3 v y"]
    assert_same(stages.merge(), g)
    assert made(parted(g, CHIP.without("Relu")))[0] == "d0 d1 e m q0 q1 q2 r v"
    assert parted(g, CHIP.without("DequantizeLinear")).on_target == [False]


def test_the_pipeline(tmp_path):
    g = ge.example()
    stages = parted(g, CHIP.without("Softmax"))
    assert stages[1:].on_target == [False, True]
    assert all(word in str(stages) for word in ("2 on the target", "chip", "CPU", "Softmax: not"))
    assert [each["on_target"] for each in stages.to_dict()["stages"]] == stages.on_target
    assert pickle.loads(pickle.dumps(stages)).on_target == stages.on_target
    assert len(stages.verify(g).save(tmp_path)) == 3 and ops(stages.merge()) == ops(g)
    assert g.split("Softmax_0_output").on_target == [False, False]


def test_refusals():
    with pytest.raises(ge.EditError, match="whole model"):
        next(iter(graph(LOOP).find("Loop")[0].subgraphs.values())).partition(CHIP)
    with pytest.raises(ge.EditError, match="cycle"):
        unary("a = Add(x, y) y = Erf(a)").partition(CHIP)


@pytest.mark.parametrize("name", ["smollm", "dinov2_qdq"])
def test_exports(name):
    g, feeds = ge.load(TINY / f"{name}.onnx"), inputs.feeds(name)
    for key, value in feeds.items():
        g.tensor(key).fix_shape(value.shape)
    stages = parted(g, ge.targets.qnn.without("Softmax"), feeds)
    assert any(stages.on_target) and not all(stages.on_target)
