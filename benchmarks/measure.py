"""One measurement in one fresh process: `python -m benchmarks.measure MODULE FUNCTION ARGS`."""

import importlib
import json
import re
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path


def _status(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


@contextmanager
def measured(results, name):
    """CPU and wall seconds, and the peak's rise in MB. Linux lets a process reset its peak."""
    Path("/proc/self/clear_refs").write_text("5")
    memory, cpu, wall = _status("VmRSS"), time.process_time(), time.perf_counter()
    yield
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    peak = _status("VmHWM")
    results[name] = {"cpu": cpu, "wall": wall, "memory": peak - memory, "peak": peak}


def once(module, function, *args):
    command = [sys.executable, "-m", __name__, module, function, *map(str, args)]
    return json.loads(subprocess.check_output(command).splitlines()[-1])


def medians(runs):
    return {
        name: {key: statistics.median(run[name][key] for run in runs) for key in figures}
        for name, figures in runs[0].items()
    }


if __name__ == "__main__":
    module, function, *args = sys.argv[1:]
    results = {}
    getattr(importlib.import_module(module), function)(results, *args)
    print(json.dumps(results))
