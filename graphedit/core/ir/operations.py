"""A node's operator and attributes, read once for all the nodes that have the same."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import attributes, scopes
from graphedit.ops import schemas
from graphedit.storage.wire import text

if TYPE_CHECKING:
    from onnx import AttributeProto, NodeProto

    from graphedit.node import Node

_MOST_REMEMBERED = 50_000


class Operation:
    """One object stands for each, so it is quick to compare and to hash."""

    def __init__(
        self, op_type: str, domain: str, settings: Sequence[AttributeProto], opsets: dict[str, int]
    ) -> None:
        self.op_type, self.domain, self.opsets = op_type, scopes.plain_domain(domain), opsets
        self.version, self.settings = opsets.get(self.domain), settings
        # Whether the call of a function decides one of the attributes.
        self.has_reference = any(setting.ref_attr_name for setting in settings)
        self._verdicts: dict[object, bool] = {}

    @cached_property
    def schema(self) -> schemas.Schema | None:
        return schemas.lookup(self.op_type, self.version, self.domain)

    @cached_property
    def values(self) -> Mapping[str, Any]:
        """The attributes in Python. They are shared: never change one."""
        return {text(setting.name): attributes.decode(setting) for setting in self.settings}

    def fits(self, inputs: Sequence[object], outputs: int) -> bool:
        """Whether it has a schema, which allows these attributes, inputs and outputs."""
        key = tuple(map(bool, inputs)) if None in inputs else len(inputs), outputs
        if (verdict := self._verdicts.get(key)) is None:
            schema = self.schema
            verdict = schema is not None and not schema.violation(inputs, outputs, self.settings)
            self._verdicts[key] = verdict
        return verdict


def of(node: Node, proto: NodeProto) -> Operation:
    """`proto` is the node's own, or one that it once had. Bodies and weights would be copied."""
    operation, opsets = node._operation, node._graph._opsets or scopes.opsets(node._graph)
    if operation is not None and operation.opsets is opsets and proto is node._proto:
        return operation
    settings, known = attributes.of(proto), node._graph._doc.memo.operations
    # The operation holds on to `opsets`, so no other object can have its id.
    key = id(opsets), node._op_type, proto.domain, *[s.SerializeToString() for s in settings]
    if (operation := known.get(key)) is None:
        if len(known) > _MOST_REMEMBERED:
            known.clear()
        operation = known[key] = Operation(node._op_type, proto.domain, settings, opsets)
    if proto is node._proto:
        node._operation = operation
    return operation
