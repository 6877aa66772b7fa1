"""`with` blocks that are cleaned up after, wherever an interrupt strikes.

`try` and `finally` are not enough. Ctrl-C can land inside `__enter__`, before the first line of
`__exit__`, or in the clean-up itself. But the `__exit__` that a `with` statement looks up lives
exactly as long as the block, so a weak reference to it tells when the block was left by any way.

Signals are not held back: that works on the main thread only, costs system calls, and does nothing
for a `MemoryError`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import ref

_MOST_INTERRUPTS = 10_000
_MOST_ERRORS = 3


def insist(work: Callable[[], None]) -> None:
    """Start it over until it has run to its end. An interrupt on the way is raised then."""
    interrupt, errors = None, 0
    for _ in range(_MOST_INTERRUPTS):
        try:
            work()
            break
        except Exception:
            if (errors := errors + 1) == _MOST_ERRORS:
                raise
        except BaseException as error:
            interrupt = error
    if interrupt is not None:
        raise interrupt


def _leave(block: Guarded, failure: object, error: object, trace: object) -> None:
    try:
        if failure is None:
            block.complete()
        else:
            block.clean_up()
        block.is_open, block.watchers = False, ()
    except BaseException:
        insist(block.give_up)
        raise


class _WatchedExit:
    def __get__(self, block: Guarded | None, owner: object) -> Callable[..., None]:
        if block is None:
            return _leave
        leave = partial(_leave, block)
        if not block.is_open:
            # Two, as a second interrupt may stop one of them before its first line.
            abandon = block.abandon
            block.watchers = ref(leave, abandon), ref(leave, abandon)
        return leave


class Guarded:
    """A context manager whose `clean_up` runs to its end, unless `complete` has.

    `__enter__` first notes what `clean_up` needs, then sets `is_open`, and then changes things.
    """

    is_open = False
    watchers: tuple[ref[Any], ...] = ()
    __exit__ = _WatchedExit()

    def complete(self) -> None:
        """After a block that raised nothing."""
        self.clean_up()

    def clean_up(self) -> None:
        """It must be safe to call again, after it or `complete` was cut short at any line."""
        raise NotImplementedError

    def give_up(self) -> None:
        """Clean up, unless that is done."""
        if self.is_open:
            self.clean_up()
        self.is_open, self.watchers = False, ()

    def abandon(self, _: object) -> None:
        """The block was left without its `__exit__`, so an exception is on its way already."""
        for _ in range(_MOST_INTERRUPTS):
            try:
                insist(self.give_up)
                return
            except Exception:
                return
            except BaseException:
                continue

    def is_abandoned(self) -> bool:
        """Whether the block was left, and all tries to clean up have failed."""
        return self.is_open and bool(self.watchers) and self.watchers[0]() is None
