import numpy as np
import pytest

import graphedit as ge
from graphedit.passes import channels_first, conv1d_to_conv2d
from tests import zoo
from tests.passes import transformer_blocks as blocks
from tests.support import assert_same, data, floats, graph, ops
from zoo.layout import LAYOUT_NODES, layout_nodes

TOKENS = "(float[N,L,4] x) => (float[N,L,4] y)"


def changed(g, *many_feeds, step=channels_first, **options):
    before = g.to_model()
    assert_same(step(g, **options), before, *many_feeds)
    return g


def test_one_layout_node_is_left_of_a_residual_stream_that_is_unsqueezed_again_and_again():
    g = graph("""(float[N,4,L] r) => (float[N,4,1,L] y) <int64[1] two = {2}> {
        a = Unsqueeze(r, two) b = Softmax<axis = 1>(a) c = Squeeze(b, two) s = Add(r, c)
        d = Unsqueeze(s, two) e = Softmax<axis = 1>(d) f = Squeeze(e, two) t = Add(s, f)
        y = Unsqueeze(t, two) }""")
    assert ops(changed(g)) == {"Unsqueeze": 1, "Softmax": 2, "Add": 2}


@pytest.mark.parametrize("kind", blocks.KINDS, ids=lambda kind: kind.__name__)
def test_no_layout_node_is_left_inside_a_transformer(kind):
    g = blocks.transformer(kind, 2)
    changed(g, blocks.feeds_for(g, 1, 1), blocks.feeds_for(g, 2, 5))
    inside = g.between(g.find("Einsum")[0], g.find("Conv")[-1])
    assert not {node.op_type for node in inside} & set(LAYOUT_NODES)
    assert layout_nodes(g) <= 8
    assert ops(g)["Einsum"] == 2 * 2 * blocks.HEADS and not g.find(["MatMul", "LayerNormalization"])
    assert all(
        len(conv.inputs) == 3 and conv.output.shape[2:] == (1, "L") for conv in g.find("Conv")
    )
    assert {node.argument("axis") for node in g.find("Softmax")} == {1}
    assert all(node.argument("axes") == [1] for node in g.find("ReduceMean"))
    assert max(t.ndim for t in g.tensors) == 4


@pytest.mark.parametrize("kind", [blocks.separate, blocks.stacked_weight, blocks.rotary_halves])
def test_without_einsum_a_layer_takes_four_layout_nodes(kind):
    one, two = (blocks.transformer(kind, depth) for depth in (1, 2))
    changed(two, blocks.feeds_for(two, 1, 1), blocks.feeds_for(two, 2, 5), einsum=False)
    assert layout_nodes(two) - layout_nodes(channels_first(one, einsum=False)) <= 4
    assert not two.find("Einsum") and {n.argument("axis") for n in two.find("Softmax")} == {3}


@pytest.mark.parametrize("kind", [blocks.one_key_head, blocks.rotary_halves])
def test_only_what_is_new_is_laid_out_for_a_cache(kind):
    g = blocks.transformer(kind, 2, cache=True)
    names = g.inputs.names, g.outputs.names
    changed(
        g, blocks.feeds_for(g, 1, 1), blocks.feeds_for(g, 1, 1, 4), blocks.feeds_for(g, 2, 5, 3)
    )
    assert (g.inputs.names, g.outputs.names) == names and layout_nodes(g) <= 7 + 2 * 4
    assert all(t.consumers[0].output.is_output for t in g.inputs if t.name.startswith("past"))


def test_the_shift_of_relative_positions_does_not_take_the_tokens_apart():
    def laid_out(length):
        g = ge.new(17)
        op, x = g.op, g.add_input("x", np.float32, [1, length, 8])
        q, k, v = (
            op.Transpose(op.Reshape(x @ floats(8, 8, seed=n), [1, length, 2, 4]), perm=[0, 2, 1, 3])
            for n in range(3)
        )
        wide = op.Pad(q @ floats(1, 2, 4, 2 * length - 1), [0, 0, 0, 1, 0, 0, 0, 0])
        shifted = op.Reshape(wide, [1, 2, 2 * length, length])[:, :, 1:]
        bias = op.Reshape(shifted, [1, 2, length, -1])[..., :length]
        heads = op.Softmax(q @ op.Transpose(k, perm=[0, 1, 3, 2]) + bias) @ v
        joined = op.Reshape(op.Transpose(heads, perm=[0, 2, 1, 3]), [1, length, 8])
        return changed(g.set_outputs(joined @ floats(8, 8)))

    assert ops(laid_out(6)) == ops(laid_out(20)) and ops(laid_out(6))["Softmax"] == 2


@pytest.mark.parametrize("opset", [13, 17])
def test_an_empty_cache_may_lie_on_the_first_axis(opset):
    text = """(float[P,N,2,3,8] past, float[L,N,2,3,8] x) => (float[T,N,2,3,8] y) {
        r = MatMul(past, w) y = Concat<axis = 0>(r, x) }"""
    feeds = [{"past": floats(past, 2, 2, 3, 8), "x": floats(1, 2, 2, 3, 8)} for past in (0, 3)]
    assert changed(graph(text, opset, w=floats(8, 8)), *feeds).find("Conv")


