"""Models of one node to probe a runtime with: ONNX's own cases, and drawn ones."""

import re
import warnings
import zlib
from functools import cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case import node as node_cases

from tests.ops.shape_cases import CASES, Draw, Fed
from tests.support import run

RANDOM = "Bernoulli Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike"
_OPSETS = (9, 11, 13, 13, 17, 17, 18, 18, 20, 21, 23)
_DTYPES = "float32 float16 float64 int64 int32 int8 uint8 bool".split()
_OTHER_DTYPES = "int64 int64 int64 int32 int32 bool bool float16 float64 int8 uint8".split()
# Float inputs that are settings, and those that must be positive.
_SETTINGS = "roi scales depth start limit delta".split()
_POSITIVE = "input_var var x_scale y_scale w_scale a_scale b_scale".split()
_FLAGS = """select_last_index count_include_pad exclude_outside align_corners largest upper
linear_before_reset interleaved is_causal detect_negative fmod input_forget antialias""".split()
_ATTRIBUTES = dict.fromkeys(_FLAGS, (0, 1)) | {
    "alpha": (0.3, 1.0, 1.5),
    "beta": (0.3, 1.0),
    "gamma": (1.5,),
    "epsilon": (0.1,),
    "clip": (0.5,),
    "p": (1, 2),
    "to": (1, 6, 7, 9, 10),
    "approximate": ("tanh",),
    "padding_mode": ("border", "reflection"),
    "nearest_mode": ("floor", "ceil", "round_prefer_ceil"),
    "coordinate_transformation_mode": ("asymmetric", "align_corners", "pytorch_half_pixel"),
    "reduction": ("add", "mul", "max"),
    "Resize.mode": ("linear", "linear", "cubic"),
    "Upsample.mode": ("linear",),
    "GridSample.mode": ("nearest",),
    "DepthToSpace.mode": ("CRD",),
    **{f"{name}.direction": ("forward",) for name in ("GRU", "LSTM", "RNN")},
}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict
    expected: list


def operators():
    return sorted({*CASES, *_official()} - set(RANDOM.split()))


@cache
def _official():
    with warnings.catch_warnings(action="ignore"):
        found = sorted(node_cases.collect_testcases(None), key=lambda case: case.name)
    by_operator = {}
    for case in found:
        first, *others = case.model.graph.node
        # A scatter's "mean" is newer than the opsets here, though no checker says so.
        is_usable = "training" not in case.name and not re.search("scatter.*mean", case.name)
        if is_usable and not others and not first.domain:
            by_operator.setdefault(first.op_type, []).append(case)
    return by_operator


def official(op_type):
    """ONNX's cases, with every input but the first a constant."""
    for case in _official().get(op_type, ()):
        (node,), graph, given = case.model.graph.node, case.model.graph, case.data_sets[0][0]
        if not all(isinstance(each, np.ndarray | np.generic) for each in given):
            continue
        values = dict(zip((port.name for port in graph.input), map(np.asarray, given), strict=True))
        newest = case.model.opset_import[0].version
        for opset in (min(newest, 18), min(newest, 23)):
            if made := _case(case.name, node, values, list(values)[:1], opset):
                yield made
                break


def drawn(op_type, count, seed=0):
    """Settings, sizes, element types, the opset and which inputs are constants all vary."""
    for index in range(count if op_type in CASES else 0):
        for attempt in range(12):
            rng = np.random.default_rng([zlib.crc32(op_type.encode()), seed, index, attempt])
            if made := _draw(f"{op_type}_{index}", Draw(rng, op_type)):
                yield made
                break


def _draw(name, d):
    case, op_type = CASES[d.op_type](d), d.op_type
    opset = case.opset if case.opset and d.pick(True, False) else d.pick(*_OPSETS)
    if not onnx.defs.has(op_type, opset):
        return None
    schema = onnx.defs.get_schema(op_type, opset)
    for key in schema.attributes:
        options = _ATTRIBUTES.get(f"{op_type}.{key}") or _ATTRIBUTES.get(key)
        if options and d.pick(True, False):
            case.attrs[key] = d.pick(*options)
    dtype = d.pick(*["float32"] * 18, *_OTHER_DTYPES)
    slots, values, fed = [], {}, []
    for slot, given in enumerate(_with_optional_inputs(d, case)):
        slots.append("" if given is None else f"x{slot}")
        if given is not None:
            role = schema.inputs[min(slot, len(schema.inputs) - 1)]
            values[slots[-1]] = _filled(d, case, getattr(given, "array", given), role, dtype)
            is_fed = isinstance(given, Fed) != (d.count(0, 3 if isinstance(given, Fed) else 9) == 0)
            fed += [slots[-1]] * is_fed
    while slots and not slots[-1]:
        slots.pop()
    node = helper.make_node(op_type, slots, [f"y{n}" for n in range(case.outputs)], **case.attrs)
    return _case(name, node, values, fed or slots[:1], opset)


