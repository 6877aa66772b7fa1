"""Making a target, and variants of one."""

import copy
import pickle

import numpy as np
import pytest

import graphedit as ge
from graphedit.targets.target import as_target
from tests.support import CALL_IN_IF, assert_same, graph

LIMITS = {"Pad": {"mode": ["constant"]}, "Slice": {"steps": [1]}, "Conv": {"rank": [4]}}
OPS = ["Conv", "Add", "Relu", "Pad", "Slice"]
CHIP = ge.Target("chip", ops=OPS, opset=13, static=True, max_rank=4, limits=LIMITS)


def test_it_tells_what_it_was_given_and_none_is_no_bound():
    assert (CHIP.name, CHIP.ops, CHIP.opset, CHIP.static) == ("chip", set(OPS), 13, True)
    assert (CHIP.max_rank, dict(CHIP.limits)) == (4, LIMITS)
    free = ge.Target("any")
    assert {free.ops, free.opset, free.ir_version, free.max_rank, free.dtypes, free.layout} == {
        None
    }
    assert (free.static, dict(free.limits), free.rules, free.tried) == (False, {}, (), False)


def test_nothing_changes_it():
    ops, limits = list(OPS), copy.deepcopy(LIMITS)
    chip = ge.Target("chip", ops=ops, opset=13, static=True, max_rank=4, limits=limits)
    ops.append("Erf")
    limits["Pad"]["mode"].append("edge")
    chip.limits["Slice"]["steps"].append(2)
    with pytest.raises(AttributeError, match=r"replace\(opset="):
        chip.opset = 11
    with pytest.raises(AttributeError):
        del chip.ops
    with pytest.raises(TypeError):
        chip.limits["Add"] = {}
    assert chip == CHIP and hash(chip) == hash(CHIP)


def test_variants_leave_the_original():
    older = CHIP.replace(opset=11, max_rank=None)
    assert (older.opset, older.max_rank, older.limits) == (11, None, CHIP.limits)
    smaller = CHIP.without("Pad", ["Slice", "Erf"])
    assert (smaller.ops, set(smaller.limits)) == ({"Conv", "Add", "Relu"}, {"Conv"})
    assert older != CHIP != smaller and CHIP.without() == CHIP == CHIP.replace()
    assert (CHIP.opset, CHIP.ops) == (13, set(OPS))


def test_a_target_of_any_operator_can_lack_some():
    ops = ge.Target("any").without("Erf").ops
    assert "Erf" not in ops and ops > {"Conv", "Gelu", "Upsample"}


def test_it_is_copied_and_pickled():
    assert pickle.loads(pickle.dumps(CHIP)) == copy.deepcopy(CHIP) == CHIP


@pytest.mark.parametrize(
    ("field", "given", "found"),
    [
        ("ops", "Conv, Add Relu", {"Conv", "Add", "Relu"}),
        ("ops", iter(["ai.onnx.Conv", " Add "]), {"Conv", "Add"}),
        ("ops", ["com.microsoft::Gelu", "my.Op"], {"com.microsoft.Gelu", "my.Op"}),
        ("ops", [], set()),
        ("dtypes", ["float", np.int32, np.dtype("bool")], (np.float32, np.int32, np.bool_)),
        ("dtypes", np.float16, (np.float16,)),
        ("opset", np.int64(13), 13),
        ("layout", "NCHW", "nchw"),
        ("notes", "Batch 1 only.", ("Batch 1 only.",)),
    ],
)
def test_usual_spellings(field, given, found):
    assert getattr(ge.Target("chip", **{field: given}), field) == found


