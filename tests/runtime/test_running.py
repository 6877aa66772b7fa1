import gc

import numpy as np
import onnxruntime
import pytest

import graphedit as ge
from tests import real_models
from tests.support import CHAIN, NESTED, floats, graph, model, refused

SUB = "(float[N,4] x) => (float[N,3] y) { a = Relu(x) s = Sub(a, x) y = MatMul(s, w) }"


def changed_row(w):
    w[2] += 0.01
    return w


@pytest.mark.parametrize(
    ("edit", "first"),
    [
        (lambda g: g.node("n_a").remove(), "s"),
        (lambda g: g.node("n_s").replace("Sub", "x", "a"), "s"),
        (lambda g: g.tensor("w").map_value(changed_row), "y"),
        (lambda g: g.tensor("w").map_value(lambda w: w * np.float32([1, 1, np.nan])), "y"),
        (lambda g: g.node("n_y").insert_after("Cast", to=np.float64), "y"),
        (lambda g: g.node("n_y").insert_after("Unsqueeze", [0]), "y"),
    ],
)
def test_verify_can_fail_and_rolls_a_transaction_back(edit, first):
    g = graph(SUB, w=floats(4, 3))
    with pytest.raises(ge.VerificationError) as caught, g.transaction(verify=True):
        edit(g)
    assert caught.value.first_divergence == first and not g.history
    assert g.verify(model(SUB, w=floats(4, 3)), exact=True) is g


def test_an_output_may_become_narrower():
    wide = graph(SUB, w=floats(4, 3))
    wide.node("n_y").insert_after("Cast", to=np.float64)
    narrow = graph(SUB, w=floats(4, 3))
    assert narrow.verify(wide) is narrow


def test_two_outputs_of_nan_prove_nothing():
    g = graph(SUB, w=np.full((4, 3), np.nan, np.float32))
    with pytest.raises(ge.VerificationError, match="NaN throughout"):
        g.verify(g.copy())


def test_tiny_and_huge_values_do_not_hide_a_difference():
    for scale in ([1e-9, 1e-9, 1e-9], [1e9, 1, 1]):
        weights = floats(4, 3) * np.float32(scale)
        with pytest.raises(ge.VerificationError):
            graph(SUB, w=weights * np.float32([1, 1, 1.1])).verify(model(SUB, w=weights))


def test_a_baked_in_size_is_caught():
    g = graph(CHAIN)
    g.node("n_a").insert_after("Reshape", [2, 4])
    with pytest.raises(ge.VerificationError, match=r"runs on x \[3, 4\], and this model does not"):
        g.verify(model(CHAIN))


def test_one_changed_row_of_an_embedding_is_found():
    text = "(int64[N,S] ids) => (float[N,S,8] y) { y = Gather(table, ids) }"
    table = floats(50_000, 8)
    g = graph(text, table=table)
    table[31_337] += 1
    with pytest.raises(ge.VerificationError):
        g.verify(model(text, table=table))


def test_renamed_inputs_and_outputs_pair_up_and_missing_ones_fail():
    g = graph(CHAIN)
    g.tensor("x").rename("in")
    g.tensor("y").rename("out")
    g.verify(model(CHAIN), [{"in": floats(1, 4)}, {"x": floats(5, 4)}])
    with pytest.raises(ge.VerificationError, match="only one has"):
        g.add_output("a").verify(model(CHAIN))


def test_an_operator_that_onnxruntime_lacks_is_named():
    g = graph(CHAIN)
    g.node("n_a").insert_after("Warp", domain="my.org")
    with pytest.raises(ge.RunError, match="Warp"):
        g.run()
    with pytest.raises(ge.RunError, match="Warp"):
        g.verify(model(CHAIN))


def test_run_fetches_any_tensor_and_samples_what_is_left_out():
    g = graph("(float[N,4] x, float[N,1] k) => (float[N,4] y) { a = Mul(x, k) y = Neg(a) }")
    results = g.run({"x": floats(7, 4)}, ["a", "y", "x"])
    assert results["a"].shape == (7, 4) and np.array_equal(results["y"], -results["a"])
    with refused(g, "Did you mean 'x'", ge.RunError):
        g.run({"xx": floats(7, 4)})


def test_repeated_node_names_do_not_stop_a_run():
    proto = model(CHAIN)
    proto.graph.node[1].name = "n_a"
    assert ge.load(proto).run()["y"].shape == (2, 4)


