"""The fusions on whole exports, and their inverses on ONNX's own cases."""

import warnings

import numpy as np
import pytest
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from graphedit import passes
from tests import zoo
from tests.support import assert_same, data, ops

pytestmark = pytest.mark.needs(onnxruntime="1.32")

FUSED = ("RMSNormalization", "RotaryEmbedding", "Attention")
FUSIONS = [passes.fuse_rms_norm, passes.fuse_rotary_embedding, passes.fuse_attention]
INVERSES = [
    passes.decompose_rms_norm,
    passes.decompose_rotary_embedding,
    passes.decompose_attention,
]


def counts(g):
    return tuple(map(ops(g).__getitem__, FUSED))


def there_and_back(source, expected, many_feeds):
    original, g = ge.load(source).to_model(), ge.load(source).convert_opset(23)
    attentions = len(g.find(["Softmax", "Attention"]))
    for steps, wanted in (FUSIONS, expected), (INVERSES, (0, 0, 0)), (FUSIONS, expected):
        once = data(g.apply(steps))
        assert counts(g) == wanted and data(g.apply(steps)) == once
        assert len(g.find(["Softmax", "Attention"])) == attentions
        assert_same(g, original, *many_feeds)
    return g


@pytest.mark.parametrize("name", ["smollm", "dinov2", "distilbert", "whisper", "e5"])
def test_tiny_exports(name):
    many_feeds = [zoo.feeds(name, **sizes) for sizes in zoo.SIZES]
    there_and_back(zoo.path(name), (5, 4, 2) if name == "smollm" else (0, 0, 2), many_feeds)


def test_minilm_keeps_even_a_sample_that_is_all_padding(real):
    ids = np.arange(15).reshape(3, 5) * 97
    mask = np.array([[1, 1, 1, 0, 0], [0] * 5, [1] * 5])
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}
    single = {name: array[:1, :1] for name, array in feeds.items()}
    g = there_and_back(real("minilm"), (0, 0, 6), [feeds, single])
    assert len({node.inputs[3] for node in g.find("Attention")}) == 1


def test_the_recognizers_in_ocr_work_on_sizes_without_a_name(real):
    path = real("ocr_rec")
    shapes = (2, 3, 48, 64), (1, 3, 48, 96)
    many_feeds = [{"x": np.random.default_rng(0).random(s, np.float32)} for s in shapes]
    there_and_back(path, (0, 0, 2), many_feeds)


def test_a_decoder_takes_in_its_cache_and_shares_its_tables():
    g = ge.load(zoo.path("smollm")).convert_opset(23).apply(FUSIONS)
    for layer, node in enumerate(g.find("Attention")):
        assert [t.name for t in node.outputs[1:]] == [
            f"present.{layer}.{k}" for k in ("key", "value")
        ]
        assert node.inputs[1].shape[1] == 2 and node.inputs[3].dtype == bool
    assert len({node.inputs[1:] for node in g.find("RotaryEmbedding")}) == 1
    assert not ops(g).keys() & {"Neg", "IsNaN", "Sqrt", "Pow"}
    assert len(g.nodes) == len(g.copy().cleanup().nodes)


@pytest.mark.parametrize("name", ["smollm", "dinov2", "whisper"])
def test_fusing_is_one_step_that_verify_accepts(name):
    g = ge.load(zoo.path(name)).convert_opset(23)
    before = data(g)
    with warnings.catch_warnings(action="error"):
        g.apply(FUSIONS, INVERSES, verify=True)
    assert data(g.undo()) == before
    assert data(passes.fuse_attention(g).undo()) == before


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("clean", ["fold_constants", "simplify", "fix_dims"])
def test_a_cleaned_decoder_fuses_in_any_order(clean, order):
    original = ge.load(zoo.path("smollm"))
    g = original.copy().convert_opset(23)
    if clean == "fix_dims":
        g.fix_dims(batch=1, length=1, past=3, total=4)
    g.simplify() if clean == "simplify" else g.apply(passes.fold_constants)
    assert counts(g.apply(FUSIONS[::order])) == (5, 4, 2)
    assert_same(g, original, zoo.feeds("smollm", batch=1, length=1, past=3))


def test_quantized_attention_is_left_with_the_reason():
    g = ge.load(zoo.path("dinov2_qdq")).convert_opset(23)
    assert data(g) == data(g.copy().apply(FUSIONS))
    assert "DequantizeLinear" in passes.fuse_attention.explain(g.find("Softmax")[0])


@pytest.mark.parametrize("fusion", FUSIONS)
def test_an_old_opset_is_refused_with_the_cure(fusion):
    with pytest.raises(ge.EditError, match=r"convert_opset\(23\)"):
        ge.example().apply(fusion)
    assert "convert_opset(23)" in fusion.explain(ge.example().node("Softmax_0"))
    with pytest.raises(ge.EditError, match="takes a node"):
        fusion.explain(ge.example())


def test_the_inverses_pass_the_cases_of_onnx():
    with warnings.catch_warnings(action="ignore"):
        cases = node_cases.collect_testcases(None)
    cases = [c for c in cases if [n.op_type in FUSED for n in c.model.graph.node] == [True]]
    wrong = []
    for case in cases:
        g, (inputs, expected) = ge.load(case.model).apply(INVERSES), case.data_sets[0]
        g.check()
        assert counts(g) == (0, 0, 0)
        with np.errstate(all="ignore"):
            results = ReferenceEvaluator(g.to_model()).run(
                None, dict(zip(g.inputs.names, inputs, strict=True))
            )
        for actual, wanted in zip(results, expected, strict=True):
            tolerance = 1e-5 if wanted.itemsize > 2 else 2e-2
            is_alike = (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape)
            pair = actual.astype(float), wanted.astype(float)
            wrong += [case.name] * (not is_alike or not np.allclose(*pair, tolerance, tolerance))
    assert len(cases) > 80 and not wrong
