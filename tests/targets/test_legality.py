"""What a target has against one node."""

import onnx
import pytest

import graphedit as ge
from graphedit.targets.legality import causes


def last_node(body, inputs="float[1,4,8,8] x", opset=18, constants=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>'
    held = f"<{constants}>" if constants else ""
    return ge.load(
        onnx.parser.parse_model(f"{header} g ({inputs}) => (y) {held} {{ {body} }}")
    ).nodes[-1]


def reasons(node, **fields):
    return [cause.reason for cause in causes(ge.Target("chip", **fields), node)]


CONV = {"inputs": "float[1,4,8,8] x, float[2,4,3,3] w"}
SLICE = {
    "constants": "int64[2] a = {0, 0}, int64[2] b = {4, 4}, int64[2] c = {2, -1}, int64[2] s = {1, 2}"
}
PADS = {"constants": "int64[8] p = {0, 0, 1, 1, 0, 0, 1, 1}, float v = {2}"}
SIZES = {"constants": "int64[4] s = {1, 4, 16, 16}"}

# A node, a setting, a bound that it keeps, and one that it breaks.
LIMITS = [
    ("y = Pad(x, p)", PADS, "mode", ["constant"], ["edge", "reflect"]),
    ("y = Pad(x, p)", PADS, "constant_value", [0], [2]),
    ("y = Pad(x, p, v)", PADS, "value", [2], [0]),
    ("y = Pad<pads=[0,0,1,1,0,0,1,1], value=2.0>(x)", {"opset": 10}, "constant_value", [2], [0]),
    ("y = Pad(x, p)", PADS, "pads", {"min": 0}, {"max": 0}),
    ("y = Slice(x, a, b)", SLICE, "steps", [1], [2]),
    ("y = Slice(x, a, b)", SLICE, "axes", [0, 1], [2, 3]),
    ("y = Slice(x, a, b, c, s)", SLICE, "steps", [1, 2], [1]),
    ("y = Slice(x, a, b, c, s)", SLICE, "steps", [[1, 2]], [[1, 1], [2, 2]]),
    ("y = Slice(x, a, b, c, s)", SLICE, "axes", [[-2, 3]], [[3, 2]]),
    ("y = Slice<starts=[0], ends=[1]>(x)", {"opset": 9}, "steps", [1], [2]),
    ("y = Softmax(x)", {}, "axis", [3], [1]),
    ("y = Softmax<axis=3>(x)", {}, "axis", [-1], [-2]),
    ("y = Softmax<axis=2>(x)", {}, "axis", {"min": -2}, {"min": -1}),
    ("y = Softmax<axis=-3>(x)", {}, "axis", {"min": 1, "max": -2}, {"min": 2}),
    ("y = Unsqueeze<axes=[-1]>(x)", {"opset": 11}, "axes", [4], [3]),
    ("y = ReduceMean(x)", {}, "axes", [[0, 1, 2, 3]], [2, 3]),
    ("y = ReduceMean<axes=[-1]>(x)", {"opset": 13}, "axes", [3], [1]),
    ("y = ReduceMean(x, c)", SLICE, "axes", [2, 3], [3]),
    ("y = ReduceMean(x)", {}, "keepdims", [True], [0]),
    ("y = Conv(x, w)", CONV, "kernel_shape", {"max": 3}, [1]),
    ("y = Conv(x, w)", CONV, "strides", [[1, 1]], [[2, 2]]),
    ("y = Conv(x, w)", CONV, "pads", [0], [1]),
    ('y = Conv<auto_pad="SAME_UPPER">(x, w)', CONV, "pads", [1], [0]),
    ('y = Conv<auto_pad="SAME_UPPER", strides=[2,2]>(x, w)', CONV, "pads", [[0, 0, 1, 1]], [[1, 1, 0, 0]]),
    ('y = ConvTranspose<auto_pad="SAME_LOWER", strides=[2,2]>(x, w)', {"inputs": "float[1,2,8,8] x, float[2,4,3,3] w"}, "pads", [[1, 1, 0, 0]], [0]),
    ("y = Conv(x, w)", CONV, "rank", [4], [3]),
    ("y = Conv(x, w)", CONV, "group", [1], {"min": 2}),
    ("y = Concat<axis=0>(x, x, x)", {}, "inputs", {"max": 3}, {"max": 2}),
    ("y, z = Split<num_outputs=2, axis=1>(x)", {}, "split", [2], [1]),
    ("y, z = Split<num_outputs=2, axis=1>(x)", {}, "outputs", [2], [1]),
    ("y = Transpose(x)", {}, "perm", [[3, 2, 1, 0]], [[0, 1, 3, 2]]),
    ("y = Resize(x, , , s)", SIZES, "scales", [1, 2], [1]),
    ("y = Resize(x, , , s)", SIZES, "scales", [], [4]),
    ("y = Resize(x, , , s)", SIZES, "resized_axes", [2, 3], [1, 2]),
    ("y = Resize(x, , s)", {"inputs": "float[N,H,W,3] x", "constants": "float[4] s = {1, 2, 2, 1}"}, "resized_axes", [1, 2], [2, 3]),
    ("y = Resize(x, , , s)", SIZES | {"opset": 13}, "antialias", [0], [1]),
    ("y = Resize(x, s)", {"opset": 10, "constants": "float[4] s = {1, 1, 2, 2}"}, "coordinate_transformation_mode", ["asymmetric"], ["half_pixel"]),
    ("y = GridSample(x, x)", {}, "mode", ["linear"], ["nearest"]),
    ("y = LeakyRelu<alpha=0.1>(x)", {}, "alpha", [0.1], [0.2]),
    ("y = LeakyRelu<alpha=0.1>(x)", {}, "alpha", {"max": 0.1}, {"max": 0.09}),
    ("y = Clip(x, v)", PADS, "max", {"min": 6}, {"max": 6}),
    ("y = Clip(x, v)", PADS, "max", [], [6]),
    ("y = Clip(x, v)", PADS, "min", "constant", []),
    ("y = Cast<to=6>(x)", {}, "to", ["int32"], ["float"]),
    ("y = Cast<to=6>(x)", {}, "input_dtype", ["float32"], ["int32"]),
    ("y = Cast<to=6>(x)", {}, "result_dtype", ["int32"], ["float32"]),
    ("y = Cast<to=6>(x)", {}, "conversion", ["float32 to int32"], ["int32 to float32"]),
    ("y = Resize(x, , , s)", SIZES, "nearest_rule", ["half_pixel round_prefer_floor"], ["asymmetric floor"]),
    ("y = Cast<to=6>(x)", {}, "to", {"not": ["int64"]}, {"not": ["bool", "int32"]}),
    ("y = Slice(x, a, b, c, s)", SLICE, "steps", {"not": [3, [2, 1]]}, {"not": [2]}),
    ("y = Slice(x, a, b, c, s)", SLICE, "axes", {"not": [0]}, {"not": [[2, 3]]}),
    ("y = Slice(x, a, b, c, s)", SLICE, "steps", "given", []),
    ("y = Slice(x, a, b)", SLICE, "steps", [], "given"),
    ("y = Softmax<axis=-2>(x)", {}, "written_axis", [-2], {"min": 0}),
    ("y = Slice(x, s, b)", SLICE, "starts_inside", [True], [False]),
    ("y = Slice(x, b, b)", SLICE, "starts_inside", [False], [True]),
    ("y = Relu(x)", {"opset": 13}, "opset", {"min": 13}, {"min": 14}),
    ("y = Softmax<axis=1>(x)", {}, "axis_size", [4], [8]),
    ("y = Gather<axis=2>(x, c)", SLICE, "indices_if_constant", {"min": -1}, {"min": 0}),
    ("y = Gather<axis=2>(x, c)", SLICE, "data_is_constant", [False], [True]),
    ("y = Add(x, v)", PADS, "A_broadcast", [False], [True]),
    ("y = Add(x, v)", PADS, "B_broadcast", [True], [False]),
    ("y = Squeeze<axes=[2, 0]>(x)", {"opset": 11, "inputs": "float[1,2,1] x"}, "ascending_axes", [False], [True]),
    ("y = GatherElements<axis=1>(x, i)", {"inputs": "float[N,5] x, int64[N,2] i"}, "spans_data", [True], [False]),
    ("y = GatherElements(x, i)", {"inputs": "float[3,5] x, int64[3,2] i"}, "spans_data", [False], [True]),
    ("y = Resize(x, , s)", {"constants": "float[4] s = {1, 1, 1.5, 0.5}"}, "whole_scales", [True], [False]),
    ("y = Resize(x, , s)", {"constants": "float[4] s = {1, 1, 1.1, 2}"}, "whole_scales", [False], [True]),
    ('y = Einsum<equation="bcij, bcjk -> bcik">(x, x)', {}, "pattern", ["nhqd,nhdk->nhqk"], ["nhqd,nhkd->nhqk"]),
]  # fmt: skip


@pytest.mark.parametrize(("body", "model", "name", "kept", "broken"), LIMITS)
def test_a_limit_bounds_a_setting_however_it_is_spelt(body, model, name, kept, broken):
    node = last_node(body, **model)
    assert reasons(node, limits={node.op_type: {name: kept}}) == []
    (cause,) = causes(ge.Target("chip", limits={node.op_type: {name: broken}}), node)
    assert cause.kind == "limit" and cause.summary.startswith(f"{node.op_type}: {name} must be")


@pytest.mark.parametrize(
    ("body", "inputs", "name", "bound", "reason"),
    [
        ("y = Conv(x, w)", CONV["inputs"], "W", "constant", "W is the input 'w'"),
        (
            "b = Neg(a) y = ReduceSum(x, b)",
            "float[2] x, int64[1] a",
            "axes",
            [0],
            "computed as 'b'",
        ),
        ("u = my.Op(x) y = Relu(u)", "float[2] x", "rank", {"max": 9}, "rank is not known"),
        ("u = my.Op(x) y = Softmax(u)", "float[2] x", "axis", [0], "unknown rank"),
        ("y = Squeeze(x)", "float[1,N] x", "axes", [0], "not fixed"),
    ],
)
def test_what_is_not_proved_does_not_pass(body, inputs, name, bound, reason):
    node = last_node(body, inputs)
    (found,) = reasons(node, limits={node.op_type: {name: bound}})
    assert reason in found


def test_a_limit_on_constant_values_lets_computed_ones_pass():
    node = last_node("y = Gather(x, i)", "float[4] x, int64[2] i")
    assert reasons(node, limits={"Gather": {"indices_if_constant": {"min": 0}}}) == []
    assert reasons(node, limits={"Gather": {"indices": {"min": 0}}}) != []


@pytest.mark.parametrize("opset", [9, 15])
@pytest.mark.parametrize("name", ["var", "input_var"])
def test_an_input_that_was_renamed_goes_by_either_name(opset, name):
    given = "y = BatchNormalization(x, k, k, k, v)", "float[2,1] x, float[1] v", opset
    node = last_node(*given, "float[1] k = {1}")
    (found,) = reasons(node, limits={node.op_type: {name: "constant", "mean": "constant"}})
    assert "the input 'v'" in found


def test_nodes_share_a_summary_and_have_their_own_reason():
    chip = ge.Target("chip", limits={"Pad": {"mode": ["constant"]}})
    found = [
        causes(chip, last_node(f'y = Pad<mode="{m}">(x, p)', **PADS))[0]
        for m in ("edge", "reflect")
    ]
    assert {cause.summary for cause in found} == {"Pad: mode must be 'constant'"}
    assert found[0].reason == "Pad's mode is 'edge', and must be 'constant'."


def test_operators_go_by_domain_and_constants_are_free():
    assert reasons(last_node("y = my.Relu(x)"), ops=["Relu"]) == ["chip has no my.Relu."]
    assert reasons(last_node("y = my.Relu(x)"), ops=["my.Relu"]) == []
    constant = last_node("y = Constant<value = int64[1,1] {1}>()")
    assert reasons(constant, ops=[], max_rank=1, dtypes=["float32"]) == []
    assert reasons(last_node("y = Gather(x, a)", **SLICE), dtypes=["float32"]) == []


def test_ranks_and_types_of_what_a_node_reads_and_makes():
    node = last_node("y = ArgMax<keepdims=0>(x)")
    found = causes(ge.Target("chip", max_rank=3, dtypes=["float32"]), node)
    assert [(cause.kind, cause.summary) for cause in found] == [
        ("dtype", "Tensors of int64"),
        ("rank", "Rank above 3"),
    ]
    assert reasons(node, max_rank=4, dtypes=["float32", "int64"]) == []


def test_a_function_limits_a_node():
    def narrow(node):
        return "It is too wide." if node.output.shape[-1] > 4 else None

    for limits in ({"Relu": narrow}, {"Relu": {"width": narrow, "rank": [1, 4]}}):
        assert reasons(last_node("y = Relu(x)"), limits=limits) == ["It is too wide."]
        assert reasons(last_node("y = Relu(x)", "float[4] x"), limits=limits) == []
    with pytest.raises(ge.EditError, match="returned True. It must return the reason"):
        reasons(last_node("y = Relu(x)"), limits={"Relu": lambda node: True})
