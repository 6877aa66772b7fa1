"""Wherever Ctrl-C strikes, a step is done or not done, and the graph goes on working."""

from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import pytest

import graphedit as ge
from graphedit import limits
from graphedit.core.ir import order
from tests.core.soundness import assert_at_rest, assert_sound
from tests.interrupting import interrupted, points
from tests.support import CALL_IN_IF, CHAIN, LOOP, NESTED, data, faults, floats, model

WIDE = f"(float[N,4] x) => (float[N,4] y) {{ a = Neg(x) b = Abs(x) y = Sum(a, {'x, a, ' * 8}b) }}"
FORK = """(float[N,4] x) => (float[N,2] p, float[N,2] y) <float[N,2] q> {
    a = Relu(x) p, q = Split<axis = 1>(a) i = Identity(q) c = Neg(w) e = Exp(p) y = Mul(i, c) }"""
LAYERS = """(float[N,4,4] x) => (float[N,4,4] y) {
    m = MatMul(x, w) t = Transpose<perm = [0,2,1]>(m) r = Relu(t) u = Transpose<perm = [0,2,1]>(r)
    y = HardSwish(u) }"""
# Its sizes rest on presumptions, of which one holds and one does not.
CACHE = """(float[N,P,4] past, float[N,L,4] x) => (float[N,?,4] y) {
    s = Shape(past) r = Reshape(past, s) t = Shape(x) u = Reshape(x, t) y = Concat<axis = 1>(r, u) }"""
# Both bodies have a `u`, and a node that is named after it.
TWINS = """(float[N,4] x, bool c) => (float[N,4] y) {
    y = If(c) <then_branch = t () => (float[N,4] v) { u = Neg(x) v = Exp(u) },
               else_branch = e () => (float[N,4] z) { u = Abs(x) z = Exp(u) }> }"""
MODELS = {
    "chain": model(CHAIN),
    "loop": model(LOOP),
    "nested": model(NESTED),
    "call": model(CALL_IN_IF, imports='"my": 1'),
    "wide": model(WIDE),
    "fork": model(FORK, w=floats(2)),
    "layers": model(LAYERS, w=floats(4, 4)),
    "cache": model(CACHE),
    "twins": model(TWINS),
}


@ge.rule(lambda op, x: op.Neg(op.Relu(x)))
def as_minimum(op, x):
    return op.Min(x * -1, 0)


def branch(g):
    def choose(t):
        yes, no = g.body().add_output(t), g.body().add_output(g.op.Abs("x"))
        return g.op.If(True, then_branch=yes, else_branch=no)

    g.tensor("a").insert(choose)


def crowd(g):
    """So many nodes in one place that the keys of the order must be spread."""
    g.tensor("a").insert(lambda t: g.op.Abs(t))
    for _ in range(22):
        g.node("n_b").insert_before("Abs")


def together(*edits):
    def edit(g):
        with g.transaction():
            for each in edits:
                each(g)

    return edit


def retype(g):
    g.node("n_a").insert_after("Transpose")
    assert g.tensor("y").shape == (4, "N")


