"""Models with many ports or one wide node, each with an edit that visits all of them."""

import numpy as np

import graphedit as ge


def rows(count):
    inputs, outputs = (", ".join(f"float[N,4] {side}{i}" for i in range(count)) for side in "xy")
    nodes = " ".join(f"y{i} = Neg(x{i})" for i in range(count))
    return f"({inputs}) => ({outputs}) {{ {nodes} }}"


def constant_rows(count):
    outputs = ", ".join(f"float y{i}" for i in range(count))
    nodes = " ".join(f"y{i} = Neg(k)" for i in range(count))
    return f"() => ({outputs}) <float k = {{2}}> {{ {nodes} }}"


def fan(count, source="x"):
    nodes = " ".join(f"t{i} = Neg({source})" for i in range(count))
    terms = ", ".join(f"t{i}" for i in range(count))
    return f"(float[N,4] x) => (float[N,4] y) <float k = {{2}}> {{ {nodes} y = Sum({terms}, x) }}"


def constant_fan(count):
    return fan(count, "k")


def each(edit):
    return lambda g: [edit(g, node) for node in g.find("Neg")]


def grow(g):
    total = g.node("n_y")
    for index, node in enumerate(g.find("Neg"), len(total.inputs)):
        total.set_input(index, node)


def for_each_slot(edit):
    return lambda g: [edit(g.node("n_y"), index) for index in range(len(g.find("Neg")))]


def negation(replacement):
    return ge.rule(lambda op, x: op.Neg(x))(replacement)


PAIR = ge.rule(lambda op, a, b: op.Sum(op.Relu(a), b))(lambda op, a: a)
CASES = {
    "fix_dims": (rows, lambda g: g.fix_dims(N=2)),
    "infer_shapes": (rows, lambda g: g.infer_shapes()),
    "extract": (rows, lambda g: g.extract(g.inputs, g.outputs)),
    "edit and read": (rows, each(lambda g, n: n.insert_after("Relu").output.shape)),
    "replace and read": (rows, each(lambda g, n: n.replace("Relu").output.shape)),
    "set_type": (rows, each(lambda g, n: n.inputs[0].set_type(shape=[2, 4]).shape)),
    "add_input": (rows, each(lambda g, n: g.add_input(f"{n.name}_in", np.float32, [1]))),
    "pin inputs": (rows, each(lambda g, n: n.inputs[0].set_value(np.ones((1, 4), np.float32)))),
    "remove_outputs": (rows, each(lambda g, n: g.remove_outputs(n.output))),
    "remove all outputs": (rows, lambda g: g.remove_outputs(g.outputs)),
    "rename outputs": (rows, each(lambda g, n: n.output.rename(f"{n.name}_out"))),
    "remove before outputs": (rows, lambda g: g.find("Neg").remove()),
    "rule on outputs": (rows, negation(lambda op, x: x * -1)),
    "bypass outputs": (rows, negation(lambda op, x: x)),
    "fold outputs": (constant_rows, ge.passes.fold_constants),
    "merge outputs": (constant_rows, ge.passes.merge_duplicate_nodes),
    "merge_duplicate_nodes": (fan, ge.passes.merge_duplicate_nodes),
    "add_output": (fan, each(lambda g, n: g.add_output(n))),
    "remove into a wide node": (fan, lambda g: g.find("Neg").remove()),
    "insert_after": (fan, lambda g: g.find("Neg").insert_after("Relu")),
    "insert_before": (fan, for_each_slot(lambda n, i: n.insert_before("Relu", index=i))),
    "set_input": (fan, for_each_slot(lambda n, i: n.set_input(i, "x"))),
    "set_input to an array": (fan, for_each_slot(lambda n, i: n.set_input(i, np.float32(1)))),
    "drop the last input": (fan, for_each_slot(lambda n, i: n.set_input(-1, None))),
    "add inputs to a wide node": (fan, grow),
    "rules around a wide node": (fan, lambda g: g.rewrite(negation(lambda op, x: x), PAIR)),
    "fold into a wide node": (constant_fan, ge.passes.fold_constants),
}