@pytest.mark.parametrize(
    ("fields", "hint"),
    [
        ({"ops": ["Matmul"]}, "Did you mean 'MatMul'"),
        ({"ops": ["LayerNorm"]}, "'LayerNormalization'"),
        ({"ops": ["FastGelu"]}, "Write 'com.microsoft.FastGelu'"),
        ({"ops": ["com.microsoft.FastGeul"]}, "'FastGelu'"),
        ({"ops": ["ZipMap"]}, "Write 'ai.onnx.ml.ZipMap'"),
        ({"limits": {"conv": {"rank": [4]}}}, "Did you mean 'Conv'"),
        ({"limits": {"Conv": {"stride": [1]}}}, "Did you mean 'strides'"),
        ({"limits": {"Conv": {"ranks": [4]}}}, "Did you mean 'rank'"),
        ({"limits": {"Conv": {"group": {"maxi": 1}}}}, "Did you mean 'max'"),
        ({"limits": {"Pad": {"mode": ["reflekt"]}}}, "Did you mean 'reflect'"),
        ({"dtypes": ["flaot32"]}, "Did you mean 'float32'"),
        ({"opsett": 13}, "Did you mean 'opset'"),
    ],
)
def test_a_slip_gets_near_names(fields, hint):
    with pytest.raises(ge.EditError, match=hint):
        CHIP.replace(**fields)


def test_without_gets_near_names():
    with pytest.raises(ge.EditError, match="Did you mean 'Relu'"):
        CHIP.without("ReLU")


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"name": ""}, "name is a string"),
        ({"ops": 3}, "ops takes a list"),
        ({"ops": [3]}, "no operator's name"),
        ({"opset": "13"}, "whole number"),
        ({"max_rank": 0}, "whole number from 1"),
        ({"ir_version": True}, "whole number"),
        ({"static": "no"}, "true or false"),
        ({"dtypes": []}, "no model could fit"),
        ({"layout": "nhwc"}, "'nchw' or is left out"),
        ({"rules": [len]}, "@ge.rule"),
        ({"limits": ["Pad"]}, "maps operators"),
        ({"limits": {"Pad": ["constant"]}}, "map its settings"),
        ({"limits": {"Conv": {"rank": 4}}}, r"write \[4\]"),
        ({"limits": {"Conv": {"rank": ["4"]}}}, "takes numbers"),
        ({"limits": {"Conv": {"rank": "constant"}}}, "list of the allowed values"),
        ({"limits": {"Pad": {"mode": "constant"}}}, r"Write \['constant'\]"),
        ({"limits": {"Pad": {"mode": {"max": 1}}}}, "no number"),
        ({"limits": {"Conv": {"group": {"not": [2], "max": 4}}}}, "'not' alone"),
        ({"limits": {"Conv": {"group": {"not": []}}}}, "values that are barred"),
        ({"limits": {"Conv": {"rank": "given"}}}, "list of the allowed values"),
        ({"functions": None}, "true or false"),
        ({"limits": {"Conv": {"group": {}}}}, "needs a min, a max or both"),
        ({"limits": {"Conv": {"group": {"min": 3, "max": 2}}}}, "Swap them"),
    ],
)
def test_a_wrong_value_is_refused_with_its_cause(fields, cause):
    with pytest.raises(ge.EditError, match=cause):
        CHIP.replace(**fields)


def test_a_target_without_functions_has_every_call_inlined():
    g, original = (graph(CALL_IN_IF, imports='"my": 1') for _ in range(2))
    assert not g.audit(ge.Target("chip"))
    plain = ge.Target("chip", functions=False)
    assert [(each.node, each.mendable) for each in g.audit(plain)] == [(None, "yes")]
    assert not g.fit(plain).audit(plain) and not g.functions
    assert_same(g, original)


def test_a_name_or_a_path_serves_as_a_target(tmp_path):
    CHIP.save(path := tmp_path / "chip.toml")
    assert as_target(path) == as_target(str(path)) == as_target(CHIP) == CHIP
    assert as_target("ESP-DL") is ge.targets.esp_dl
    with pytest.raises(ge.EditError, match="Did you mean 'qnn'"):
        as_target("qnnn")
    with pytest.raises(ge.EditError, match=r"pass ge.Target\("):
        as_target(OPS)


def test_it_prints_its_bounds_and_names_stay_text():
    chip = CHIP.replace(name="<b>chip</b>", notes=["[bold]Batch 1[/bold]"], source="A data sheet")
    for part in ("<b>chip</b>", "up to 13", "Add Conv Pad", "'constant'", "[bold]", "never on the"):
        assert part in str(chip)
    assert "<b>chip" not in chip._repr_html_()
