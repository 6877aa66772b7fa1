"""Measuring one optimizer on one model, and judging its result without graphedit."""

import json
import subprocess
import tempfile
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import onnx

from benchmarks.measure import medians, once
from tests.differential.judge import gap
from tests.support import all_nodes, session_of
from zoo import cache
from zoo.optimizing import tools
from zoo.optimizing.latency import relative_latency

RUNS = 3
# A run of this many seconds is not repeated.
_LONG = 20
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Outcome:
    """With a `fault` it does not count. A tool that failed has no figures."""

    fault: str = ""
    nodes: int | None = None
    cpu: float | None = None
    memory: float | None = None
    size: int | None = None
    latency: float | None = None


def node_count(path):
    nodes = all_nodes(onnx.load(path, load_external_data=False).graph)
    return sum(node.op_type != "Constant" for node in nodes)


def _behaviour(path, many_feeds):
    """The names of its inputs and outputs, and its results."""
    session = session_of(path)
    names = [port.name for port in (*session.get_inputs(), *session.get_outputs())]
    return names, [session.run(None, feeds) for feeds in many_feeds]


@dataclass
class Subject:
    """An original model, the inputs that results are checked on, and those they are timed on."""

    name: str
    path: Path
    many_feeds: list
    timed_feeds: dict

    @cached_property
    def _expected(self):
        return _behaviour(self.path, self.many_feeds)

    def fault_of(self, result):
        expected_names, expected = self._expected
        try:
            names, actual = _behaviour(result, self.many_feeds)
        except Exception:  # onnxruntime's errors have no base of their own.
            return "Does not run"
        if names != expected_names:
            return "Other inputs or outputs"
        error = gap(actual, expected)
        return "" if error < _TOLERANCE else f"Wrong by {error:.0e}"

    def outcome(self, tool):
        with tempfile.TemporaryDirectory() as folder:
            result, runs = Path(folder, "result.onnx"), []
            try:
                while len(runs) < RUNS and not (runs and runs[0]["all"]["cpu"] > _LONG):
                    result.unlink(missing_ok=True)
                    runs.append(once(tools.__name__, tool, self.path, result))
            except subprocess.CalledProcessError:
                return Outcome("Fails")
            cost, fault = medians(runs)["all"], self.fault_of(result)
            latency = None if fault else relative_latency(result, self.path, self.timed_feeds)
            size = sum(file.stat().st_size for file in Path(folder).iterdir())
            return Outcome(fault, node_count(result), cost["cpu"], cost["memory"], size, latency)

    def peer_outcome(self, tool, *, reuse):
        """It is kept, and holds while the model and the libraries stay the same."""
        record, status = cache.FOLDER / "peers" / f"{self.name}-{tool}.json", self.path.stat()
        basis = [*map(version, (tool, "onnx", "onnxruntime")), status.st_size, status.st_mtime]
        if reuse and record.exists() and (kept := json.loads(record.read_text()))["basis"] == basis:
            return Outcome(**kept["outcome"])
        outcome = self.outcome(tool)
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(json.dumps({"basis": basis, "outcome": asdict(outcome)}))
        return outcome
