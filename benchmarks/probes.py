"""What runs inside the measured processes. Each fills in `results`."""

import gc
import importlib
import os
import shutil
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

from benchmarks import sides
from benchmarks.measure import measured

EDITS = 2000


def side(results, job, tool, source, target):
    for module in sides.IMPORTS[tool]:
        importlib.import_module(module)
    Path(target).unlink(missing_ok=True)
    with measured(results, tool):
        getattr(sides, f"{job}_{tool}")(source, target)


def importing(results):
    """In one process, since onnx's own time varies by more than graphedit adds to it."""
    with measured(results, "graphedit, in all"):
        with measured(results, "onnx"):
            importlib.import_module("onnx")
        importlib.import_module("graphedit")


def verifying(results, side, source):
    """By hand, each model is loaded into onnxruntime and run on three sets of feeds."""
    import onnxruntime

    import graphedit as ge
    from tests import real_models

    g, reference = ge.load(source).apply(ge.passes.matmul_to_conv), ge.load(source)
    if side.endswith("failing"):
        g.find("Conv")[0].inputs[1].map_value(lambda weight: weight * 1.01)
    with measured(results, side):
        if side == "by hand":
            options = onnxruntime.SessionOptions()
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
            models = (each.to_model().SerializeToString() for each in (g, reference))
            for session in [onnxruntime.InferenceSession(model, options) for model in models]:
                for batch in (1, 2, 3):
                    session.run(None, real_models.feeds("minilm", batch))
            return
        try:
            g.verify(reference)
        except ge.VerificationError:
            assert side.endswith("failing")
        else:
            assert side == "verify"


def single_edits(results, source):
    import graphedit as ge

    g = ge.load(source)
    g.node("n0").insert_after("Neg").remove()  # Loads onnx's schemas.
    gc.collect()
    count = len(g.nodes)
    names = [f"n{i * 7919 % count}" for i in range(500)]
    with measured(results, "look-up"):
        for _ in range(EDITS // 500):
            nodes = [g.node(name) for name in names]
    with measured(results, "insert"):
        added = [node.insert_after("Neg") for node in nodes]
    with measured(results, "remove"):
        for node in added:
            node.remove()
    with measured(results, "undo"):
        for _ in range(500):
            g.undo()
    for name, figures in results.items():
        figures["cpu"] /= EDITS if name == "look-up" else 500


def scaling(results, source, small, target, traced):
    """A pass reuses memory that earlier steps freed, so its peak is traced, in a run apart."""
    import graphedit as ge

    @contextmanager
    def step(name):
        gc.collect()
        if traced:
            tracemalloc.start()
        with measured(results, name):
            yield
        results[name]["traced"] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()

    passes = {name: getattr(ge.passes, name) for name in ge.passes.__all__}
    # The first use of each library and schema is no part of the growth.
    ge.load(small).apply(*passes.values())
    with step("load"):
        g = ge.load(source)
    other = g.copy()
    other.nodes[0].insert_after("Neg")
    with step("save"):
        other.save(target)
    with step("diff"):
        assert g.diff(other)
    spelled_out = g.copy().apply(*(p for name, p in passes.items() if "decompose" in name)).copy()
    for name, apply in (passes | {"optimize": ge.Graph.optimize}).items():
        subject = (spelled_out if "fuse" in name else g).copy()
        with step(name):
            subject.apply(apply)
        done = subject.history[-1]
        assert done.removed or done.changed, name


def wide(results, count):
    from tests.edits.wide_cases import CASES
    from tests.support import graph

    for name, (text, edit) in CASES.items():
        edit(graph(text(2)))  # The first use of each library and schema is no part of the growth.
        g = graph(text(int(count)))
        gc.collect()
        with measured(results, name):
            edit(g)


def large(results, source, target):
    import graphedit as ge

    def clear():
        for path in (target, f"{target}.data"):
            Path(path).unlink(missing_ok=True)
        os.sync()

    clear()
    with measured(results, "file copy"):
        shutil.copyfile(f"{source}.data", f"{target}.data")
    clear()
    with measured(results, "load"):
        g = ge.load(source)
    with measured(results, "stats"):
        assert g.stats().size > 3e9
    with measured(results, "edit"):
        g.node("tanh3").replace("Relu")
        g.tensor("w5").map_value(lambda w: -w)
    with measured(results, "fix_dims"):
        g.fix_dims(N=2)
    with measured(results, "convert_opset"):
        g.convert_opset(21)
    with measured(results, "split"):
        stages = g.split("t15", "t30")
    with measured(results, "merge"):
        whole = stages.merge()
    with measured(results, "diff"):
        assert whole.diff(source)
    with measured(results, "save"):
        whole.save(target)
    assert len(ge.load(target).diff(whole)) == 1  # The edited weight has moved to the data file.
    clear()
    with measured(results, "to_float16"):
        half = ge.load(source).to_float16()
    with measured(results, "save, in float16"):
        half.save(target)
    assert ge.load(target).stats().size < 0.51 * g.stats().size
    clear()
