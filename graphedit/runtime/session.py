"""An onnxruntime session, with its optimizer off, that speaks in graphedit's errors."""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.check import dump
from graphedit.core.infer import calls
from graphedit.core.ir import order, scopes
from graphedit.errors import RunError
from graphedit.ops.runtime_schemas import import_onnxruntime
from graphedit.progress import progress
from graphedit.runtime import exchange
from graphedit.runtime.evaluator import Evaluator, evaluator_for
from graphedit.storage import wire
from graphedit.storage.skeleton import Skeleton
from graphedit.storage.write import write

if TYPE_CHECKING:
    from graphedit.graph import Graph

# Past this size, files cost less memory than bytes do.
THROUGH_FILES = 256 << 20
# How onnxruntime says that a model is too new for it, or that it lacks an operator or a kernel.
_LACKS = re.compile(
    "NOT_IMPLEMENTED|Unsupported model IR version|official support for domain|No Op registered"
    "|is not a registered function/op|only \\*guarantees\\* support"
)


class Session:
    """A model that is ready to run."""

    # Why `onnx.reference` runs it instead of onnxruntime, if it does.
    fallback_cause = ""

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """Feeds that the model has no input for are passed over."""
        raise NotImplementedError

    def nodes_run(self) -> set[str]:
        """The names of the nodes that are known to have run. It must be a profiling session."""
        return set()

    def close(self) -> None:
        """Free its memory, which a traceback would otherwise keep."""


class _RuntimeSession(Session):
    def __init__(self, inner: Any) -> None:
        self._inner = inner
        self._outputs = {output.name: output.type for output in inner.get_outputs()}
        accepted = (*inner.get_inputs(), *inner.get_overridable_initializers())
        self._inputs = {entry.name: entry.type for entry in accepted}

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        names = list(dict.fromkeys(self._outputs if outputs is None else outputs))
        own = {name: value for name, value in feeds.items() if name in self._inputs}
        try:
            results = self._results(names, own)
        except Exception as error:  # onnxruntime's errors share no base.
            cause = _cause(error)
        else:
            # An old onnxruntime gives a view of a feed, and does not keep that alive.
            return {name: _owned(results[name]) if name in own else results[name] for name in names}
        # Raised out here, since the first error's frames hold the session.
        raise RunError(f"onnxruntime cannot run the model: {cause}")

    def _results(self, names: list[str], feeds: dict[str, Any]) -> dict[str, Any]:
        foreign = [name for name in names if exchange.is_foreign(self._outputs.get(name, ""))]
        plain = [name for name in names if name not in foreign] if foreign else names
        results: dict[str, Any] = {}
        if plain:
            fed = {name: self._fed(name, value) for name, value in feeds.items()}
            results |= zip(plain, self._inner.run(plain, fed), strict=True)
        if foreign:
            fed = {name: exchange.to_runtime(np.asarray(value)) for name, value in feeds.items()}
            values = self._inner.run_with_ort_values(foreign, fed)
            results |= zip(foreign, map(exchange.from_runtime, values), strict=True)
        return results

    def _fed(self, name: str, value: Any) -> Any:
        if exchange.is_foreign(self._inputs[name]):
            return exchange.to_runtime(value)
        if self._inputs[name] == "seq(tensor(string))":
            return [exchange.as_text(np.asarray(item)) for item in value]
        return exchange.as_text(value) if self._inputs[name] == "tensor(string)" else value

    def nodes_run(self) -> set[str]:
        events = json.loads(Path(self._inner.end_profiling()).read_text(errors="replace"))
        return {event["name"] for event in events}

    def close(self) -> None:
        self._inner = None


class _ReferenceSession(Session):
    def __init__(self, evaluator: Evaluator, cause: str) -> None:
        self._evaluator, self.fallback_cause = evaluator, cause

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        return self._evaluator.run(feeds, outputs)

    def close(self) -> None:
        del self._evaluator


def _owned(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _cause(error: Exception) -> str:
    """onnxruntime's message, less its codes and C++ source locations."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
    text = re.sub(r"\S+\.(?:cc|h|cpp):\d+ [^(]*\(.*?\)(?: const)?(?: \[with .*?\])? ", "", text)
    return text[:700].rstrip(". ") + "."


def require_no_recursion(functions: Iterable[Graph]) -> None:
    """onnxruntime 1.22 would crash."""
    for function in functions:
        if function in calls.called_functions(order.walk(function)):
            raise RunError(
                f"{scopes.scope_label(function)} calls itself, so it cannot run. See check()."
            )


def runnable(graph: Graph, extra_outputs: Sequence[str] = ()) -> Skeleton:
    """The model as onnxruntime takes it, with these tensors among its outputs."""
    if not graph._doc.main._outputs and not extra_outputs:
        raise RunError("The model has no outputs. Add one with add_output().")
    require_no_recursion(graph._doc.functions)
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
    graph: Graph,
    extra_outputs: Sequence[str] = (),
    *,
    profile: bool = False,
    may_fall_back: bool = False,
) -> AbstractContextManager[Session]:
    return session_of(runnable(graph, extra_outputs), profile=profile, may_fall_back=may_fall_back)


@contextmanager
def session_of(
    skeleton: Skeleton,
    *,
    profile: bool = False,
    threads: int = 0,
    may_fall_back: bool = False,
    pools_memory: bool = True,
) -> Iterator[Session]:
    """With `may_fall_back`, `onnx.reference` runs a valid model that onnxruntime cannot load."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.enable_profiling, options.intra_op_num_threads = profile, threads
    options.enable_cpu_mem_arena = pools_memory
    # Two sessions take turns, and a pool that spins would slow the other one.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    with (
        tempfile.TemporaryDirectory(prefix="graphedit-", ignore_cleanup_errors=True) as folder,
        progress("Running in onnxruntime"),
    ):
        options.profile_file_prefix = str(Path(folder, "profile"))
        with closing(_opened(skeleton, options, folder, may_fall_back)) as runner:
            yield runner


def _opened(skeleton: Skeleton, options: Any, folder: str, may_fall_back: bool) -> Session:
    model: str | bytes
    if skeleton.size > THROUGH_FILES:
        model = str(Path(folder, "model.onnx"))
        write(skeleton, model, external=True)
    else:
        model = skeleton.to_bytes()
    try:
        inner = import_onnxruntime().InferenceSession(
            model, options, ["CPUExecutionProvider"], enable_fallback=False
        )
    except Exception as error:
        cause, is_lacking = _cause(error), bool(_LACKS.search(str(error)))
    else:
        inner._model_bytes = None  # A whole copy, kept only for a change of provider.
        return _RuntimeSession(inner)
    del model
    if may_fall_back and is_lacking and (evaluator := evaluator_for(skeleton)):
        return _ReferenceSession(evaluator, cause)
    raise RunError(
        f"onnxruntime cannot load the model: {cause} check() lists the model's faults; an "
        "operator that onnxruntime lacks must be replaced before it can run."
    )
