"""One node as an expression: with Python's operator where it has one, and else as a call."""

from __future__ import annotations

import keyword
from collections.abc import Mapping
from typing import TYPE_CHECKING

from graphedit.core.ir import constants, scopes
from graphedit.display.code import literals
from graphedit.display.code.source import Binding, Expression, infix, listed, quoted
from graphedit.ops import schemas
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_INFIX = {
    "Add": ("+", Binding.SUM),
    "Sub": ("-", Binding.SUM),
    "Mul": ("*", Binding.PRODUCT),
    "Div": ("/", Binding.PRODUCT),
    "MatMul": ("@", Binding.MATRIX_PRODUCT),
    "Pow": ("**", Binding.POWER),
}
# What `op` takes for itself, so that an attribute of that name has to go in `attrs`.
_OWN_KEYWORDS = ("attrs", "domain", "name", "outputs", "version", "__debug__")


class Call:
    def __init__(self, node: Node) -> None:
        self.node = node
        # A tensor, or the text of a small constant or of None.
        self._operands: list[Tensor | str] = [
            literals.of_input(tensor, node, slot) or tensor if tensor else "None"
            for slot, tensor in enumerate(node._inputs)
        ]
        self.tensors = [operand for operand in self._operands if not isinstance(operand, str)]
        own = {
            text(attribute.name): literals.of_attribute(attribute, node)
            for attribute in node._proto.attribute
            if not literals.is_default(attribute, node)
        }
        # The caller gives each of these a parameter, and puts its name in `settings`.
        self.unwritten = [name for name, value in own.items() if value is None]
        self.settings = self._inputs_as_settings() | {k: v or "" for k, v in own.items()}

    def _inputs_as_settings(self) -> dict[str, str]:
        """Take off the last inputs that can go by keyword, as `axes=[1]` can at any opset."""
        schema, operands = constants.schema_of(self.node), self._operands
        settings: dict[str, str] = {}
        while operands and isinstance(last := operands[-1], str):
            slot = len(operands) - 1
            if last != "None":
                if schema is None or slot >= len(schema.inputs):
                    break
                name = schemas.FORMER_NAMES.get((schema.name, schema.inputs[slot]))
                name = name or schema.inputs[slot]
                if schema.input_for_attribute(name) != slot:
                    break
                settings = {name: last, **settings}
            operands.pop()
        return settings

    def written(self, said: Mapping[Tensor, Expression]) -> Expression:
        """`said` has an expression for each of `tensors`."""
        node = self.node
        operands = [Expression(o) if isinstance(o, str) else said[o] for o in self._operands]
        is_plain = self.tensors and not self.settings and len(node._outputs) == 1
        if node._op_type == "Pow":  # A number has no `**` for a tensor.
            is_plain = is_plain and not isinstance(self._operands[0], str)
        if is_plain and scopes.is_op(node, *_INFIX) and len(operands) == 2 and all(node._inputs):
            return infix(operands[0], *_INFIX[node._op_type], operands[1])
        if is_plain and scopes.is_op(node, "Neg") and len(operands) == 1:
            (operand,) = operands
            return Expression(f"-{operand.within(Binding.ATOM)}", Binding.SIGN, operand.depth)
        arguments = [*(operand.text for operand in operands), *self._keywords()]
        domain = scopes.domain_of(node)
        if domain or not schemas.is_official(node._op_type, ""):
            arguments = [quoted(node._op_type), *arguments]
            arguments += [f"domain={quoted(domain)}"] * bool(domain)
            called = f"op({listed(arguments)})"
        else:
            called = f"op.{node._op_type}({listed(arguments)})"
        return Expression(called, depth=1 + max((o.depth for o in operands), default=0))

    def _keywords(self) -> list[str]:
        keywords = [f"{name}={value}" for name, value in self.settings.items() if _is_free(name)]
        others = [f"{quoted(n)}: {value}" for n, value in self.settings.items() if not _is_free(n)]
        if others:
            keywords.append(f"attrs={{{listed(others)}}}")
        count = len(self.node._outputs)
        schema = schemas.latest(self.node._op_type, scopes.domain_of(self.node))
        usual = max(schema.min_output, 1) if schema else 1
        if count != usual or (schema is not None and schema.has_variadic_outputs):
            keywords.append(f"outputs={count}")
        return keywords


def _is_free(name: str) -> bool:
    is_word = name.isascii() and name.isidentifier() and not keyword.iskeyword(name)
    return is_word and name not in _OWN_KEYWORDS
