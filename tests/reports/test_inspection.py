import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import graphedit as ge
from graphedit.reports import latency
from graphedit.storage.sources import FileSource
from tests.support import CHAIN, LOOP, NESTED, data, floats, graph, model


def strict(text):
    def refuse(constant):
        raise AssertionError(constant)

    parsed = json.loads(text, parse_constant=refuse)
    json.dumps(parsed, ensure_ascii=False).encode()
    return parsed


def as_data(result):
    assert repr(result) and result._repr_html_()
    assert strict(json.dumps(result.to_dict())) == result.to_dict()
    return result.to_dict()


def test_stats_of_silero(real):
    g = ge.load(real("silero"))
    found = g.stats()
    assert (found.nodes, found.subgraphs, found.size) == (163, 2, real("silero").stat().st_size)
    assert found.ops["Conv"] == 12 and as_data(found)["inputs"]["sr"] == "int64[]"
    assert g.stats(recursive=False).nodes == 3
    assert sum(body.stats().nodes for body in g.find("If").one().subgraphs.values()) == 160


def test_parameters_in_constant_nodes_count(real):
    proto = onnx.load(real("ocr_rec"))
    held = [a.t for n in proto.graph.node if n.op_type == "Constant" for a in n.attribute]
    found = ge.load(proto).stats()
    assert not proto.graph.initializer and "character" in found.metadata
    assert found.parameters == sum(numpy_helper.to_array(t).size for t in held) > 2_000_000
    assert (
        found.parameters_by_dtype.total() == found.parameters_by_shape.total() == found.parameters
    )
    assert found.largest[0].parameters == max(np.prod(t.dims) for t in held)
    assert len(repr(found).splitlines()) < 80


def test_stats_and_json_read_no_weights(real, monkeypatch):
    g = ge.load(real("minilm"))
    for method in ("read", "view"):
        monkeypatch.setattr(FileSource, method, lambda *_: pytest.fail("a weight was read"))
    assert g.stats().parameters > 22_000_000 and g.to_json()


@pytest.mark.parametrize("external", [False, True])
def test_size_is_what_save_writes(tmp_path, external):
    ge.example().save(tmp_path / "m.onnx", external_data=external)
    g = ge.load(tmp_path / "m.onnx")
    assert g.stats().size == sum(path.stat().st_size for path in tmp_path.iterdir())
    g.node("MatMul_3").to_conv()
    size = g.stats().size
    g.save(tmp_path / "m.onnx")
    assert size == sum(path.stat().st_size for path in tmp_path.iterdir())


def test_optimized_stats_leave_the_graph_alone():
    text = "(float[4] x) => (float[4] y) { i = Identity(x) a = Add(i, v) b = Add(x, w) d = Exp(x) y = Mul(a, b) }"
    g = graph(text, v=floats(4), w=floats(4))
    before, found = data(g), g.stats(optimized=True)
    assert (found.nodes, found.optimized.nodes, found.optimized.parameters) == (5, 2, 4)
    assert as_data(found)["optimized"]["size"] < found.size and g.stats().optimized is None
    assert data(g) == before and not g.history


def test_json_of_every_attribute_kind(tmp_path):
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([5]), "sparse"),
        numpy_helper.from_array(np.int64([1])),
        [3],
    )
    kind = helper.make_sequence_type_proto(helper.make_tensor_type_proto(1, ["N"]))
    body = model(CHAIN).graph
    tensors = [
        numpy_helper.from_array(np.float32([np.nan, -np.inf])),
        numpy_helper.from_array(np.complex64([1j])),
        helper.make_tensor("", TensorProto.BFLOAT16, [1], [1.5]),
        helper.make_tensor("", TensorProto.INT4, [1], [-3]),
        helper.make_tensor("", TensorProto.STRING, [1], [b"\xff"]),
        numpy_helper.from_array(floats(100, 100)),
        TensorProto(data_type=1, dims=[2]),
    ]
    singles = {"f": float("inf"), "i": 1, "s": b"\xff", "t": tensors[0], "g": body, "p": sparse, "k": kind}  # fmt: skip
    lists = {f"{name}s": [value] for name, value in singles.items()} | {"ts": tensors}
    proto = model(CHAIN)
    proto.graph.node.append(helper.make_node("Mine", ["x", ""], ["z"], "NAME", domain="my", **singles, **lists))  # fmt: skip
    proto.graph.sparse_initializer.append(sparse)
    g = ge.load(proto.SerializeToString().replace(b"NAME", b"N\xffME"))
    parsed = strict(g.to_json(tmp_path / "m.json"))
    assert parsed == strict((tmp_path / "m.json").read_text()) and parsed["format_version"] == 1
    node = parsed["graph"]["nodes"][-1]
    values = {name: entry["value"] for name, entry in node["attributes"].items()}
    assert (node["name"], node["inputs"]) == ("N\\xffME", ["x", None])
    assert (values["f"], values["s"]) == ("Infinity", {"base64": "/w=="})
    assert [t.get("values") for t in values["ts"]] == [
        *(["NaN", "-Infinity"], [{"real": 0, "imag": 1}], [1.5], [-3], ["\\xff"], None, None)
    ]
    assert len(values["gs"][0]["nodes"]) == 3 and values["p"]["values"] == [0, 5, 0]
    assert values["k"]["type"] == "sequence(float32[N])"
    assert not g.diff(g.copy())