def _with_optional_inputs(d, case):
    inputs = list(case.inputs)
    if d.op_type == "Clip":
        inputs += [d.pick(None, np.float32(-0.5)), d.pick(None, np.float32(0.8))]
    elif d.op_type == "Pad" and len(inputs) == 2:
        inputs.append(d.pick(None, np.float32(0)))
    elif d.op_type == "LayerNormalization":
        inputs.append(d.pick(None, inputs[1]))
    elif d.op_type in ("Conv", "ConvTranspose") and d.pick(True, False):
        outs = inputs[1].shape[1] * case.attrs["group"] if "T" in d.op_type else len(inputs[1])
        inputs.append(np.ones(outs, np.float32))
    elif d.op_type in ("GRU", "LSTM", "RNN") and d.pick(True, False):
        ways, rows, _ = inputs[1].shape
        inputs[3:4] = [np.ones((ways, 2 * rows), np.float32)]
    return inputs


def _filled(d, case, array, role, dtype):
    """Values of both signs in place of the draw's placeholders."""
    if role.name == "indices" and d.op_type != "OneHot":
        return _indices(d, case, array.shape)
    if array.dtype == np.bool_:
        return np.asarray(d.rng.random(array.shape) < 0.5)
    if array.dtype != np.float32 or role.name in _SETTINGS:
        return array
    values = d.rng.standard_normal(array.shape)
    if role.name in _POSITIVE or d.op_type in ("Log", "Sqrt", "ReduceLogSum", "Acosh"):
        values = abs(values) + 1
    elif d.op_type in ("Acos", "Asin", "Atanh", "Tan"):
        values = np.tanh(values) * 0.9
    elif d.op_type == "Pow":
        values = abs(values) + 0.5
    if np.dtype(dtype).kind == "f":
        # Exact in half precision, so that no comparison or rounding turns on it.
        return np.asarray(values, np.float16).astype(dtype)
    whole = np.asarray(np.round(values * 3)).astype(np.int64)
    whole = np.where(whole == 0, 1, whole) if d.op_type in ("Div", "Mod") else whole
    return np.asarray(
        whole > 0 if dtype == "bool" else abs(whole) if "u" in dtype else whole, dtype
    )


def _indices(d, case, shape):
    """Half of the draws count some from the back. A scatter's are distinct where they can be."""
    sizes = case.inputs[0].array.shape
    if d.op_type.endswith("ND"):
        sizes = sizes[case.attrs.get("batch_dims", 0) :][: shape[-1]]
        flat = np.resize(d.rng.permutation(np.prod(sizes)), shape[:-1])
        found = np.stack(np.unravel_index(flat, sizes), -1)
    else:
        axis = case.attrs.get("axis", 0)
        sizes = sizes[axis]
        found = d.rng.integers(0, sizes, shape)
        if "Scatter" in d.op_type:
            found = np.argsort(d.rng.random(shape), axis)
    back = d.rng.integers(0, 2, shape) * d.pick(0, 1)
    return np.asarray(found - back * np.array(sizes), np.int64)


def _case(name, node, values, fed, opset):
    """None unless it is valid and onnxruntime runs it, with finite results, none empty."""
    if any(not values[each].size or values[each].dtype.name not in _DTYPES for each in fed):
        return None
    graph = onnx.GraphProto(name=name, node=[node])
    for key, value in values.items():
        if key in fed:
            graph.input.append(_declared(key, value))
        else:
            graph.initializer.append(numpy_helper.from_array(np.asarray(value), key))
    graph.output.extend(onnx.ValueInfoProto(name=key) for key in node.output if key)
    imports = [helper.make_opsetid("", opset)]
    version = max(helper.find_min_ir_version_for(imports), 4)
    model = helper.make_model(graph, opset_imports=imports, ir_version=version)
    feeds = {key: np.asarray(values[key]) for key in fed}
    try:
        expected = run(model, feeds)
        for port, value in zip(model.graph.output, expected, strict=True):
            port.CopyFrom(_declared(port.name, value))
        onnx.checker.check_model(model, full_check=True)
    except Exception:  # onnxruntime's errors have no base of their own.
        return None
    is_plain = all(v.size and v.dtype.name in _DTYPES and np.isfinite(v).all() for v in expected)
    return Case(name, model, feeds, expected) if is_plain else None


def _declared(name, value):
    elem = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, elem, value.shape)


def described(case):
    """Its opset, operands and attributes, on one line. A constant's type follows an `=`."""
    graph = case.model.graph
    shown = {key: f"{value.dtype}{list(value.shape)}" for key, value in case.feeds.items()}
    for constant in graph.initializer:
        value = numpy_helper.to_array(constant)
        is_short = value.size <= 8 and (value.dtype.kind == "i" or "Resize" in case.name.title())
        shown[constant.name] = f"={value.tolist() if is_short else f'{value.dtype}{value.shape}'}"
    (node,) = graph.node
    parts = [f"opset {case.model.opset_import[0].version}"]
    parts += [shown.get(key, "_").replace(" ", "") for key in node.input]
    parts += [f"{each.name}={helper.get_attribute_value(each)!s:.30}" for each in node.attribute]
    return " ".join([*" ".join(parts).split(), f"to {len(case.expected)}"])
