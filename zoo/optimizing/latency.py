"""One model's latency over another's, in onnxruntime with its optimizer on."""

import statistics
import time

import onnxruntime

_LEAST_PAIRS = 6
_SECONDS = 2.0
_WARM_UP = 2


def _session(path):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # So that all its work is on this thread's clock.
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(path), options)


def _seconds(session, feeds):
    start = time.thread_time()
    session.run(None, feeds)
    return time.thread_time() - start


def _ratio(first, second, feeds):
    """The median over pairs of runs. Those of a pair meet the same load on the machine."""
    sessions, ratios = (_session(first), _session(second)), []
    for session in sessions * _WARM_UP:
        session.run(None, feeds)
    deadline = time.thread_time() + _SECONDS
    while len(ratios) < _LEAST_PAIRS or time.thread_time() < deadline:
        taken = {i: _seconds(sessions[i], feeds) for i in ((0, 1), (1, 0))[len(ratios) % 2]}
        ratios.append(taken[0] / taken[1])
    return statistics.median(ratios)


def relative_latency(path, original, feeds):
    """Each model is loaded first once, since its place in memory changes its speed."""
    return (_ratio(path, original, feeds) / _ratio(original, path, feeds)) ** 0.5
