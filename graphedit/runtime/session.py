"""An onnxruntime session, with its optimizer off, that speaks in graphedit's errors."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphedit.core.check import dump
from graphedit.errors import RunError
from graphedit.ops.runtime_schemas import import_onnxruntime
from graphedit.progress import progress
from graphedit.storage import wire
from graphedit.storage.skeleton import Skeleton
from graphedit.storage.write import write

if TYPE_CHECKING:
    from graphedit.graph import Graph

# Past this size, files cost less memory than bytes do.
THROUGH_FILES = 256 << 20


class Session:
    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self.outputs: list[str] = [output.name for output in inner.get_outputs()]
        accepted = (*inner.get_inputs(), *inner.get_overridable_initializers())
        self._inputs = {entry.name for entry in accepted}

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """Feeds that the model has no input for are passed over."""
        names = list(self.outputs if outputs is None else outputs)
        own = {name: value for name, value in feeds.items() if name in self._inputs}
        try:
            return dict(zip(names, self._inner.run(names, own), strict=True)) if names else {}
        except Exception as error:  # onnxruntime's errors share no base.
            raise RunError(f"onnxruntime cannot run the model: {_cause(error)}") from error

    def nodes_run(self) -> set[str]:
        """The names in the profile. The session must be a profiling one."""
        events = json.loads(Path(self._inner.end_profiling()).read_text(errors="replace"))
        return {event["name"] for event in events}


def _cause(error: Exception) -> str:
    """onnxruntime's message, less its codes and C++ source locations."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
    text = re.sub(r"\S+\.(?:cc|h|cpp):\d+ [^(]*\(.*?\)(?: const)?(?: \[with .*?\])? ", "", text)
    return text[:700].rstrip(". ") + "."


def _runnable(graph: Graph, extra_outputs: Sequence[str]) -> Skeleton:
    if not graph._doc.main._outputs and not extra_outputs:
        raise RunError("The model has no outputs. Add one with add_output().")
    skeleton = dump.skeleton(graph)
    repeats_names = any(root._names.nodes.others for root in (graph, *graph._doc.functions))
    if not extra_outputs and not repeats_names:
        return skeleton
    model = skeleton.parse()
    listed = {output.name for output in model.graph.output}
    for name in dict.fromkeys(extra_outputs):
        if name not in listed:
            wire.set_text(model.graph.output.add(), "name", name)
    if repeats_names:  # Legal ONNX, but not to onnxruntime.
        seen = set()
        for node in wire.messages_in(model, "NodeProto"):
            if node.name in seen:
                node.ClearField("name")
            seen.add(node.name)
    return skeleton.with_model(model)


def session(
    graph: Graph, extra_outputs: Sequence[str] = (), *, profile: bool = False
) -> AbstractContextManager[Session]:
    return session_of(_runnable(graph, extra_outputs), profile=profile)


@contextmanager
def session_of(skeleton: Skeleton, *, profile: bool = False, threads: int = 0) -> Iterator[Session]:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.enable_profiling, options.intra_op_num_threads = profile, threads
    # Two sessions take turns, and a pool that spins would slow the other one.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with (
        tempfile.TemporaryDirectory(prefix="graphedit-", ignore_cleanup_errors=True) as folder,
        progress("Running in onnxruntime"),
    ):
        options.profile_file_prefix = str(Path(folder, "profile"))
        model: str | bytes
        if skeleton.size > THROUGH_FILES:
            model = str(Path(folder, "model.onnx"))
            write(skeleton, model, external=True)
        else:
            model = skeleton.to_bytes()
        try:
            inner = onnxruntime.InferenceSession(
                model, options, ["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:
            raise RunError(
                f"onnxruntime cannot load the model: {_cause(error)} check() lists the model's "
                "faults; an operator that onnxruntime lacks must be replaced before it can run."
            ) from error
        yield Session(inner)
