"""Repeats are found by structure, whatever the names and the order of the nodes."""

import json
import random
from collections import Counter
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit.structure import periods
from graphedit.structure.naming import headline
from graphedit.structure.sizes import computed_sizes, shape_arithmetic
from tests.support import assert_same, data, floats, graph, model

TINY = Path(__file__).parents[1] / "zoo" / "models"


def attention(op, x, memory, mask):
    q, k, v = (source @ floats(4, 4) for source in (x, memory, memory))
    return (
        op.Softmax(op.Identity(q * 2) @ op.Transpose(k, perm=[0, 2, 1]) + mask) @ v @ floats(4, 4)
    )


def layer(op, x, mask, memory=None):
    y = op.LayerNormalization(x, floats(4))
    x = x + attention(op, y, y, mask)
    if memory is not None:
        x = x + attention(op, op.LayerNormalization(x, floats(4)), memory, mask)
    return x + op.Relu(op.LayerNormalization(x, floats(4)) @ floats(4, 8)) @ floats(8, 4)


def transformer(layers, decoder_layers=0):
    g = ge.new()
    x = g.add_input("x", "float32", ["batch", "n", 4])
    mask = g.add_input("mask", "float32", ["batch", "n", "n"])
    for op_type in ("Abs", "Sqrt", "Floor", "Sign", "Neg", "Exp", "Log", "Ceil", "Round"):
        mask = g.op(op_type, mask)
    for _ in range(layers):
        x = layer(g.op, x, mask)
    memory = x = g.op.LayerNormalization(x, floats(4))
    if decoder_layers:
        x = g.op.Tanh(g.add_input("target", "float32", ["batch", "n", 4]))
    for _ in range(decoder_layers):
        x = layer(g.op, x, mask, memory)
    return g.add_output(x, "y")


def shuffled(g):
    """Without names, and in another order that still runs."""
    proto, draw = g.to_model(), random.Random(0)
    left, ordered = list(proto.graph.node), []
    unmade = {name for node in left for name in node.output}
    while left:
        node = draw.choice([node for node in left if unmade.isdisjoint(node.input)])
        left.remove(node)
        unmade -= set(node.output)
        ordered.append(onnx.NodeProto.FromString(node.SerializeToString()))
        ordered[-1].name = ""
    del proto.graph.node[:]
    proto.graph.node.extend(ordered)
    return ge.load(proto)


def census(copy):
    return Counter(node.op_type for node in copy)


@pytest.mark.parametrize("layers", [2, 3, 7])
def test_layers_are_whole_and_leave_out_the_mask_that_they_share(layers):
    (group,) = shuffled(transformer(layers)).blocks()
    wanted = Counter(MatMul=8, Add=3, LayerNormalization=2, Transpose=1, Softmax=1, Relu=1)
    wanted.update(Mul=1, Identity=1)
    assert list(map(census, group)) == [wanted] * layers
    for first, second in pairwise(group):
        assert first.outputs.one() in second.inputs


@pytest.mark.parametrize("edited", [0, 1, 2])
def test_a_layer_that_was_edited_stays_in_its_group(edited):
    g = transformer(3)
    g.find("Relu")[edited].replace("Gelu").insert_after("Identity")
    assert [census(copy)["Gelu"] for copy in g.blocks()[0]] == [i == edited for i in range(3)]
    assert len(g.blocks()) == 1


@pytest.mark.parametrize(("encoder", "decoder"), [(2, 2), (4, 3), (6, 2), (4, 8)])
def test_an_encoder_and_a_decoder_are_two_groups_with_the_larger_first(encoder, decoder):
    found = transformer(encoder, decoder).blocks()
    softmaxes = [[census(copy)["Softmax"] for copy in group] for group in found]
    assert softmaxes == [[2] * decoder, [1] * encoder][:: 1 if 29 * decoder > 18 * encoder else -1]
    assert [group.name for group in found] == ["layer", "layer2"]


def test_branches_side_by_side_are_a_group():
    g = ge.new()
    x = g.op.Tanh(g.add_input("x", "float32", [1, 4]))
    for _ in range(3):
        g.add_output(g.op.Sigmoid(g.op.Relu(x @ floats(4, 4)) @ floats(4, 2)))
    assert list(map(census, g.blocks()[0])) == [Counter(MatMul=2, Relu=1, Sigmoid=1)] * 3


