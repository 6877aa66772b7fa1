"""A runtime in a child process, where a crash or a huge allocation costs only one verdict."""

import multiprocessing
from importlib.util import find_spec

import onnx

from zoo.judges import runtimes
from zoo.judges.runtimes import Verdict

MODULES = {"qnn": "onnxruntime_qnn", "tract": "tract", "opencv": "cv2"}
_SECONDS = 1800


def is_installed(runtime):
    return find_spec(MODULES[runtime]) is not None


class Judge:
    """Use it in a `with` block. One process serves many models, and is replaced if it dies."""

    def __init__(self, runtime):
        self.runtime, self._child, self._pipe = runtime, None, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self._child is not None:
            self._child.kill()
            self._child.join()
            self._pipe.close()
            self._child = None

    def __call__(self, path, feeds):
        """A `Verdict`. With `None` for `feeds`, Qualcomm's compiler runs without its simulator."""
        if self._child is None:
            self._start()
        graph = onnx.load(path, load_external_data=False).graph
        if feeds is not None:
            feeds = {port.name: feeds[port.name] for port in graph.input if port.name in feeds}
        try:
            self._pipe.send((str(path), feeds, [port.name for port in graph.output]))
            if self._pipe.poll(_SECONDS):
                return self._pipe.recv()
            refusal = f"No answer in {_SECONDS} s"
        except (EOFError, ConnectionError):
            refusal = "Crashed"
        self.__exit__()
        return Verdict(refusal=refusal)

    def _start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([runtimes.__name__])
        self._pipe, far_end = context.Pipe()
        self._child = context.Process(
            target=runtimes.serve, args=(self.runtime, far_end), daemon=True
        )
        self._child.start()
        far_end.close()
