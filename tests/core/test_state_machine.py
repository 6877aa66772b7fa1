"""Random edits, wrong ones too, on random graphs with nested bodies."""

import inspect
from collections import Counter

import numpy as np
import onnx
import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)

import graphedit as ge
from tests.support import data

PICK = st.integers(0, 200)
NAMES = st.sampled_from(["a", "b", "x", "t1", "t2", "t5", "Neg", ""])
UNARY = st.sampled_from(["Neg", "Relu", "Identity", "Transpose", "Add", "Nope"])


def info(name, elem=onnx.TensorProto.FLOAT, shape=(2, 2)):
    return onnx.helper.make_tensor_value_info(name, elem, shape)


@st.composite
def graphs(draw, visible=("x", "w"), depth=0, inputs=(), passed=()):
    """Sibling bodies reuse each other's names, and a Loop's body may shadow an outer one."""
    visible, nodes = list(visible), []
    for _ in range(draw(st.integers(1, 4))):
        name, earlier = f"t{len(visible)}", st.sampled_from(visible)
        kind = draw(
            st.sampled_from(
                ["Neg", "Identity", "Add", "Transpose", "If", "Loop"][: 4 if depth == 2 else 6]
            )
        )
        if kind == "If":
            branches = {
                side: draw(graphs(visible, depth + 1)) for side in ("then_branch", "else_branch")
            }
            node = onnx.helper.make_node("If", ["flag"], [name], **branches)
        elif kind == "Loop":
            counters = [info(f"i{depth}", 7, ()), info(f"go{depth}", 9, ())]
            body = draw(graphs(visible, depth + 1, [*counters, info(draw(earlier))], counters[1:]))
            node = onnx.helper.make_node("Loop", ["turns", "", draw(earlier)], [name], body=body)
        else:
            node = onnx.helper.make_node(
                kind, [draw(earlier) for _ in range(1 + (kind == "Add"))], [name]
            )
        nodes.append(node)
        visible.append(name)
    return onnx.helper.make_graph(nodes, "g", inputs, [*passed, info(visible[-1])])


def scopes(g):
    return [g, *(body for node in g.find() for body in node.subgraphs.values())]


def maps(g):
    """Who makes and reads what, and of what type, by position so that two loads compare."""
    nodes = {node: index for index, node in enumerate(g.find())}
    tensors = [t for scope in scopes(g) for t in sorted(scope.tensors, key=lambda t: t.name)]
    places = {tensor: index for index, tensor in enumerate(tensors)}
    return (
        [
            (t.name, nodes.get(t.producer), [nodes[n] for n in t.consumers], t.is_output)
            for t in tensors
        ],
        [
            (n.name, [places.get(t) for t in n.inputs], {places[t] for t in n.implicit_inputs})
            for n in nodes
        ],
        [sorted((nodes[a], nodes[b]) for a, b in scope.digraph.edges) for scope in scopes(g)],
    )


