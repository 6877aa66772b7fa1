"""Every model fitted to every preset, and judged on the preset's runtime where that installs."""

import time

import graphedit as ge
from tests.differential.judge import gap
from tests.support import run
from zoo import catalog
from zoo.fitting.trials import Outcome, at_opset_11, fitted, fixed_feeds, judged
from zoo.inputs import varied_feeds
from zoo.judges.judge import MODULES, Judge, is_installed
from zoo.markdown import row, start

# Qualcomm's simulator is slow, and computes in float16. The other models are only compiled.
SIMULATED = ("distilbert", "e5")
SIMULATED_TOLERANCE, TOLERANCE = 0.05, 1e-3
AT_OPSET_11 = ("distilbert", "e5", "whisper")
MOST_SECONDS = {"dinov2": 5, "smollm": 15}


def fitting(paths):
    whole = {n: p for n, p in paths.items() if n != "piper" and n not in catalog.QUANTIZED}
    faults = _on_runtimes(whole) + _on_presets(whole) if whole else []
    return faults + (_piper(paths["piper"]) if "piper" in paths else [])


def _on_runtimes(paths):
    start("Fitted, on the real runtimes", ["Model", "Qualcomm", "tract", "OpenCV", "Opset 11"])
    faults = []
    for name, path in paths.items():
        given = fixed_feeds(name, full=True)
        expected = run(path, given)
        outcomes = {each: _on_runtime(each, name, path, given, expected) for each in MODULES}
        if name in AT_OPSET_11:
            outcomes["opset 11"] = at_opset_11(path, varied_feeds(name, full=True))
        row([name, *map(_shown, outcomes.values()), *[""] * (name not in AT_OPSET_11)])
        for judge, outcome in outcomes.items():
            faults += _faults(name, judge, outcome)
    return faults


def _on_runtime(runtime, name, path, given, expected):
    if not is_installed(runtime):
        return None
    try:
        g = fitted(path, runtime, given)
    except ge.FitError as error:
        return Outcome(_blockers(error))
    with g, Judge(runtime) as judge:
        is_run = runtime != "qnn" or name in SIMULATED
        return judged(judge, g, given, expected if is_run else None)


def _on_presets(paths):
    """That a model fits none is no fault. That a fitted one computes something else is."""
    untried = [preset for preset in dir(ge.targets) if preset not in MODULES]
    start("Fitted to the other presets", ["Model", *untried, "Slowest fit, CPU s"])
    faults = []
    for name, path in paths.items():
        given, cells, seconds = fixed_feeds(name, full=True), [], {}
        expected = run(path, given)
        for preset in dir(ge.targets):
            began = time.process_time()
            try:
                g = fitted(path, preset, given, fixed=preset in untried)
            except ge.FitError as error:
                cells += [_blockers(error)] * (preset in untried)
                continue
            seconds[preset] = time.process_time() - began
            with g:
                if preset in untried:
                    cells.append(f"{len(g.find()):,}")
                    faults += _faults(name, preset, Outcome(error=gap(run(g, given), expected)))
        slowest = max(seconds, key=seconds.get)
        row([name, *cells, f"{seconds[slowest]:.1f} ({slowest})"])
        if seconds[slowest] > MOST_SECONDS.get(name, float("inf")):
            faults.append(f"{name}: fitting it to {slowest} takes over {MOST_SECONDS[name]} s")
    return faults


def _piper(path):
    start("Piper, in stages", ["Target", "Sizes that depend on the data", "Stages", "Error"])
    given, faults = fixed_feeds("piper", full=True), []
    expected = run(path, given)
    for runtime in filter(is_installed, ("qnn", "tract")):
        with ge.load(path) as g, Judge(runtime) as judge:
            try:
                g.fit(runtime, given, verify=False)
                named = []
            except ge.FitError as error:
                named = [each.node for each in error.audit if "on the data" in each.reason]
            kinds = " ".join(sorted({node.op_type for node in named}))
            stages = g.fit(runtime, given, verify=False, partial=True).partition(runtime)
            values, refusals = _through(stages, given, judge)
            outcome = Outcome(refusals, gap([values[t.name] for t in g.outputs], expected))
        counts = f"{len(stages)}, {sum(stages.on_target)} on the target"
        row([runtime, f"{len(named)}: {kinds}", counts, _shown(outcome)])
        faults += _faults("piper", f"stages for {runtime}", outcome)
        faults += [f"piper: fit names no size that depends on the data for {runtime}"] * (not named)
    return faults


def _through(stages, given, judge):
    """onnxruntime runs them in turn. The target compiles its own stages, or runs them too."""
    values, faults = dict(given), []
    for stage, is_on_target in zip(stages, stages.on_target, strict=True):
        results = run(stage, values)
        if is_on_target:
            outcome = judged(judge, stage, values, None if judge.runtime == "qnn" else results)
            faults += _faults("A stage", judge.runtime, outcome)
        values |= zip([tensor.name for tensor in stage.outputs], results, strict=True)
    return values, "; ".join(faults)


def _blockers(error):
    if all(each.mendable == "approximately" for each in error.audit):
        return "Approximately"
    operators = {each.node.op_type if each.node else each.cause for each in error.audit}
    return f"No: {', '.join(sorted(operators))}"


def _shown(outcome):
    if outcome is None:
        return "Not installed"
    return outcome.fault or ("Compiles" if outcome.error is None else f"{outcome.error:.0e}")


def _faults(name, judge, outcome):
    tolerance = SIMULATED_TOLERANCE if judge == "qnn" else TOLERANCE
    is_faulty = outcome is not None and (outcome.fault or (outcome.error or 0) > tolerance)
    return [f"{name}, {judge}: {_shown(outcome)}"] if is_faulty else []
