"""What runs inside the measured processes. Each fills in `results`."""

import graphedit as ge
from benchmarks.measure import measured

KINDS = ("rms_norm", "rotary_embedding", "attention")
FUSIONS, INVERSES = (
    [getattr(ge.passes, f"{way}_{kind}") for kind in KINDS] for way in ("fuse", "decompose")
)


def _shapes(g):
    return [tensor.shape for tensor in g.tensors]


def reading_shapes(results, source):
    g = ge.load(source)
    with measured(results, "shapes"):
        _shapes(g)


def fusing(results, source):
    g = ge.load(source).convert_opset(23)
    with measured(results, "fusing"):
        g.apply(FUSIONS)


def fixing_piper(results, source):
    g = ge.load(source)
    with measured(results, "`fix_dims(batch_size=1, phonemes=50)`"):
        g.fix_dims(batch_size=1, phonemes=50)
    with measured(results, "Reading all shapes after it"):
        _shapes(g)


def exploring(results, source, page):
    with measured(results, "opening"):
        g = ge.load(source)
        view = g.explore()
    with measured(results, "saving"):
        view.save(page)
    with measured(results, "following"):
        view.selection = g.nodes[-1].rename("edited")
