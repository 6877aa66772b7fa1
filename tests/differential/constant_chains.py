"""Random graphs with much that follows from constants: shared, expanding, and in bodies."""

import numpy as np
from onnx import TensorProto, helper

from tests.differential.blocks import Writer


def _source(w, side):
    return w.one_of(
        lambda: w.Identity(w.floats(side, side)),
        lambda: w.ConstantOfShape([side, side]),
        lambda: w.Expand(w.floats(side, 1), [1, side]),
        lambda: w.Tile(w.floats(1, side), [side, 1]),
        lambda: w.cast(w.floats(side, side).astype(np.float16)),
        lambda: w.cast(w.Reshape(w.Range(*np.int64([0, side**2, 1])), [side, side])),
        lambda: w.DequantizeLinear(w.QuantizeLinear(w.floats(side, side), 0.05), 0.05),
    )()


def _step(w, a, b, side):
    half, turns = side // 2, np.int64(w.one_of(3, -3))
    return w.one_of(
        lambda: w.op(w.one_of("Neg", "Transpose", "Erf", "Tanh", "Softmax", "Sigmoid", "Trilu"), a),
        lambda: w.op(w.one_of("Add", "Sub", "Max"), a, b),
        lambda: w.Tanh(w.MatMul(w.Tanh(a), w.Tanh(b))),
        lambda: w.Where(w.Less(w.floats(side), 0.0), a, b),
        lambda: w.Concat(*w.Split(a, [half, side - half], outputs=2)[::-1], axis=0),
        lambda: w.Add(a, w.cast(w.op(w.one_of("Div", "Mod"), np.arange(side) - half, turns))),
        lambda: w.Add(a, w.SequenceAt(w.SplitToSequence(b), np.int64(-1))),
        lambda: w.Add(a, w.cast(w.size(b, 0))),
        lambda: w.Slice(a, [-1], [-side - 1], [1], [-1]),
    )()


def _body(w, inputs, build):
    """`build` gives the outputs' names and element types."""
    start = len(w.nodes)
    outputs = [helper.make_tensor_value_info(name, elem, None) for name, elem in build()]
    nodes, w.nodes[start:] = w.nodes[start:], []
    w.nodes += [None] * len(nodes)  # New names go by the count.
    return helper.make_graph(nodes, f"body{start}", inputs, outputs)


def _branches(w, x, part):
    def branch(op_type):
        return _body(w, [], lambda: [(w.op(op_type, x, w.Neg(part)), TensorProto.FLOAT)])

    condition = w.one_of(
        lambda: np.array(w.chance(0.5)),
        lambda: w.Equal(w.size(x, w.one_of(0, 1)), [w.one_of(1, 2)]),
        lambda: w.Less(w.size(x, 0), [w.one_of(0, 2)]),
    )()
    return w.If(condition, then_branch=branch("Add"), else_branch=branch("Mul"))


def _loop(w, x, part):
    names = [f"{role}{len(w.nodes)}" for role in ("turn", "goes", "carried")]
    kinds = (TensorProto.INT64, []), (TensorProto.BOOL, []), (TensorProto.FLOAT, ["B", 2])
    ports = [helper.make_tensor_value_info(n, *kind) for n, kind in zip(names, kinds, strict=True)]
    turn, goes, carried = names

    def results():
        step = w.Add(w.Mul(carried, w.Abs(part)), w.cast(turn))
        return [(w.Identity(goes), TensorProto.BOOL), (step, 1), (w.Neg(carried), 1)]

    turns, begins = np.int64(w.one_of(0, 1, 1, 2)), w.one_of(None, np.True_, np.False_)
    last, stacked = w.Loop(turns, begins, x, body=_body(w, ports, results), outputs=2)
    if turns and begins is not np.False_ and w.chance(0.5):
        w.output(stacked, 3)
    return last


def constant_subject(seed):
    w = Writer(seed)
    w.opset, w.dtype, w.fixed = w.one_of(15, 17, 21), np.float32, {}
    x, side = w.input("B", 2), w.one_of(2, 3, 8, 40)
    made = [_source(w, side) for _ in range(w.rng.randint(1, 3))]
    for _ in range(w.rng.randint(0, 6)):
        made.append(_step(w, w.one_of(made[-1], *made), w.one_of(*made), side))
    for table in {made[-1]: 0, w.one_of(*made): 0}:
        if w.chance(0.25):
            w.output(w.Add(table, w.ReduceSum(x)) if w.chance(0.7) else w.Neg(table), 2)
        part = w.Slice(table, [0, 0], [1, 2])
        x = w.one_of(_branches, _loop, lambda w, *pair: w.Add(*pair))(w, x, part)
    w.output(w.Neg(x), 2)
    w.nodes = [node for node in w.nodes if node is not None]
    return w.subject()
