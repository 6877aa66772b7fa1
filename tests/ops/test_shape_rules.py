"""Every shape rule, against runs of drawn nodes: at fixed sizes, and at free ones."""

import os
import zlib

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from graphedit.ops import registry
from tests import zoo
from tests.ops.shape_cases import CASES, Draw, Fed
from tests.sizes import evaluate

MANY_SETTINGS = "AveragePool Conv ConvTranspose Einsum MaxPool Pad Range Reshape Resize Slice Split"
# More draws, for a longer search by hand.
EFFORT = int(os.environ.get("GRAPHEDIT_EFFORT", "1"))
# The newest that onnxruntime has a kernel for in most operators.
USUAL_OPSET = 21
DEPEND_ON_DATA = {"Compress", "NonZero"}
# onnxruntime crashes on these with an empty input, or takes one that the specification forbids.
NEVER_EMPTY = {"Concat", "Einsum", "GRU", "LSTM", "RNN"}


def model_of(op_type, case, names):
    """Its outputs are the Shapes of the node's, so that a size must hold even where it is 0."""
    graph = onnx.GraphProto(name="case")
    slots = [f"in{i}" if given is not None else "" for i, given in enumerate(case.inputs)]
    for slot, given in zip(slots, case.inputs, strict=True):
        if isinstance(given, Fed):
            dtype = np.dtype(object) if given.array.dtype.kind == "U" else given.array.dtype
            elem = helper.np_dtype_to_tensor_dtype(dtype)
            graph.input.append(helper.make_tensor_value_info(slot, elem, names[slot]))
        elif given is not None:
            graph.initializer.append(numpy_helper.from_array(given, slot))
    while slots and not slots[-1]:
        slots.pop()
    results = [f"out{index}" for index in range(case.outputs)]
    graph.node.append(helper.make_node(op_type, slots, results, **case.attrs))
    for name in results:
        graph.node.append(helper.make_node("Shape", [name], [f"{name}_shape"]))
        graph.output.append(helper.make_tensor_value_info(f"{name}_shape", 7, [None]))
    versions = (
        [s.since_version for s in onnx.defs.get_all_schemas_with_history() if s.name == op_type]
        if not case.opset
        else []
    )
    opset = case.opset or max(USUAL_OPSET, min(versions))
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def runner(model):
    """A function from feeds to the node's outputs, or to None if it does not run."""
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    probe.graph.ClearField("output")
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in probe.graph.node[0].output)
    for info in probe.graph.input:  # Or onnxruntime would hold its results against onnx's sizes.
        info.type.tensor_type.ClearField("shape")
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    try:
        is_too_new = model.opset_import[0].version > 27
        source = probe.SerializeToString()
        session = (
            ReferenceEvaluator(probe)
            if is_too_new
            else onnxruntime.InferenceSession(source, options)
        )
    except Exception:
        return lambda feeds: None

    def run(feeds):
        try:
            return session.run(None, feeds)
        except Exception:
            return None

    return run


def compare(g, results, symbols, about):
    """Gives how many of the sizes were stated."""
    stated = total = 0
    for index, result in enumerate(results):
        tensor = g.tensor(f"out{index}")
        assert tensor.dtype == (object if result.dtype.kind in "OU" else result.dtype), about
        total += result.ndim
        if tensor.shape is not None:
            sizes = [evaluate(size, symbols) for size in tensor.shape]
            stated += len(sizes) - sizes.count(None)
            filled = [b if a is None else a for a, b in zip(sizes, result.shape, strict=False)]
            assert (len(sizes), filled) == (result.ndim, list(result.shape)), (
                about,
                tensor.shape,
                symbols,
            )
    return np.array([stated, total])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("op_type", sorted(CASES))
def test_a_rule_agrees_with_a_run(op_type):
    rng = np.random.default_rng(zlib.crc32(op_type.encode()))
    runs, fixed, free = 0, 0, 0
    for _ in range(EFFORT * (120 if op_type in MANY_SETTINGS.split() else 12)):
        case = CASES[op_type](Draw(rng, op_type))
        feeds = {
            f"in{i}": given.array for i, given in enumerate(case.inputs) if isinstance(given, Fed)
        }
        model = model_of(op_type, case, {name: array.shape for name, array in feeds.items()})
        run, about = runner(model), onnx.printer.to_text(model)
        if (results := run(feeds)) is None:
            continue
        runs += 1
        fixed += compare(ge.load(model), results, {}, about)

        # Each axis gets a symbol of its own, or else one for each size.
        apart = rng.random() < 0.5
        names = {
            name: [
                f"{name}_{axis}" if apart else f"n{size}" for axis, size in enumerate(array.shape)
            ]
            for name, array in feeds.items()
        }
        g = ge.load(model_of(op_type, case, names))
        drawn = {
            s: n for name in feeds for s, n in zip(names[name], feeds[name].shape, strict=True)
        }
        free += compare(g, results, drawn, about)
        for _ in range(6):
            # Axes of one size change together, so that most nodes still run.
            others = {size: int(rng.choice([size, size, 1, 1, 2, 3, 9])) for size in drawn.values()}
            symbols = {name: others[size] for name, size in drawn.items()}
            if symbols and rng.random() < 0.3 and op_type not in NEVER_EMPTY:
                symbols[rng.choice(list(symbols))] = 0
            resized = {n: np.resize(a, [symbols[s] for s in names[n]]) for n, a in feeds.items()}
            if (results := run(resized)) is not None:
                compare(g, results, symbols, about)
    assert runs >= 4
    least = 0.25 if op_type in DEPEND_ON_DATA else 0.75
    assert fixed[0] >= least * fixed[1] and free[0] >= 0.5 * least * free[1], (fixed, free)


def test_every_shape_rule_has_cases():
    ruled = {name for domain, name, _, entry in registry.entries() if not domain and entry.shape}
    assert {name for name in ruled if onnx.defs.has(name)} == set(CASES)


def test_the_zoo_the_element_wise_operators_and_the_reductions_have_rules():
    nodes = [node for name in zoo.NAMES for node in ge.load(zoo.path(name)).find()]
    lacking = {n.op_type for n in nodes if not registry.lookup(n.op_type, n.graph.opset).shape}
    for schema in onnx.defs.get_all_schemas():
        summary = (schema.doc or "").strip().split("\n\n")[0].replace("-", "")
        is_meant = not schema.domain and (
            schema.name.startswith("Reduce") or "elementwise" in summary
        )
        if is_meant and not registry.lookup(schema.name, schema.since_version).shape:
            lacking.add(schema.name)
    assert lacking == {"Constant"}  # Inference reads its value.


def test_no_entry_names_an_operator_that_onnx_lacks():
    known = {schema.name for schema in onnx.defs.get_all_schemas_with_history()}
    entered = {
        name for domain, name, _, entry in registry.entries() if not domain and entry.is_built_in
    }
    assert entered - known == {"SimplifiedLayerNormalization"}
