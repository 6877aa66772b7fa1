"""`g.op`, which adds nodes."""

from __future__ import annotations

import inspect
import keyword
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import MethodType
from typing import TYPE_CHECKING, Any, Protocol

from graphedit.core.ir import attributes, scopes
from graphedit.core.mutate import build, header
from graphedit.core.mutate.editing import edit
from graphedit.errors import EditError
from graphedit.ops import schemas

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Operand


class Operator(Protocol):
    def __call__(self, /, *inputs: Operand, **attrs: Any) -> Any: ...


class _UnknownOperatorError(EditError, AttributeError):
    """An `AttributeError` too, so that `hasattr(g.op, "Gelu")` asks whether the opset has it."""


class Builder:
    """Adds nodes, each checked against its schema at the graph's opset.

    `g.op.Relu(x)` gives the output `Tensor`, or a tuple where there are several. An input may be
    a tensor, its name, an array, a number or `None`. What is an attribute in one opset and an
    input in another, such as `axes`, may be given either way.

    >>> g = ge.example()
    >>> g.op.ReduceMean("y", axes=[1], keepdims=0).shape
    ('batch', 16)
    >>> g.op("MyOp", "y", domain="my.org", version=1, gain=2.0).producer.attrs["gain"]
    2.0
    """

    __slots__ = ("_graph",)

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def __call__(
        self,
        op_type: str,
        /,
        *inputs: Operand,
        name: str | None = None,
        domain: str = "",
        version: int | None = None,
        outputs: int | Sequence[str | None] | None = None,
        attrs: Mapping[str, Any] | None = None,
        **more: Any,
    ) -> Any:
        """Add a node of any operator, importing its domain if need be.

        `outputs` is how many it has, or their names. `attrs` passes attributes whose names clash
        with a keyword.
        """
        scope = build.home_scope(self._graph)
        with edit(scope, f"op.{op_type}"):
            is_plain = name is None and version is None and outputs is None and domain == ""
            is_plain = is_plain and not more and not attrs and isinstance(op_type, str)
            node = (is_plain and build.make_plain(scope, op_type, inputs)) or build.make(
                scope,
                op_type,
                inputs,
                {**(attrs or {}), **more},
                name=name,
                domain=domain,
                version=version,
                outputs=outputs,
            )
        return node._outputs[0] if len(node._outputs) == 1 else node._outputs

    def _opset(self) -> int:
        return scopes.opsets(self._graph).get("", header.DEFAULT_OPSET)

    def __getattr__(self, op_type: str) -> Operator:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        schema = schemas.lookup(op_type, self._opset())
        if schema is None:
            if schemas.runtime_only(op_type, "", self._opset()):
                return partial(self, op_type)
            if op_type in ("elementwise", "maybe", "one_of"):
                raise _UnknownOperatorError(
                    f"op.{op_type} is for patterns. To build a node, name its operator, as in "
                    "op(match.root.op_type, x)."
                )
            raise _UnknownOperatorError(schemas.why_unknown(op_type, self._opset(), ""))
        return MethodType(_operator(schema), self)

    def __dir__(self) -> list[str]:
        return schemas.operators(self._opset())

    def __repr__(self) -> str:
        return f"<Builder of opset {self._opset()}: {len(dir(self))} operators>"


@cache
def _operator(schema: schemas.Schema) -> Callable[..., Any]:
    """A method of `Builder` for one operator, with its help."""
    op_type = schema.name

    def operator(builder: Builder, /, *inputs: Operand, **attrs: Any) -> Any:
        scope = builder._graph
        # Inside an edit, a plain node is one primitive, which needs no savepoint of its own.
        is_inside = not attrs and scope._doc.editing and scope._doc.focus is scope and scope._alive
        if is_inside and (node := build.make_plain(scope, op_type, inputs)):
            return node._outputs[0]
        return builder.__call__(op_type, *inputs, **attrs)

    operator.__name__ = operator.__qualname__ = op_type
    operator.__doc__, operator.__dict__["__signature__"] = _help(schema)
    return operator


def _help(schema: schemas.Schema) -> tuple[str, inspect.Signature]:
    raw: Any = schema.raw
    parameter = inspect.Parameter
    lines = [f"{schema.name}, since opset {schema.since}."]
    sections = {
        "Inputs": [
            (f.name, f.option.name.lower().replace("single", "required"), f.description)
            for f in raw.inputs
        ],
        "Attributes": [
            (n, a.type.name.lower(), a.description) for n, a in sorted(raw.attributes.items())
        ],
        "Outputs": [(f.name, f.type_str, f.description) for f in raw.outputs],
    }
    for title, entries in sections.items():
        lines += [f"\n{title}:"] * bool(entries)
        lines += [
            textwrap.fill(
                " ".join(f"{name} ({kind}): {about}".split()),
                88,
                initial_indent="  ",
                subsequent_indent="      ",
            )
            for name, kind, about in entries
        ]
    parameters = [parameter("self", parameter.POSITIONAL_ONLY)]
    for index, name in enumerate(schema.inputs):
        name = re.sub(r"\W", "_", name) + "_" * (
            keyword.iskeyword(name) or name in schema.attributes
        )
        if schema.is_variadic and index == len(schema.inputs) - 1:
            parameters.append(parameter(name, parameter.VAR_POSITIONAL))
        else:
            default = None if index >= schema.min_input else parameter.empty
            parameters.append(parameter(name, parameter.POSITIONAL_ONLY, default=default))
    for name in (*schema.attributes, "name", "outputs"):
        fallback = attributes.decode(schema.defaults[name]) if name in schema.defaults else None
        if all(name != other.name for other in parameters):
            default = parameter.empty if name in schema.required else fallback
            parameters.append(parameter(name, parameter.KEYWORD_ONLY, default=default))
    return "\n".join([*lines, "", inspect.cleandoc(raw.doc or "")]), inspect.Signature(parameters)
