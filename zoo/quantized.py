"""The products of the quantized models as Convs: whether each is a unit, fuses and is right."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

import graphedit as ge
from tests.quantized.support import fused, units
from tests.support import run
from zoo import catalog
from zoo.inputs import feeds
from zoo.markdown import row, start

MOST_GROWTH = 0.02
# A sum in another order may round to the next integer.
MOST_DIFFERING = 1e-3


def quantized(paths):
    columns = ["Model", "Products", "Conv units", "QLinearConv", "Growth", "Integers off by 1"]
    start("Quantized products as Convs", columns)
    faults = []
    for name in [name for name in catalog.QUANTIZED if name in paths]:
        with ge.load(paths[name]) as g, tempfile.TemporaryDirectory() as folder:
            layers = g.find(["MatMul", "Gemm"], where=_has_weights)
            products, given = len(layers), feeds(name, full=True)
            gaps = np.concatenate([gap.ravel() for gap in _gaps_of_units(g, layers, given)])
            before = units(g)["Conv"], fused(g)["QLinearConv"]
            g.apply(ge.passes.matmul_to_conv).save(saved := Path(folder, "conv.onnx"))
            made, joined = units(g)["Conv"] - before[0], fused(g)["QLinearConv"] - before[1]
            growth = saved.stat().st_size / Path(paths[name]).stat().st_size - 1
        differing = np.count_nonzero(gaps)
        counts = map(str, (products, made, joined))
        row([name, *counts, f"{growth:.1%}", f"{differing:,} of {gaps.size:,}"])
        problems = {
            "not every product becomes a unit that fuses": not products == made == joined,
            "the file grows too much": growth >= MOST_GROWTH,
            "a unit gives other values": gaps.max() > 1 or differing > MOST_DIFFERING * gaps.size,
        }
        faults += [f"{name}: {problem}" for problem, is_met in problems.items() if is_met]
    return faults


def _has_weights(node):
    return node.inputs[1].producer.inputs[0].is_constant


def _gaps_of_units(g, layers, given):
    """Each is run alone on the integers that it gets in the model, which amplifies rounding."""
    ends = [(node.inputs[0].producer.inputs[0], node.consumers[0].output) for node in layers]
    names = list(dict.fromkeys(source.name for source, _ in ends))
    model = g.to_model()
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = dict(zip(names, run(model, given), strict=True))
    for source, result in ends:
        with g.extract(source, result) as unit:
            (expected,) = run(unit, values)
            (actual,) = run(unit.apply(ge.passes.matmul_to_conv), values)
        yield np.abs(actual.astype(np.int32) - expected)
