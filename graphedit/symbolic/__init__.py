"""Sizes as expressions. A size is an `int` or an `Expr`, and Python's operators work on both.

>>> past, length = symbol("past"), symbol("length")
>>> spell((past + length) * 64 // 32 - past)
'2*length + past'
>>> spell(length - maximum(length - 8, 0))
'min(8, length)'
"""

from graphedit.symbolic.expression import Expr, Size, lowest, symbol, unknown
from graphedit.symbolic.functions import (
    ContradictionError,
    broadcast,
    exact_quotient,
    maximum,
    minimum,
    product_of,
    substitute,
)
from graphedit.symbolic.proof import at_most
from graphedit.symbolic.text import parse, spell

__all__ = [
    "ContradictionError",
    "Expr",
    "Size",
    "at_most",
    "broadcast",
    "exact_quotient",
    "lowest",
    "maximum",
    "minimum",
    "parse",
    "product_of",
    "spell",
    "substitute",
    "symbol",
    "unknown",
]
