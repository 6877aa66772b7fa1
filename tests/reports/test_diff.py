import json
import random
import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphedit as ge
from tests import real_models
from tests.support import CHAIN, LOOP, NESTED, chain, floats, graph, model

FUNCTION = """(float[N] x) => (float[N] y) { y = my.Twice(x) }
<domain: "my", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }"""


def summary(diff):
    json.dumps(diff.to_dict(), allow_nan=False)
    assert repr(diff) and diff._repr_html_() and all(map(repr, diff[:5]))
    return [(change.action, change.kind, change.name) for change in diff]


def fields(change):
    return [detail.field for detail in change.details]


def holding(value):
    tensor = value if isinstance(value, TensorProto) else numpy_helper.from_array(value, "w")
    output = helper.make_tensor_value_info("y", tensor.data_type, None)
    body = helper.make_graph(
        [helper.make_node("Identity", ["w"], ["y"])], "g", [], [output], [tensor]
    )
    return ge.load(helper.make_model(body))


def anonymous(proto, prefix, shuffle=False):
    """Without node names, and with inner tensors numbered in order, as some exporters leave them."""
    proto = onnx.ModelProto.FromString(proto.SerializeToString())
    kept = {port.name for port in (*proto.graph.input, *proto.graph.output)}
    made = [name for node in proto.graph.node for name in node.output if name not in kept]
    names = {name: f"{prefix}{index}" for index, name in enumerate(made)}
    for node in proto.graph.node:
        node.name = ""
        node.input[:] = [names.get(name, name) for name in node.input]
        node.output[:] = [names.get(name, name) for name in node.output]
    del proto.graph.value_info[:]
    return shuffled(proto) if shuffle else proto


def shuffled(proto):
    nodes = list(proto.graph.node)
    random.Random(0).shuffle(nodes)
    result = onnx.ModelProto.FromString(proto.SerializeToString())
    del result.graph.node[:]
    result.graph.node.extend(nodes)
    return result


def substantial(diff):
    return [change for change in diff if change.action != "renamed"]


@pytest.mark.parametrize("text", [CHAIN, LOOP, NESTED, FUNCTION])
def test_a_model_is_the_same_as_itself(text):
    g = graph(text, imports='"my": 1')
    assert not g.diff(g) and g.diff(g.to_model()) == [] and g.diff(g.copy()).to_dict()["same"]


@pytest.mark.parametrize(
    ("old", "new", "largest"),
    [
        (np.float32([1, 2, 3]), np.float32([1, 2, -5]), 8),
        (np.float32([1, np.nan]), np.float32([1, 2]), np.inf),
        (np.float32([np.nan, 1]), np.float32([np.nan, 1.5]), 0.5),
        (np.float32([np.inf]), np.float32([-np.inf]), np.inf),
        (np.float32([0.0]), np.float32([-0.0]), 0),
        (np.array([True, False]), np.array([False, False]), 1),
        (np.uint8([3, 200]), np.uint8([5, 200]), 2),
        (np.int8([-128]), np.int8([127]), 255),
        (np.int64([2**62]), np.int64([2**62 + 1]), 1),
        (np.complex64([1j]), np.complex64([2j]), 1),
        (np.array(["a"], object), np.array(["b"], object), None),
        (np.zeros(3_000_000, np.float16), np.eye(1, 3_000_000, 2_999_999, np.float16)[0], 1),
    ],
)
def test_every_difference_in_value_is_found(old, new, largest):
    for first, second in ((old, new), (new, old)):
        diff = holding(first).diff(holding(second))
        assert summary(diff) == [("changed", "constant", "w")]
        assert diff[0].largest_difference == largest
        assert not holding(first).diff(holding(first.copy()))


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.bool_, np.int64])
def test_typed_and_raw_data_are_compared_by_value(size, dtype):
    value = (np.arange(size) % 7).astype(dtype)
    value[0] = np.nan if value.dtype.kind == "f" else 1
    typed = holding(
        helper.make_tensor("w", helper.np_dtype_to_tensor_dtype(value.dtype), [size], value)
    )
    assert not typed.diff(holding(value)) and not holding(value).diff(typed)
    value[-1] = not value[-1]
    assert len(typed.diff(holding(value))) == len(holding(value).diff(typed)) == 1


