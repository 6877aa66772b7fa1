"""A broken model opens, says what is wrong, can be repaired, and hangs nothing."""

import pickle
import signal
from contextlib import suppress

import numpy as np
import pytest

import graphedit as ge
from tests.support import CHAIN, assert_same, data, floats, model

ENDS = "(float[N,4] x) => (float[N,4] y)"
BRANCHES = """(float[N,4] x, bool c) => (float[N,4] y) {{
    a = If(c) <then_branch = yes () => (float[N,4] t) {{ {} }},
               else_branch = no () => (float[N,4] e) {{ e = Abs(x) }}>
    y = Tanh(a)
}}"""


def changed(proto, change):
    change(proto.graph)
    return proto


def weighted(change):
    return changed(model(f"{ENDS} {{ a = Add(x, w) y = Tanh(a) }}", w=floats(4)), change)


def remove_the_second_maker(g):
    g.node("n_b").set_input(0, g.node("n_a").output)
    g.node("again").remove()


# The model, what check() says of it, and its repair.
BROKEN = {
    "unsorted": (
        model(f"{ENDS} {{ y = Tanh(b) b = Neg(a) a = Relu(x) }}"),
        "not sorted: .*'n_y'",
        lambda g: g.cleanup(),
    ),
    "unsorted body": (
        model(BRANCHES.format("t = Neg(s) s = Relu(x)")),
        "not sorted: .*'n_t'",
        lambda g: g.cleanup(),
    ),
    "node names": (
        changed(model(CHAIN), lambda graph: setattr(graph.node[1], "name", "n_a")),
        "2 nodes are named 'n_a'",
        lambda g: g.name_nodes(),
    ),
    "initializer names": (
        weighted(lambda graph: graph.initializer.append(graph.initializer[0])),
        "'w' is made 2 times",
        lambda g: g.cleanup(),
    ),
    "missing": (
        model(f"{ENDS} {{ a = Add(x, w) y = Tanh(a) }}"),
        "'w' is missing.*'n_a'",
        lambda g: g.tensor("w").set_value(floats(4)),
    ),
    "missing in a body": (
        model(BRANCHES.format("t = Neg(w)")),
        "'w' is missing.*'n_t'",
        lambda g: g.tensor("w").replace_with("x"),
    ),
    "missing output": (
        model(f"{ENDS} {{ a = Relu(x) }}"),
        "'y' is missing.*an output",
        lambda g: g.tensor("y").replace_with("a"),
    ),
    "made twice": (
        model(f"{ENDS} {{ a = Relu(x) [again] a = Abs(x) b = Neg(a) y = Tanh(b) }}"),
        "'a' is made 2 times.*'n_a'.*'again'",
        remove_the_second_maker,
    ),
    "input made again": (
        model(f"{ENDS} {{ x = Relu(x) y = Tanh(x) }}"),
        "'x' is made 2 times",
        lambda g: g.node("n_x").output.rename("a"),
    ),
    "cycle": (
        model(f"{ENDS} {{ a = Add(x, b) b = Neg(a) y = Tanh(b) }}"),
        "cycle: .*'n_[ab]'",
        lambda g: g.node("n_a").set_input(1, "x"),
    ),
    "cycle of one": (
        model(f"{ENDS} {{ a = Identity(a) y = Add(x, a) }}"),
        "cycle: .*'n_a'",
        lambda g: g.node("n_a").set_input(0, "x"),
    ),
    "cycle that passes match": (
        model(
            f"""{ENDS} {{ a = Transpose<perm=[1,0]>(b) b = Transpose<perm=[1,0]>(a)
            c = Identity(d) d = Identity(c) e = Add(b, d) y = Add(x, e) }}"""
        ),
        "cycle: .*'n_[ab]'",
        lambda g: [g.node(name).set_input(0, "x") for name in ("n_a", "n_c")],
    ),
    "cycle through a body": (
        model(BRANCHES.format("t = Neg(y)")),
        "cycle: .*'n_[ay]'",
        lambda g: g.node("n_t").set_input(0, "x"),
    ),
    "declared shape": (
        model(f"{ENDS} <float[N,5] a> {{ a = Relu(x) y = Tanh(a) }}"),
        r"'a' is declared as float32\[N,5\]",
        lambda g: g.tensor("a").set_type(shape=["N", 4]),
    ),
    "declared output": (
        model("(float[N,4] x) => (int64[7] y) { a = Relu(x) y = Tanh(a) }"),
        "'y' is declared as int64",
        lambda g: g.tensor("y").set_type(dtype=np.float32, shape=["N", 4]),
    ),
    "short data": (
        weighted(lambda graph: setattr(graph.initializer[0], "raw_data", bytes(7))),
        "'w' has 7 bytes",
        lambda g: g.tensor("w").set_value(floats(4)),
    ),
    "unknown operator": (
        model(f"{ENDS} {{ a = Rleu(x) y = Tanh(a) }}"),
        "Rleu",
        lambda g: g.node("n_a").replace("Relu"),
    ),
    "too few inputs": (
        model(f"{ENDS} {{ a = Add(x) y = Tanh(a) }}"),
        "'n_a'",
        lambda g: g.node("n_a").replace("Relu"),
    ),
    "recursive function": (
        model(
            f"""{ENDS} {{ a = local.F(x) y = Tanh(a) }}
            <domain: "local", opset_import: ["": 17, "local": 1]> F (i) => (j) {{ j = local.F(i) }}""",
            imports='"local": 1',
        ),
        "F",
        lambda g: (g.node("n_a").replace("Relu", domain=""), g.remove_unused_functions()),
    ),
}
PASSES = [name for name in ge.passes.__all__ if callable(getattr(ge.passes, name))]
OPERATIONS = {
    **{name: lambda g, name=name: g.apply(getattr(ge.passes, name)) for name in PASSES},
    "repr": lambda g: [repr(item) for item in (g, *g.find(), *g.tensors)],
    "types": lambda g: [(tensor.dtype, tensor.shape) for tensor in g.tensors],
    "digraph": lambda g: g.digraph,
    "cleanup": lambda g: g.cleanup().name_nodes(),
    "copy": lambda g: pickle.loads(pickle.dumps(g.copy())),
    "run": lambda g: g.run(),
    "verify": lambda g: g.verify(model(CHAIN)),
    "remove": lambda g: g.find().remove(),
    "remove one": lambda g: g.nodes[0].remove(),
    "insert": lambda g: g.find().insert_after("Neg"),
    "to_conv": lambda g: g.find().to_conv(),
    "stats": lambda g: repr(g.stats()),
    "diff": lambda g: repr(g.diff(model(CHAIN))),
    "to_json": lambda g: g.to_json(),
    "infer_shapes": lambda g: g.infer_shapes(),
    "fix_dims": lambda g: g.fix_dims(N=2),
    "set_batch": lambda g: g.set_batch(3),
    "convert_opset": lambda g: g.convert_opset(18),
    "simplify": lambda g: g.simplify(),
    "go down": lambda g: g.convert_opset(9),
    "lower": lambda g: g.lower("Tanh", "Relu", "Neg"),
    "audit": lambda g: repr(g.audit(ge.targets.conv_npu.without("Tanh"))),
    "fit": lambda g: g.fit(ge.targets.conv_npu.without("Tanh"), dims={"N": 2}, partial=True),
    "partition": lambda g: repr(g.partition(ge.Target("chip").without("Tanh"))),
    "to_float16": lambda g: g.to_float16(),
    "to_float32": lambda g: g.to_float32(),
    "to_int32": lambda g: g.to_int32(),
    "blocks": lambda g: repr(g.blocks()),
    "cost": lambda g: repr(g.cost()),
    "activations": lambda g: repr(g.activations()),
    "extract": lambda g: g.extract(outputs=[g.nodes[0].outputs[0]]),
    "split": lambda g: g.split(g.nodes[0].outputs[0]).merge(),
    "cut_points": lambda g: repr(g.cut_points()),
    "merge": lambda g: ge.merge(g, g.copy(), {"y": "x"}),
    "add_prefix": lambda g: g.add_prefix("p_"),
}


