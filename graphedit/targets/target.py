"""What a runtime or a chip takes."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Iterable, Mapping
from dataclasses import FrozenInstanceError
from functools import cache
from numbers import Integral
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

from graphedit.display.card import Card, Shown, Table, brief, count
from graphedit.errors import EditError, LoadError, SaveError, UnknownNameError, suggestion
from graphedit.rewrite.rules import Rule
from graphedit.storage import arrays
from graphedit.targets import bounds, files, names

if TYPE_CHECKING:
    import numpy as np

TargetLike: TypeAlias = "Target | str | os.PathLike[str]"
_FIELDS = (
    "name source tried notes opset ir_version static max_rank dtypes layout functions ops limits "
    "rules"
).split()


class Target(Shown):
    """What a runtime or a chip takes. It is immutable, and `None` is no bound.

    `ops` has operators such as `"Conv"` and `"com.microsoft.Gelu"`; constants are always allowed.
    `opset` and `ir_version` are the highest. `static` asks for fixed sizes. `max_rank` and `dtypes`
    bound inputs and computed tensors. `layout="nchw"` asks for 2-D convolutions in place of
    products with weights. `rules` are your own lowerings, which are tried first. With
    `functions=False`, calls of local functions have to be inlined.

    `limits` bounds an operator's settings (attributes or constant inputs), the `rank` of its first
    input, or the number of its `inputs`: by a list of values, by `{"min": ..., "max": ...}`, by
    `{"not": [...]}`, by `"constant"` or by `"given"`. A limit may also be a function of a `Node`
    that returns a reason or `None`.

    `source` says where the facts come from, `tried` whether they were tried on the real runtime,
    and `notes` what else is known.

    >>> chip = ge.Target("chip", ops=["Conv", "Pad"], opset=13, limits={"Conv": {"rank": [4]}})
    >>> sorted(chip.without("Pad").ops), chip.replace(opset=11).opset
    (['Conv'], 11)
    """

    name: str
    ops: frozenset[str] | None
    opset: int | None
    ir_version: int | None
    static: bool
    max_rank: int | None
    dtypes: tuple[np.dtype[Any], ...] | None
    layout: str | None
    functions: bool
    rules: tuple[Rule, ...]
    source: str
    tried: bool
    notes: tuple[str, ...]
    _bounds: dict[str, bounds.Bounds]

    def __init__(
        self,
        name: str,
        *,
        ops: Iterable[str] | None = None,
        opset: int | None = None,
        ir_version: int | None = None,
        static: bool = False,
        max_rank: int | None = None,
        dtypes: Iterable[Any] | None = None,
        layout: str | None = None,
        limits: Mapping[str, Any] | None = None,
        rules: Iterable[Rule] = (),
        functions: bool = True,
        source: str = "",
        tried: bool = False,
        notes: Iterable[str] = (),
    ) -> None:
        if not isinstance(name, str) or not name.strip():
            raise EditError(f"A target's name is a string such as 'chip', not {name!r:.60}.")
        vars(self).update(
            name=name,
            ops=None if ops is None else _operators(ops),
            opset=_number(opset, "opset"),
            ir_version=_number(ir_version, "ir_version"),
            static=_flag(static, "static"),
            max_rank=_number(max_rank, "max_rank"),
            dtypes=None if dtypes is None else _dtypes(dtypes),
            layout=_layout(layout),
            functions=_flag(functions, "functions"),
            _bounds={} if limits is None else bounds.parse(limits),
            rules=_rules(rules),
            source=_text(source, "source"),
            tried=_flag(tried, "tried"),
            notes=_notes(notes),
        )

    @property
    def limits(self) -> Mapping[str, Any]:
        """The limits by operator, in the form in which they are given."""
        return MappingProxyType({op: bounds.plain(each) for op, each in self._bounds.items()})

    def replace(self, **fields: Any) -> Target:
        """A target like this one, with other values for these arguments of `Target`."""
        _require_known(fields, _FIELDS, "A target has no field")
        return Target(**self._fields() | fields)

    def without(self, *ops: str) -> Target:
        """A target like this one that lacks these operators.

        Where `ops` is `None`, the new target has all other operators of ONNX's own domain.
        """
        gone = {name for each in ops for name in _operators(each)}
        if not gone:
            return self
        kept = set(names.standard_operators() if self.ops is None else self.ops) - gone
        return self.replace(
            ops=kept, limits={k: v for k, v in self.limits.items() if k not in gone}
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Target:
        """Read a target from a TOML file, as `save` writes it. Its name defaults to the file's."""
        fields = files.read(path)
        try:
            _require_known(fields, _FIELDS[:-1], "A target's file has no key")
            _check_limits_table(fields.get("limits"))
            return cls(**fields)
        except EditError as error:
            raise LoadError(f"{os.fspath(path)}: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as a TOML file. A target with functions or rules is refused."""
        checked = [
            operator
            for operator, each in self._bounds.items()
            if any(isinstance(bound, bounds.Check) for bound in each.values())
        ]
        if checked or self.rules:
            what = f"a function among the limits of {brief(checked)}" if checked else "rules"
            cure = "limits=..." if checked else "rules=()"
            raise SaveError(
                f"The target {self.name!r} has {what}, and a file holds no code. "
                f"Save replace({cure}) instead, and add the code again after loading."
            )
        files.write(path, self.to_dict())

    def to_dict(self) -> dict[str, Any]:
        """The arguments of `Target` that are set, as they are in its file."""
        fields = self._fields() | {
            "ops": None if self.ops is None else sorted(self.ops),
            "dtypes": self.dtypes and list(map(names.dtype_name, self.dtypes)),
        }
        unbounded = Target(self.name)._fields() | {"name": None}
        return {key: value for key, value in fields.items() if value != unbounded[key]}

    def _fields(self) -> dict[str, Any]:
        return {field: getattr(self, field) for field in _FIELDS} | {"limits": dict(self.limits)}

    def __eq__(self, other: object) -> bool:
        return vars(self) == vars(other) if isinstance(other, Target) else NotImplemented

    def __hash__(self) -> int:
        return hash((self.name, self.ops, self.opset))

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_fields, (self._fields(),)

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"A target does not change. Use replace({name}=...).")

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def _card(self) -> Card:
        facts = {
            "opset": self.opset and f"up to {self.opset}",
            "IR version": self.ir_version and f"up to {self.ir_version}",
            "sizes": self.static and "fixed",
            "rank": self.max_rank and f"up to {self.max_rank}",
            "dtypes": ", ".join(map(names.dtype_name, self.dtypes or ())),
            "layout": self.layout,
            "local functions": not self.functions and "none",
            "rules": brief(rule.name for rule in self.rules),
            "tried": (self.source or self.tried)
            and ("on the real runtime" if self.tried else "never on the real runtime"),
        }
        limits = [
            (operator, name or "the node", bound)
            for operator, each in sorted(self._bounds.items())
            for name, bound in each.items()
        ]
        tables = [
            _paragraphs("Operators", [" ".join(sorted(self.ops or ()))]),
            Table(["Limit on", "Setting", "Must be"], limits, most=None),
            _paragraphs("Notes", self.notes),
            _paragraphs("Source", [self.source]),
        ]
        return Card(
            f"Target {self.name}",
            "any operator" if self.ops is None else count(len(self.ops), "operator"),
            [(label, fact) for label, fact in facts.items() if fact],
            [table for table in tables if table.rows],
        )


