"""Sizes that are easy to get wrong, and what is built on them."""

import numpy as np
import pytest

import graphedit as ge
from tests import real_models, zoo
from tests.sizes import unresolved, wrong_sizes
from tests.support import assert_same, floats, graph, model, ops, run, sampled

END = 2**63 - 1


def ints(*values):
    return np.array(values, np.int64)


def measured(inputs, nodes, opset=17, infos="", **weights):
    """A model whose output is the Shape of the tensor `t`."""
    text = f"({inputs}) => (int64[?] y) {infos} {{ {nodes} y = Shape(t) }}"
    return model(text, opset, 10, imports='"my": 1', **weights)


POOL = "t = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x)"
FUNCTION = '<domain: "my", opset_import: ["": 22]> Pool (x) => (t) { ' + POOL + " }"
TRICKY = {
    "last window": (measured("float[1,1,5] x", POOL), (1, 1, None)),
    "last window, by the newer text": (measured("float[1,1,5] x", POOL, 22), (1, 1, 3)),
    "scale that rounds": (
        measured("float[10] x", 't = Resize(x, "", s)', s=np.float32([0.7])),
        (None,),
    ),
    "exact scale": (
        measured("float[N] x", 't = Resize(x, "", s)', s=np.float32([1.5])),
        ("(3*N)//2",),
    ),
    "einsum broadcasts": (
        measured("float[1,3,2] a, float[2,2,4] b", 't = Einsum<equation = "bij,bjk->bik">(a, b)'),
        (2, 3, 4),
    ),
    "last eight": (
        measured("float[N] x", "t = Slice(x, a, b)", a=ints(-8), b=ints(END)),
        ("min(8, N)",),
    ),
    "clamped start": (
        measured(
            "float[2,3,4] x",
            "s = Shape(x) v = Slice(s, a, b, c, d) t = ConstantOfShape(v)",
            **dict(zip("abcd", map(ints, (-9, -99, 0, -1)), strict=True)),
        ),
        (2,),
    ),
    "stale declaration": (
        measured("float[N,4] x", "t = Relu(x)", infos="<float[1,4] t>"),
        ("N", 4),
    ),
    "stale declaration of a size without a name": (
        measured("float[?,4] x", "t = Relu(x)", infos="<float[1,4] t>"),
        (None, 4),
    ),
    "power": (
        measured(
            "float[2,n,n] x", "u = Flatten(x) v = Flatten<axis = 0>(u) t = Squeeze(v, a)", a=ints(0)
        ),
        ("2*n**2",),
    ),
    "a name that looks like a power": (
        measured('float[2,"n**2"] x', "t = Flatten<axis = 0>(x)"),
        (1, '2*dim("n**2")'),
    ),
    "strided same": (
        measured(
            "float[1,1,N] x",
            't = Conv<auto_pad = "SAME_UPPER", strides = [2]>(x, w)',
            w=floats(1, 1, 3),
        ),
        (1, 1, "(N + 1)//2"),
    ),
    "branch that a size decides": (
        measured(
            "float[N,1] x",
            """s = Shape<start = 1>(x) c = Equal(s, one)
            t = If(c) <then_branch = a () => (float[?] u) { u = Squeeze(x, one) },
                       else_branch = b () => (float[?] v) { v = Reshape(x, rest) }>""",
            one=ints(1),
            rest=ints(-1),
        ),
        ("N",),
    ),
}


@pytest.mark.parametrize("case", TRICKY)
@pytest.mark.parametrize("stores", [False, True])
def test_a_size_is_right_and_so_is_what_is_folded_from_it(case, stores):
    proto, shape = TRICKY[case]
    g = ge.load(proto).infer_shapes().copy() if stores else ge.load(proto)
    assert g.tensor("t").shape == g.tensor("t").proved_shape == shape
    g.apply(ge.passes.fold_constants)
    assert ("Shape" not in ops(g)) == all(isinstance(size, int) for size in shape)
    # onnxruntime would size its buffers by a stale declaration.
    proto, g = ge.load(proto).clear_shapes().to_model(), g.clear_shapes()
    assert_same(g, proto, *(sampled(proto, size) for size in (1, 2, 11)), check=False)


def test_a_function_is_inferred_by_the_same_rules():
    g = graph(
        f"(float[1,1,5] x, float[N,1,M] z) => (float[?,?,?] y, float[?,?,?] w) {{ y = my.Pool(x) w = my.Pool(z) }} {FUNCTION}",
        22,
        10,
        imports='"my": 1',
    )
    assert g.outputs[0].shape == (1, 1, 3) and unresolved(g) == []
    assert wrong_sizes(g, *({"x": floats(1, 1, 5), "z": floats(2, 1, n)} for n in (1, 4, 5))) == []


