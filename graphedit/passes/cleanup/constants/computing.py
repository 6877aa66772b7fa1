"""The values of many nodes that follow from constants, in bounded memory and few sessions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.core.infer import inference
from graphedit.core.ir import reading, scopes
from graphedit.core.ir.constants import entry_of
from graphedit.core.ir.weight_counts import weight_bytes
from graphedit.errors import LoadError, RunError
from graphedit.ops import Trait, facts
from graphedit.passes.common import is_sound
from graphedit.runtime import kernels
from graphedit.runtime.evaluate import in_numpy, in_onnxruntime
from graphedit.storage import arrays

if TYPE_CHECKING:
    from graphedit import Node, Tensor

# The most that one result may take, beyond twice the weights that are read.
_MOST_BYTES = 32 << 20
# How many of that size may be held at once.
_MOST_HELD = 4
_MOST_MULTIPLICATIONS = 1 << 32
# Their kernels copy nothing.
_VIEWS = {"ConstantOfShape", "Expand", "Identity", "Slice", "Split", "Squeeze", "Transpose"}
_VIEWS |= {"Shape", "Size", "Unsqueeze"}
_QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear"}
_STEPS = {"Ceil", "Floor", "Mod", "Round", "Sign"}
_GROWING = {"Add", "Div", "Mul", "Sub", *kernels.ROUNDED}
_MOST_FOLLOWED = 64


def is_foldable(node: Node) -> bool:
    """Whether a sound node is folded, if its inputs are known."""
    if node.op_type in kernels.EXACT:
        return True
    is_kept = node.op_type in _QUANTIZERS or entry_of(node).has(Trait.DEQUANTIZES)
    return any(node.inputs) and not (is_kept or node.subgraphs or node.is_random)


def static_type(tensor: Tensor) -> tuple[list[int], int] | None:
    """Its proved sizes, and how many bytes that makes."""
    fact = inference.proved(tensor)
    sizes, dtype = facts.integers(fact.dims), arrays.numpy_dtype(fact.elem)
    return None if sizes is None or dtype is None else (sizes, math.prod(sizes) * dtype.itemsize)


def _may_be_constant(tensor: Tensor | None) -> bool:
    pending = [tensor]
    for _ in range(_MOST_FOLLOWED):
        if not pending:
            break
        if (tensor := pending.pop()) is None or tensor.is_constant:
            continue
        if tensor.producer is None:
            return False
        if not entry_of(tensor.producer).has(Trait.READS_SHAPE):
            pending += tensor.producer.inputs
    return True


def _may_round(node: Node) -> bool:
    """Not where the last bit may decide a whole number, as in the buckets of relative positions."""
    if node.op_type not in kernels.ROUNDED:
        return False
    pending, seen = [node], {node}
    while pending:
        readers = {n for t in scopes.present(pending.pop().outputs) for n in reading.uses(t)}
        for reader in readers - seen:
            if entry_of(reader).has(Trait.READS_SHAPE):
                continue
            if all(t is None or t.producer in seen or _may_be_constant(t) for t in reader.inputs):
                gives_floats = all(arrays.is_float(t.dtype) for t in filter(None, reader.outputs))
                if reader.op_type in _STEPS or not gives_floats or len(seen) > _MOST_FOLLOWED:
                    return False
                seen.add(reader)
                pending.append(reader)
    return True


def quick_values(node: Node, inputs: list[Any]) -> list[Any] | None:
    """From NumPy, if that is sure. Raises `RunError` for a node that has to stay."""
    values = in_numpy(node, inputs, may_round=_may_round(node))
    result = values[0] if values else None
    if isinstance(result, np.ndarray) and result.dtype == np.float16 and node.op_type in _GROWING:
        given = (x for x in inputs if x is not None)
        if np.isinf(result).any() and all(np.isfinite(x).all() for x in given):
            # From one node to the next, onnxruntime keeps float16 as float32.
            raise RunError(f"{scopes.label(node)} overflows float16.")
    return values


def _is_quick(node: Node) -> bool:
    """A product of matrices can take far longer than its sizes suggest."""
    if node.op_type not in ("MatMul", "Gemm", "Conv", "ConvTranspose", "Einsum"):
        return True
    types = [static_type(t) for t in (*node.inputs, *node.outputs) if t is not None]
    counts = [math.prod(found[0]) for found in types if found]
    return math.prod(counts[:2] + counts[-1:]) <= _MOST_MULTIPLICATIONS**2


def _bytes(tensors: Sequence[Tensor | None]) -> int:
    return max((found[1] for t in tensors if t and (found := static_type(t))), default=0)


def _own_bytes(value: Any) -> int:
    """A view that repeats its elements, as a mask does, holds few of them."""
    if not isinstance(value, np.ndarray) or not value.size:
        return 0
    span = sum(
        abs(step) * (size - 1) for step, size in zip(value.strides, value.shape, strict=True)
    )
    return int(min(value.nbytes, span + value.itemsize))


class Computation:
    """Fills `values` for the `wanted` tensors, and `failed` with the nodes that gave none."""

    def __init__(self, nodes: list[Node], wanted: Collection[Tensor], values: dict[Tensor, Any]):
        self.wanted, self.values, self.failed = wanted, values, set["Node"]()
        self.readers = Counter(t for node in nodes for t in scopes.present(node.inputs))
        self.most = _MOST_BYTES + 2 * sum(map(weight_bytes, self.readers))
        self.held = 0
        self.are_asked_singly = False
        while nodes:
            nodes = self._round(nodes)

    def _is_known(self, tensor: Tensor | None) -> bool:
        return tensor is None or tensor in self.values or tensor.is_constant

    def _is_too_large(self, node: Node) -> bool:
        known = (getattr(self.values.get(t), "nbytes", 0) for t in scopes.present(node.inputs))
        largest = max(_bytes([*node.inputs, *node.outputs]), *known, 0)
        return largest > self.most or self.held > _MOST_HELD * self.most

    def _round(self, nodes: list[Node]) -> list[Node]:
        """NumPy for all that it can, then one session. Gives the nodes that are still to do."""
        batch: dict[Node, None] = {}
        later, asked = [], 0
        for node in nodes:
            open_ones = [t.producer for t in node.inputs if not self._is_known(t)]
            if not open_ones and self._try_numpy(node):
                continue
            if not self.failed.isdisjoint(open_ones) or (
                not open_ones and self._is_too_large(node)
            ):
                self.failed.add(node)
            elif asked > self.most or (open_ones and not self._may_join(node, open_ones, batch)):
                later.append(node)
            else:
                batch[node] = None
                asked += _bytes(node.outputs)
        return scopes.in_order([*later, *self._ask(list(batch))])

    def _may_join(self, node: Node, makers: list[Node | None], batch: Collection[Node]) -> bool:
        """Whether onnxruntime can run it with the makers of its inputs, which we do not see."""
        if not all(maker in batch for maker in makers):
            return False
        divides = entry_of(node).has(Trait.DIVIDES) and not arrays.is_float(node.inputs[0].dtype)
        return not (divides or self.are_asked_singly or self._is_too_large(node))

    def _try_numpy(self, node: Node) -> bool:
        """Whether that has settled it."""
        if node.op_type not in kernels.EXACT and node.op_type not in kernels.ROUNDED:
            return False
        try:
            inputs = [t and (t.value if t.is_constant else self.values[t]) for t in node.inputs]
            if self._is_too_large(node) and not self._takes_no_room(node, inputs):
                return False
            results = quick_values(node, inputs)
        except (LoadError, RunError):
            self.failed.add(node)
            return True
        if results is not None:
            self._keep(node.outputs, results)
            self._release(node)
        return results is not None

    def _takes_no_room(self, node: Node, inputs: list[Any]) -> bool:
        if node.op_type == "Trilu":
            return kernels.is_uniform(inputs[0]) and 8 * sum(inputs[0].shape) <= self.most
        is_small_part = node.op_type == "Gather" and _bytes(node.outputs) <= self.most
        return is_small_part or node.op_type in _VIEWS

    def _keep(self, tensors: Sequence[Tensor], results: list[Any]) -> None:
        self.values.update(zip(tensors, results, strict=True))
        self.held += sum(map(_own_bytes, results))

    def _release(self, node: Node) -> None:
        for tensor in scopes.present(node.inputs):
            self.readers[tensor] -= 1
            if not self.readers[tensor] and tensor not in self.wanted:
                self.held -= _own_bytes(self.values.pop(tensor, None))

    def _ask(self, batch: list[Node]) -> list[Node]:
        """Gives the nodes to try again. One that onnxruntime refuses takes its session down."""
        if not self.are_asked_singly and batch:
            with suppress(RunError):
                self._run(batch)
                return []
            self.are_asked_singly = True
            return batch
        for node in batch:
            try:
                self._run([node])
            except RunError:
                self.failed.add(node)
        return []

    def _run(self, batch: list[Node]) -> None:
        inside = Counter(t for node in batch for t in node.inputs)
        made = (t for node in batch for t in scopes.present(node.outputs))
        needed = [t for t in made if t in self.wanted or self.readers[t] > inside[t]]
        self._keep(needed, in_onnxruntime(batch, self.values, needed))
        for node in batch:
            self._release(node)


def is_ready(node: Node, among: Collection[Node]) -> bool:
    """Whether it is folded once these nodes' values are known."""
    if not all(t is None or t.producer in among or t.is_constant for t in node.inputs):
        return False
    is_plain = is_sound(node) and not node.function and not reading.may_have_cycle(node.graph)
    return is_plain and is_foldable(node) and _is_quick(node)
