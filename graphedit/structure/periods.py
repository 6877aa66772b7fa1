"""Repeats in a text, which here has a letter for each operator along a path."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

# Parts the paths, and stands for what a repeat has taken. It equals nothing, not even itself.
GAP = "\0"
_LONGEST_PERIOD = 1024
# A shorter word has no room to differ a little.
_SHORTEST_INEXACT = 6


class Echo(NamedTuple):
    """From `start` on, `length` letters come again `period` letters later."""

    start: int
    length: int
    period: int


def echoes(text: str) -> Iterator[Echo]:
    """Where a word follows itself, or at least half of a long one does."""
    letters = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    is_letter = letters != 0
    longest = max(map(len, text.split(GAP)))
    for period in range(1, min(longest * 2 // 3, _LONGEST_PERIOD) + 1):
        same = np.zeros(len(text) - period + 2, bool)
        same[1:-1] = (letters[period:] == letters[:-period]) & is_letter[period:]
        starts, ends = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
        least = period if period < _SHORTEST_INEXACT else max(period // 2, 4)
        for index in np.flatnonzero(ends - starts >= least):
            start, length = int(starts[index]), int(ends[index] - starts[index])
            word = text[start : start + period]
            if length >= period:
                is_shortest = (word * 2).find(word, 1) == period
            else:
                is_shortest = not _is_periodic(word[:length])
            if is_shortest and GAP not in word:
                yield Echo(start, length, period)


def _is_periodic(word: str) -> bool:
    shift = word.find(word[: (len(word) + 1) // 2], 1)
    return shift > 0 and word.startswith(word[shift:])


def occurrences(text: str, word: str) -> list[range]:
    """Those that do not overlap."""
    found, start = [], text.find(word)
    while start >= 0:
        found.append(range(start, start + len(word)))
        start = text.find(word, start + len(word))
    return found


def near_prefix(text: str, word: str) -> tuple[int, int] | None:
    """The length of the start of `text` that is nearly `word`, and how many letters differ.

    The edit distances come from Myers's bit vectors, one step for each letter of `text`.
    """
    if len(word) < _SHORTEST_INEXACT:
        return None
    places: dict[str, int] = {}
    for index, letter in enumerate(word):
        places[letter] = places.get(letter, 0) | 1 << index
    top, full = 1 << len(word) - 1, (1 << len(word)) - 1
    rises, falls, distance = full, 0, len(word)
    best = []
    for length, letter in enumerate(text.partition(GAP)[0], 1):
        equal = places.get(letter, 0)
        level = (((equal & rises) + rises) ^ rises) | equal | falls
        up, down = falls | ~(level | rises), rises & level
        distance += bool(up & top) - bool(down & top)
        up, down = up << 1 | 1, down << 1
        rises, falls = (down | ~(level | up)) & full, up & level & full
        # Letters that were put in leave more of the word than letters that were left out.
        if distance <= max(length, len(word)) // 4 and letter == word[-1]:
            best.append((distance, abs(length - len(word)), length))
    return (min(best)[2], min(best)[0]) if best else None
