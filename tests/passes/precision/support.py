"""A judge of float16 that shares no code with the conversion's own."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from tests.support import run, session_of


def valid(g):
    onnx.checker.check_model(g.check().to_model(), full_check=True)
    session_of(g)
    return g


def typed(g, feeds):
    return {name: np.asarray(value, g.tensor(name).dtype) for name, value in feeds.items()}


def error(g, original, feeds):
    """In real half precision: the largest gap in any output, as a share of its largest value."""
    with np.errstate(all="ignore"):
        actual = ReferenceEvaluator(valid(g).to_model()).run(None, typed(g, feeds))
    pairs = zip(actual, run(original, feeds), strict=True)
    return np.max([np.abs(a.astype(float) - e).max() / np.abs(e).max() for a, e in pairs])


def made_in(g, dtype):
    """The names of the nodes that compute a tensor of this type, less the Casts."""
    nodes = (node for node in g.find() if node.op_type not in ("Cast", "Constant"))
    return {n.name for n in nodes if any(t is not None and t.dtype == dtype for t in n.outputs)}


def notes(g):
    return " ".join(g.history[-1].notes)
