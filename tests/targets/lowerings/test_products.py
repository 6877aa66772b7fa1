import numpy as np
import onnx
import pytest

import graphedit as ge
from graphedit.targets.lowerings.linear import einsum, gemm, matmul
from tests.support import assert_same, floats, model, ops, run
from tests.targets.lowerings.drawn import assert_lowers_drawn, normal, pick, some_axes
from tests.targets.lowerings.support import (
    Fixed,
    assert_equal_outputs,
    assert_lowers,
    lowered,
    one_node,
    reference_run,
)


def draw_gemm(rng):
    rows, depth, columns = rng.integers(1, 4, 3)
    flips, opset = rng.integers(0, 2, 2).tolist(), pick(rng, 7, 11, 13, 18)
    left = normal(rng, *[rows, depth][:: -1 if flips[0] else 1])
    right = normal(rng, *[depth, columns][:: -1 if flips[1] else 1])
    bias = normal(rng, *pick(rng, (), (1,), (columns,), (1, columns), (rows, 1), (rows, columns)))
    bias = pick(rng, bias, Fixed(bias), *[None] * (opset > 7))
    scales = {"alpha": pick(rng, 1.0, 0.5, -3.0), "beta": pick(rng, 1.0, 0.0, 0.25)}
    operands = left, pick(rng, right, Fixed(right)), bias
    settings = {"transA": flips[0], "transB": flips[1], **scales}
    return one_node("Gemm", *operands, opset=opset, free=some_axes(rng, 2), **settings)


def draw_matmul(rng):
    batch = rng.integers(1, 4, 3).tolist()
    rows, depth, columns = rng.integers(1, 4, 3).tolist()

    def operand(matrix):
        sizes = [pick(rng, n, n, 1) for n in batch] + matrix
        rank = rng.integers(1, 6)
        return normal(rng, *(sizes[-rank:] if rank > 1 else [depth]))

    left, right = operand([rows, depth]), operand([depth, columns])
    operands = pick(rng, (left, right), (left, Fixed(right)), (Fixed(left), right))
    return one_node("MatMul", *operands, opset=pick(rng, 12, 13, 18), free=some_axes(rng, 5))


def draw_einsum(rng):
    sizes = dict(zip("abcdE", rng.integers(1, 4, 5).tolist(), strict=True))
    terms, operands, spare = [], [], pick(rng, [], [], [2], [3, 2])
    for _ in range(pick(rng, 1, 2, 2, 2, 3, 4)):
        letters = [pick(rng, *sizes) for _ in range(rng.integers(0, 4))]
        own = {c: 1 if rng.random() < 0.15 else sizes[c] for c in letters}
        place = rng.integers(len(letters) + 1)
        terms.append("".join(letters[:place] + ["..."] * bool(spare) + letters[place:]))
        shape = [own[c] for c in letters]
        operands.append(
            normal(rng, *shape[:place], *[pick(rng, n, 1) for n in spare], *shape[place:])
        )
    used = [c for c in sizes if c in "".join(terms) and rng.random() < 0.6]
    wanted = "->" + "".join(rng.permutation(used + ["..."] * bool(spare)))
    equation = ", ".join(terms) + pick(rng, "", wanted, wanted)
    return one_node("Einsum", *operands, equation=equation, free=some_axes(rng, 5))


def by_numpy(proto, feeds):
    return [np.einsum(proto.graph.node[0].attribute[0].s.decode(), *feeds.values())]


