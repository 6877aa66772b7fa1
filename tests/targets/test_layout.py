import pytest

import graphedit as ge
from tests import zoo
from tests.differential.judge import gap
from tests.passes import transformer_blocks as blocks
from tests.support import assert_same, data, floats, graph, ops, refused, run
from zoo.layout import TOLERANCE, WITHOUT_EINSUM, allowance, layout_nodes

NCHW = ge.Target("chip", layout="nchw")
E5 = pytest.param("e5", marks=pytest.mark.needs(onnxruntime="1.32"))


def between_convs(nodes):
    text = f"(float[N,3,3,3] x) => (float[N,3,3,3] y) {{ a = Conv(x, w) {nodes} y = Conv(d, w) }}"
    return graph(text, w=floats(3, 3, 1, 1))


def fitted(g, target, *many_feeds, **options):
    before = g.to_model()
    assert not g.fit(target, verify=False, **options).audit(target)
    assert_same(g, before, *many_feeds)
    return g


@pytest.mark.parametrize("name", ["dinov2", "whisper", "distilbert", E5, "smollm"])
def test_a_tiny_export_fits_with_layout_nodes_only_at_its_edges(name):
    g, feeds, target = ge.load(zoo.path(name)), zoo.feeds(name), ge.targets.conv_npu
    assert not g.fit(target, feeds, verify=False).audit(target)
    assert layout_nodes(g) <= allowance(g) and len(g.history) == 1
    assert gap(run(g, feeds), run(zoo.path(name), feeds)) < TOLERANCE
    assert ops(g)["Einsum"] == 2 * ops(g)["Softmax"] >= 16
    assert not any(t.is_constant for node in g.find("Einsum") for t in node.inputs)


def test_the_first_token_of_a_generation_fits():
    feeds = zoo.feeds("smollm", batch=1, length=1, past=0)
    g = fitted(ge.load(zoo.path("smollm")), ge.targets.conv_npu, feeds, feeds=feeds)
    assert layout_nodes(g) <= allowance(g)


@pytest.mark.parametrize(
    "target",
    [WITHOUT_EINSUM, NCHW.replace(opset=11), NCHW.replace(limits={"Softmax": {"axis": [-1]}})],
    ids=["no Einsum", "opset 11", "Softmax on the last axis"],
)
def test_attention_is_matmul_where_einsum_would_not_do(target):
    g = blocks.transformer(blocks.grouped, 1)
    feeds = blocks.feeds_for(g, 2, 5)
    fitted(g, target, feeds, feeds=feeds)
    assert ops(g)["MatMul"] == 2 * blocks.HEADS and not g.find("Einsum")
    assert layout_nodes(g) <= 4 + 4


def test_the_opset_rises_for_a_softmax_over_the_channels():
    g = fitted(ge.example().convert_opset(11), NCHW)
    assert g.opset == 13 and ops(g)["Einsum"] == 2 and g.inputs[0].shape[1] == "length"
    assert not ge.example().convert_opset(11).apply(ge.passes.channels_first).audit(NCHW)


def test_an_audit_names_layers_and_windows():
    g = graph(
        """(float[N,2,4] x) => (float[N,2] y) { a = Conv(x, u) b = MaxPool<kernel_shape = [1]>(a)
        c = MatMul(b, v) t = Transpose<perm = [0, 2, 1]>(c) d = MatMul(c, t) e = Flatten(d) y = Gemm(e, w) }""",
        u=floats(2, 2, 1),
        v=floats(4, 4),
        w=floats(4, 2),
    )
    before, found = data(g), g.audit(NCHW)
    assert [(each.node.name, each.cause, each.mendable) for each in found] == [
        ("n_a", "Conv: must be 2-D", "yes"),
        ("n_b", "MaxPool: must be 2-D", "yes"),
        ("n_c", "MatMul: must be a Conv", "yes"),
        ("n_y", "Gemm: must be a Conv", "yes"),
    ]
    assert data(g) == before and not g.history and not g.audit(NCHW.replace(layout=None))
    assert ops(fitted(g, NCHW))["Conv"] == 3


def test_a_layout_node_between_two_convs_counts_only_if_it_can_go():
    there, back = "b = Transpose<perm = [0, 2, 3, 1]>(a)", "d = Transpose<perm = [0, 3, 1, 2]>(c)"
    g = between_convs(f"{there} c = Softmax(b) {back}")
    assert [(each.node.name, each.mendable) for each in g.audit(NCHW)] == [
        ("n_b", "yes"),
        ("n_d", "yes"),
    ]
    # This target needs them around its Softmax.
    last_axis = NCHW.replace(limits={"Softmax": {"axis": [-1]}})
    before = data(g)
    assert not g.audit(last_axis) and data(g.fit(last_axis)) == before
    assert ops(fitted(g, NCHW)) == {"Conv": 2, "Softmax": 1}
    assert not between_convs(f"{there} c = Trilu(b) {back}").audit(NCHW)
    assert not between_convs(f"{there} d = Relu(b)").audit(NCHW)


def test_calls_are_inlined_for_the_layout_to_pass():
    g = graph(
        """(float[N,L,4] x) => (float[N,L,4] y) { a = my.Layer(x, w) b = my.Gate(a) y = my.Layer(b, w) }
        <domain: "my", opset_import: ["": 17]> Layer (p, k) => (q) { q = MatMul(p, k) }
        <domain: "my", opset_import: ["": 17]> Gate (p) => (q) { s = Sigmoid(p) q = Mul(p, s) }""",
        imports='"my": 1',
        w=floats(4, 4),
    )
    assert [each.call.name for each in g.audit(NCHW)] == ["n_a", "n_y"]
    assert layout_nodes(fitted(g, NCHW)) == 4


def test_layers_that_a_lowering_brings_take_the_layout_too():
    g = graph(
        """(float[1,5,8] x) => (float[1,5,8] y) { a = MatMul(x, v)
        b = com.microsoft.FusedMatMul<transB = 1, alpha = 0.5>(a, v) y = MatMul(b, v) }""",
        imports='"com.microsoft": 1',
        v=floats(8, 8),
    )
    assert layout_nodes(fitted(g, ge.targets.conv_npu)) <= 4 and ops(g)["Conv"] == 3


def test_what_no_conv_computes_is_refused_with_its_cause():
    g = graph("(double[2,2] x) => (double[2,1] y) <double[2,1] w = {1, 2}> { y = MatMul(x, w) }")
    with refused(g, "MatMul 'n_y'.*constant weights", ge.FitError):
        g.fit(NCHW.replace(ops=["MatMul", "Conv"]))
