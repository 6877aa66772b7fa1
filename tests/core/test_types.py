import numpy as np
import onnx
import pytest

import graphedit as ge
from tests.support import CHAIN, NESTED, data, floats, graph, model, run


def declared(g):
    proto = g.to_model().graph
    return {
        info.name: (
            info.type.tensor_type.elem_type,
            [d.dim_param or d.dim_value or None for d in info.type.tensor_type.shape.dim],
        )
        for info in (*proto.output, *proto.value_info)
    }


def test_an_outputs_declaration_follows():
    g = graph(CHAIN)
    g.node("n_y").insert_after("ArgMax", axis=1, keepdims=0)
    assert declared(g) == {"y": (onnx.TensorProto.INT64, ["N"])}
    assert run(g, {"x": floats(3, 4)})[0].shape == (3,)


def test_inner_declarations_follow_and_come_back():
    g = ge.load(onnx.shape_inference.infer_shapes(model(CHAIN)))
    before = declared(g)
    flip = g.node("n_a").insert_after("Transpose")
    assert declared(g) == {"a": (1, ["N", 4]), "b": (1, [4, "N"]), "y": (1, [4, "N"])}
    flip.remove()
    assert declared(g) == before


def test_a_declared_size_gives_way_when_the_input_is_freed():
    g = ge.load(onnx.shape_inference.infer_shapes(model(CHAIN.replace("[N", "[1"))))
    g.tensor("x").set_type(shape=[None, 4])
    assert set(map(str, declared(g).values())) == {"(1, [None, 4])"}


def test_an_outputs_own_symbols_move_with_their_axes():
    g = graph("(float[?,?] x) => (float[rows,cols] y) { y = Relu(x) }")
    g.node("n_y").insert_before("Transpose")
    assert declared(g)["y"] == (1, ["cols", "rows"])


def test_declarations_in_bodies_follow():
    g = graph(NESTED)
    g.tensor("x").set_type(dtype=np.float64, shape=[2, 5])
    onnx.checker.check_model(g.to_model(), full_check=True)
    assert declared(g)["y"] == (onnx.TensorProto.DOUBLE, [2, 5])


CUSTOM = "(float[N,4] x) => (float[N,9] y) <float[N,9] m> { a = Relu(x) m = my.Op(a) y = Neg(m) }"


def test_what_only_a_declaration_knows_is_kept_until_its_inputs_change():
    g = graph(CUSTOM, imports='"my": 1')
    g.node("n_a").replace("Tanh")
    assert declared(g) == {"m": (1, ["N", 9]), "y": (1, ["N", 9])}
    g.node("n_a").insert_after("Transpose")
    assert g.tensor("m").shape is None and declared(g)["m"] == (1, [])
    assert g.tensor("m").set_type(shape=[9]).consumers[0].output.shape == (9,)


def test_an_unknown_operators_output_keeps_its_type_when_it_stops_being_an_output():
    g = graph("(float[N,4] x) => (float[N,9] y) { y = my.Op(x) }", imports='"my": 1')
    g.node("n_y").insert_after("ArgMax", axis=1)
    assert declared(g.check().copy())["y"] == (onnx.TensorProto.INT64, ["N", 1])


def test_a_stale_declaration_does_not_beat_inference():
    g = graph("(float[N,4] x) => (float[N,4] y) <float[7] a> { a = Relu(x) y = Neg(a) }")
    assert g.tensor("a").shape == ("N", 4)
    with pytest.raises(ge.CheckError, match=r"'a' is declared as float32\[7\]"):
        g.check()


def test_reading_types_changes_no_bytes():
    g, twin = ge.example(), ge.example()
    for each in (g, twin):
        flip = each.node("Relu_0").insert_after("Transpose")
        if each is g:
            assert len([t.shape for t in g.tensors]) == len(g.tensors)
        flip.insert_after("Transpose")
    assert data(g) == data(twin)


