"""Put random graphs, or model files, through every edit. Exits with 1 if any is at fault."""

import argparse
import faulthandler
import multiprocessing
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

import onnx

from tests.differential.edits import EDITS
from tests.differential.families import FAMILIES, Member
from tests.differential.judge import UnjudgedError
from tests.differential.trials import KINDS, Verdict, original_of, subject_of, verdict_on

PATIENCE_IN_SECONDS = 300


def _verdicts(source, names):
    """None for a random graph that came out invalid."""
    faulthandler.dump_traceback_later(PATIENCE_IN_SECONDS, exit=True)
    try:
        original = original_of(source)
        return [verdict_on(source, original, name) for name in names]
    except UnjudgedError:
        return None
    finally:
        faulthandler.cancel_dump_traceback_later()


class Worker:
    """Another process does the work, since onnxruntime and onnxsim can take theirs down."""

    def __init__(self):
        self.pool = None

    def verdicts(self, source, names):
        self.pool = self.pool or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            return self.pool.submit(_verdicts, source, names).result()
        except BrokenProcessPool:
            self.pool = None
        if not names or self.verdicts(source, []) is None:
            return None
        if len(names) == 1:
            return [Verdict(source, names[0], "fault", "The process crashed or hung")]
        return [verdict for name in names for verdict in self.verdicts(source, [name]) or ()]


def _arguments(given):
    parser = argparse.ArgumentParser("python -m tests.differential", description=__doc__)
    add = parser.add_argument
    add(
        "paths",
        nargs="*",
        type=Path,
        help="model files or folders of them, instead of random graphs",
    )
    add("--graphs", type=int, default=200, help="how many random graphs (default: 200)")
    add("--first", type=int, default=0, metavar="SEED", help="the seed of the first")
    add("--family", choices=FAMILIES, help="draw models that are aimed at a few passes")
    add("--only", action="append", choices=EDITS, metavar="EDIT", help="one of: %(choices)s")
    add("--list", action="append", choices=KINDS, default=["fault"], help="print these too")
    add("--show", action="store_true", help="print each random graph")
    options = parser.parse_args(given)
    for path in options.paths:
        if not (path.is_file() or any(path.rglob("*.onnx"))):
            parser.error(f"{path} is no model file, and no folder with one")
    return options


def main(given=None):
    options, start = _arguments(given), time.monotonic()
    files = [f for p in options.paths for f in (sorted(p.rglob("*.onnx")) if p.is_dir() else [p])]
    seeds = range(options.first, options.first + options.graphs)
    sources = files or [Member(options.family, seed) if options.family else seed for seed in seeds]
    names, worker = options.only or list(EDITS), Worker()
    counts, faulty, left_out = Counter(), set(), 0
    for source in sources:
        if options.show and not files:
            print(onnx.printer.to_text(subject_of(source).model))
        verdicts = worker.verdicts(source, names)
        left_out += verdicts is None
        for verdict in verdicts or ():
            counts[verdict.edit, verdict.kind] += 1
            if verdict.kind == "fault":
                faulty.add(source)
            if verdict.kind in options.list:
                print(verdict.kind, verdict, flush=True)

    print(f"{'':26}", *(f"{kind:>9}" for kind in KINDS))
    for name in names:
        print(f"{name:26}", *(f"{counts[name, kind]:9}" for kind in KINDS))
    print(f"{'all':26}", *(f"{sum(counts[name, kind] for name in names):9}" for kind in KINDS))
    print(
        f"{len(faulty)} of {len(sources) - left_out} models have a fault. {left_out} more came out "
        f"invalid, or take onnxruntime down as they are. It took {time.monotonic() - start:.0f} s."
    )
    return int(bool(faulty) or left_out == len(sources))


if __name__ == "__main__":
    # By its own name, so that the worker can import what it is handed.
    from tests.differential.__main__ import main as imported

    sys.exit(imported())