@pytest.mark.parametrize(
    "name",
    ["dinov2", "distilbert", pytest.param("e5", marks=pytest.mark.needs(onnxruntime="1.32"))],
)
def test_an_export_keeps_its_free_sizes_and_needs_no_second_run(name):
    g = ge.load(zoo.path(name))
    shapes, before = [t.shape for t in (*g.inputs, *g.outputs)], data(g)
    changed(g, *(zoo.feeds(name, **sizes) for sizes in zoo.SIZES[::3]))
    assert layout_nodes(g) <= 12 and [t.shape for t in (*g.inputs, *g.outputs)] == shapes
    once = data(g)
    assert data(channels_first(g)) == once and len(g.history) == 1
    assert data(g.undo()) == before


def test_quantized_units_stay_whole():
    g, feeds = ge.load(zoo.path("dinov2_qdq")), zoo.feeds("dinov2")
    before = g.to_model()
    assert_same(channels_first(g), before, feeds, tolerance=0.1)  # A level may round the other way.
    assert layout_nodes(g) <= 4 and ops(g)["Conv"] == 13
    for node in g.find(["Conv", "Einsum"]):
        assert {t.producer.op_type for t in node.inputs} == {"DequantizeLinear"}
        assert [reader.op_type for reader in node.consumers] == ["QuantizeLinear"]
    assert all(c.inputs[1].producer.inputs[0].dtype == np.int8 for c in g.find("Conv"))


def test_an_export_with_the_channels_last_loses_its_inner_transposes():
    g = graph(
        """(float[N,6,6,3] x) => (float[N,5] y)
        <int64[8] pads = {0, 1, 1, 0, 0, 1, 1, 0}, float[4] up = {1, 2, 2, 1}> {
        a = Transpose<perm = [0, 3, 1, 2]>(x) b = Conv(a, u) c = Transpose<perm = [0, 2, 3, 1]>(b)
        d = Add(c, bias) e = Relu(d) f = Pad(e, pads)
        h = Transpose<perm = [0, 3, 1, 2]>(f) i = Conv(h, v) j = Transpose<perm = [0, 2, 3, 1]>(i)
        k = Add(j, e) l = LayerNormalization(k, bias) m = MatMul(l, w) n = Concat<axis = 3>(m, k)
        o = Resize<mode = "linear">(n, "", up)
        p = Transpose<perm = [0, 3, 1, 2]>(o) q = MaxPool<kernel_shape = [5, 5], strides = [5, 3]>(p)
        r = Transpose<perm = [0, 2, 3, 1]>(q) s = Flatten(r) y = Gemm(s, head) }""",
        u=floats(4, 3, 1, 1),
        v=floats(4, 4, 3, 3),
        w=floats(4, 4),
        bias=floats(4),
        head=floats(48, 5),
    )
    changed(g)
    assert [node.op_type for node in g.find(LAYOUT_NODES)] == ["Transpose", "Squeeze"]
    assert g.find("Conv")[-1].attrs["kernel_shape"] == [2, 3]


def test_pooled_features_stay_in_the_layout():
    g = graph(
        """(float[N,3,4,4] x) => (float[N,2] y) { a = Conv(x, u)
        b = ReduceMean<axes = [2, 3], keepdims = 0>(a) c = LayerNormalization(b, s)
        d = Gemm<beta = 2.0>(c, v, row) e = BatchNormalization(d, s, s, s, s) y = MatMul(e, w) }""",
        u=floats(4, 3, 1, 1),
        v=floats(4, 4),
        w=floats(4, 2),
        s=floats(4) ** 2,
        row=floats(1, 4),
    )
    assert [node.op_type for node in changed(g).find(LAYOUT_NODES)] == ["Squeeze"]


@pytest.mark.parametrize(
    ("nodes", "shape", "groups"),
    [
        ("y = MatMul(w, x)", (5, 3), 1),
        ("y = MatMul(x, w)", (2, 4, 5), 2),
        ("y = MatMul(x, w)", (1, 4, 5), 1),
        ('y = Einsum<equation = "nhsc,dc->nhsd">(x, w)', (5, 4), 1),
        ("t = Transpose(w) y = MatMul(x, t)", (5, 4), 1),
    ],
)
def test_any_product_with_weights_is_one_conv(nodes, shape, groups):
    g = changed(graph(f"(float[N,2,3,4] x) => (float[?,?,?,?] y) {{ {nodes} }}", w=floats(*shape)))
    (conv,) = g.find("Conv")
    assert conv.argument("group") == groups and conv.inputs[1].is_constant
    assert not g.find(["MatMul", "Einsum"])


def test_a_bias_is_not_folded_where_the_product_is_read_too():
    g = graph(
        f"{TOKENS} {{ a = MatMul(x, w) b = Add(a, v) y = Mul(a, b) }}", w=floats(4, 4), v=floats(4)
    )
    assert len(changed(g).find("Conv")[0].inputs) == 2


