"""A judge of stated types and sizes that shares no code with graphedit's inference."""

import ast
import operator
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime

OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
FUNCTIONS = {"min": min, "max": max}


class Wrong(NamedTuple):
    """A tensor's name, its (dtype, shape) as stated and as run, and the symbols in that run."""

    name: str
    stated: tuple
    actual: tuple
    symbols: dict


def wrong_sizes(graph, *many_feeds):
    """The main graph's tensors whose dtype, rank or size a run contradicts, each once.

    What is unknown is not wrong: `unresolved` lists that.
    """
    assert many_feeds, "there is nothing to run"
    model = graph.to_model()
    stated = {tensor.name: (tensor.dtype, tensor.shape) for tensor in graph.tensors}
    names = [name for node in model.graph.node for name in node.output if name]
    session = _session(model, names)
    wrong = {}
    for feeds in many_feeds:
        feeds = {info.name: feeds[info.name] for info in model.graph.input if info.name in feeds}
        symbols = _bind(model, feeds)
        found = {name: _array_type(value) for name, value in feeds.items()}
        found |= zip(names, _types_in_a_run(session, names, feeds), strict=True)
        for name, actual in found.items():
            if not _agrees(stated[name], actual, symbols):
                wrong.setdefault(name, Wrong(name, stated[name], actual, symbols))
    return list(wrong.values())


def unresolved(graph):
    """The names of the main graph's tensors whose shape does not follow from the inputs'."""
    symbols = {symbol for _, _, symbol in _declared_symbols(graph.to_model())}
    return [
        tensor.name
        for tensor in graph.tensors
        if tensor.shape is None or any(_formula(size, symbols) is None for size in tensor.shape)
    ]


def evaluate(size, symbols):
    """The number that an entry of a shape stands for, or None if the symbols do not settle it."""
    formula = _formula(size, symbols)
    return formula and formula(symbols)


def _agrees(stated, actual, symbols):
    (dtype, shape), (actual_dtype, actual_shape) = stated, actual
    if actual_shape is None:  # A sequence, a map or an empty optional.
        return dtype is None and shape is None
    if dtype is not None and dtype != actual_dtype:
        return False
    if shape is None:
        return True
    try:
        return len(shape) == len(actual_shape) and all(
            evaluate(size, symbols) in (None, count)
            for size, count in zip(shape, actual_shape, strict=True)
        )
    except ZeroDivisionError:
        return False


def _types_in_a_run(session, names, feeds):
    """OrtValues keep bfloat16, float8 and int4, which `run` loses, but can only be fed numbers."""
    if not all(isinstance(v, np.ndarray) and v.dtype.kind in "biuf" for v in feeds.values()):
        return map(_array_type, session.run(names, feeds))
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy
    values = {name: wrap(np.array(value, order="C")) for name, value in feeds.items()}
    return map(_ort_value_type, session.run_with_ort_values(names, values))


def _array_type(value):
    if not isinstance(value, np.ndarray):
        return None, None
    return np.dtype(object) if value.dtype.kind in "SU" else value.dtype, value.shape


def _ort_value_type(value):
    if not (value.has_value() and value.is_tensor()):
        return None, None
    return onnx.helper.tensor_dtype_to_np_dtype(value.element_type()), tuple(value.shape())


def _session(model, names):
    """With the declarations gone, onnxruntime can neither trust nor refuse them."""
    _drop_value_info(model.graph)
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def _drop_value_info(scope):
    del scope.value_info[:]
    for node in scope.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _drop_value_info(attribute.g)


def _declared_symbols(model):
    for info in model.graph.input:
        for axis, dim in enumerate(info.type.tensor_type.shape.dim):
            if dim.dim_param not in ("", "?", "-1"):  # Exporters write these for any size.
                yield info.name, axis, dim.dim_param


def _bind(model, feeds):
    symbols = {}
    for name, axis, symbol in _declared_symbols(model):
        if name in feeds:
            size = feeds[name].shape[axis]
            if symbols.setdefault(symbol, size) != size:
                raise ValueError(f"The feeds make {symbol!r} both {symbols[symbol]} and {size}.")
    return symbols


def _formula(size, symbols):
    """A function of the symbols' values, or None if `size` is not written in those symbols."""
    if size is None:
        return None
    if isinstance(size, int):
        return lambda _: size
    if size in symbols:
        return operator.itemgetter(size)
    try:
        return _compile(ast.parse(size, mode="eval").body, symbols)
    except SyntaxError:
        return None


def _compile(tree, symbols):
    match tree:
        case ast.Constant(int(number)):
            return lambda _: number
        case ast.Name(name) | ast.Call(ast.Name("dim"), [ast.Constant(name)]) if name in symbols:
            return operator.itemgetter(name)
        case ast.UnaryOp(ast.USub(), operand):
            function, operands = operator.neg, [operand]
        case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
            function, operands = OPERATORS[type(sign)], [left, right]
        case ast.Call(ast.Name(name), [_, _, *_] as operands) if name in FUNCTIONS:
            function = FUNCTIONS[name]
        case _:
            raise SyntaxError(ast.unparse(tree))
    parts = [_compile(operand, symbols) for operand in operands]
    return lambda values: function(*(part(values) for part in parts))