class Edits(RuleBasedStateMachine):
    def __init__(self, tried, changed):
        """The two counters are by rule, and are shared by all examples."""
        super().__init__()
        self.tried, self.changed = tried, changed

    @initialize(proto=graphs(inputs=[info("x"), info("flag", 9, ())]))
    def load(self, proto):
        for name, value in (("w", np.eye(2, dtype=np.float32)), ("turns", np.array(2))):
            proto.initializer.append(onnx.numpy_helper.from_array(value, name))
        imports = [onnx.helper.make_opsetid("", 17)]
        self.g = ge.load(onnx.helper.make_model(proto, opset_imports=imports, ir_version=8))
        self.states, self.undone = [data(self.g)], []

    def node(self, pick):
        found = self.g.find()
        return found[pick % len(found)] if found else self.g.node("none")

    def tensor(self, pick):
        found = [t for scope in scopes(self.g) for t in scope.tensors if t.shape != ()]
        return found[pick % len(found)] if found else self.g.tensor("none")

    def attempt(self, edit):
        name = inspect.currentframe().f_back.f_code.co_name
        self.tried[name] += 1
        try:
            edit()
        except ge.GraphEditError:
            assert data(self.g) == self.states[-1]
        else:
            self.states.append(data(self.g))
            self.changed[name] += self.states[-1] != self.states[-2]
            self.undone.clear()
        assert len(self.g.history) == len(self.states) - 1

    @rule(pick=PICK, name=NAMES, of_node=st.booleans())
    def rename(self, pick, name, of_node):
        self.attempt(lambda: (self.node if of_node else self.tensor)(pick).rename(name))

    @rule(node=PICK, index=st.integers(-1, 2), tensor=PICK)
    def set_input(self, node, index, tensor):
        self.attempt(lambda: self.node(node).set_input(index, self.tensor(tensor)))

    @rule(
        node=PICK, op_type=UNARY, verb=st.sampled_from(["insert_before", "insert_after", "replace"])
    )
    def put(self, node, op_type, verb):
        self.attempt(lambda: getattr(self.node(node), verb)(op_type))

    @rule(node=PICK, through=st.sampled_from([None, None, 0, 2]))
    def remove(self, node, through):
        self.attempt(lambda: self.node(node).remove(through))

    @rule(old=PICK, new=PICK, of_node=st.booleans())
    def replace_with(self, old, new, of_node):
        self.attempt(
            lambda: (self.node if of_node else self.tensor)(old).replace_with(self.tensor(new))
        )

    @rule(tensor=PICK, other=PICK)
    def insert(self, tensor, other):
        self.attempt(lambda: self.tensor(tensor).insert(lambda t: t * self.tensor(other) + 1))

    @rule(tensor=PICK, other=PICK)
    def widen(self, tensor, other):
        def wide(t):
            return self.g.op.Sum(*[t, self.tensor(other)] * 9)

        self.attempt(lambda: self.tensor(tensor).insert(wide))

    @rule(other=PICK, shares=st.booleans())
    def rewrite(self, other, shares):
        @ge.rule(lambda op, x: op.Neg(x))
        def spelled_out(op, x):
            return op.Abs(self.tensor(other) if shares else x) * x

        self.attempt(lambda: self.g.rewrite(spelled_out))

    @rule(tensor=PICK, other=PICK)
    def branch(self, tensor, other):
        def choose(t):
            yes, no = self.g.body().add_output(t), self.g.body().add_output(self.tensor(other))
            return self.g.op.If("flag", then_branch=yes, else_branch=no)

        self.attempt(lambda: self.tensor(tensor).insert(choose))

    @rule(node=PICK)
    def inline(self, node):
        self.attempt(lambda: self.node(node).inline("else_branch"))

    @rule(tensor=PICK, verb=st.sampled_from(["add_output", "remove_outputs", "set_outputs"]))
    def choose_outputs(self, tensor, verb):
        self.attempt(lambda: getattr(self.g, verb)(self.tensor(tensor)))

    @rule(tensor=PICK)
    def set_value(self, tensor):
        self.attempt(lambda: self.tensor(tensor).set_value(np.ones((2, 2), np.float32)))

    @rule(verb=st.sampled_from(["cleanup", "name_nodes", "infer_shapes", "clear_shapes"]))
    def tidy(self, verb):
        self.attempt(getattr(self.g, verb))

    @rule(name=st.sampled_from([name for name in ge.passes.__all__ if "fuse" not in name]))
    def apply(self, name):
        self.attempt(lambda: self.g.apply(getattr(ge.passes, name)))

    @rule(first=PICK, second=PICK)
    def transaction(self, first, second):
        def both():
            with self.g.transaction():
                self.node(first).remove()
                self.node(second).set_input(0, self.tensor(first))

        self.attempt(both)

    @rule()
    def undo(self):
        if len(self.states) > 1:
            self.undone.append(self.states.pop())
            assert data(self.g.undo()) == self.states[-1]

    @rule()
    def redo(self):
        if self.undone:
            self.states.append(self.undone.pop())
            assert data(self.g.redo()) == self.states[-1]

    @invariant()
    def equals_a_fresh_load(self):
        proto = self.g.to_model()
        assert maps(self.g) == maps(ge.load(proto))
        for output in proto.graph.output:  # Wrong edits may leave types unknown, but no more.
            output.type.CopyFrom(info("").type)
        onnx.checker.check_model(proto)

    def teardown(self):
        while len(getattr(self, "states", ())) > 1:
            self.undo()


SETTINGS = settings(
    max_examples=150,
    stateful_step_count=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.mark.full
@pytest.mark.filterwarnings(
    "ignore:The rule spelled_out gives another dtype"
)  # It picks any tensor.
def test_edits_keep_the_graph_sound_and_are_not_all_refused():
    tried, changed = Counter(), Counter()
    run_state_machine_as_test(lambda: Edits(tried, changed), settings=SETTINGS)
    print({name: f"{changed[name]} of {count}" for name, count in tried.items()})
    assert len(tried) == 15 and changed.total() >= tried.total() / 5
    assert [name for name in tried if not changed[name]] == []
