"""A target's limits: reading them from plain data, and holding a value against one."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.errors import EditError, UnknownNameError, suggestion
from graphedit.targets import measures, names, settings

if TYPE_CHECKING:
    from graphedit.node import Node

_FORMS = "a list of the allowed values, a min and a max, {'not': [...]}, 'constant' or 'given'"


@dataclass(frozen=True)
class OneOf:
    """A list is held to these element by element, or whole where they are lists themselves."""

    values: tuple[Any, ...]

    def plain(self) -> list[Any]:
        return [list(value) if isinstance(value, tuple) else value for value in self.values]

    def __str__(self) -> str:
        return " or ".join(map(repr, self.plain())) or "absent"

    def admits(self, value: Any, rank: int | None) -> bool:
        elements = [_position(each, rank) for each in _elements(value)]
        lists = [each for each in self.values if isinstance(each, tuple)]
        if any(elements == [_position(each, rank) for each in whole] for whole in lists):
            return True
        singles = [_position(each, rank) for each in self.values if not isinstance(each, tuple)]
        return bool(singles or not lists) and all(each in singles for each in elements)


@dataclass(frozen=True)
class NoneOf:
    """No element of a list may be among these."""

    barred: OneOf

    def plain(self) -> dict[str, list[Any]]:
        return {"not": self.barred.plain()}

    def __str__(self) -> str:
        return f"other than {self.barred}"

    def admits(self, value: Any, rank: int | None) -> bool:
        singles = OneOf(tuple(each for each in self.barred.values if not isinstance(each, tuple)))
        elements = _elements(value)
        if elements and self.barred.admits(value, rank):
            return False
        return not any(singles.admits(each, rank) for each in elements)


@dataclass(frozen=True)
class Between:
    least: float | None
    most: float | None

    def plain(self) -> dict[str, float]:
        ends = {"min": self.least, "max": self.most}
        return {key: end for key, end in ends.items() if end is not None}

    def __str__(self) -> str:
        if self.least is None or self.most is None:
            return f"at most {self.most}" if self.least is None else f"at least {self.least}"
        return f"from {self.least} to {self.most}"

    def admits(self, value: Any, rank: int | None) -> bool:
        least = -math.inf if self.least is None else _position(self.least, rank)
        most = math.inf if self.most is None else _position(self.most, rank)
        return all(
            isinstance(each, Real) and least <= _position(each, rank) <= most
            for each in _elements(value)
        )


@dataclass(frozen=True)
class Constant:
    def plain(self) -> str:
        return "constant"

    def __str__(self) -> str:
        return "a constant"


@dataclass(frozen=True)
class Given:
    """The node may not leave it to its default."""

    def plain(self) -> str:
        return "given"

    def __str__(self) -> str:
        return "given"


@dataclass(frozen=True)
class Check:
    """The user's own function, which gives a reason or `None`."""

    function: Callable[[Node], object]

    def plain(self) -> Callable[[Node], object]:
        return self.function

    def __str__(self) -> str:
        return f"accepted by {getattr(self.function, '__name__', 'a function')}"


Bound = OneOf | NoneOf | Between | Constant | Given | Check
# By setting. A function of the whole node is under `WHOLE_NODE`.
Bounds = dict[str, Bound]
WHOLE_NODE = ""