def test_samples_avoid_size_1_unless_the_model_needs_it():
    x = graph(CHAIN).sample_inputs()["x"]
    assert x.shape[0] > 1 and x.min() < 0 < x.max()
    assert not np.array_equal(x, graph(CHAIN).sample_inputs(seed=1)["x"])
    baked = graph("(float[N,4] x) => (float[4] y) { y = Reshape(x, s) }", s=np.array([4]))
    assert baked.sample_inputs()["x"].shape == (1, 4)
    assert baked.sample_inputs(dims={"x": (6, 4)})["x"].shape == (6, 4)


def test_a_mask_holds_only_zeros_and_ones():
    text = "(int64[N,4] mask) => (int64[N,4] y) { y = Identity(mask) }"
    assert graph(text.replace("Identity(mask)", "Mul(mask, mask)")).verify(model(text))


def test_feeds_are_asked_for_when_no_sample_runs():
    # What a body needs is not solved for, since it may never run.
    body = "b () => (float[13] u) { u = Reshape(x, s) }"
    text = f"(float[N] x) => (float[13] y) {{ y = If(c) <then_branch = {body}, else_branch = {body}> }}"
    g = graph(text, s=np.array([13]), c=np.array(True))
    with pytest.raises(ge.RunError, match="Pass feeds"):
        g.verify(g)
    assert g.verify(g, dims={"N": 13}) is g


def test_only_a_changed_body_that_never_ran_gives_a_warning():
    g = graph(NESTED)
    g.node("n_u").insert_after("Identity")
    g.verify(model(NESTED))
    g.node("n_v").replace("Exp")
    with pytest.warns(ge.VerificationWarning, match="else_branch of If node 'n_t'"):
        g.verify(model(NESTED))


def test_a_broken_branch_of_silero_never_passes_silently(real):
    g = ge.load(real("silero"))
    g.nodes[-1].subgraphs["then_branch"].find("Sigmoid")[-1].remove()
    with pytest.raises(ge.VerificationError):
        g.verify(real("silero"), real_models.feeds("silero"))
    with pytest.raises(ge.VerificationError, match="with 'sr' at 16000"):
        g.verify(real("silero"))
    with pytest.warns(ge.VerificationWarning, match="then_branch"):
        g.verify(real("silero"), {"sr": 8000})


@pytest.mark.parametrize("name", ["minilm_int8", "ocr_cls", "ocr_rec", "silero"])
def test_real_models_run_on_samples(real, name):
    assert all(np.isfinite(array).all() for array in ge.load(real(name)).run().values())


def test_noise_in_one_output_does_not_excuse_another():
    text = "(float[N,4] x) => (float[N,4] r, float[N,4] y) { y = Relu(x) r = RandomNormalLike(y) }"
    with pytest.raises(ge.VerificationError) as caught:
        graph(text.replace("Relu", "Abs")).verify(model(text))
    assert caught.value.first_divergence == "y"


def test_a_random_model_is_reported_as_such():
    text = "(float[N,4] x) => (float[N,4] y) { r = RandomNormalLike(x) y = Add(x, r) }"
    g = graph(text)
    g.node("n_r").insert_before("Neg")
    with pytest.raises(ge.VerificationError, match="is random.*n_r") as caught:
        g.verify(model(text))
    assert caught.value.first_divergence is None


@pytest.mark.needs(onnxruntime="1.23")
def test_types_that_numpy_lacks_go_in_and_come_out_as_values():
    narrow = graph("(float[3] x) => (float8e4m3fn[3] y) { y = Cast<to = 17>(x) }", opset=21, ir=10)
    assert narrow.run({"x": [1.5, -2, 448]})["y"].astype(np.float32).tolist() == [1.5, -2, 448]
    wide = graph("(bfloat16[3] x) => (float[3] y) { y = Cast<to = 1>(x) }")
    assert wide.run({"x": [1.5, -2, 256]})["y"].tolist() == [1.5, -2, 256]
    assert wide.run()["y"].std() > 0


def test_bytes_are_fed_as_the_text_that_they_spell():
    g = graph("(string[2] x) => (string[2] y) { y = Identity(x) }")
    for feed in ([b"a", "é".encode()], np.array([b"a", "é".encode()])):
        assert g.run({"x": feed})["y"].tolist() == ["a", "é"]
    with pytest.raises(ge.RunError, match="utf-8"):
        g.run({"x": [b"a", b"\xff"]})


def test_a_failed_run_lets_go_of_its_session():
    def sessions():
        return sum(isinstance(each, onnxruntime.InferenceSession) for each in gc.get_objects())

    g = graph("(float[N] x) => (float[13] y) { y = Reshape(x, s) }", s=np.array([13]))
    gc.collect()
    before = sessions()
    with pytest.raises(ge.RunError) as caught:
        g.run({"x": floats(5)})
    assert caught.value.__traceback__ and sessions() == before
