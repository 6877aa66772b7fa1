"""The user's `runner(path, feeds)`, as a session."""

from __future__ import annotations

import copy
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from graphedit import limits
from graphedit.errors import RunError, listing
from graphedit.ops import facts
from graphedit.progress import progress
from graphedit.runtime.session import Session
from graphedit.storage import arrays, wire
from graphedit.storage.skeleton import Skeleton
from graphedit.storage.write import write

Runner = Callable[[str, dict[str, Any]], Any]


class RunnerRaisedError(RunError):
    """Its `__cause__` is what the runner raised."""


class BadAnswerError(RunError):
    """The runner returned something other than the model's outputs."""


class RunnerSession(Session):
    """Gives arrays of the types that the model declares, where the runner's values allow that."""

    def __init__(self, runner: Runner, skeleton: Skeleton, path: str) -> None:
        self._runner, self._path = runner, path
        graph = skeleton.parse().graph
        self._inputs = {wire.text(info.name) for info in graph.input}
        self._order = [wire.text(info.name) for info in graph.output]
        self._types = {wire.text(info.name): facts.from_type(info.type) for info in graph.output}
        # The outputs that came in a float type narrower than the declared one.
        self.narrowed: dict[str, np.dtype[Any]] = {}
        self.error: RunError | None = None
        self.last_results: dict[str, Any] = {}

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None = None) -> dict[str, Any]:
        try:
            self.last_results = self._results(feeds, outputs)
        except RunError as error:
            self.error = error
            raise
        return self.last_results

    def _results(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None) -> dict[str, Any]:
        # A runner may write into its feeds.
        own = {name: copy.deepcopy(value) for name, value in feeds.items() if name in self._inputs}
        try:
            with progress("Waiting for the runner"):
                answer = self._runner(self._path, own)
        except Exception as error:
            cause = " ".join(str(error).split())[:700].rstrip(". ")
            raise RunnerRaisedError(
                f"The runner raised {type(error).__name__}: {cause}."
            ) from error
        named = self._named(answer)
        if missing := [name for name in outputs or self._types if name not in named]:
            raise BadAnswerError(
                f"The runner gave no {listing(missing)}. It gave {listing(named)}, and must give "
                "every output of the file that it is handed, under the name that it has there."
            )
        return {name: self._typed(name, named[name]) for name in self._types if name in named}

    def _named(self, answer: Any) -> Mapping[str, Any]:
        if isinstance(answer, Mapping):
            return answer
        listed = [answer] if isinstance(answer, np.ndarray) else answer
        if isinstance(listed, list | tuple) and len(listed) == len(self._order):
            return dict(zip(self._order, listed, strict=True))
        what = f"{len(listed)} results" if isinstance(listed, list | tuple) else f"{answer!r:.60}"
        raise BadAnswerError(
            f"The runner returned {what}. It must return a dict with an array for each output: "
            f"{listing(self._order)}."
        )

    def _typed(self, name: str, value: Any) -> Any:
        if self._types[name].other:
            is_sequence = isinstance(value, list | tuple)
            return (
                [v if isinstance(v, dict) else _array(name, v) for v in value]
                if is_sequence
                else value
            )
        given, dtype = _array(name, value), arrays.numpy_dtype(self._types[name].elem)
        if dtype is not None and dtype.kind == "O":
            return given.astype(object)
        if given.dtype.kind in "OSU":
            raise BadAnswerError(f"The runner gave {value!r:.60} for {name!r}, which is no array.")
        if dtype is None or given.dtype == dtype or (given.dtype.kind == "c" and dtype.kind != "c"):
            return given
        with np.errstate(all="ignore"):
            cast = given.astype(dtype)
        if arrays.is_float(dtype) and arrays.is_float(given.dtype):
            if given.itemsize < dtype.itemsize:
                self.narrowed[name] = given.dtype
            return cast
        # 2.5 must not pass for the integer 2.
        return cast if np.array_equal(cast, given) else given


def _array(name: str, value: Any) -> arrays.Array:
    """A copy, since a runtime may use its buffers again."""
    with suppress(TypeError, ValueError):
        return np.asarray(value).copy()
    raise BadAnswerError(f"The runner gave {value!r:.60} for {name!r}, which is no array.")


@contextmanager
def runner_session(runner: Runner, skeleton: Skeleton) -> Iterator[RunnerSession]:
    """Each model has a folder of its own, so a runner may cache by path and write beside it."""
    with tempfile.TemporaryDirectory(prefix="graphedit-", ignore_cleanup_errors=True) as folder:
        path = str(Path(folder, "model.onnx"))
        write(skeleton, path, external=skeleton.size > limits.PROTOBUF_BYTES)
        yield RunnerSession(runner, skeleton, path)
