"""Motifs that hold other motifs: If, Loop, Scan and local functions."""

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from tests.differential import operators, patterns
from tests.differential.drafts import RUNS, Draft, fixed, need, spliced

DOMAIN = "local"


def _result(body, fits):
    """Fill a body, and give the last of its own tensors that fits, or else a copy of its start."""
    start = body.values[-1]
    body.grow(MOTIFS, body.rng.randint(1, 2))
    own = [value for value in body.values if value in body.made and fits(value)]
    return own[-1] if own else body.op("Identity", start)


def _condition(d, x):
    """A flag, and its value in each run."""
    if not d.in_function and d.chance(0.4):
        truths = d.rng.sample([True, False] * (RUNS // 2), RUNS)
        return d.plan.add_input(list(map(np.array, truths)), []), truths
    if x.rank and d.chance(0.4):
        size = operators.squeeze(d, operators.size_of(d, x, 0))
        return d.op("Greater", size, 1, dtype=bool), [n > 1 for n in x.shape[0]]
    truth = d.chance(0.5)
    return d.constant(np.array(truth)), [truth] * RUNS


def branch(d, x):
    need(d.depth < 2)
    flag, truths = _condition(d, x)
    may_differ = d.opset >= 11 and d.chance(0.3)
    bodies = d.body(x), d.body(x)
    yes, no = (
        _result(body, lambda v: v.rank == x.rank if may_differ else v.shape == x.shape)
        for body in bodies
    )
    shape = [
        tuple(np.where(truths, *sizes).tolist()) for sizes in zip(yes.shape, no.shape, strict=True)
    ]
    graphs = [body.graph([], [v.info()]) for body, v in zip(bodies, (yes, no), strict=True)]
    return d.op(
        "If", flag, then_branch=graphs[0], else_branch=graphs[1], shape=shape, dtype=x.dtype
    )


def loop(d, x):
    need(d.depth < 2)
    turns, count = d.constant(np.array(2)), fixed(2)
    if x.rank and max(x.shape[0]) < 5 and d.chance(0.3):
        turns, count = operators.squeeze(d, operators.size_of(d, x, 0)), x.shape[0]
    turn, going, carried = d.fresh((), np.int64), d.fresh((), bool), d.fresh(x.shape)
    body = d.body(carried)
    if d.chance(0.3):
        body.values.append(body.op("Add", carried, operators.as_float(body, turn)))
    results = [body.op("Identity", going), _result(body, lambda v: v.shape == x.shape)]
    outputs = [d.fresh(x.shape)]
    if d.chance(0.4):
        results.append(body.op("Neg", body.values[-1]))
        outputs.append(d.fresh((count, *results[-1].shape)))
    graph = body.graph([turn.info([]), going.info([]), carried.info()], [v.info() for v in results])
    return d.node("Loop", [turns, np.array(True), x], outputs, body=graph)[-1]


def scan(d, x):
    need(d.depth < 2)
    axis = d.axis(x.rank)
    row, state = (d.fresh(spliced(x.shape, axis)) for _ in range(2))
    start = d.op("ReduceMax", x, axes=[axis], keepdims=0, shape=row.shape)
    body = d.body()
    total = body.op("Add", row, state)
    body.values.append(total)
    results = [_result(body, lambda v: v.shape == row.shape), body.op("Tanh", body.values[-1])]
    outputs = [d.fresh(row.shape), d.fresh((x.shape[axis], *results[1].shape))]
    graph = body.graph([state.info(), row.info()], [v.info([None] * v.rank) for v in results])
    attrs = {"scan_input_axes": [axis], "scan_input_directions": [d.one_of(0, 1)]}
    return d.rng.choice(d.node("Scan", [start, x], outputs, body=graph, num_scan_inputs=1, **attrs))


def _nodes_in(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _nodes_in(attribute.g.node)


def _lift_attributes(d, nodes):
    """Turn some attributes into references. Gives their values, and the names of unset ones."""
    values, unset = {}, []
    for node in _nodes_in(nodes):
        for attribute in node.attribute:
            is_plain = attribute.type != AttributeProto.GRAPH and not attribute.ref_attr_name
            if is_plain and d.chance(0.1 if node.op_type == "Constant" else 0.3):
                name = next(d.plan.names)
                values[name] = helper.get_attribute_value(attribute)
                attribute.CopyFrom(
                    AttributeProto(name=attribute.name, type=attribute.type, ref_attr_name=name)
                )
        formal = {} if node.domain else onnx.defs.get_schema(node.op_type, d.opset).attributes
        for key in sorted(formal.keys() - {attribute.name for attribute in node.attribute}):
            if formal[key].default_value.type and d.chance(0.15):
                unset.append(next(d.plan.names))
                node.attribute.add(name=key, type=int(formal[key].type), ref_attr_name=unset[-1])
    return values, unset


def _varied(value):
    """Another value for a second call, where that changes no shape."""
    if isinstance(value, onnx.TensorProto):
        array = numpy_helper.to_array(value)
        is_weight = array.dtype.kind == "f" and array.shape != (4,)  # That may be Resize's scales.
        return numpy_helper.from_array(np.asarray(array * 1.5, array.dtype)) if is_weight else value
    return value * 1.5 if isinstance(value, float) else value


def call(d, x):
    need(d.depth < 2)
    formal = d.fresh(x.shape)
    body = Draft(d.plan, [formal], depth=d.depth + 1, in_function=True)
    result = _result(body, lambda _: True)
    values, unset = _lift_attributes(d, body.nodes)
    defaults = {name: value for name, value in values.items() if d.chance(0.2)}
    name = f"F_{formal.name}"
    function = helper.make_function(
        DOMAIN,
        name,
        [formal.name],
        [result.name],
        body.nodes,
        [helper.make_opsetid("", d.opset), helper.make_opsetid(DOMAIN, 1)],
        [*(key for key in values if key not in defaults), *unset],
        [helper.make_attribute(key, value) for key, value in defaults.items()],
    )
    d.plan.functions.append(function)
    given = {key: value for key, value in values.items() if key not in defaults}
    (first,) = d.node(name, [x], [d.fresh(result.shape)], DOMAIN, **given)
    if d.chance(0.6):
        return first
    given = {key: _varied(value) for key, value in values.items()}
    return d.op("Add", first, *d.node(name, [x], [d.fresh(result.shape)], DOMAIN, **given))


MOTIFS = [*operators.MOTIFS, *patterns.MOTIFS * 4, branch, branch, branch, loop, scan, *[call] * 4]
