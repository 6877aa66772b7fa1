"""Reading a size as a user gives it: a number, digits as text, or a symbol's name."""

from __future__ import annotations

import operator
import re
from typing import Any

from graphedit.errors import EditError

_WHOLE = re.compile(r"[+-]?\d{1,30}")
# Such as 1.5, 1,024, 1e3, 4k, 1x3 or [1]. An exporter's `2*N` or `3d` is a name.
_MEANT_AS_NUMBER = re.compile(r"(?=.*\d)(?:[\W\d_]|(?<=[\d.\s])[ex](?=[\s+-]*\d))+k?", re.I)


def whole_number(value: Any) -> int | None:
    """An integer of any type, or its digits as text. None for anything else."""
    if isinstance(value, str):
        return int(value) if _WHOLE.fullmatch(value.strip()) else None
    try:
        return operator.index(value)
    except TypeError:
        return None


def typed_dim(value: object) -> int | str | None:
    """A count, a symbol's name, or None for a size that is left open."""
    number = whole_number(value)
    if value is None or number == -1 or (isinstance(value, str) and value.strip() in ("", "?")):
        return None
    if number is not None and 0 <= number < 2**63:
        return number
    if isinstance(value, str) and not _MEANT_AS_NUMBER.fullmatch(value.strip()):
        return str(value)
    raise EditError(
        f"{value!r:.80} is not a size. Give a count in plain digits, such as 1024, or a symbol's "
        "name, such as 'N'."
    )