def test_a_functions_attributes_and_unknowns_are_each_calls_own():
    g = graph(
        """(float[N,3] x, float[N,3] z) => (float[?,?] a, float[?,?] b, int64[?] y) {
            a = my.Twice<along = 0>(x) b = my.Twice<along = 1>(x)
            p = my.Found(x) q = my.Found(z) u = Shape(p) v = Shape(q) y = Sub(u, v) t = ConstantOfShape(y) }
        <domain: "my", opset_import: ["": 17]> Twice <along> (p) => (q) { q = Concat<axis: int = @along>(p, p) }
        <domain: "my", opset_import: ["": 17]> Found (p) => (q) { q = NonZero(p) }""",
        imports='"my": 1',
    )
    assert [g.tensor(name).shape for name in "abt"] == [("2*N", 3), ("N", 6), (0, None)]


def test_a_named_size_may_be_the_one_that_broadcasts():
    g = ge.load(measured("float[N] a, float[?] b", "t = Add(a, b)", infos="<float[N] t>"))
    assert g.tensor("t").shape == g.fix_dims(N=1).tensor("t").shape == (None,)
    assert run(g.apply(ge.passes.fold_constants).clear_shapes(), {"a": floats(1), "b": floats(5)})[
        0
    ] == [5]
    assert ge.load(measured("float[3] a, float[?] b", "t = Add(a, b)")).tensor("t").shape == (3,)
    both = graph("(float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }")
    assert both.outputs[0].shape == ("max(M, N)",)


@pytest.mark.parametrize(
    "nodes", ["t = my.Op(x)", "u = my.Op(x) t = Relu(u)", "t = Compress<axis = 0>(x, c)"]
)
def test_a_declaration_fills_a_gap_but_proves_nothing(nodes):
    infos = "<float[7,4] u>" if "u =" in nodes else "<float[7,4] t>"
    g = ge.load(measured("float[N,4] x, bool[N] c", nodes, infos=infos))
    t = g.tensor("t")
    assert (t.dtype, t.shape) == (np.float32, (7, 4)) and t.proved_shape in (None, (None, 4))
    assert "Shape" in ops(g.apply(ge.passes.fold_constants))
    assert t.set_type(shape=[7, 4]).proved_shape == (7, 4)
    assert "Shape" not in ops(g.apply(ge.passes.fold_constants))


def test_a_loop_body_may_be_declared_with_its_first_shapes_alone():
    proto = model(
        """(float[1] x) => (float[?] y, int64[?,?] sizes) <int64 n = {3}> {
        y, sizes = Loop(n, "", x) <body = turn (int64 i, bool c, float[1] a) => (bool d, float[?] r, int64[1] s) {
            d = Identity(c) r = Concat<axis = 0>(a, a) s = Shape(a) }> }"""
    )
    g = ge.load(proto).apply(ge.passes.fold_constants)
    assert "Shape" in ops(g) and g.tensor("y").proved_shape is None


def test_a_sequence_that_a_body_adds_to_loses_its_items_sizes():
    proto = measured(
        "float[2] x, float[3] z",
        """s = SequenceConstruct(x)
        longer = Loop(one, "", s) <body = turn (int64 i, bool c, seq(float) a) => (bool d, seq(float) r) {
            d = Identity(c) r = SequenceInsert(a, z) }>
        t = SequenceAt(longer, one)""",
        one=np.array(1),
    )
    g = ge.load(proto).apply(ge.passes.fold_constants)
    assert g.tensor("t").dtype == np.float32 and run(g, sampled(proto, 1))[0] == [3]


def test_floats_where_sizes_belong_spoil_nothing():
    g = ge.load(
        measured("float[N] x", "t = Tile(x, k) u = Concat<axis = 0>(x, x, x)", k=np.float32([3]))
    )
    assert (g.tensor("t").shape, g.tensor("u").shape) == (None, ("3*N",))


COPIES_IF_ZERO = "P + 3 - 3*min(1, P)"
REGROUPED = """(float[2,3,P,4] x) => ({output}) {{
    s = Shape<start = 2>(x) target = Concat<axis = 0>(rest, s) t = Reshape(x, target) y = {last}(t) }}"""


def test_a_computed_zero_in_a_reshape_counts_only_where_outputs_can_do_without_it():
    needed = graph(REGROUPED.format(output="float[?,?,?] y", last="Relu"), rest=ints(-1))
    assert needed.tensor("t").proved_shape == (6, "P", 4)
    spare = graph(REGROUPED.format(output="int64[3] y", last="Shape"), rest=ints(-1))
    assert wrong_sizes(spare, {"x": floats(2, 3, 0, 4)}, {"x": floats(2, 3, 5, 4)}) == []
    assert spare.tensor("t").shape[1] == COPIES_IF_ZERO
    # The answer follows the outputs, there and back.
    assert needed.set_outputs(needed.op.Shape("t")).tensor("t").shape[1] == COPIES_IF_ZERO
    assert needed.fix_dims(P=5).tensor("t").shape == (6, 5, 4)