def test_repeats_are_found_in_bodies_and_among_calls():
    steps = " ".join(f"m{i} = MatMul(t{i}, w) t{i + 1} = Relu(m{i})" for i in range(3))
    proto = model(
        f"""(float[1,4] x, bool c) => (float[1,4] y) {{
            a = my.F(x) b = my.F(a) d = my.F(b) t0 = my.F(d)
            y = If(c) <then_branch = t () => (float[1,4] t3) {{ {steps} }},
                       else_branch = e () => (float[1,4] e) {{ e = Neg(t0) }}>
        }}""",
        imports='"my": 1',
        w=floats(4, 4),
    )
    text = '<domain: "my", opset_import: ["": 17]> F (a) => (b) { b = Add(a, a) }'
    proto.functions.append(onnx.parser.parse_function(text))
    inner, calls = ge.load(proto).blocks()
    assert [copy.names for copy in calls] == [["n_a"], ["n_b"], ["n_d"], ["n_t0"]]
    assert len(inner) == 3 and inner[0][0].graph.parent.op_type == "If"


def test_nothing_repeats_in_an_empty_a_plain_or_a_cyclic_graph():
    cycle = graph("(float[4] x) => (float[4] y) { a = Add(x, y) y = Mul(a, ghost) }")
    for g in ge.new(), cycle, transformer(1):
        assert not g.blocks() and "nothing repeats" in repr(g.blocks())


@pytest.mark.parametrize(
    ("name", "copies"),
    [(n, 2) for n in ("smollm", "dinov2", "dinov2_qdq", "distilbert", "e5", "whisper")]
    + [("resnet", 4), ("resnet_qdq", 4)],
)
def test_exports_have_their_layers(name, copies):
    g = ge.load(TINY / f"{name}.onnx")
    before, group = data(g), g.blocks()[0]
    assert len(group) == copies and (
        name.startswith("resnet") or census(group[0]) == census(group[-1])
    )
    assert len({node for copy in group for node in copy}) == sum(map(len, group))
    products = sum(census(copy)[op] for copy in group for op in ("MatMul", "Conv"))
    assert len(g.find(["MatMul", "Conv"])) - products <= 2 and data(g) == before


def test_minilm_has_six_layers(real):
    (group,) = ge.load(real("minilm")).blocks()
    for index, copy in enumerate(group):
        assert {f"/encoder/layer.{index}"} == {n[:16] for n in copy.names if n.startswith("/")}
    assert len(group) == 6


def test_a_copy_can_be_edited_and_the_report_outlives_that():
    g = transformer(3)
    found, before = g.blocks(), g.copy()
    for copy in found[0]:
        copy.to_function("Layer")
    assert len(g.functions) == 1 and [len(copy) for copy in g.blocks()[0]] == [1] * 3
    assert_same(g, before, {"x": floats(2, 3, 4), "mask": floats(2, 3, 3)})
    plain = json.loads(json.dumps(found.to_dict()))
    assert [len(names) for names in plain["groups"][0]["copies"]] == [18] * 3
    assert "8 MatMul, Softmax" in repr(found) and "\N{MULTIPLICATION SIGN}3" in repr(found[0])


def test_a_near_prefix_is_at_the_least_edit_distance():
    def distances(text, word):
        row = list(range(len(word) + 1))
        for letter in text:
            last, row = row, [row[0] + 1]
            for i, wanted in enumerate(word):
                row.append(min(last[i] + (letter != wanted), last[i + 1] + 1, row[-1] + 1))
            yield row[-1]

    draw = random.Random(0)
    for _ in range(100):
        word = "".join(draw.choices("abcd", k=12))
        at = draw.randrange(10)
        text = word[:at] + draw.choice(["", "x", "xy"]) + word[at + draw.randrange(2) :] + "abab"
        length, edits = periods.near_prefix(text, word)
        assert edits == list(distances(text, word))[length - 1] == min(distances(text, word))


SIZES = """(float[N,L,8] x) => (float[N,L,2,4] y, float[L] ramp, int64[3] told)
    <int64[2] heads = {2, 4}, int64 one = {1}, int64 zero = {0}> {
    whole = Shape(x)
    outer = Shape<end = 2>(x)
    target = Concat<axis = 0>(outer, heads)
    y = Reshape(x, target)
    length = Gather(whole, one)
    steps = Range(zero, length, one)
    ramp = Cast<to = 1>(steps)
    told = Shape(x)
}"""


def test_shape_arithmetic_is_what_only_works_out_sizes():
    g = graph(SIZES)
    assert {n.name for n in shape_arithmetic(g)} == {"n_whole", "n_outer", "n_target", "n_length"}
    assert [computed_sizes(g.tensor(n)) for n in ("target", "length")] == ["[N, L, 2, 4]", "L"]
    g.node("n_y").set_input(1, np.array([0, 0, 2, 4])).graph.cleanup()
    assert {node.name for node in shape_arithmetic(g)} == {"n_whole", "n_length"}


def test_a_box_is_named_by_what_matters():
    layers = ge.load(TINY / "dinov2.onnx").blocks()[0]
    assert headline(layers[0]) == "8 MatMul, Softmax, 2 LayerNormalization"
    assert headline(graph(SIZES).nodes) == "Reshape" and headline([]) == ""
