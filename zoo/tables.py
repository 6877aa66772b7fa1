"""The tables. Each takes the models' paths by name, prints itself and returns the faults found."""

import graphedit as ge
from benchmarks.measure import medians, once
from tests.sizes import unresolved, wrong_sizes
from zoo.inputs import SIZES, feeds

RUNS = 3


def sizes(paths):
    _start(
        "Sizes",
        ["Model", "Nodes", "Tensors", "Unresolved", "Wrong", "CPU ms to read", "Runs unfed"],
    )
    faults = []
    for name, path in paths.items():
        with ge.load(path) as g:
            wrong = wrong_sizes(g, *(feeds(name, full=True, **chosen) for chosen in SIZES))
            counts = len(g.nodes), len(g.tensors), len(unresolved(g)), len(wrong)
        reading = _milliseconds("reading_shapes", path)["shapes"]
        _row([name, *(f"{count:,}" for count in counts), reading, _runs_unfed(path)])
        faults += [f"{name}: {tensor}" for tensor in wrong]
    return faults


def fixing(paths):
    if "piper" in paths:
        _start("Fixing Piper's sizes", ["Step", "CPU ms"])
        for step in _milliseconds("fixing_piper", paths["piper"]).items():
            _row(step)
    return []


TABLES = (sizes, fixing)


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


def _start(title, headings):
    print(f"\n### {title}\n")
    _row(headings)
    _row(["---"] * len(headings))


def _row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)
