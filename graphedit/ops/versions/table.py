"""The table of steps."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from graphedit.ops import schemas
from graphedit.ops.versions.draft import BlockedError, Draft

Crossing = Callable[[Draft], None]


class Change(NamedTuple):
    """One difference between two versions. A direction that is None needs nothing done."""

    # The attributes, inputs and outputs whose definitions differ for it, separated by spaces.
    arguments: str = ""
    up: Crossing | None = None
    down: Crossing | None = None


class Step(NamedTuple):
    since: int
    # None are needed where only the element types or the wording differ.
    changes: tuple[Change, ...]


classed: dict[str, dict[int, tuple[Change, ...]]] = {}


def step(op_types: str, since: int, *changes: Change) -> None:
    """Class a version of these operators, separated by spaces.

    An operator's first version needs no entry, unless there is a way down from it.
    """
    for op_type in op_types.split():
        versions = classed.setdefault(op_type, {})
        assert since not in versions, f"{op_type} {since} is classed twice."
        versions[since] = changes
    steps.cache_clear()


@cache
def steps(op_type: str, source: int, target: int) -> tuple[Step, ...]:
    """Those that lie between two opsets, in the order in which they are crossed."""
    defined, entries = schemas.versions(op_type), classed.get(op_type, {})
    low, high = sorted((source, target))
    between = sorted((v for v in {*defined, *entries} if low < v <= high), reverse=target < source)
    return tuple(
        Step(v, entries[v] if v in entries else (_NEW if v == defined[0] else _unclassed(v),))
        for v in between
    )


def is_classed(op_type: str, opset: int) -> bool:
    """Whether this release knows what the operator means up to that opset."""
    entries = classed.get(op_type, {})
    return all(since in entries for since in schemas.versions(op_type)[1:] if since <= opset)


def _missing(draft: Draft) -> None:
    raise BlockedError(f"{draft.op_type} came with opset {schemas.versions(draft.op_type)[0]}")


_NEW = Change(down=_missing)


def _unclassed(since: int) -> Change:
    def refuse(draft: Draft) -> None:
        raise BlockedError(
            f"ONNX redefined {draft.op_type} at opset {since}, and this release of graphedit does "
            "not know how. A newer one may"
        )

    return Change(up=refuse, down=refuse)
