import numpy as np
import pytest

import graphedit as ge
from tests.support import graph, ops


@pytest.fixture
def domain(request):
    """Definitions last as long as the process, so each test has a domain of its own."""
    return f"d{abs(hash(request.node.name))}"


def custom(domain, nodes, inputs="float[N,4] x"):
    text = f"({inputs}) => (int64[?] y) {{ {nodes.replace('my.', domain + '.')} y = Shape(t) }}"
    return graph(text, imports=f'"{domain}": 1')


def test_like_lends_shapes_even_to_a_graph_that_is_open(domain):
    g = custom(domain, "u = my.Op(x) t = Concat<axis = 0>(u, x)")
    assert g.tensor("u").shape is None
    ge.define("Op", domain, like="Relu")
    assert (g.tensor("t").dtype, g.tensor("t").proved_shape) == (np.float32, ("2*N", 4))
    ge.define("Op", domain, like="Transpose")
    assert g.tensor("u").shape == (4, "N")


def test_like_reads_the_same_settings_and_gives_the_same_types(domain):
    ge.define("Best", domain, like="ArgMax")
    g = custom(domain, "u = my.Best(x) t = my.Best<axis = 1, keepdims = 0, mine = 2.0>(x)")
    assert [(t.dtype, t.shape) for t in map(g.tensor, "ut")] == [
        (np.int64, (1, 4)),
        (np.int64, ("N",)),
    ]
    g.check()


def test_like_lends_no_arithmetic(domain):
    ge.define("Op", domain, like="Add")
    nodes = "s = Shape(x) a = my.Op(s, s) b = my.Op(s, s) c = my.Op(a, b) t = ConstantOfShape(c)"
    g = custom(domain, nodes, "float[3,4] x")
    assert (g.tensor("c").shape, g.tensor("t").shape) == ((2,), (None, None))
    assert ops(g.apply(ge.passes.fold_constants, ge.passes.merge_duplicate_nodes))["Op"] == 3


def test_infer_sees_the_node_and_follows_edits(domain):
    def repeated(node):
        rows, columns = node.inputs[0].shape
        return [
            (node.inputs[0].dtype, (f"{node.attrs['times']}*({rows})", columns)),
            (bool, (rows, "mine")),
        ]

    ge.define("Op", domain, infer=repeated)
    g = custom(domain, "u = Concat<axis = 0>(x, x) t, flags = my.Op<times = 3>(u)")
    t, flags = g.node("n_t").outputs
    g.node("n_t").set_attrs(times=5)
    assert (t.shape, flags.dtype, flags.shape) == (("10*N", 4), bool, ("2*N", None))
    assert g.fix_dims(N=2).tensor("t").proved_shape == (20, 4)
    assert g.undo().undo().tensor("t").shape == ("6*N", 4)
    g.node("n_u").replace("Neg", "x")
    assert g.check().tensor("t").shape == ("3*N", 4)


def test_an_infer_that_fails_says_so_unless_its_input_is_unknown(domain):
    ge.define("Op", domain, infer=lambda node: [(np.float32, node.inputs[0].shape[5])])
    assert custom(domain, "u = my.Other(x) t = my.Op(u)").tensor("t").shape is None
    g = custom(domain, "t = my.Op(x)")
    with pytest.raises(ge.EditError, match="infer= function of Op node 'n_t'"):
        _ = g.tensor("t").shape
    ge.define("Op", domain, like="Relu")
    assert g.tensor("t").shape == ("N", 4)


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (("Relu", ""), {"like": "Abs"}, "defined already"),
        (("Gelu", "com.microsoft"), {"like": "Abs"}, "defined already"),
        (("Op", "my"), {"like": "relu"}, "Did you mean 'Relu'"),
        (("Op", "my"), {"like": "If"}, "no shape rule"),
        (("Op", "my"), {"infer": 3}, "takes a function"),
        (("", "my"), {}, "name and its domain"),
    ],
)
def test_a_wrong_definition_is_refused(arguments, settings, message):
    with pytest.raises(ge.EditError, match=message):
        ge.define(*arguments, **settings)