def test_a_constant_changes_dtype_shape_and_place(tmp_path):
    value = floats(40, 40)
    g = holding(value)
    (cast,) = g.diff(holding(value.astype(np.float16))).where(lambda c: c.kind == "constant")
    assert fields(cast) == ["dtype", "values"] and 0 < cast.largest_difference < 0.01
    assert fields(*g.diff(holding(value.reshape(-1)))) == ["shape"]
    g.save(tmp_path / "m.onnx", external_data=True)
    assert fields(*g.diff(tmp_path / "m.onnx")) == ["storage"]
    text = "(float[1] x) => (float[1] y) %s y = Add(x, w) }"
    in_node = graph(text % "{ w = Constant<value = float[1] {2}>()")
    assert fields(*in_node.diff(graph(text % "<float[1] w = {2}> {"))) == ["storage"]
    assert fields(*in_node.diff(graph(text % "{ w = Constant<value_floats = [3.0]>()"))) == [
        "values"
    ]


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda g: g.node("Relu_0").rename("act"), [("renamed", "node", "Relu_0")]),
        (lambda g: g.tensor("Relu_0_output").rename("h"), [("renamed", "node", "Relu_0")]),
        (lambda g: g.tensor("w_up").rename("up"), [("renamed", "constant", "w_up")]),
        (lambda g: g.tensor("x").rename("in"), [("renamed", "input", "x")]),
        (lambda g: g.tensor("y").rename("out"), [("renamed", "output", "y")]),
        (lambda g: g.node("Relu_0").replace("Tanh"), [("changed", "node", "Relu_0")]),
        (lambda g: g.node("Add_0").set_input(0, "MatMul_0_output"), [("changed", "node", "Add_0")]),
        (lambda g: g.node("Softmax_0").set_attrs(axis=None), [("changed", "node", "Softmax_0")]),
        (lambda g: g.metadata.update(k=""), [("added", "metadata", "k")]),
        (lambda g: g.add_output("Relu_0_output"), [("added", "output", "Relu_0_output")]),
        (lambda g: g.add_input("z", np.int64, []), [("added", "input", "z")]),
        (lambda g: g.fix_dims(batch=1), [("changed", "input", "x"), ("changed", "output", "y")]),
        (lambda g: g.node("Relu_0").remove(), [("removed", "node", "Relu_0"), ("changed", "node", "MatMul_7")]),
        (lambda g: g.infer_shapes(), []),
    ],
)  # fmt: skip
def test_each_edit_is_listed_once(edit, expected):
    edited = ge.example()
    edit(edited)
    assert summary(ge.example().diff(edited)) == expected
    assert len(edited.diff(ge.example())) == len(expected)


def test_changes_carry_the_handles():
    old, new = ge.example(), ge.example()
    new.node("Relu_0").rename("act")
    diff = old.diff(new)
    assert (diff[0].before, diff[0].after) == (old.node("Relu_0"), new.node("act"))
    assert diff.before is old and diff.after is new and len(diff.nodes) == len(old.nodes)
    new.node("act").remove()
    assert "Relu_0 → act" in repr(diff)


def test_the_header_and_the_order_of_ports():
    old = model("(float[1] a, float[1] b) => (float[1] y, float[1] z) { y = Neg(a) z = Abs(b) }")
    new = model(
        "(float[1] b, float[1] a) => (float[1] y, float[1] z) { y = Neg(a) z = Abs(b) }", 18, 9
    )
    new.doc_string = "new"
    assert [name for _, _, name in summary(ge.load(old).diff(new))] == [
        *("IR version", "description", "ai.onnx", "a", "b")
    ]


def test_outputs_that_swap_their_sources_differ():
    text = "(float[1] x) => (float[1] y, float[1] z) { [a] %s = Neg(x) [b] %s = Abs(x) }"
    assert substantial(graph(text % ("y", "z")).diff(graph(text % ("z", "y"))))


def test_swapped_operands_differ_without_names():
    text = "(float[1] x) => (float[1] y) { a = Neg(x) b = Abs(x) y = Sub(%s) }"
    old, new = (anonymous(model(text % order), order[0]) for order in ("a, b", "b, a"))
    assert [fields(c)[:2] for c in substantial(ge.load(old).diff(new))] == [["input 0", "input 1"]]


def test_attributes_of_every_kind():
    def custom(**attrs):
        g = ge.new()
        return g.add_output(g.op("Mine", domain="my", name="n", **attrs), "y")

    same = {"f": float("nan"), "s": b"\xff", "t": floats(600), "many": list(range(20))}
    assert not custom(**same).diff(custom(**same))
    other = {"f": 1.0, "s": b"\xfe", "t": floats(600, seed=1), "many": [*range(19), 0]}
    for name, value in other.items():
        assert fields(*custom(**same).diff(custom(**same | {name: value}))) == [f"attribute {name}"]