def test_what_cannot_take_the_layout_gets_its_tensors_as_they_were():
    g = graph(
        """(float[N,4,4] x) => (float[N,4,4] y, float[N,4,4] a, int64[3] s) {
        a = MatMul(x, w) s = Shape(a) b = Relu(a) c = Trilu(b) y = MatMul(c, w) }""",
        w=floats(4, 4),
    )
    changed(g)
    assert g.node("n_c").inputs[0].name == "b" and g.node("n_a").op_type == "Conv"
    assert len({conv.inputs[1] for conv in g.find("Conv")}) == 1


def test_it_works_in_bodies():
    g = graph(
        """(float[N,L,4] x, bool c) => (float[N,L,4] y) { a = MatMul(x, w)
        y = If(c) <then_branch = t () => (float[N,L,4] u) { p = MatMul(a, w) q = Relu(p) u = MatMul(q, w) },
                   else_branch = e () => (float[N,L,4] v) { v = Neg(a) }> }""",
        w=floats(4, 4),
    )
    assert ops(changed(g))["Conv"] == 3 and g.find("Relu")[0].producers[0].op_type == "Conv"


@pytest.mark.parametrize("kind", ["double", "int32"])
def test_a_product_that_no_conv_computes_is_left(kind):
    g = graph(
        f"({kind}[N,2] x) => ({kind}[N,1] y) <{kind}[2,1] w = {{1, 2}}> {{ y = MatMul(x, w) }}"
    )
    before = data(g)
    assert data(channels_first(g)) == before and not g.history


def test_weights_are_laid_out_anew_without_being_read(tmp_path):
    text = "(int64[N,L] i) => (float[N,L,40] y) { a = Gather(table, i) b = MatMul(a, v) y = MatMul(b, w) }"
    original = graph(text, table=floats(9000, 32), v=floats(32, 50), w=floats(50, 40))
    original.save(tmp_path / "m.onnx")
    channels_first(ge.load(tmp_path / "m.onnx")).save(tmp_path / "new.onnx")
    assert_same(ge.load(tmp_path / "new.onnx"), original, {"i": np.array([[0, 5, 8999]])})
    g = ge.load(tmp_path / "m.onnx")
    (tmp_path / "m.onnx").write_bytes(b"")
    assert ops(channels_first(g))["Conv"] == 2


@pytest.mark.parametrize("opset", [9, 17])
def test_windows_of_one_dimension_get_a_height_and_keep_it(opset):
    g = graph(
        """(float[N,2,12] x) => (float[N,3,1] y, int64[N,3,?] at) {
        a = Conv<pads = [2, 1], dilations = [2], strides = [2]>(x, u, s) b = Relu(a)
        c = BatchNormalization(b, s, s, s, s) d = InstanceNormalization(c, s, s) e = Add(d, a)
        f = ConvTranspose<strides = [3], output_padding = [1], pads = [0, 1]>(e, v)
        h, at = MaxPool<kernel_shape = [3], strides = [2]>(f)
        i = AveragePool<kernel_shape = [2], auto_pad = "SAME_UPPER">(h) j = Mul(i, column)
        y = GlobalAveragePool(j) }""",
        opset,
        u=floats(3, 2, 3),
        v=floats(3, 3, 2),
        s=floats(3) ** 2,
        column=floats(3, 1),
    )
    changed(g, step=conv1d_to_conv2d)
    assert [node.op_type for node in g.find(LAYOUT_NODES)] == ["Unsqueeze", "Squeeze", "Squeeze"]
    assert g.node("n_a").inputs[1].shape == (3, 2, 1, 3)


def test_conv1d_to_conv2d_leaves_products_and_takes_computed_and_quantized_kernels():
    g = graph(
        """(float[N,2,5] x, float[2,2,1] k) => (float[N,2,5] y) <float scale = {0.1}, int8 zero = {0}> {
        q = QuantizeLinear(x, scale, zero) a = DequantizeLinear(q, scale, zero)
        u = DequantizeLinear<axis = 0>(levels, scales) b = Conv(a, u) c = Conv(b, k) y = MatMul(c, w) }""",
        levels=np.int8([[[1], [2]], [[-3], [4]]]),
        scales=np.float32([1, 2]),
        w=floats(5, 5),
    )
    changed(g, step=conv1d_to_conv2d)
    assert {t.producer.op_type for t in g.node("n_b").inputs} == {"DequantizeLinear"}
    assert ops(g)["MatMul"] == 1 and g.node("n_c").inputs[0] is g.node("n_b").output


@pytest.mark.parametrize(("order", "lookups"), [("0, 1, 2, 3", 0), ("0, 2, 1, 3", 1)])
def test_a_mask_that_is_looked_up_in_its_own_order_is_only_reshaped(order, lookups):
    g = graph(
        f"""(float[2,2] m, float[2,2,4] x) => (float[2,2,4] y) <int64[2,2] grid = {{{order}}}> {{
        rows = Flatten<axis = 2>(m) mask = Gather(rows, grid) a = MatMul(x, w) y = Mul(a, mask) }}""",
        w=floats(4, 4),
    )
    assert ops(changed(g))["Gather"] == lookups