def _elements(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return list(value.ravel().tolist())
    return list(value) if isinstance(value, list | tuple) else [value]


def _position(value: Any, rank: int | None) -> Any:
    """An axis counts from the front, given the rank. Attributes hold floats in 32 bits."""
    if isinstance(value, float):
        return float(np.float32(value)) if abs(value) < 1e38 and value % 1 else value
    return value + rank if rank and isinstance(value, int) and value < 0 else value


def parse(given: Any) -> dict[str, Bounds]:
    if not isinstance(given, Mapping):
        raise EditError(
            "limits maps operators to their limits, as in {'Pad': {'mode': ['constant']}}. "
            f"It was given {given!r:.60}."
        )
    found: dict[str, Bounds] = {}
    for key, entry in given.items():
        operator = names.operator(key)
        if callable(entry):
            entry = {WHOLE_NODE: entry}
        if not isinstance(entry, Mapping):
            raise EditError(
                f"The limits of {operator} map its settings to bounds, as in {{'rank': [4]}}. "
                f"They were given as {entry!r:.60}."
            )
        for name, bound in entry.items():
            found.setdefault(operator, {})[str(name)] = _bound(operator, str(name), bound)
    return found


def plain(bounds: Bounds) -> Any:
    if list(bounds) == [WHOLE_NODE]:
        return bounds[WHOLE_NODE].plain()
    return {name: bound.plain() for name, bound in bounds.items()}


def _bound(operator: str, name: str, given: Any) -> Bound:
    if callable(given) and not isinstance(given, type):
        return Check(given)
    kind, what = settings.kind_of(operator, name), f"The limit on {operator}'s {name}"
    if isinstance(given, str) and given in ("constant", "given"):
        if measures.lookup(operator, name):
            raise EditError(f"{what} takes a list of the allowed values, not {given!r}.")
        if given == "given":
            return Given()
        if kind == "text":
            raise EditError(f"{what} says nothing, since it always is. Write ['constant'].")
        return Constant()
    if isinstance(given, Mapping) and "not" in given:
        barred = _bound(operator, name, given["not"])
        if len(given) > 1 or not isinstance(barred, OneOf) or not barred.values:
            raise EditError(f"{what} takes 'not' alone, with a list of the values that are barred.")
        return NoneOf(barred)
    if isinstance(given, Mapping):
        if kind in ("text", "dtype"):
            raise EditError(f"{what} takes a list of the allowed values, as it is no number.")
        return _between(given, what)
    if isinstance(given, np.ndarray):
        given = given.tolist()
    if not isinstance(given, list | tuple | set | frozenset | range):
        cure = f" For this value alone, write [{given!r:.60}]." * isinstance(given, str | Real)
        raise EditError(f"{what} must be {_FORMS}, not {given!r:.60}.{cure}")
    ordered = sorted(given, key=repr) if isinstance(given, set | frozenset) else given
    values = [
        tuple(_value(operator, name, kind, each) for each in value)
        if isinstance(value, list | tuple)
        else _value(operator, name, kind, value)
        for value in ordered
    ]
    return OneOf(tuple(dict.fromkeys(values)))


def _value(operator: str, name: str, kind: settings.Kind, value: Any) -> Any:
    if kind == "dtype":
        return names.dtype_name(names.dtype(value))
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str) and kind != "number":
        return settings.checked_word(operator, name, value)
    if isinstance(value, int | float) and value == value and kind != "text":
        return value
    wanted = {"text": "strings", "number": "numbers"}.get(kind, "numbers or strings")
    raise EditError(f"The limit on {operator}'s {name} takes {wanted}, not {value!r:.60}.")


def _between(given: Mapping[Any, Any], what: str) -> Between:
    ends = {}
    for key, end in given.items():
        if key not in ("min", "max"):
            raise UnknownNameError(
                f"{what} has no key {key!r:.60}.{suggestion(key, ['min', 'max', 'not'])}"
            )
        ends[key] = end = end.item() if isinstance(end, np.generic) else end
        if end is not None and (not isinstance(end, int | float) or end != end):
            raise EditError(f"{what} takes a number for {key}, not {end!r:.60}.")
    least, most = ends.get("min"), ends.get("max")
    if least is None and most is None:
        raise EditError(f"{what} needs a min, a max or both.")
    # An axis may count from the front at one end, and from the back at the other.
    if least is not None and most is not None and least > most and not least >= 0 > most:
        raise EditError(f"{what} has a min of {least}, above its max of {most}. Swap them.")
    return Between(least, most)
