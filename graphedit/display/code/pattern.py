"""Writing a region as a pattern: a statement for each tensor that is worth a name."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Container
from typing import TYPE_CHECKING

from graphedit.core.ir import constants, scopes
from graphedit.core.ir.regions import Region
from graphedit.display import identifiers
from graphedit.display.code import source
from graphedit.display.code.calls import Call
from graphedit.display.code.source import Code, Expression
from graphedit.errors import EditError, listing
from graphedit.ops import schemas
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from graphedit.edits.selection import Selection
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_RESERVED = ("op", "match", "pattern", "ge", "np")
# What one statement may hold: calls within calls, operands that are no names, and characters.
_DEEPEST, _MOST_NESTED, _LONGEST = 3, 3, 66


def code(selection: Selection) -> str:
    """Python source that defines `pattern`, which `rule` takes and which matches these nodes.

    Its parameters are `inputs` and the weights, and it returns `outputs`. Small constants are
    written out. Bodies and long attributes are captured, so they match any.

    >>> print(ge.example().between("MatMul_6", "MatMul_7").code())
    import graphedit as ge
    <BLANKLINE>
    <BLANKLINE>
    def pattern(op, x, w_up=ge.constant, b_up=ge.constant, w_down=ge.constant):
        return op.Relu(x @ w_up + b_up) @ w_down
    <BLANKLINE>
    """
    region = Region(selection)
    region.require_one_piece("code")
    nodes = [node for node in region.nodes if not scopes.is_op(node, "Constant")]
    if not nodes:
        raise EditError("The selection has only Constant nodes, which no pattern has. Widen it.")
    for node in nodes:
        _require_matchable(node)
    return Code("\n".join(_Writer(nodes, region).lines()) + "\n")


def _require_matchable(node: Node) -> None:
    for attribute in node._proto.attribute:
        if attribute.ref_attr_name:
            raise EditError(
                f"No pattern matches {scopes.label(node)}, since each call of its function sets "
                f"{text(attribute.name)!r}. Apply passes.inline_functions first."
            )
    if not any(node._outputs):
        raise EditError(f"No pattern matches {scopes.label(node)}: it has no output. Leave it out.")
    domain = scopes.domain_of(node)
    if domain not in schemas.OFFICIAL_DOMAINS or (domain, node._op_type) in schemas.defined:
        return
    refusal = f"No pattern matches {scopes.label(node)}"
    try:
        known = schemas.require_ever(node._op_type, domain)
    except EditError as error:
        raise EditError(f"{refusal}, so leave it out. {error}") from None
    if odd := [text(a.name) for a in node._proto.attribute if a.name not in known]:
        raise EditError(
            f"{refusal}, since its operator has no attribute {listing(odd)}. Drop that with "
            "set_attrs(), giving None."
        )


def _returned(nodes: list[Node], region: Region, reads: Container[Tensor]) -> dict[Tensor, None]:
    """A pattern does not look into bodies, so it must also return what only those read."""
    results, returned = set(region.results()), {}
    for node in nodes:
        made = scopes.present(node._outputs)
        if not any(tensor in results or tensor in reads for tensor in made):
            results.update(filter(scopes.is_used, made))
        returned.update(dict.fromkeys(filter(results.__contains__, made)))
    return returned


class _Writer:
    def __init__(self, nodes: list[Node], region: Region) -> None:
        self._calls = {node: Call(node) for node in nodes}
        self._reads = Counter(tensor for call in self._calls.values() for tensor in call.tensors)
        self._results = _returned(nodes, region, self._reads)
        self._names = identifiers.Identifiers(_RESERVED)
        self._parameters: dict[Tensor, Expression] = {}

    def lines(self) -> list[str]:
        header = f"def pattern({source.listed(['op', *self._inputs(), *self._settings()])}):"
        lines = source.wrapped(header, "")
        lines += [line for each in self._body() for line in source.wrapped(each, source.INDENT)]
        imports = ["import numpy as np"] * any(re.search(r"\bnp\.", line) for line in lines)
        imports += ["import graphedit as ge"] * ("=ge." in header)
        return [*imports, "", "", *lines] if imports else lines

    def _inputs(self) -> list[str]:
        readers: dict[Tensor, Node] = {}
        for node, call in self._calls.items():
            for tensor in call.tensors:
                if tensor._producer not in self._calls:
                    readers.setdefault(tensor, node)
        tensors = sorted(readers, key=constants.is_constant)
        names = self._names.take_for([identifiers.of_input(t, readers[t]) for t in tensors])
        self._parameters.update(zip(tensors, map(Expression, names), strict=True))
        return [
            name.text + "=ge.constant" * constants.is_constant(tensor)
            for tensor, name in self._parameters.items()
        ]

    def _settings(self) -> list[str]:
        """The parameters that capture the attributes which are not written out."""
        captured = [(call, name) for call in self._calls.values() for name in call.unwritten]
        words = [identifiers.of_attribute(name, call.node) for call, name in captured]
        parameters = self._names.take_for(words)
        for (call, name), parameter in zip(captured, parameters, strict=True):
            call.settings[name] = parameter
        return ["*", *parameters] if parameters else []

    def _body(self) -> list[str]:
        stated = {node for node in self._calls if self._deserves_a_statement(node)}
        variables = self._variables(stated)
        # A statement's length depends on the names, and those on which statements there are.
        while more := self._unwieldy(stated, variables):
            stated |= more
            variables = self._variables(stated)
        said, statements = {**self._parameters, **variables}, []
        for node, call in self._calls.items():
            expression = call.written(said)
            if node in stated:
                targets = [variables[t].text if t in variables else "_" for t in node._outputs]
                statements.append(f"{source.grouped(targets)} = {expression.text}")
            else:
                said[node.output] = expression
        return [*statements, f"return {source.grouped([said[t].text for t in self._results])}"]

    def _variables(self, stated: set[Node]) -> dict[Tensor, Expression]:
        words = {
            tensor: identifiers.of_result(tensor, node)
            for node in filter(stated.__contains__, self._calls)
            for tensor in scopes.present(node._outputs)
            if tensor in self._reads or tensor in self._results
        }
        names = identifiers.Identifiers(self._names.taken).take_for(list(words.values()))
        return dict(zip(words, map(Expression, names), strict=True))

    def _unwieldy(self, stated: set[Node], variables: dict[Tensor, Expression]) -> set[Node]:
        """The nodes that are too much to nest in their readers. The longest operands go first."""
        said, found = {**self._parameters, **variables}, set()
        for node, call in self._calls.items():
            targets = [variables[t].text for t in node._outputs if t in variables]
            room = min(_LONGEST, source.WIDTH - len(f"{source.INDENT}{', '.join(targets)} = "))
            nested = [t for t in call.tensors if t not in variables and t not in self._parameters]
            nested.sort(key=lambda tensor: len(said[tensor].text))
            while nested and (len(nested) > _MOST_NESTED or not _fits(call.written(said), room)):
                maker = (tensor := nested.pop())._producer
                assert maker is not None
                found.add(maker)
                said[tensor] = Expression(identifiers.of_result(tensor, maker)[-1])
            if node not in stated:
                said[node.output] = call.written(said)
        return found

    def _deserves_a_statement(self, node: Node) -> bool:
        if len(node._outputs) > 1:
            return True
        if (tensor := node.output) in self._results:
            return len(self._results) > 1
        return self._reads[tensor] > 1 or identifiers.ends_module(tensor)


def _fits(expression: Expression, room: int) -> bool:
    return expression.depth <= _DEEPEST and len(expression.text) <= room
