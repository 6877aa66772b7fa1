"""What all handles have in common."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


class Chainable:
    __slots__ = ()

    def pipe(
        self, fn: Callable[Concatenate[Self, P], R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        """Give `fn(self, *args, **kwargs)`, for a step of your own in a chain.

        >>> ge.example().pipe(lambda g: len(g.inputs))
        1
        """
        return fn(self, *args, **kwargs)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("A handle cannot be pickled. Pickle its graph, and look it up by name.")
