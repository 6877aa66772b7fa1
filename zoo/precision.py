"""The transformers in float16, judged in `onnx.reference`, and MiniLM in int32."""

import time

import numpy as np
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from tests.support import run
from zoo.inputs import feeds
from zoo.markdown import row, start

CASES = (("minilm", None), ("distilbert", None), ("e5", None), ("smollm", None), ("e5", 2e-3))
MOST_SIZE, MOST_ERROR = 0.53, 0.05


def precision(paths):
    headings = ["Model", "`max_error`", "Size", "MatMuls in float16", "Error", "On other inputs"]
    start("In float16", [*headings, "CPU s"])
    faults = [f for name, bound in CASES if name in paths for f in _half(name, paths[name], bound)]
    return faults + (_integers(paths["minilm"]) if "minilm" in paths else [])


def _half(name, path, bound):
    given = feeds(name, full=True, batch=2, length=6, past=0)
    other = feeds(name, full=True, batch=1, length=9, past=0)
    with ge.load(path) as g:
        began = time.process_time()
        g.to_float16(given, max_error=bound)
        took, model = time.process_time() - began, g.to_model()
        halved = [node.output.dtype == np.float16 for node in g.find("MatMul")]
    size, evaluator = model.ByteSize() / path.stat().st_size, ReferenceEvaluator(model)
    with np.errstate(all="ignore"):
        errors = [_error(evaluator.run(None, each), run(path, each)) for each in (given, other)]
    cells = f"{size:.1%}", f"{sum(halved)} of {len(halved)}", *(f"{e:.2%}" for e in errors)
    row([name, f"{bound or ''}", *cells, f"{took:.1f}"])
    is_good = size <= MOST_SIZE and errors[0] <= (bound or MOST_ERROR) and errors[1] <= MOST_ERROR
    return [f"{name}: in float16, it is too large or too far off"] * (not is_good)


def _error(actual, expected):
    """The largest difference in any output, as a share of its largest value."""
    pairs = zip(actual, expected, strict=True)
    return float(np.max([np.abs(a - e).max() / np.abs(e).max() for a, e in pairs]))


def _integers(path):
    start("MiniLM in int32", ["Sizes", "Inputs", "Computed int64 tensors", "Error"])
    given, faults = feeds("minilm", full=True), []
    narrow = {name: value.astype(np.int32) for name, value in given.items()}
    for is_static in False, True:
        with ge.load(path) as g:
            for name in given if is_static else ():
                g.tensor(name).fix_shape(given[name].shape)
            g.to_int32()
            made = [t for node in g.find() for t in node.outputs if not t.is_constant]
            left = sum(tensor.dtype == np.int64 for tensor in made)
            inputs = ", ".join({str(tensor.dtype) for tensor in g.inputs})
            error = _error(run(g, narrow), run(path, given))
        row(["Fixed" if is_static else "Free", inputs, str(left), f"{error:g}"])
        faults += ["minilm: in int32, it differs or has int64"] * bool(
            error or (is_static and left)
        )
    return faults
