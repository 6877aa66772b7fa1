"""Print the tables of docs/performance.md. Arguments choose among the jobs."""

import compileall
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from benchmarks import models, sides
from benchmarks.measure import medians, once
from tests import real_models
from tests.support import floats, run

RUNS = 3
# For the jobs that lie near their targets, since one slow spell can double a time.
MORE_RUNS = 11
PROBES = "benchmarks.probes"


def table(title, headings, rows):
    print(f"\n### {title}\n")
    for row in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(row)} |", flush=True)


def repeated(function, *args):
    return medians([once(PROBES, function, *args) for _ in range(RUNS)])


def beside_peers(
    title, job, tools, source, folder, feeds, is_right, reference=None, count=MORE_RUNS
):
    """Each tool's result must compute what `reference` does, or else what `source` does."""
    runs = [{} for _ in range(count)]
    for results in runs:  # In turns, so that a slow spell of the machine hits every tool.
        for tool in tools:
            results |= once(PROBES, "side", job, tool, source, folder / f"{tool}.onnx")
    expected = run(reference or source, feeds)
    for tool in set(tools) - {"copy"}:
        result = onnx.load(folder / f"{tool}.onnx")
        assert is_right(result.graph), tool
        result.ir_version = min(result.ir_version, 10)
        assert np.allclose(run(result, feeds)[0], expected[0], atol=1e-5), tool
    found = medians(runs)
    ours = found["graphedit"]
    rows = [
        [
            tool,
            f"{f['cpu'] * 1000:,.0f}",
            f"{f['wall'] * 1000:,.0f}",
            f"{f['memory']:,.1f}",
            f"{f['cpu'] / ours['cpu']:.1f}",
            f"{f['memory'] / ours['memory']:.1f}",
        ]
        for tool, f in found.items()
    ]
    table(title, ["Tool", "CPU ms", "Wall ms", "Extra MB", "CPU ratio", "Memory ratio"], rows)


def rename(folder):
    tools = ["graphedit", "onnx", "graphsurgeon", "onnx_ir", "copy"]
    for name, title in (("minilm", "MiniLM"), ("piper", "Piper")):
        beside_peers(
            f"{title}: load, rename a node, save",
            "rename",
            tools,
            real_models.fetch(name),
            folder,
            real_models.feeds(name),
            lambda graph: any(node.name == "renamed" for node in graph.node),
            count=RUNS,
        )


def saved(model, path):
    onnx.save(model, path)
    return path


def counts(graph):
    return Counter(node.op_type for node in graph.node)


def remove(folder):
    kept = ["Relu", "Neg", "Tanh"]
    beside_peers(
        f"100,000 nodes: load, remove 25,000 {sides.REMOVED} nodes, save",
        "remove",
        ["graphedit", "graphsurgeon", "onnx_ir"],
        saved(models.chain(100_000, [*kept[:2], sides.REMOVED, kept[2]]), folder / "chain.onnx"),
        folder,
        {"t0": floats(2, 4)},
        lambda graph: counts(graph) == dict.fromkeys(kept, 25_000),
        models.chain(75_000, kept),
    )


def rule(folder):
    beside_peers(
        "20,000 nodes: load, rewrite 5,000 matches, save",
        "rule",
        ["graphedit", "onnxscript"],
        saved(models.chain(20_000, ["Abs", "Relu", "Neg", "Tanh"]), folder / "chain.onnx"),
        folder,
        {"t0": floats(2, 4)},
        lambda graph: counts(graph) == dict.fromkeys(["Abs", "Neg", "Tanh"], 5_000),
    )


def replace(folder):
    source, target = saved(models.chain(20_000), folder / "chain.onnx"), folder / "out.onnx"
    jobs = ["rename", "replace"]
    runs = [
        {job: once(PROBES, "side", job, "graphedit", source, target)["graphedit"] for job in jobs}
        for _ in range(MORE_RUNS)
    ]
    assert counts(onnx.load(target).graph)["Sigmoid"] == 1
    found = medians(runs)
    rows = [
        [job, f"{f['cpu'] * 1000:,.0f}", f"{f['cpu'] / found['rename']['cpu']:.1f}"]
        for job, f in found.items()
    ]
    table("20,000 nodes: load, edit one, save", ["Edit", "CPU ms", "Ratio"], rows)