@pytest.mark.parametrize(
    ("lowering", "draw", "declines"),
    [
        (gemm.gemm_as_matmul, draw_gemm, []),
        (gemm.gemm_as_linear_layer, draw_gemm, ["already"]),
        (matmul.product_as_conv, draw_gemm, ["is a constant"]),
        (matmul.product_as_conv, draw_matmul, ["is a constant", "batch of matrices"]),
        (matmul.matmul_as_gemm, draw_matmul, ["batch of matrices"]),
        (matmul.matmul_as_einsum, draw_matmul, []),
        (matmul.matmul_of_stacks, draw_matmul, ["as plain as"]),
        (matmul.matmul_for_each_matrix, draw_matmul, ["already", "no fixed size"]),
        (matmul.matmul_as_grouped_conv, draw_matmul, ["no fixed size"]),
        (matmul.matmul_as_sum, draw_matmul, []),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_products(lowering, draw, declines):
    assert_lowers_drawn(lowering, draw, declines=declines)


@pytest.mark.parametrize("name", ["einsum_as_matmuls", "einsum_in_pairs", "einsum_as_sums"])
def test_einsum(name):
    declines = ["one operand", "already"] if name == "einsum_in_pairs" else []
    assert_lowers_drawn(getattr(einsum, name), draw_einsum, 30, declines, by_numpy)


def test_a_free_size_that_is_summed_over_may_broadcast():
    text = '(float[n,m] a, float[p,q] b) => (float y) { y = Einsum<equation="ij,ij->">(a, b) }'
    shapes = [((1, 3), (3, 1)), ((2, 3), (2, 3)), ((2, 1), (2, 4))]
    g = lowered(einsum.einsum_as_matmuls, model(text))
    for left, right in shapes:
        a, b = floats(*left), floats(*right, seed=1)
        assert_equal_outputs(run(g, {"a": a, "b": b}), [(a * b).sum()])


@pytest.mark.parametrize(
    ("equation", "left", "right", "made"),
    [
        ("bhqd,bhkd->bhqk", "b,2,q,4", "b,2,k,4", {"Transpose": 1, "MatMul": 1}),
        ("bsd,de->bse", "b,s,4", "4,3", {"MatMul": 1}),
        ("ij,ki->kj", "3,j", "k,3", {"MatMul": 1}),
        ("bc,c->bc", "b,4", "4", {"Mul": 1}),
    ],
)
def test_common_einsums_take_few_nodes_at_free_sizes(equation, left, right, made):
    result = ",".join("?" * len(equation.split(">")[1]))
    proto = model(f"""(float[{left}] x, float[{right}] z) => (float[{result}] y) {{
        y = Einsum<equation="{equation}">(x, z) }}""")
    g = ge.load(proto).lower("Einsum")
    assert ops(g) == made
    assert_same(g, proto)


@pytest.mark.parametrize("equation", ["ij,jk->ikk", "ij->i", "ij,jk->iz", "i1,jk", "ijk,kl"])
def test_a_damaged_equation_is_refused(equation):
    proto = model(f"""(float[2,2] a, float[2,2] b) => (float[2,2] y) {{
        y = Einsum<equation="{equation}">(a, b) }}""")
    with pytest.raises(ge.EditError, match=r"its (equation|result)"):
        lowered(einsum.einsum_as_matmuls, proto)


@pytest.mark.parametrize(
    "lowering", [matmul.matmul_of_stacks, matmul.matmul_as_gemm, matmul.matmul_as_sum]
)
@pytest.mark.parametrize("shapes", [((2, 0, 3), (3, 2)), ((2, 2, 0), (0, 3))])
@pytest.mark.parametrize("free", [(), (1,)])
def test_empty_products(lowering, shapes, free):
    left, right = (floats(*shape) for shape in shapes)
    proto, feeds = one_node("MatMul", left, right, free=free)
    assert_equal_outputs(run(lowered(lowering, proto), feeds), [left @ right])


def test_integers():
    left, right = np.arange(-6, 6).reshape(2, 2, 3), np.arange(6).reshape(3, 2) + 2**40
    for lowering in (matmul.matmul_of_stacks, matmul.matmul_as_einsum, matmul.matmul_as_sum):
        assert_lowers(lowering, *one_node("MatMul", left, right))
    proto, feeds = one_node("Gemm", left[0], right, right[0], alpha=2.0, beta=-1.0)
    expected = 2 * left[0] @ right - right[0]
    assert_equal_outputs(run(lowered(gemm.gemm_as_matmul, proto), feeds), [expected])
    with pytest.raises(ge.EditError, match=r"scales integers by 0\.5"):
        lowered(gemm.gemm_as_matmul, one_node("Gemm", left[0], right, alpha=0.5)[0])


def test_a_small_alpha_keeps_float16_from_overflowing():
    large = np.full((2, 2), 300, np.float16)
    proto, feeds = one_node("Gemm", large, large, alpha=0.125)
    (result,) = reference_run(lowered(gemm.gemm_as_matmul, proto), feeds)
    np.testing.assert_allclose(result, 22500, 1e-3)


def test_a_beta_of_zero_leaves_the_bias_out():
    proto, feeds = one_node("Gemm", floats(2, 3), floats(3, 2), np.float32([np.nan, 1]), beta=0.0)
    assert np.isfinite(run(lowered(gemm.gemm_as_matmul, proto), feeds)[0]).all()


def test_fused_matmul():
    def draw(rng):
        rank = rng.integers(2, 5)
        names = ["transA", "transB", *["transBatchA", "transBatchB"] * int(rank > 2)]
        settings = {name: int(rng.integers(2)) for name in names}
        operands = normal(rng, *[3] * rank), normal(rng, *[3] * rank)
        return one_node("com.microsoft.FusedMatMul", *operands, alpha=0.5, **settings)

    assert_lowers_drawn(gemm.fused_matmul_in_steps, draw, judge=run)
    vector = one_node("com.microsoft.FusedMatMul", floats(3), floats(2, 3), transA=1, transB=1)
    assert_lowers(gemm.fused_matmul_in_steps, *vector)


def test_the_newest_products():
    if not onnx.defs.has("GroupedMatMul"):
        return
    groups = np.array([[0, 2], [1, 1]])
    grouped = one_node(
        "GroupedMatMul", floats(2, 3), floats(3, 4, 3), groups, floats(3, 4), opset=29, transB=1
    )
    cases = [(gemm.grouped_matmul_by_lookup, *grouped)]
    for shape in [(3,), (2, 3, 5)]:
        wide = one_node("Gemm", floats(*shape), floats(3, 4), floats(4), opset=29, transA=1)
        cases += [(gemm.gemm_as_matmul, *wide), (gemm.gemm_as_linear_layer, *wide)]
    for lowering, proto, feeds in cases:
        actual = reference_run(lowered(lowering, proto), feeds)
        assert_equal_outputs(actual, reference_run(proto, feeds))


@pytest.mark.parametrize(
    ("activation", "numbers"), [("Relu", []), ("LeakyRelu", [0.3]), ("HardSigmoid", [0.4, 0.3])]
)
def test_layers_with_an_activation(activation, numbers):
    named = dict(zip(["activation_alpha", "activation_beta"], numbers, strict=False))
    x, weights = floats(2, 3, 4, 4), Fixed(floats(2, 3, 1, 1))
    layers = [
        ("FusedGemm", floats(2, 3), floats(4, 3), floats(4), {"transB": 1, **named}),
        ("FusedConv", x, weights, None, x[:, 1:], {"activation_params": numbers or None}),
    ]
    for name, *operands, attrs in layers:
        proto, feeds = one_node(f"com.microsoft.{name}", *operands, activation=activation, **attrs)
        g = ge.load(proto).lower(f"com.microsoft.{name}")
        assert not any(node.domain for node in g.find())
        assert_equal_outputs(run(g, feeds), run(proto, feeds))
