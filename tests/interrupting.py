"""Ctrl-C at a chosen point of a run: before a line, or as a call begins or returns.

That covers every place at which CPython runs a signal's handler.
"""

import contextlib
import gc
import os
import random
import sys
from collections import Counter
from pathlib import Path

import graphedit as ge

EFFORT = int(os.environ.get("GRAPHEDIT_EFFORT", "1"))
_WATCHED = (str(Path(ge.__file__).parent), str(Path(__file__).parent), contextlib.__file__)


class _Run:
    """A point is a place in the code, and the number of the visit to it."""

    def __init__(self, target=None, echo=None):
        self.target, self.echo = target, echo
        self.visits = Counter()
        self.has_struck = False

    def on_line(self, frame, event, _):
        if event == "line":
            self.visit(frame, event)
        return self.on_line if frame.f_code.co_filename.startswith(_WATCHED) else None

    def on_call(self, frame, event, _):
        is_watched = frame.f_code.co_filename.startswith(_WATCHED)
        if is_watched and event in ("call", "return", "c_return"):
            self.visit(frame, event)

    def visit(self, frame, event):
        """Python removes a hook that raises, so a second interrupt comes from the other one."""
        if frame.f_code.co_filename == __file__:
            return
        if not self.has_struck:
            place = frame.f_code.co_filename, frame.f_lineno or 0, event
            self.visits[place] += 1
            if (place, self.visits[place]) == self.target:
                self.has_struck = True
                raise KeyboardInterrupt
        elif self.echo is not None:
            self.echo -= 1
            if self.echo == 0:
                raise KeyboardInterrupt

    def of(self, action):
        """The interrupt that came out. One that strikes in a finalizer is lost, as a real one is."""
        hooks, lost = (sys.gettrace(), sys.getprofile(), sys.unraisablehook), []
        sys.unraisablehook = lambda report: lost.append(report.exc_type)
        thresholds = gc.get_threshold()
        gc.set_threshold(0)  # Other objects' finalizers would make two runs differ.
        try:
            sys.settrace(self.on_line)
            sys.setprofile(self.on_call)
            # A hook that raises inside a handler leaves that exception as the one being handled.
            # A generator has its own, so no later test sees it.
            list(action() for _ in range(1))  # noqa: C400
        except KeyboardInterrupt as interrupt:
            return interrupt
        finally:
            sys.settrace(hooks[0])
            sys.setprofile(hooks[1])
            sys.unraisablehook = hooks[2]
            gc.set_threshold(*thresholds)
        assert lost == [KeyboardInterrupt] * len(lost)
        assert lost or not self.has_struck, "The interrupt was swallowed."
        return None


def points(action, count, seed):
    """`count` points of a run for each unit of effort. No place comes twice until all have come."""
    run, rng, ranked = _Run(), random.Random(seed), []
    run.of(action)
    for place, visits in sorted(run.visits.items()):
        for rank, visit in enumerate(rng.sample(range(1, visits + 1), visits)):
            ranked.append((rank, rng.random(), (place, visit)))
    return [point for *_, point in sorted(ranked)[: count * EFFORT]]


def interrupted(action, point):
    """Gives the interrupt, whose traceback a notebook would keep, and with it every frame.

    At about half of the points, a second interrupt follows during the clean-up.
    """
    (_, line, event), visit = point
    rng = random.Random(f"{line} {event} {visit}")
    return _Run(point, rng.choice([None, round(200 ** rng.random())])).of(action)
