"""Runs of a repeat's copies, which fold into one box, and the names that open them."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING

from graphedit.core.ir import scopes
from graphedit.structure.repeats import Repeat, repeats

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node

TIMES = "\N{MULTIPLICATION SIGN}"
_NAME = re.compile(rf"(\w+?)(?:\[(\d{{1,9}})(?::(\d{{1,9}}))?\])?(?: ?{TIMES}\d+| x\d+)?")
# A box that spares fewer nodes hides more than it tells.
_LEAST_SPARED = 6


@dataclass(frozen=True)
class Stack:
    repeat: Repeat
    numbers: range

    @property
    def path(self) -> str:
        """Such as `layer` for all copies, `layer[3]` for one, and `layer[3:9]` for some."""
        name, numbers = self.repeat.name, self.numbers
        if len(numbers) == len(self.repeat.copies):
            return name
        return f"{name}[{numbers.start}{f':{numbers.stop}' * (len(numbers) > 1)}]"

    @property
    def title(self) -> str:
        return self.path + f" {TIMES}{len(self.numbers)}" * (len(self.numbers) > 1)

    @property
    def nodes(self) -> list[Node]:
        return [node for number in self.numbers for node in self.repeat.copies[number]]

    def copies(self) -> list[Stack]:
        return [replace(self, numbers=range(number, number + 1)) for number in self.numbers]


def foldable(graph: Graph) -> list[Repeat]:
    """The repeats around a scope. A row of bare one-input operators is not worth a name."""
    return [
        repeat
        for repeat in repeats(scopes.root_of(graph))
        if any(len(n._inputs) > 1 or n._bodies or scopes.callee(n) for n in repeat.copies[0])
    ]


def stacks(graph: Graph, shown: Collection[Node], plumbing: Collection[Node]) -> Iterator[Stack]:
    """The runs of copies that are `shown` whole, but for any `plumbing`."""
    for repeat in foldable(graph):
        sizes = [sum(node in shown for node in copy) for copy in repeat.copies]
        is_whole = [
            size > 0 and all(n in shown or n in plumbing or n._op_type == "Constant" for n in copy)
            for size, copy in zip(sizes, repeat.copies, strict=True)
        ]
        for run in repeat.runs if sum(is_whole) > 1 else ():
            for whole, found in groupby(run, is_whole.__getitem__):
                first, *rest = found
                if whole and sum(sizes[number] for number in rest) >= _LEAST_SPARED:
                    yield Stack(repeat, range(first, rest[-1] + 1))


def named(graph: Graph, name: str) -> Stack | None:
    """The copies that a path or a title stands for."""
    parts = _NAME.fullmatch(name.strip())
    for repeat in repeats(scopes.root_of(graph)) if parts else ():
        if parts and parts[1] == repeat.name:
            start = int(parts[2] or 0)
            stop = int(parts[3]) if parts[3] else start + 1 if parts[2] else len(repeat.copies)
            if start < stop <= len(repeat.copies):
                return Stack(repeat, range(start, stop))
    return None