def wide(folder):
    few, many = (repeated("wide", count) for count in (400, 1600))
    rows = [
        [
            name,
            *(f"{f[name]['cpu'] * 1000:,.0f}" for f in (few, many)),
            f"{many[name]['cpu'] / few[name]['cpu']:.1f}",
        ]
        for name in few
    ]
    headings = ["Edit of each", "ms at 400", "ms at 1,600", "Ratio"]
    table("Four times the ports, or the inputs of one node", headings, rows)


def single(folder):
    few, many = (
        repeated("single_edits", saved(models.chain(n), folder / "chain.onnx"))
        for n in (1000, 100_000)
    )
    rows = [
        [
            name,
            *(f"{f[name]['cpu'] * 1e6:.1f}" for f in (few, many)),
            f"{many[name]['cpu'] / few[name]['cpu']:.1f}",
        ]
        for name in few
    ]
    table("One operation", ["Operation", "µs at 1,000 nodes", "µs at 100,000", "Ratio"], rows)


def scaling(folder):
    tiny, *sizes = (saved(models.blocks(n), folder / f"blocks{n}.onnx") for n in (2, 25, 250))
    few, many = (repeated("scaling", path, tiny, folder / "out.onnx", "") for path in sizes)
    less, more = (once(PROBES, "scaling", path, tiny, folder / "out.onnx", True) for path in sizes)
    rows = [
        [
            name,
            *(f"{f[name]['cpu'] * 1000:,.0f}" for f in (few, many)),
            f"{many[name]['cpu'] / few[name]['cpu']:.1f}",
            f"{more[name]['traced']:.1f}",
            f"{more[name]['traced'] / less[name]['traced']:.1f}",
        ]
        for name in few
    ]
    headings = ["Operation", "ms at 25 blocks", "ms at 250", "Ratio", "MB at 250", "Memory ratio"]
    table("Ten times the size", headings, rows)


def large(folder):
    models.write_large(folder / "large.onnx")
    found = repeated("large", folder / "large.onnx", folder / "out.onnx")
    rows = [
        [name, f"{f['cpu'] * 1000:,.0f}", f"{f['wall'] * 1000:,.0f}", f"{f['peak']:.0f}"]
        for name, f in found.items()
    ]
    table("A 3 GB model, step by step", ["Step", "CPU ms", "Wall ms", "Process peak MB"], rows)


def verify(folder):
    source = real_models.fetch("minilm")
    sides = ["by hand", "verify", "verify, failing"]
    runs = [
        {k: v for side in sides for k, v in once(PROBES, "verifying", side, source).items()}
        for _ in range(RUNS)
    ]
    found = medians(runs)
    base = found["by hand"]
    rows = [
        [
            name,
            f"{f['cpu'] * 1000:,.0f}",
            f"{f['memory']:,.0f}",
            *(f"{f[key] / base[key]:.1f}" for key in ("cpu", "memory")),
        ]
        for name, f in found.items()
    ]
    headings = ["Check", "CPU ms", "Extra MB", "CPU ratio", "Memory ratio"]
    table("MiniLM: checking that its MatMuls became Convs", headings, rows)


def imports(folder):
    compileall.compile_dir(Path(__file__).parents[1] / "graphedit", quiet=1)  # As pip would.
    found = repeated("importing")
    rows = [
        [name, f"{f['cpu'] * 1000:.0f}", f"{f['wall'] * 1000:.0f}"] for name, f in found.items()
    ]
    table("Importing", ["Module", "CPU ms", "Wall ms"], rows)


JOBS = {
    job.__name__: job
    for job in (rename, remove, rule, replace, single, wide, scaling, large, verify, imports)
}

if __name__ == "__main__":
    for name in sys.argv[1:] or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            JOBS[name](Path(folder))
