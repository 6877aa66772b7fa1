"""`verify` on random graphs: it must notice a mutation, and must not blame a right edit.

`python -m tests.verify.mutants FIRST LAST` prints the counts for those seeds, and each miss.
"""

import random
import sys
import warnings
from collections import Counter
from contextlib import suppress

import numpy as np
import onnx
from onnx import numpy_helper

import graphedit as ge
from tests.differential.edits import EDITS, NothingToEditError, Trial
from tests.differential.judge import UnjudgedError, checker_complaint, gap, in_onnxruntime
from tests.differential.trials import original_of
from tests.support import all_nodes
from tests.verify.outcomes import said

KIN = [
    ["Relu", "Abs", "LeakyRelu", "Softplus", "Elu", "Identity"],
    ["Tanh", "Softsign", "Erf", "Sin"],
    ["Sigmoid", "HardSigmoid"],
    ["Max", "Min"],
    ["Add", "Sub"],
    ["Less", "LessOrEqual", "Greater"],
    ["Floor", "Ceil", "Round"],
    ["ReduceMax", "ReduceMean", "ReduceSum"],
]
RIGHT_EDITS = ["all_passes", "to_conv", "raise_opset", "lower_opset", "wrap_transpose", "inline"]


def _other_operator(model, rng):
    node = rng.choice([n for n in all_nodes(model.graph) if any(n.op_type in kin for kin in KIN)])
    node.op_type = rng.choice(next(kin for kin in KIN if node.op_type in kin))


def _other_setting(model, rng):
    setting = rng.choice(
        [a for n in all_nodes(model.graph) for a in n.attribute if a.type in (1, 2)]
    )
    if setting.type == onnx.AttributeProto.FLOAT:
        setting.f *= rng.choice([0.01, 0.9, 30])
    else:
        setting.i += rng.choice([-1, 1])


def _other_element(model, rng):
    held = [a.t for n in all_nodes(model.graph) for a in n.attribute if a.HasField("t")]
    proto = rng.choice([*model.graph.initializer, *held])
    values = numpy_helper.to_array(proto).copy()
    if values.size and values.dtype.kind in "fi":
        at = rng.randrange(values.size)
        with np.errstate(all="ignore"):
            values.flat[at] += values.flat[at] / 4 if values.dtype.kind == "f" else -1
        proto.CopyFrom(numpy_helper.from_array(values, proto.name))


def _left_out(model, rng):
    node = rng.choice([n for n in all_nodes(model.graph) if n.input and len(n.output) == 1])
    node.CopyFrom(onnx.helper.make_node("Identity", node.input[:1], node.output, node.name))


def _is_wrong(original, mutant):
    """By runs at the harness's sizes, and at magnitudes around those."""
    compute = in_onnxruntime(mutant)
    for run in original.runs:
        for factor in (1, 0.01, 8):
            scaled = {
                k: v * v.dtype.type(factor) for k, v in run.feeds.items() if v.dtype.kind == "f"
            }
            feeds = run.feeds | {name: np.asarray(value) for name, value in scaled.items()}
            actual, expected = compute(feeds), original.compute(feeds)
            if any(
                gap(actual[name], expected[name]) > 50 * original.tolerance for name in expected
            ):
                return True
    return False


def _verdict(edited, original):
    try:
        return said(edited, original.model)
    except ge.RunError as error:
        return f"unrun: {error}"


def outcomes(seed):
    """For each mutant that is wrong and each right edit: which it is, its name and the verdict."""
    try:
        original, rng = original_of(seed), random.Random(seed)
    except UnjudgedError:
        return
    # With a false declaration, it is luck whether onnxruntime's plan for its buffers works.
    if original.is_random or original.is_stale or _verdict(ge.load(original.data), original):
        return
    for mutate in (_other_operator, _other_setting, _other_element, _other_element, _left_out):
        mutant = onnx.ModelProto.FromString(original.data)
        try:
            mutate(mutant, rng)
            with np.errstate(all="ignore"):
                is_wrong = checker_complaint(mutant) is None and _is_wrong(original, mutant)
        except Exception:  # There is nothing to mutate, or the mutant does not run.
            continue
        if is_wrong:
            yield "wrong", mutate.__name__, _verdict(ge.load(mutant), original)
    for name in RIGHT_EDITS:
        trial = Trial(original, random.Random(f"{seed} {name}"))
        with suppress(NothingToEditError, ge.EditError), warnings.catch_warnings(action="ignore"):
            EDITS[name](trial)
        if trial.graph.to_model().SerializeToString() != original.as_loaded:
            yield "right", name, _verdict(trial.graph, original)


def counted(seeds):
    """How often each kind of edit got each kind of verdict, and the misses in words."""
    counts, misses = Counter(), []
    for seed in seeds:
        for kind, name, verdict in outcomes(seed):
            counts[kind, verdict.partition(":")[0] or "silent"] += 1
            if (kind == "wrong") != bool(verdict) and "proves nothing" not in verdict:
                misses.append(f"{seed} {name}: {verdict or 'silent':.400}")
    return counts, misses


if __name__ == "__main__":
    counts, misses = counted(range(int(sys.argv[1]), int(sys.argv[2])))
    print(*misses, *sorted(counts.items()), sep="\n")
