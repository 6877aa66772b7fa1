import numpy as np
import pytest

import graphedit as ge
from graphedit.targets.lowerings.attention import attention, rotary
from tests.support import floats, run
from tests.targets.lowerings.drawing import seeds
from tests.targets.lowerings.support import (
    assert_equal_outputs,
    assert_lowers,
    lowered,
    one_node,
    reference_run,
)

pytestmark = pytest.mark.needs(onnxruntime="1.32")
MASKING = [attention.attention_with_where, attention.attention_with_finite_masks]


def drawn_attention(rng):
    opset = int(rng.choice([23, 24, 25]))
    batch, shared, group, queries, keys, width, depth = rng.integers(1, 4, 7).tolist()
    attrs = {"is_causal": int(rng.integers(2)), "softcap": float(rng.choice([0, 1.5]))}
    # onnx.reference caps the scores of mode 0, unlike the specification and onnxruntime.
    attrs["qk_matmul_output_mode"] = int(rng.choice([1, 3] if attrs["softcap"] else [0, 1, 3]))
    if rng.integers(2):
        attrs["scale"] = float(rng.choice([1, 0.3]))
    if rng.random() < 0.2:
        attrs["softmax_precision"] = 11
    if opset == 25:
        attrs["left_window_size"] = int(rng.integers(-1, 2))
        attrs["right_window_size"] = -1 if attrs["is_causal"] else int(rng.integers(-1, 2))

    def values(*shape):
        return rng.normal(size=shape).astype(np.float32)

    inputs = [
        values(batch, shared * group, queries, width),
        values(batch, shared, keys, width),
        values(batch, shared, keys, depth),
    ]
    free = [0, 2]
    if rng.integers(2):
        inputs = [x.transpose(0, 2, 1, 3).reshape(batch, x.shape[2], -1) for x in inputs]
        attrs.update(q_num_heads=shared * group, kv_num_heads=shared)
        free = [0, 1]
    cache, kind = [], rng.integers(3)
    if kind == 1:
        cache, keys = [values(batch, shared, 2, width), values(batch, shared, 2, depth)], keys + 2
    elif kind == 2 and opset > 23:
        cache = [None, None, rng.integers(0, keys + 1, batch)]
    lead = [(), (batch, 1), (1, shared * group)][rng.integers(3)]
    shown = rng.random((*lead, queries, keys - (opset > 23 and keys > 1 and rng.integers(2)))) < 0.6
    bias = values(*shown.shape)
    mask = [None, shown, bias, np.where(shown, bias, np.float32(-np.inf))][rng.integers(4)]
    outputs = ["y", "k", "v", "qk"] if kind == 1 else ["y", None, None, "qk"]
    free = free * int(rng.integers(2))
    return one_node(
        "Attention", *inputs, mask, *cache, opset=opset, outputs=outputs, free=free, **attrs
    )


@pytest.mark.parametrize("seed", seeds(20))
def test_attention_with_any_settings_has_its_routes(seed):
    model, feeds = drawn_attention(np.random.default_rng(seed))
    try:
        results = [lowered(attention.attention_as_products, model)]
    except ge.EditError:
        results = [lowered(lowering, model) for lowering in MASKING]
    for g in results:
        assert_equal_outputs(run(g, feeds), reference_run(model, feeds))
        assert all(len(t.shape or ()) <= 4 for node in g.find() for t in node.outputs)


def _operands(dtype=np.float32):
    return [floats(2, heads, 3, 4, seed=i, dtype=dtype) for i, heads in enumerate([4, 2, 2])]


@pytest.mark.parametrize("lowering", MASKING, ids=repr)
@pytest.mark.parametrize("hidden", [False, -np.inf, np.finfo(np.float32).min, -1e9, -100])
@pytest.mark.parametrize("is_causal", [0, 1])
def test_a_row_that_is_masked_throughout_keeps_its_result(lowering, hidden, is_causal):
    shown = np.array([[0, 1, 1], [0, 0, 0], [1, 0, 1]], bool)
    mask = shown if hidden is False else np.where(shown, 0, hidden).astype(np.float32)
    case = one_node("Attention", *_operands(), mask, opset=23, is_causal=is_causal)
    g = assert_lowers(lowering, *case).convert_opset(11)
    assert_equal_outputs(run(g, case[1]), run(*case))


def test_finite_masks_work_in_float16():
    query, key, value = _operands(np.float16)
    shown = np.array([[0, 1, 1], [0, 0, 0], [1, 0, 1]], bool)
    model, feeds = one_node("Attention", query * 40, key * 40, value, shown, opset=23)
    g = lowered(attention.attention_with_finite_masks, model)
    assert_equal_outputs(reference_run(g, feeds), reference_run(model, feeds), 1e-2)
    assert not g.find("Where") and not g.find("IsNaN")


def test_the_scores_of_mode_0_are_not_capped():
    settings = {"softcap": 0.5, "outputs": ["y", None, None, "qk"]}
    case = one_node("Attention", *_operands(), opset=23, **settings)
    assert_lowers(attention.attention_as_products, *case)


def test_masked_scores_are_given_out_with_their_infinities():
    settings = {"is_causal": 1, "qk_matmul_output_mode": 2, "outputs": ["y", None, None, "qk"]}
    model, feeds = one_node("Attention", *_operands(), opset=23, **settings)
    g = lowered(attention.attention_with_where, model)
    assert_equal_outputs(run(g, feeds), reference_run(model, feeds))
    with pytest.raises(ge.EditError, match="masked scores"):
        lowered(attention.attention_with_finite_masks, model)


@pytest.mark.parametrize(
    "lowering",
    [rotary.rotary_by_slices, rotary.rotary_by_gather, rotary.rotary_by_matmul],
    ids=repr,
)
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(("is_packed", "width"), [(False, 0), (True, 4)])
def test_rotary_embedding(lowering, interleaved, is_packed, width):
    x, half = floats(2, 3, 16) if is_packed else floats(2, 2, 3, 8), (width or 8) // 2
    tables = [floats(*((5,) if is_packed else (2, 3)), half, seed=seed) for seed in (1, 2)]
    places = [np.array([[4, 0, 1], [2, 2, 3]])] * is_packed
    settings = {"interleaved": interleaved, "rotary_embedding_dim": width, "num_heads": 2}
    case = one_node("RotaryEmbedding", x, *tables, *places, opset=23, free=[0], **settings)
    assert_lowers(lowering, *case)
