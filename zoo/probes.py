"""What runs inside the measured processes. Each fills in `results`."""

import graphedit as ge
from benchmarks.measure import measured


def _shapes(g):
    return [tensor.shape for tensor in g.tensors]


def reading_shapes(results, source):
    g = ge.load(source)
    with measured(results, "shapes"):
        _shapes(g)


def fixing_piper(results, source):
    g = ge.load(source)
    with measured(results, "`fix_dims(batch_size=1, phonemes=50)`"):
        g.fix_dims(batch_size=1, phonemes=50)
    with measured(results, "Reading all shapes after it"):
        _shapes(g)