def test_save_refuses_a_new_fault_and_excuses_an_old_one(tmp_path):
    g = graph("(float[N,4] x) => (float[N,4] y) <float[7] a> { a = Relu(x) y = Neg(a) }")
    g.node("n_y").replace("Abs").graph.save(tmp_path / "m.onnx")
    g.node("n_y").replace("Add", "a", np.ones(4, np.int64))
    for subject in (g, g.copy()):
        with pytest.raises(ge.CheckError, match="Add node 'n_y' cannot take float32") as caught:
            subject.save(tmp_path / "m.onnx")
        assert len(caught.value.faults) == 1
    g.save(tmp_path / "m.onnx", check=False)


@pytest.mark.parametrize("name", ["minilm", "minilm_int8", "ocr_rec", "ocr_cls", "piper", "silero"])
def test_inferred_types_agree_with_a_run(real, name):
    from tests.real_models import feeds

    g = ge.load(real(name)).check()
    sizes = {}
    for key, array in g.run(feeds(name, batch=2), [t for t in g.tensors if t.producer]).items():
        tensor = g.tensor(key)
        assert tensor.dtype == array.dtype, key
        for dim, size in zip(tensor.shape or (), array.shape, strict=tensor.shape is not None):
            assert size == (
                dim if isinstance(dim, int) else sizes.setdefault(dim or object(), size)
            ), key


def test_odd_models_are_reported_and_shown():
    proto = model("(float[N,4] x) => (float[N,4] y) { y = MatMul(x) }")
    proto.graph.initializer.add(name="huge", data_type=1, dims=[2**62] * 5000)
    assert "1 MatMul" in repr(ge.passes.matmul_to_conv(ge.load(proto)))
    proto.ClearField("opset_import")
    with pytest.raises(ge.CheckError, match="imports no opset"):
        ge.load(proto).check()


def test_unknown_sizes_read_as_none(real):
    assert ge.load(real("ocr_cls")).inputs[0].shape == (None, 3, None, None)


SCAN_BY_CALL = """(float[N,4,L] x) => (float[?,?,?] y) { y = my.Rows<along = [1]>(x) }
<domain: "my", opset_import: ["": 17]> Rows <along> (p) => (q) {
    t = Transpose<perm = [2, 0, 1]>(p)
    q = Scan(t) <num_scan_inputs = 1, scan_input_axes: ints = @along,
        body = turn (float[] row) => (float[] out) { out = Neg(row) }> }"""


def test_a_scan_takes_its_axes_from_each_call():
    g = graph(SCAN_BY_CALL, imports='"my": 1')
    assert g.tensor("y").proved_shape == ("N", "L", 4)
    (function,) = g.functions.values()
    assert function.find("Neg")[0].inputs[0].shape is None


def test_an_argument_may_be_an_input_that_never_was_an_attribute():
    text = "(float[8] x) => (float[?] y) <int64[1] a = {0}, int64[1] b = {2}> { y = Slice(x, a, b, a, b) }"
    assert graph(text).node("n_y").argument("steps") == [2]


def test_floats_are_not_taken_for_sizes():
    g = graph("(float[N,4] x) => (float[] y) <float[2] to = {2, 2}> { y = Reshape(x, to) }")
    assert g.tensor("y").proved_shape is None


def test_small_constants_have_numpys_usual_scalar_types():
    g = ge.example()
    for kind in np.int32, np.int64, np.float32, np.bool_:
        assert type(g.constant(np.ones(2, kind)).value[0]) is kind


def test_nodes_that_were_alike_are_inferred_apart_once_one_changes():
    g = graph("(float[2,3] x) => (y, z) { y = Flatten<axis = 0>(x) z = Flatten<axis = 0>(x) }")
    y, z = g.outputs
    assert y.shape == z.shape == (1, 6)
    z.producer.set_attrs(axis=2)
    assert (y.shape, z.shape) == ((1, 6), (6, 1))
    g.undo()
    assert z.shape == (1, 6)


def test_a_change_to_a_list_that_was_read_leaves_inference_alone():
    g = graph("(float[2,3] x) => (y) { y = Transpose<perm = [1, 0]>(x) }")
    (node,) = g.nodes
    assert node.output.shape == (3, 2)
    node.argument("perm").reverse()
    assert g.op.Transpose(node.output, perm=[1, 0]).shape == (2, 3)
