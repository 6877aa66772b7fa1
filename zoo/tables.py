"""The tables. Each takes the models' paths by name, prints itself and returns the faults found."""

import graphedit as ge
from benchmarks.measure import medians, once
from tests.differential.judge import gap
from tests.sizes import unresolved, wrong_sizes
from tests.support import run
from zoo.inputs import SIZES, feeds
from zoo.markdown import row, start
from zoo.probes import FUSIONS, INVERSES

RUNS = 3
TRANSFORMERS = ("smollm", "minilm", "dinov2", "distilbert", "whisper", "e5", "ocr_rec")


def sizes(paths):
    start(
        "Sizes",
        ["Model", "Nodes", "Tensors", "Unresolved", "Wrong", "CPU ms to read", "Runs unfed"],
    )
    faults = []
    for name, path in paths.items():
        with ge.load(path) as g:
            wrong = wrong_sizes(g, *(feeds(name, full=True, **chosen) for chosen in SIZES))
            counts = len(g.nodes), len(g.tensors), len(unresolved(g)), len(wrong)
        reading = _milliseconds("reading_shapes", path)["shapes"]
        row([name, *(f"{count:,}" for count in counts), reading, _runs_unfed(path)])
        faults += [f"{name}: {tensor}" for tensor in wrong]
    return faults


def fixing(paths):
    if "piper" in paths:
        start("Fixing Piper's sizes", ["Step", "CPU ms"])
        for step in _milliseconds("fixing_piper", paths["piper"]).items():
            row(step)
    return []


def fusions(paths):
    kinds = ["RMSNormalization", "RotaryEmbedding", "Attention"]
    start("Fusions", ["Model", *kinds, "Nodes", "Fused", "CPU ms", "Error", "Error, back"])
    faults = []
    for name in [name for name in TRANSFORMERS if name in paths]:
        many_feeds = [feeds(name, full=True, **chosen) for chosen in SIZES]
        expected = [run(paths[name], each) for each in many_feeds]
        with ge.load(paths[name]) as g:
            before = len(g.nodes)
            g.convert_opset(23).apply(FUSIONS)
            counts = [*(len(g.find(kind)) for kind in kinds), before, len(g.nodes)]
            errors = [_error(g.apply(steps), many_feeds, expected) for steps in ([], INVERSES)]
        took = _milliseconds("fusing", paths[name])["fusing"]
        row([name, *(f"{n:,}" for n in counts), took, *(f"{error:.0e}" for error in errors)])
        faults += [f"{name}: the fusions change its outputs"] * (not max(errors) < 1e-4)
    return faults


def _error(g, many_feeds, expected):
    """The largest difference in any output, as a share of its largest value."""
    model = g.to_model()
    runs = zip(many_feeds, expected, strict=True)
    return max(gap(run(model, each), wanted) for each, wanted in runs)


def _runs_unfed(path):
    with ge.load(path) as g:
        try:
            g.run()
        except ge.GraphEditError:
            return "No"
    return "Yes"


def _milliseconds(probe, path):
    found = medians([once("zoo.probes", probe, path) for _ in range(RUNS)])
    return {name: f"{figures['cpu'] * 1000:,.0f}" for name, figures in found.items()}
