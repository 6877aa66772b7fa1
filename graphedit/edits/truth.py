"""Keeping `if a < b` and `sorted(tensors)` from taking a new node for an answer.

A tensor is true, as any object is, and code relies on that to tell it from `None`. So only a
comparison that nothing uses yet has no truth value, and only for code outside graphedit.
"""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from graphedit.core.ir import scopes
from graphedit.errors import EditError

if TYPE_CHECKING:
    from graphedit.tensor import Tensor


class NoTruthError(EditError, TypeError):
    """A `TypeError` too, as for any objects that have no order."""


class _Asked(NamedTuple):
    result: Tensor
    # The frame and the instruction that compared.
    place: tuple[int, int]
    position: int


def _module(caller: FrameType) -> list[str]:
    return str(caller.f_globals.get("__name__")).split(".")


def is_ours(caller: FrameType) -> bool:
    return _module(caller)[0] == "graphedit"


def only_wants_an_order(caller: FrameType) -> bool:
    """`pprint` tries `<` on a dict's keys, and copes only if that is not implemented."""
    return _module(caller)[-1] == "pprint"


def note(result: Tensor, caller: FrameType, position: int) -> None:
    """Remember who made the latest comparison, and where the journal stood before it."""
    doc = result._graph._doc
    asked = _Asked(result, (id(caller), caller.f_lasti), position)
    doc.main._cache[__name__] = doc.journal.version, asked


def of_comparison(result: Tensor, caller: FrameType) -> bool:
    if is_ours(caller) or not result._alive or scopes.is_used(result):
        return True
    doc = result._graph._doc
    version, asked = doc.main._cache.get(__name__, (None, None))
    # One call both compared and tested, as `sorted` does, so nobody has the result. A notebook
    # tries that on any set that it shows, which must not change the model.
    place = id(caller), caller.f_lasti
    if asked and version == doc.journal.version and asked[:2] == (result, place):
        doc.journal.retract(asked.position)
    raise NoTruthError(
        "A comparison of tensors is neither true nor false until the model runs. Choose with "
        "op.Where(), join two with & or |, compare constants by .value, and sort with a key=."
    )