@pytest.fixture(autouse=True)
def watchdog():
    """Turns a hang into a failure."""
    previous = signal.signal(signal.SIGALRM, lambda *_: pytest.fail("It hangs."))
    signal.alarm(100)
    yield
    signal.alarm(0)
    signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize("kind", BROKEN)
def test_it_opens_names_its_fault_and_is_saved_as_it_was(kind, tmp_path):
    proto, message, _ = BROKEN[kind]
    g = ge.load(proto).save(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == proto.SerializeToString()
    with pytest.raises(ge.CheckError, match=message):
        g.check()


@pytest.mark.parametrize("kind", BROKEN)
def test_an_unrelated_edit_is_saved(kind, tmp_path):
    g = ge.load(BROKEN[kind][0])
    g.add_output(g.op.Exp(g.inputs[0], name="extra"), "z").save(tmp_path / "m.onnx")
    assert ge.load(tmp_path / "m.onnx").node("extra").output.is_output


@pytest.mark.parametrize("kind", BROKEN)
def test_it_can_be_repaired(kind, tmp_path):
    proto, _, repair = BROKEN[kind]
    g = ge.load(proto)
    repair(g)
    g.check().save(tmp_path / "m.onnx")
    assert_same(ge.load(tmp_path / "m.onnx"), g)


@pytest.mark.filterwarnings("ignore::graphedit.VerificationWarning")
@pytest.mark.parametrize("operation", OPERATIONS)
def test_every_operation_works_or_refuses_and_can_be_undone(operation):
    for kind, (proto, _, _) in BROKEN.items():
        g = ge.load(proto)
        before = data(g)
        try:
            with suppress(ge.GraphEditError):
                OPERATIONS[operation](g)
        except Exception as error:
            error.add_note(f"On the model with: {kind}")
            raise
        while len(g.history):
            g.undo()
        assert data(g) == before, kind
