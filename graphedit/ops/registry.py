"""The table of operators, and what an entry in it holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, Flag, auto
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from graphedit.ops import schemas

if TYPE_CHECKING:
    from graphedit.ops.axes import Axes
    from graphedit.ops.call import Call
    from graphedit.ops.facts import Sizes
    from graphedit.symbolic import Size

# A tuple is the shape of every output. A list has one for each, or None where it is unknown.
ShapeRule: TypeAlias = "Callable[[Call], Sizes | list[Any]]"
# The newest opset of ONNX's own domain whose definitions the entries were held against.
NEWEST_OPSET = 29


class Kind(Enum):
    """The sort of work that an operator does. Pictures colour by it."""

    LINEAR = auto()
    ACTIVATION = auto()
    ARITHMETIC = auto()
    REDUCTION = auto()
    MOVEMENT = auto()
    CONVERSION = auto()
    CONTROL = auto()
    OTHER = auto()


class Trait(Flag):
    NONE = 0
    # Each element of the result follows from the inputs' elements at the same place.
    ELEMENTWISE = auto()
    # Its inputs broadcast against each other.
    BROADCASTS = auto()
    # The order of its inputs does not matter, up to rounding.
    COMMUTATIVE = auto()
    # Two runs on the same inputs may differ.
    RANDOM = auto()
    # Each element of the result is one of the first input's.
    MOVES_DATA = auto()
    # It reads its input's shape, and none of its elements.
    READS_SHAPE = auto()
    # Its `axis` or `axes` name new axes, and so count in the result's rank.
    ADDS_AXES = auto()
    # Its second input holds positions along an `axis` of the first.
    LOOKS_UP = auto()
    # Its second input divides the first, so must not be 0.
    DIVIDES = auto()
    # It widens stored integers, so folding it would undo a quantization.
    DEQUANTIZES = auto()
    # It has steps or corners, or flattens out: on some range, a change of its input does not show.
    PIECEWISE = auto()
    # It compares its first input's elements along `axis`, so a shift of them all changes no rank.
    RANKS = auto()


@dataclass(frozen=True)
class Operator:
    """Any rule may be left out, and any may raise `UnknownError` where it cannot tell."""

    kind: Kind = Kind.OTHER
    traits: Trait = Trait.NONE
    # Without it, onnx's own inference is asked.
    shape: ShapeRule | None = None
    # The outputs' element types, where the schema does not tie them to an input's.
    elems: Callable[[Call], int | list[int]] | None = None
    # The elements of a small first output, in any nesting; or a dict of those of each, by index.
    values: Callable[[Call], Any] | None = None
    # The least and the greatest element of an integer output.
    extent: Callable[[Call], tuple[Size, Size]] | None = None
    axes: Callable[[Call], Axes] | None = None
    # The multiply-adds of its products. Only an operator of the kind LINEAR has any.
    macs: Callable[[Call], Size] | None = None
    # The input that gives the result's sizes, such as Reshape's second.
    sizes_input: int | None = None
    # An input that makes the operator random if it is true, such as Dropout's third.
    random_input: int | None = None
    # From `define`: the operator whose default settings it has, and a function of a node.
    like: schemas.Schema | None = None
    infer: Callable[[Any], Sequence[Any]] | None = None
    is_built_in: bool = True

    def has(self, trait: Trait) -> bool:
        return trait in self.traits

    def with_traits(self, traits: Trait) -> Operator:
        return replace(self, traits=self.traits | traits)


UNKNOWN_OPERATOR = Operator(is_built_in=False)
_entries: dict[tuple[str, str], dict[int, Operator]] = {}
# Counts the entries made, so that a graph can tell that its types are out of date.
revision = 0
# Spares inference from asking for each node.
has_user_functions = False


def register(op_types: str, entry: Operator, *, domain: str = "", since: int = 1) -> None:
    """Enter operators, separated by spaces. An entry holds until one with a later `since`."""
    for op_type in op_types.split():
        register_one(op_type, entry, domain, since)


def register_one(op_type: str, entry: Operator, domain: str, since: int = 1) -> None:
    global revision, has_user_functions
    has_user_functions |= entry.infer is not None
    _entries.setdefault((domain, op_type), {})[since] = entry
    revision += 1
    lookup.cache_clear()


@cache
def lookup(op_type: str, version: int | None, domain: str = "") -> Operator:
    """The entry in force at this version of the domain. An unknown operator has an empty one."""
    versions = _entries.get((domain, op_type), {})
    since = max((since for since in versions if since <= (version or 0)), default=None)
    if since is None:
        return UNKNOWN_OPERATOR
    entry = versions[since]
    if not domain and (version or 0) > NEWEST_OPSET:
        schema = schemas.lookup(op_type, version)
        if schema is not None and schema.since > NEWEST_OPSET:  # It may compute something else.
            return Operator(
                entry.kind, entry.traits & Trait.RANDOM, random_input=entry.random_input
            )
    return entry


def entries() -> Iterator[tuple[str, str, int, Operator]]:
    """The domain, name and first version of each entry, with the entry."""
    for (domain, op_type), versions in _entries.items():
        for since, entry in versions.items():
            yield domain, op_type, since, entry