EDITS = {
    "rename": ("loop", lambda g: g.tensor("z").rename("minus")),
    "rename a twin": ("twins", lambda g: g.find("Neg").one().output.rename("other")),
    "remove a twin": ("twins", lambda g: g.find("Abs").one().remove()),
    "add_prefix": ("twins", lambda g: g.add_prefix("p/")),
    "insert_after": ("chain", lambda g: g.node("n_y").insert_after("Add", 1.0)),
    "remove": ("fork", lambda g: g.node("n_y").remove(0)),
    "replace": ("chain", lambda g: g.node("n_b").replace("Sigmoid")),
    "replace_with": ("fork", lambda g: g.tensor("p").replace_with("i")),
    "two outputs": ("fork", lambda g: g.node("n_p").replace("Split", "x", axis=-1)),
    "reorder": ("fork", lambda g: g.node("n_i").set_input(0, "e")),
    "set_attrs": ("fork", lambda g: g.node("n_p").set_attrs(axis=-1)),
    "set_value": ("fork", lambda g: g.tensor("w").set_value(floats(1, 2))),
    "set_outputs": ("fork", lambda g: g.set_outputs("y", "e", "p")),
    "add_input": ("chain", lambda g: g.add_input("more", np.float32, ["M"])),
    "wide input": ("wide", lambda g: g.node("n_y").set_input(17, "x")),
    "wide uses": ("wide", lambda g: g.node("n_a").remove()),
    "body": ("chain", branch),
    "inline": ("nested", lambda g: g.node("n_y").inline("then_branch")),
    "selection": ("nested", lambda g: g.find(["Neg", "Abs", "Relu"]).replace("Tanh")),
    "function": ("call", lambda g: g.find("Mean").one().function.nodes[0].insert_before("Abs")),
    "metadata": ("chain", lambda g: g.metadata.__setitem__("key", "value")),
    "fix_dims": ("cache", lambda g: g.fix_dims(N=2, P=0)),
    "infer_shapes": ("loop", lambda g: g.infer_shapes()),
    "set_batch": ("chain", lambda g: g.set_batch(3)),
    "convert_opset": ("call", lambda g: g.convert_opset(18)),
    "cleanup": ("fork", lambda g: g.cleanup()),
    "rule": ("chain", lambda g: g.rewrite(as_minimum)),
    "fold_constants": ("fork", ge.passes.fold_constants),
    "inline_functions": ("call", ge.passes.inline_functions),
    "cancel_transposes": ("layers", ge.passes.cancel_transposes),
    "apply": (
        "layers",
        lambda g: g.apply(ge.passes.matmul_to_conv, ge.passes.decompose_hard_swish),
    ),
    "transaction": ("chain", together(retype, lambda g: g.node("n_b").remove())),
    "crowd": ("chain", together(crowd)),
}


def started(name, *steps):
    """With a step to undo and one to redo, and with all types read and checked."""
    g = ge.load(MODELS[name])
    g.inputs[0].rename(g.inputs[0].name)
    g.nodes[0].insert_before("Identity").remove().undo().undo().check()
    for step in steps:
        step(g)
    return g


def state(g):
    tensors = [t for node in g.find() for t in node.outputs if t is not None]
    types = [(t.name, t.dtype, t.shape, t.proved_shape) for t in tensors]
    return data(g), [step.label for step in g.history], types, faults(g), g._doc.nodes


def travels(g):
    """The model after a further edit, and after each step that can then be undone and redone."""
    seen = []
    with suppress(ge.EditError):
        seen.append(data(g.redo()))
    seen.append(data(g.nodes[-1].insert_after("Identity").graph))
    steps = len(g.history)
    seen += [data(g.undo()) for _ in range(steps)]
    for _ in range(steps):
        g.redo()
    assert_sound(g)
    return [*seen, state(g)]


def assert_done_or_not_done(start, action, count, *, between=()):
    """`between` has actions that give the other states which are right."""
    futures = []
    for outcome in (lambda g: None, action, *between):
        outcome(g := start())
        futures.append((state(g), travels(g)))
    struck = 0
    for point in points(partial(action, start()), count, seed=len(futures[1][0][0])):
        g = start()
        interrupt = interrupted(partial(action, g), point)
        struck += interrupt is not None
        try:
            assert_at_rest(g)
            assert_sound(g)
            now = state(g)
            assert now in [each for each, _ in futures]
            del interrupt  # What its frames held is finalized only now.
            assert (now, travels(g)) in futures
        except Exception as error:
            error.add_note(f"Interrupted at {point}")
            raise
    assert struck >= count // 2


@pytest.mark.parametrize("name", EDITS)
def test_an_edit(name):
    source, edit = EDITS[name]
    g = started(source)
    edit(g)
    assert data(g) != data(started(source))
    assert_done_or_not_done(partial(started, source), edit, 8)


@pytest.mark.parametrize("name", EDITS)
def test_undo(name):
    assert_done_or_not_done(partial(started, *EDITS[name]), ge.Graph.undo, 4)


@pytest.mark.parametrize("name", EDITS)
def test_redo(name):
    assert_done_or_not_done(partial(started, *EDITS[name], ge.Graph.undo), ge.Graph.redo, 4)