def test_bodies_and_functions():
    old, new = graph(NESTED), graph(NESTED.replace("Neg(deep)", "Neg(x)"))
    (change,) = old.diff(new)
    assert change.name == "n_u" and "then_branch" in change.scope
    renamed = graph(LOOP)
    renamed.tensor("z").rename("outer")
    assert summary(graph(LOOP).diff(renamed)) == [("renamed", "node", "n_z")]
    old, new = (
        graph(text, imports='"my": 1') for text in (FUNCTION, FUNCTION.replace("Add", "Mul"))
    )
    (change,) = old.diff(new)
    assert fields(change) == ["operator"] and "Twice" in change.scope
    inlined = old.copy().apply(ge.passes.inline_functions)
    assert ("removed", "function", "my.Twice") in summary(old.diff(inlined))


def test_two_bodies_of_one_model():
    branches = graph(NESTED).node("n_t").subgraphs
    assert summary(branches["then_branch"].diff(branches["else_branch"]))


@pytest.mark.parametrize("inserted", ["Abs", "Relu", "Neg"])
@pytest.mark.parametrize("names", ["kept", "none", "numbered"])
def test_inserted_nodes_do_not_mark_what_follows(inserted, names):
    def prepared(proto):
        proto = proto if names == "kept" else anonymous(proto, "v")
        for index, node in enumerate(proto.graph.node if names == "numbered" else ()):
            node.name = f"node_{index}"
        return ge.load(proto)

    edited = ge.load(chain(600))
    for name in ("n4", "n301"):
        edited.node(name).insert_after(inserted)
    old, new = prepared(chain(600)), prepared(edited.to_model())
    for diff, action in ((old.diff(new), "added"), (new.diff(old), "removed")):
        found = diff if names == "kept" else substantial(diff)
        assert sorted(change.action for change in found) == sorted([action, "changed"] * 2)


def test_reordered_nodes_are_no_change(real):
    proto = onnx.load(real("ocr_cls"))
    assert not ge.load(proto).diff(shuffled(proto))
    assert not substantial(ge.load(anonymous(proto, "a")).diff(anonymous(proto, "b", shuffle=True)))


def test_minilm_aligns_without_any_name(real):
    g = ge.load(real("minilm"))
    old = ge.load(anonymous(g.to_model(), "a"))
    g.tensor("/embeddings/Add_output_0").insert(g.op.Relu)
    assert sorted(c.action for c in ge.load(real("minilm")).diff(g)) == ["added", "changed"]
    new = anonymous(g.to_model(), "b", shuffle=True)
    assert sorted(c.action for c in substantial(old.diff(new))) == ["added", "changed"]


def test_one_changed_weight_in_minilm(real):
    old, new = ge.load(real("minilm")), ge.load(real("minilm"))
    node = new.node("/encoder/layer.2/intermediate/dense/MatMul")
    node.inputs[1].map_value(lambda w: w - np.float32(0.25) * (np.arange(len(w)) == 7)[:, None])
    for first, second in ((old, new), (new, old)):
        (change,) = first.diff(second)
        assert change.name == node.inputs[1].name
        assert change.largest_difference == pytest.approx(0.25, rel=1e-5)
        with pytest.raises(ge.VerificationError) as caught:
            second.verify(first, real_models.feeds("minilm"))
        assert caught.value.first_divergence == node.output.name


def test_a_long_chain_and_a_wide_fan_need_no_names():
    old, new = (ge.load(anonymous(chain(20_000), prefix)) for prefix in "ab")
    assert not substantial(old.diff(new))
    fan = chain(1)
    fan.graph.node.extend(helper.make_node("Neg", ["t0"], [f"f{i}"]) for i in range(5000))
    assert not substantial(ge.load(anonymous(fan, "a")).diff(anonymous(fan, "b")))


def test_weights_are_compared_a_piece_at_a_time(tmp_path):
    value = np.zeros(40_000_000, np.float32)
    for index in (0, 1):
        value[-1] = index
        holding(value).save(tmp_path / f"{index}.onnx")
    tracemalloc.start()
    try:
        (change,) = ge.load(tmp_path / "0.onnx").diff(tmp_path / "1.onnx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert change.largest_difference == 1 and peak < value.nbytes / 2
