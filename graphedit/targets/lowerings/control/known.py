"""Counts, positions and conditions that follow from constants and proved sizes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import scopes
from graphedit.ops import facts
from graphedit.passes.common import byte_count, is_built_in
from graphedit.runtime.evaluate import in_numpy
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit import Tensor

# Larger tensors are not followed.
_MOST_BYTES = 2**12


class Known:
    """Works out small values without an edit, and remembers them."""

    def __init__(self) -> None:
        self._values: dict[Tensor, Any] = {}

    def number(self, tensor: Tensor | None) -> int | None:
        """Its one element, if that is known."""
        numbers = None if tensor is None else self.numbers(tensor)
        return numbers[0] if numbers is not None and len(numbers) == 1 else None

    def numbers(self, tensor: Tensor) -> list[int] | None:
        value = tensor.value if tensor.is_constant else self._value(tensor)
        return None if value is None else [int(each) for each in value.ravel()]

    def _value(self, wanted: Tensor) -> Any:
        values, pending = self._values, [wanted]
        while pending:
            tensor = pending[-1]
            node, is_small = tensor.producer, 0 < byte_count(tensor) <= _MOST_BYTES
            if tensor in values:
                pending.pop()
            elif (value := _proved_value(tensor)) is not None or not is_small:
                values[tensor] = value
            elif tensor.is_constant:
                values[tensor] = tensor.value
            elif node is None or node.subgraphs or not is_built_in(node):
                values[tensor] = None
            elif missing := [t for t in scopes.present(node.inputs) if t not in values]:
                pending += missing
            else:
                is_ready = all(values[t] is not None for t in scopes.present(node.inputs))
                found = is_ready and in_numpy(node, [t and values[t] for t in node.inputs])
                values[tensor] = found[node.outputs.index(tensor)] if found else None
        return values[wanted]


def _proved_value(tensor: Tensor) -> Any:
    fact = inference.proved(tensor)
    values, sizes = facts.integers(fact.values), facts.integers(fact.dims)
    if values is None or sizes is None:
        return None
    return np.array(values, arrays.numpy_dtype(fact.elem)).reshape(sizes)