@pytest.mark.parametrize("name", ["remove", "replace", "wide uses", "body", "transaction"])
def test_a_rollback(name):
    source, edit = EDITS[name]

    def regretted(g):
        with suppress(ZeroDivisionError), g.transaction():
            edit(g)
            raise ZeroDivisionError

    assert_done_or_not_done(partial(started, source), regretted, 12)


def test_a_refused_edit():
    def refused(g):
        with suppress(ge.EditError):
            g.tensor("a").insert(lambda t: t * 2 + g.tensor("y"))

    assert_done_or_not_done(partial(started, "chain"), refused, 12)


def test_a_trial_of_a_rule():
    assert_done_or_not_done(partial(started, "chain"), lambda g: as_minimum.explain(g["n_b"]), 12)


def test_a_step_that_pushes_the_oldest_out_of_the_history(monkeypatch):
    monkeypatch.setattr(limits, "UNDO_STEPS", 1)
    edit = EDITS["replace"][1]

    def not_pushed_out_yet(g):
        with monkeypatch.context() as patch:
            patch.setattr(limits, "UNDO_STEPS", 2)
            edit(g)

    def start():
        return ge.load(MODELS["chain"]).node("n_a").rename("first").graph

    assert_done_or_not_done(start, edit, 12, between=[not_pushed_out_yet])


@pytest.mark.parametrize("read", [state, data, ge.Graph.check])
@pytest.mark.parametrize("name", ["cache", "call", "loop", "fork"])
def test_a_first_read(name, read):
    def start():
        return ge.load(MODELS[name]).nodes[-1].insert_after("Neg").graph

    assert_done_or_not_done(start, read, 6)


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("fork", lambda g: g.node("n_a").insert_after("Flatten", axis=0)),
        ("fork", lambda g: g.node("n_a").insert_after("Cast", to=np.float64)),
        ("cache", lambda g: g.set_outputs("r")),
        ("cache", lambda g: g.inputs[1].set_type(shape=[1, "L", 4])),
        ("loop", lambda g: g.node("n_z").replace("Not")),
    ],
)
def test_a_read_that_takes_in_an_edit(name, edit):
    assert_done_or_not_done(partial(started, name, edit), state, 12)


def test_a_transaction_that_catches_the_interrupt_goes_on_without_that_edit():
    first, last = (lambda g: g.node("n_a").rename("first")), (lambda g: g.node("n_y").remove())
    edit = EDITS["rule"][1]
    expected = []
    for edits in ((first, last), (first, edit, last)):
        together(*edits)(g := started("chain"))
        expected.append(state(g))
    for point in points(partial(edit, started("chain")), 30, seed=0):
        g = started("chain")
        with g.transaction():
            first(g)
            _interrupt = interrupted(partial(edit, g), point)
            last(g)
        assert_at_rest(g)
        assert_sound(g)
        assert state(g) in expected, point


@pytest.mark.parametrize("next_use", [data, lambda g: g.node("n_y").rename("n_y").graph.undo()])
@pytest.mark.parametrize("how", ["undo", "rollback"])
def test_work_that_lacks_memory_is_finished_at_the_next_use(how, next_use, monkeypatch):
    def starved(*_):
        raise MemoryError

    g = started("chain")
    before = state(g)
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        with g.transaction():
            g.find(["Relu", "Neg"]).remove()
            patch.setattr(order, "link", starved)
            if how == "rollback":
                raise KeyError
        g.undo()
    next_use(g)
    assert_at_rest(g)
    assert_sound(g)
    assert state(g) == before


def test_a_transaction_can_be_entered_by_other_means_than_with():
    g = ge.load(MODELS["chain"])
    with ExitStack() as stack:
        stack.enter_context(g.transaction(label="stacked"))
        g.node("n_a").remove().node("n_b").rename("b")
    by_hand = g.transaction()
    by_hand.__enter__()
    g.node("b").remove()
    by_hand.__exit__(KeyError, KeyError(), None)

    @g.transaction(label="decorated")
    def grow():
        g.node("b").insert_after("Abs").insert_after("Abs")

    grow()
    grow()
    assert [step.label for step in g.history] == ["stacked", "decorated", "decorated"]
    assert len(g.nodes) == 6
