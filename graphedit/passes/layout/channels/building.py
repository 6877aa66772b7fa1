"""Making the nodes and constants of the new layout, each of them once."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.ir import constants, scopes
from graphedit.core.mutate import build, graft
from graphedit.passes.fusions.shaping import Shaper, Shared, extra_ones, reshape_settings
from graphedit.passes.fusions.tracing import Sizes
from graphedit.rewrite.rules import require

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor
    from graphedit.ops.axes import Settings
    from graphedit.storage.arrays import Array, Weight

# From here on, a Slice has steps, and its bounds are inputs.
_FIRST_STEPS = 10


class Maker:
    def __init__(self, scope: Graph) -> None:
        self.scope = scope
        self.nodes: list[Node] = []
        self.constants: list[Tensor] = []
        self._made: dict[Hashable, Tensor] = {}
        self._sizes: Shared = {}

    def node(
        self, op_type: str, inputs: Sequence[Any], attrs: Mapping[str, Any], **options: Any
    ) -> Node:
        self.nodes.append(build.make(self.scope, op_type, inputs, attrs, **options))
        return self.nodes[-1]

    def once(self, op_type: str, *inputs: Tensor, **attrs: Hashable) -> Tensor:
        key = op_type, inputs, tuple(attrs.items())
        if key not in self._made:
            self._made[key] = self.node(op_type, inputs, attrs).output
        return self._made[key]

    def like(self, node: Node, inputs: Sequence[Any], settings: Settings | None = None) -> Node:
        """A copy of the node for other inputs, with these settings where it has them."""
        given, attrs = list(inputs), dict(node.attrs)
        schema = constants.entry_of(node).like or constants.schema_of(node)
        for key, value in (settings or {}).items():
            index = key if isinstance(key, int) else None
            if isinstance(key, str) and schema and key not in attrs:
                index = schema.input_for_attribute(key)
            if index is None:
                attrs[str(key)] = value
            else:
                given += [None] * (index + 1 - len(given))
                # All of a Slice's bounds have one type.
                peer = given[index] or (given[1] if node.op_type == "Slice" else None)
                given[index] = self.numbers(value, peer.dtype if peer else np.int64)
        return self.node(node.op_type, given, attrs, domain=node.domain, outputs=len(node.outputs))

    def numbers(self, values: Any, dtype: Any = np.int64) -> Tensor:
        """A small constant, shared by all that need it."""
        array = np.array(values, dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self._made:
            name = "_".join(["layout", *map(str, array.ravel()[:4].tolist())])
            self._made[key] = self.array(array, name)
        return self._made[key]

    def array(self, array: Array, base: str) -> Tensor:
        self.constants.append(build.new_constant(self.scope, array, base))
        return self.constants[-1]

    def weight(self, weight: Weight, base: str) -> Tensor:
        name = scopes.fresh_tensor_name(self.scope, base)
        self.constants.append(graft.add_constant(self.scope, weight, name))
        return self.constants[-1]

    def shape(self, sizes: Sizes, nearby: Sequence[Tensor]) -> Tensor:
        """An operand that lists these sizes. Free ones are read from the inputs or `nearby`."""
        if all(isinstance(size, int) for size in sizes):
            return self.numbers(sizes)
        listed: Tensor = Shaper(self.scope, nearby, self._sizes).shape(sizes)
        return listed

    def slice(self, tensor: Tensor, axis: int, start: int, end: int, step: int = 1) -> Tensor:
        if self.scope.opset < _FIRST_STEPS:
            require(step == 1, "a Slice has no steps at this opset")
            return self.once("Slice", tensor, starts=(start,), ends=(end,), axes=(axis,))
        bounds = [start, end, axis, step][: 3 if step == 1 else 4]
        return self.once("Slice", tensor, *(self.numbers([bound]) for bound in bounds))

    def reshape(self, tensor: Tensor, old: Sizes, new: Sizes) -> Tensor:
        if (axes := extra_ones(new, old)) is not None:
            return self.once("Unsqueeze", tensor, axes=tuple(axes))
        if (axes := extra_ones(old, new)) is not None:
            return self.once("Squeeze", tensor, axes=tuple(axes))
        target, attrs = reshape_settings(self.scope, old, new)
        return self.once("Reshape", tensor, self.shape(target, [tensor]), **attrs)