def test_json_of_functions_and_a_bad_path(tmp_path):
    g = graph(
        """(float[N] x) => (float[N] y) { y = my.F<a = 0.5>(x) }
        <domain: "my", opset_import: ["": 17]> F <a> (p) => (q) { q = Elu<alpha: float = @a>(p) }""",
        imports='"my": 1',
    )
    (function,) = strict(g.to_json())["functions"]
    assert function["nodes"][0]["attributes"]["alpha"] == {"type": "float", "reference": "a"}
    with pytest.raises(ge.SaveError, match="folder"):
        g.to_json(tmp_path / "absent" / "m.json")


def test_compare_an_equal_edit():
    old, new = ge.example(), ge.example()
    new.node("MatMul_3").to_conv()
    found = old.compare(new, dims={"batch": 3, "length": 4}, runs=6)
    assert found.equal and found.ops["MatMul"] == (8, 7) and "Relu" not in found.ops
    assert found.constants["reshaped"] == ["w_output"] and not found.constants["removed"]
    assert [side.runs for side in found.latency] == [6, 6] and found.timed_shapes == {
        "x": (3, 4, 16)
    }
    assert as_data(found)["after"]["nodes"] == len(new.nodes)
    assert graph(LOOP).compare(graph(LOOP), runs=0).latency is None
    assert old.compare(old).outputs["y"].verdict == "identical"


def test_compare_measures_the_error():
    text = "(float[2] x) => (float[2] y, float[2] z) { y = Add(x, w) z = Neg(x) }"
    old, new = graph(text, w=np.float32([0, 0])), graph(text, w=np.float32([0, -1]))
    found = old.compare(new, {"x": np.float32([1, 2])})
    error = found.outputs["y"]
    assert (error.verdict, error.largest, error.mean) == ("different", 1, 0.5)
    assert found.outputs["z"].verdict == "identical" and not found.equal
    assert old.compare(new, atol=1.5).equal
    assert old.compare(old.copy().remove_outputs("z")).outputs["z"].verdict == "missing"
    broken = old.compare(graph(text, w=np.float32([0, np.nan])))
    assert as_data(broken)["outputs"]["y"]["largest"] == "Infinity"


@pytest.mark.parametrize(
    ("nodes", "verdict", "note"),
    [
        ("y = RandomNormalLike(x)", "random", "RandomNormalLike"),
        ("y = my.Unknown(x)", "not run", "Unknown"),
        ("z = Sub(x, x) y = Div(z, z)", "all NaN", ""),
    ],
)
def test_compare_does_not_call_equal_what_it_cannot_show(nodes, verdict, note):
    g = graph(f"(float[8] x) => (float[8] y) {{ {nodes} }}", imports='"my": 1')
    other = g.copy()
    other.tensor("y").insert(other.op.Neg)
    found = g.compare(other)
    assert found.outputs["y"].verdict == verdict and not found.equal
    assert note in "".join(as_data(found)["notes"]) and found.ops == {"Neg": (0, 1)}


def test_compare_notes_a_changed_body_that_never_ran():
    found = graph(NESTED).compare(graph(NESTED.replace("Abs", "Exp")), runs=0)
    assert "else_branch" in found.notes[0]


def test_latency_is_timed_in_turns_after_a_warm_up():
    calls = []
    latency.measure([lambda: calls.append("a"), lambda: calls.append("b")], runs=3, warmup=1)
    assert "".join(calls) == "ab" + "ab" + "ba" + "ab"


def test_the_manual_runs(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / "inspecting.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})


def test_noise_in_one_output_does_not_excuse_another_in_a_comparison():
    text = "(float[N,4] x) => (float[N,4] r, float[N,4] y) { y = Relu(x) r = RandomNormalLike(y) }"
    found = graph(text).compare(graph(text.replace("Relu", "Abs")), runs=0)
    assert found.outputs["y"].verdict == "different"