def as_target(given: TargetLike) -> Target:
    """The target that a `Target`, a preset's name or a file's path stands for."""
    if isinstance(given, Target):
        return given
    if not isinstance(given, str | os.PathLike):
        raise EditError(
            f"A target is a ge.Target, a preset's name or a file's path, not {given!r:.60}. "
            "For a list of operators, pass ge.Target('chip', ops=[...])."
        )
    if isinstance(given, str):
        name = given.strip().lower().replace("-", "_")
        if name in files.preset_names():
            return preset(name)
        if not os.path.exists(given) and name.isidentifier():
            hint = suggestion(name, files.preset_names())
            raise UnknownNameError(f"There is no preset or file named {given[:80]!r}.{hint}")
    return Target.load(given)


@cache
def preset(name: str) -> Target:
    return Target.load(files.PRESETS / f"{name}.toml")


def _from_fields(fields: dict[str, Any]) -> Target:
    return Target(**fields)


def _paragraphs(heading: str, texts: Iterable[str]) -> Table:
    lines = [[line] for text in texts for line in textwrap.wrap(text, 76)]
    return Table([heading], lines, most=None)


def _require_known(given: Iterable[str], known: list[str], problem: str) -> None:
    for key in given:
        if key not in known:
            raise UnknownNameError(f"{problem} {key[:80]!r}.{suggestion(key, known)}")


def _check_limits_table(table: object) -> None:
    """Two slips that TOML's syntax invites."""
    standard = {name.capitalize() for name in names.standard_operators()}
    for key, entry in table.items() if isinstance(table, dict) else ():
        if key in _FIELDS:
            raise EditError(f"{key} stands below [limits], and so inside it. Move it above.")
        is_nested = isinstance(entry, dict) and any(isinstance(v, dict) for v in entry.values())
        if is_nested and key.islower() and key.isalnum() and key.capitalize() not in standard:
            raise EditError(
                f"Under [limits], {key[:80]!r} is no operator. Put a name with a domain in quotes, "
                'as in "com.microsoft.Gelu" = { rank = [3] }.'
            )


def _operators(given: Any) -> frozenset[str]:
    return frozenset(map(names.operator, names.items(given, "ops", "['Conv', 'Relu']")))


def _dtypes(given: Any) -> tuple[np.dtype[Any], ...]:
    is_one = isinstance(given, type) or hasattr(given, "itemsize")
    listed = [given] if is_one else names.items(given, "dtypes", "['float32', 'int32']")
    if not listed:
        raise EditError("dtypes is empty, so no model could fit. Leave it out to allow any type.")
    return tuple(sorted(set(map(names.dtype, listed)), key=arrays.elem_type))


def _number(given: Any, field: str) -> int | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, Integral) or int(given) < 1:
        raise EditError(
            f"{field} is the highest allowed, a whole number from 1, not {given!r:.60}."
        )
    return int(given)


def _flag(given: Any, field: str) -> bool:
    if not isinstance(given, bool):
        raise EditError(f"{field} is true or false, not {given!r:.60}.")
    return given


def _text(given: Any, field: str) -> str:
    if not isinstance(given, str):
        raise EditError(f"{field} takes text, not {given!r:.60}.")
    return given


def _notes(given: Any) -> tuple[str, ...]:
    listed = [given] if isinstance(given, str) else names.items(given, "notes", "['Batch 1 only.']")
    return tuple(_text(note, "notes") for note in listed)


def _layout(given: Any) -> str | None:
    if given is not None and (not isinstance(given, str) or given.lower() != "nchw"):
        raise EditError(f"layout is 'nchw' or is left out, and cannot be {given!r:.60}.")
    return given and "nchw"


def _rules(given: Any) -> tuple[Rule, ...]:
    listed = [given] if callable(given) else names.items(given, "rules", "[my_rule]")
    for rule in listed:
        if not isinstance(rule, Rule):
            raise EditError(f"rules takes what @ge.rule makes, not {rule!r:.60}.")
    return tuple(listed)
