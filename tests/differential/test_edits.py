"""A few seeds of each edit, with a floor on successes: refusing everything does not pass."""

import ast
import inspect
from collections import Counter
from functools import cache

import pytest

import graphedit as ge
from tests.differential import edits, trials
from tests.differential.families import Member
from tests.differential.judge import UnjudgedError

# For each edit: how many graphs it gets, and how many of them it must change, and rightly so.
FLOORS = {
    "cancel_transposes": (150, 50),
    "channels_first": (30, 8),
    "conv1d_to_conv2d": (40, 2),
    "decompose_gelu": (200, 5),
    "decompose_hard_swish": (300, 12),
    "decompose_layer_norm": (200, 8),
    "fold_batch_norm": (150, 12),
    "fold_constants": (150, 22),
    "fold_into_weights": (150, 20),
    "freeze_initializers": (100, 5),
    "fold_shapes": (200, 15),
    "fuse_gelu": (200, 4),
    "fuse_hard_swish": (200, 12),
    "fuse_layer_norm": (300, 5),
    "inline_constant_ifs": (200, 7),
    "inline_functions": (100, 19),
    "matmul_to_conv": (150, 20),
    "merge_duplicate_constants": (90, 18),
    "merge_duplicate_nodes": (150, 25),
    "merge_parallel_matmuls": (300, 8),
    "remove_identities": (200, 8),
    "remove_unused": (100, 22),
    "strip_quantization": (100, 5),
    "all_passes": (60, 40),
    "assume": (80, 8),
    "check": (20, 18),
    "extract": (30, 27),
    "fit_static": (30, 25),
    "fit_without": (40, 20),
    "fix_dims": (40, 20),
    "fix_shape": (30, 27),
    "infer_shapes": (40, 36),
    "inline": (60, 14),
    "lower": (40, 20),
    "lower_opset": (60, 15),
    "merge": (25, 22),
    "newest_opset_and_back": (30, 22),
    "optimize": (120, 80),
    "partition": (25, 15),
    "raise_opset": (50, 38),
    "relayout": (200, 5),
    "save_and_load": (20, 18),
    "set_batch": (30, 10),
    "share_function": (100, 14),
    "simplify": (20, 13),
    "slices": (50, 15),
    "split": (30, 20),
    "through_float16": (20, 5),
    "to_int32": (40, 5),
    "to_conv": (150, 17),
    "to_einsum": (150, 12),
    "to_function": (80, 65),
    "wrap_transpose": (30, 22),
}
# The same on the families of models that are aimed at some of them.
FAMILY_FLOORS = {
    ("blocks", "decompose_attention"): (200, 15),
    ("blocks", "decompose_rms_norm"): (100, 9),
    ("blocks", "decompose_rotary_embedding"): (100, 9),
    ("blocks", "fuse_attention"): (300, 45),
    ("blocks", "fuse_rms_norm"): (200, 15),
    ("blocks", "fuse_rotary_embedding"): (200, 20),
    ("blocks", "optimize"): (210, 110),
    ("blocks", "there_and_back"): (100, 50),
    ("chains", "merge_chains"): (580, 250),
    ("chains", "pack_attention_heads"): (210, 8),
    ("chains", "optimize"): (110, 70),
    ("chains", "remove_no_ops"): (350, 185),
    ("layers", "fold_batch_norm"): (300, 12),
    ("layers", "fold_into_weights"): (320, 180),
    ("layers", "optimize"): (85, 45),
    ("layouts", "channels_first"): (75, 55),
    ("layouts", "conv1d_to_conv2d"): (40, 4),
    ("layouts", "fit_nchw"): (15, 10),
    ("constants", "fold_constants"): (40, 35),
    ("constants", "optimize"): (120, 105),
    ("quantized", "channels_first"): (40, 15),
    ("quantized", "matmul_to_conv"): (40, 10),
    ("quantized", "optimize"): (30, 22),
    ("quantized", "reduce_rank"): (60, 10),
    ("ranks", "reduce_rank"): (60, 52),
    ("ranks", "fit_rank"): (15, 12),
    ("sizes", "fold_shapes"): (150, 120),
    ("sizes", "optimize"): (60, 50),
}
ALL_FLOORS = {(None, name): floor for name, floor in FLOORS.items()} | FAMILY_FLOORS
original_of = cache(trials.original_of)


def verdicts(name, count, family=None):
    for seed in range(count):
        source = Member(family, seed) if family else seed
        try:
            yield trials.verdict_on(source, original_of(source), name)
        except UnjudgedError:  # An older onnxruntime lacks a kernel.
            continue


def marks(family, name):
    has_opset_23 = family in ("blocks", "layouts", "quantized") or name == "pack_attention_heads"
    return [pytest.mark.needs(onnxruntime="1.32")] * has_opset_23


@pytest.mark.parametrize(
    ("family", "name"), [pytest.param(*key, marks=marks(*key)) for key in ALL_FLOORS]
)
def test_an_edit_keeps_results_and_often_succeeds(family, name):
    count, floor = ALL_FLOORS[family, name]
    found = list(verdicts(name, count, family))
    faults = [f"python -m tests.differential {v}" for v in found if v.kind == "fault"]
    assert not faults, "\n".join(faults)
    assert Counter(verdict.kind for verdict in found)["changed"] >= floor


def test_every_pass_and_every_edit_has_a_floor():
    assert {*ge.passes.__all__, *edits.EDITS} == {name for _, name in ALL_FLOORS}
    assert all(floor > 0 for _, floor in ALL_FLOORS.values())


def test_every_public_transform_has_joined():
    homes = ("graphedit.transforms", "graphedit.targets", "graphedit.passes")
    public = {
        name
        for holder in (ge, ge.Graph, ge.Node, ge.Tensor, ge.Selection)
        for name, function in inspect.getmembers(holder, inspect.isfunction)
        if not name.startswith("_") and function.__module__.startswith(homes)
    }
    calls = (
        n.func for n in ast.walk(ast.parse(inspect.getsource(edits))) if isinstance(n, ast.Call)
    )
    assert {"simplify", "convert_opset", "to_conv"} < public
    assert public - {getattr(function, "attr", None) for function in calls} == set()


def add_for_subtract(trial):
    trial.pick(trial.graph.find("Sub")).replace("Add")


def lose_an_axis(trial):
    trial.graph.outputs[0].insert(lambda t: trial.graph.op.Flatten(t, axis=0))


def nudge_a_result(trial):
    trial.graph.outputs[0].insert(lambda t: t * 1.05)


def crash(trial):
    trial.graph.outputs[0].shape[99]


@pytest.mark.parametrize("edit", [add_for_subtract, lose_an_axis, nudge_a_result, crash])
def test_a_wrong_edit_is_found_at_fault(edit, monkeypatch):
    monkeypatch.setitem(edits.EDITS, "wrong", edit)
    kinds = Counter(verdict.kind for verdict in verdicts("wrong", 20))
    assert kinds["fault"] >= max(3, 2 * kinds["changed"])
