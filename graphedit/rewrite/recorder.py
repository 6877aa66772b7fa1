"""The `op` that a pattern function gets. It builds terms, and refuses what could never match."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from graphedit.core.ir import scopes
from graphedit.errors import EditError, suggestion
from graphedit.ops import schemas
from graphedit.rewrite.terms import (
    Call,
    Either,
    Family,
    OtherAttributes,
    Output,
    Term,
    Variadic,
    require_input,
)


class Recorder:
    def __call__(self, op_type: str, /, *inputs: Any, domain: str = "", **settings: Any) -> Any:
        return self._record(op_type, scopes.plain_domain(domain), inputs, **settings)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return partial(self, op_type)

    def one_of(self, *op_types: str | Iterable[str], domain: str = "") -> Callable[..., Any]:
        """Any of these operators. One of another domain is written `"com.microsoft.Gelu"`."""
        names: list[Any] = [
            name
            for item in op_types
            for name in (item if isinstance(item, list | tuple | set | frozenset) else [item])
        ]
        if not names or not all(isinstance(name, str) for name in names):
            raise EditError(
                "op.one_of takes the names of operators, and then their inputs: "
                'op.one_of("Relu", "Tanh")(x).'
            )
        split = (name.rpartition(".") for name in names)
        members = sorted({(scopes.plain_domain(home or domain), name) for home, _, name in split})
        return lambda *inputs, **settings: self._record(
            Family(tuple(members)), "", inputs, **settings
        )

    def elementwise(self, /, *inputs: Any, **settings: Any) -> Any:
        return self._record(Family(), "", inputs, **settings)

    @property
    def maybe(self) -> Recorder:
        return _MaybeRecorder()

    def _record(
        self,
        operator: str | Family,
        domain: str,
        inputs: tuple[Any, ...],
        /,
        *,
        version: int | None = None,
        outputs: int | None = None,
        attrs: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Any:
        given = {**(attrs or {}), **more}
        others = next((v for v in given.values() if isinstance(v, OtherAttributes)), None)
        settings = {
            name: value for name, value in given.items() if not others or value is not others
        }
        members = operator.members if isinstance(operator, Family) else ((domain, operator),)
        _require_known(members, settings)
        known = [schemas.latest(name, home) for home, name in members]
        _require_whole_variadics(inputs, settings, any(s and s.is_variadic for s in known))
        inputs = tuple(Variadic("...") if item is ... else item for item in inputs)
        call = Call(operator, domain, inputs, settings, outputs, others)
        count = outputs or max(min((s.min_output if s else 1 for s in known), default=1), 1)
        results = tuple(Output(call, index) for index in range(count))
        return results[0] if count == 1 else results


class _MaybeRecorder(Recorder):
    def _record(
        self, operator: str | Family, domain: str, inputs: tuple[Any, ...], /, **settings: Any
    ) -> Any:
        result = super()._record(operator, domain, inputs, **settings)
        # In op.maybe.Mul(2, x), it is x that stays.
        tensors = [t for t in inputs if isinstance(t, Term) and not getattr(t, "is_constant", 0)]
        kept = next(iter(tensors or inputs), None)
        if isinstance(result, tuple) or kept is None or kept is ... or isinstance(kept, Variadic):
            raise EditError(
                f"op.maybe needs one output, and an input to stand for it where {operator} is "
                "absent, as in op.maybe.Cast(x). For other alternatives, write a | b."
            )
        return Either((result, kept), is_maybe=True)


def _require_known(members: tuple[tuple[str, str], ...], settings: Iterable[str]) -> None:
    official = [m for m in members if m[0] in schemas.OFFICIAL_DOMAINS and m not in schemas.defined]
    known = {each for home, name in official for each in schemas.require_ever(name, home)}
    for setting in settings if members and official == list(members) else ():
        if setting not in known:
            hint = suggestion(setting, sorted(known))
            raise EditError(f"{Family(members)} has no attribute {setting!r}.{hint}")


def _require_whole_variadics(
    inputs: tuple[Any, ...], settings: dict[str, Any], takes_many: bool
) -> None:
    """Catch `op.Concat(*[op.Relu(x) for x in xs])`, which would match one input alone."""
    strays = list(settings.values())
    if takes_many and len(inputs) == 1 and isinstance(inputs[0], Output):
        inner = schemas.latest(inputs[0].call.op_type, inputs[0].call.domain)
        strays += inputs[0].call.inputs if inner and not inner.is_variadic else ()
    for item in inputs:
        require_input(item)
        if isinstance(item, Either):
            strays += item.options
    for stray in strays:
        if isinstance(stray, Variadic):
            raise stray.misused()
