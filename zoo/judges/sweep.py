"""Holding a preset to its runtime: `python -m zoo.judges.sweep RUNTIME [OPERATOR...]`.

Each model of one node is fitted and run. It prints those that the runtime refuses or gets wrong.
"""

import sys
from argparse import ArgumentParser
from collections import Counter

import numpy as np

import graphedit as ge
from zoo.fitting.trials import judged
from zoo.judges import cases
from zoo.judges.judge import MODULES, Judge

FLOAT32, FLOAT16 = 1e-3, 2e-2


def outcome(judge, case):
    """One word, and with "faulty" or "refused" the cause. "refused" is by `fit`."""
    g = ge.load(case.model)
    fits = not g.audit(judge.runtime)
    try:
        g.fit(judge.runtime, verify=False)
    except ge.FitError as error:
        return "refused", error.audit[0].reason
    fault, error = judged(judge, g, case.feeds, case.expected)
    types = {value.dtype for value in (*case.feeds.values(), *case.expected)}
    is_half = judge.runtime == "qnn" or np.dtype(np.float16) in types
    if fault or error > (FLOAT16 if is_half else FLOAT32):
        return "faulty", fault or f"Wrong by {error:.1g}"
    return "taken" if fits else "mended", ""


def main():
    parser = ArgumentParser("python -m zoo.judges.sweep")
    parser.add_argument("runtime", choices=MODULES)
    parser.add_argument("operators", nargs="*", metavar="OPERATOR")
    parser.add_argument("--draws", type=int, default=10, help="drawn nodes of each operator")
    parser.add_argument("--seed", type=int, default=0)
    arguments, counts = parser.parse_args(), Counter()
    with Judge(arguments.runtime) as judge:
        for op_type in arguments.operators or cases.operators():
            drawn = cases.drawn(op_type, arguments.draws, arguments.seed)
            for case in (*cases.official(op_type), *drawn):
                word, cause = outcome(judge, case)
                counts[word] += 1
                if word == "faulty":
                    print(f"{case.name}: {cases.described(case)}: {cause}", flush=True)
    print(", ".join(f"{times:,} {word}" for word, times in counts.most_common()))
    sys.exit(counts["faulty"] > 0)


if __name__ == "__main__":
    main()