@pytest.mark.parametrize(("last", "size"), [("Relu", "P"), ("Shape", COPIES_IF_ZERO)])
def test_a_look_at_a_half_edited_model_settles_nothing(last, size):
    g = graph(REGROUPED.format(output="y", last=last), rest=ints(-1))
    broken = g.node("n_y").insert_before("Add", floats(7))
    assert broken.output.shape is None
    assert broken.remove().tensor("t").proved_shape[1] == size


@pytest.mark.parametrize("name", zoo.NAMES)
@pytest.mark.parametrize("declared", [True, False])
def test_every_size_of_the_zoo_is_proved_and_agrees_with_a_run(name, declared):
    g = ge.load(zoo.path(name))
    g = g if declared else g.clear_shapes()
    assert unresolved(g) == [] and all(t.shape == t.proved_shape for t in g.tensors)
    assert wrong_sizes(g, *(zoo.feeds(name, **sizes) for sizes in zoo.SIZES)) == []


@pytest.mark.parametrize("name", ["minilm", "minilm_int8", "ocr_rec", "piper"])
def test_real_sizes_agree_with_a_run(real, name):
    g = ge.load(real(name))
    assert wrong_sizes(g, real_models.feeds(name, 1, 1), real_models.feeds(name, 3, 12)) == []
    assert "minilm" not in name or unresolved(g) == []


def test_a_decoders_cache_grows_by_its_input():
    g = ge.load(zoo.path("smollm"))
    batch, heads, _, size = g.tensor("past.0.key").shape
    assert g.tensor("present.0.key").shape == (batch, heads, "length + past", size)
    assert g.fix_dims(past=0, length=3).copy().tensor("present.1.value").shape[2] == 3
    assert g.undo().fix_dims(length=1).tensor("present.1.value").shape[2] == "past + 1"


@pytest.mark.parametrize(
    ("name", "spelt"),
    [
        ("a.b", 'dim("a.b")'),
        ("past + 1", 'dim("past + 1")'),
        ('x"); 1#\n', 'dim("x\\"); 1#\\n")'),
        ("max", 'dim("max")'),
        ("größe", "größe"),
    ],
)
def test_a_name_is_one_symbol_however_it_is_spelt(name, spelt):
    g = ge.new()
    x, past = g.add_input("x", np.float32, [name]), g.add_input("p", np.float32, ["past"])
    y = g.op.Concat(x, x, axis=0)
    assert (g.op.Relu(x).shape, y.shape) == ((name,), (f"2*{spelt}",))
    g.add_output(y).add_output(past).fix_dims(past=3)
    assert x.shape == (name,) and g.fix_dims({name: 5}).copy().outputs[0].shape == (10,)


def test_sizes_that_grow_without_end_become_unknown():
    g = ge.new()
    t = g.add_input("x", np.float32, ["a", "b"])
    for _ in range(40):
        flat = g.op.Reshape(g.op.Pad(t, [0, 1, 1, 0]), [-1, 1])
        t = flat @ g.op.Transpose(flat)
    assert t.shape == (None, None)


def test_every_layer_matches_a_rule_that_makes_a_runtimes_operator(real):
    @ge.rule(
        lambda op, x, skip, w, b, *, epsilon: op.LayerNormalization(x + skip, w, b, epsilon=epsilon)
    )
    def fused(op, x, skip, w, b, epsilon):
        ge.require(x.proved_shape is not None and x.proved_shape == skip.proved_shape)
        return op("SkipLayerNormalization", x, skip, w, b, epsilon=epsilon, domain="com.microsoft")

    g = ge.load(real("minilm")).convert_opset(17).apply(ge.passes.fuse_layer_norm).rewrite(fused)
    assert ops(g)["SkipLayerNormalization"] == 12 and unresolved(g.check().copy()) == []
    assert_same(
        g,
        real("minilm"),
        real_models.feeds("minilm", 1, 1),
        real_models.feeds("minilm", 3),
        check=False,
    )


def test_a_runtimes_operator_without_a_rule_keeps_the_type_of_what_it_replaces():
    g = graph("(float[N,3,3] x) => (float[?,?,?] y) { t = Neg(x) y = Relu(t) }")
    g.node("n_t").replace("Inverse", domain="com.microsoft")
    assert g.tensor("y").proved_shape == g.copy().tensor("y").shape == ("N", 3, 3)


def test_a_tile_has_the_rank_of_its_repeats():
    g = graph("(float[N,3] x) => (float[?,?] y) { s = Squeeze(x) y = Tile(s, n) }", n=ints(1, 2))
    assert (g.tensor("s").proved_shape, g.tensor("y").proved_shape) == (None, (None, None))
