"""Making a float model of a quantized one."""

from __future__ import annotations

from collections.abc import Hashable
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from graphedit.core.ir import reading, scopes
from graphedit.core.mutate import build, wiring
from graphedit.core.mutate.editing import group, note
from graphedit.core.mutate.site import Site
from graphedit.display.card import count
from graphedit.edits.nodes import editing
from graphedit.errors import RunError, listing
from graphedit.passes.cleanup.constants import storing
from graphedit.passes.cleanup.no_ops import bypass
from graphedit.passes.fusions import tracing
from graphedit.storage import arrays
from graphedit.transforms.quantized import replaying, units
from graphedit.transforms.quantized.grids import Grid
from graphedit.transforms.quantized.weights import value_of

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor

_NEVER_NEGATIVE = frozenset(
    {"Abs", "Exp", "HardSigmoid", "Relu", "Sigmoid", "Softmax", "Softplus", "Sqrt"}
)
_KEEPING_SIGNS = frozenset(
    {"Add", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "MaxPool", "Mul", "ReduceMean"}
    | {"Cast", "Div", "Reciprocal", "ReduceSum", "Where"}
)
_MOST_TRACED = 64
_RELU6 = 6.0


def _is_never_negative(node: Node) -> bool:
    """Whatever it reads."""
    if scopes.is_op(node, "Clip"):
        least = node.argument("min")
        return isinstance(least, int | float | np.ndarray) and bool(least >= 0)
    if scopes.is_op(node, "Pow"):
        exponent = tracing.number(node.inputs[1])
        return exponent is not None and exponent % 2 == 0
    is_square = scopes.is_op(node, "Mul") and node.inputs[0] is node.inputs[1]
    return is_square or scopes.is_op(node, *_NEVER_NEGATIVE)


def _may_have_lost_an_activation(tensor: Tensor) -> bool:
    """Whether it could be negative. An input cannot have had one, however it is moved."""
    pending, seen, is_computed, is_fed = [tensor], {tensor}, False, False
    while pending:
        node = (tensor := pending.pop()).producer
        if tensor.is_constant:
            if (tensor.value < 0).any():
                return True
        elif node is None:
            is_fed = True
        elif not _is_never_negative(node):
            if not (sources := units.moved_inputs(node)):
                if not scopes.is_op(node, *_KEEPING_SIGNS) or len(seen) > _MOST_TRACED:
                    return True
                is_computed = True
                sources = [t for t in scopes.present(node.inputs) if t.dtype != np.bool_]
            pending += (new := [source for source in sources if source not in seen])
            seen.update(new)
    return is_fed and is_computed


def _ceiling(grid: Grid) -> float | None:
    """The highest value on a grid whose lowest is 0."""
    dtype, zero_point = grid.integer_type, grid.zero_point
    is_fixed = grid.scale.is_constant and (zero_point is None or zero_point.is_constant)
    if dtype is None or arrays.is_float(dtype) or not is_fixed:
        return None
    limits = arrays.number_range(dtype)
    if np.any((0 if zero_point is None else zero_point.value.astype(np.int64)) != limits.min):
        return None
    return float(grid.scale.value.max()) * (int(limits.max) - int(limits.min))


class _Stripper:
    def __init__(self) -> None:
        # By grid, the floats that stand for each integer tensor.
        self.floats: dict[Hashable, dict[Tensor, Tensor]] = {}
        self.activations: dict[tuple[Tensor, bool], Tensor] = {}

    def strip(self, dequantizer: Node) -> None:
        makers = [tensor.producer for tensor in scopes.present(dequantizer.inputs)]
        with suppress(RunError), editing(dequantizer, "strip_quantization"):
            if units.is_weight(result := dequantizer.output):
                storing.store(dequantizer, [value_of(result)])
            elif (source := self._unrounded(dequantizer)) is None:
                return
            elif result.dtype is not None and source.dtype not in (None, result.dtype):
                dequantizer.replace("Cast", source, attrs={"to": result.dtype})
            else:
                bypass(dequantizer, source)
            wiring.drop_if_dead(makers, upstream=True)

    def _unrounded(self, dequantizer: Node) -> Tensor | None:
        grid, integers = Grid.of(dequantizer), dequantizer.inputs[0]
        nodes, sources = replaying.traced(integers, lambda _: True)
        weights = list(filter(units.is_weight, sources))
        has_fixed_grid = all(map(units.is_weight, scopes.present(dequantizer.inputs[1:])))
        if (nodes and grid.axis is not None) or (weights and not has_fixed_grid):
            return None
        if not all(source in weights or _is_made_on(source, grid) for source in sources):
            return None
        floats = self.floats.setdefault(grid.key, {})
        for source in sources:
            if source not in floats:
                floats[source] = self._floats_of(
                    source,
                    grid,
                    next((node for node in nodes if source in node.inputs), dequantizer),
                )
        replaying.replay(nodes, floats)
        return floats[integers]

    def _floats_of(self, source: Tensor, grid: Grid, reader: Node) -> Tensor:
        if units.is_weight(source) or (quantizer := source.producer) is None:
            with Site(reader):
                node = grid.convert(source.graph, units.DEQUANTIZE, source).producer
            assert node is not None
            value = value_of(node.output)
            wiring.drop_node(node)
            return build.new_constant(source.graph, value, f"{source.name}_float")
        data: Tensor = quantizer.inputs[0]
        ceiling = _ceiling(Grid.of(quantizer)) if units.is_quantizer(quantizer) else None
        if ceiling is None or not _may_have_lost_an_activation(data):
            return data
        key = data, bool(np.isclose(ceiling, _RELU6, rtol=1e-3))
        if key not in self.activations:
            op_type, bounds = ("Clip", {"min": 0.0, "max": _RELU6}) if key[1] else ("Relu", {})
            with Site(data.producer or quantizer):
                self.activations[key] = build.emit(data.graph, op_type, op_type, data, **bounds)
        return self.activations[key]


def _is_made_on(integers: Tensor, grid: Grid) -> bool:
    node = integers.producer
    if node is not None and scopes.is_op(node, "DynamicQuantizeLinear"):
        return (integers, grid.scale, grid.zero_point) == tuple(node.outputs)
    return node is not None and units.is_quantizer(node) and Grid.of(node).key == grid.key


def _works_on_integers(node: Node) -> bool:
    name = node.op_type
    return name.startswith(("QLinear", "QGemm", "DynamicQuantize")) or "Integer" in name


def _why_it_stays(node: Node) -> str:
    if node.op_type == units.QUANTIZE:
        return "an output, or an operator on integers, needs what they make"
    return "no QuantizeLinear with the same scale makes their integers, and no constant holds them"


def strip_quantization(graph: Graph) -> Graph:
    """Remove QuantizeLinear and DequantizeLinear, leaving float weights. Nothing is rounded then.

    A quantizer drops a Relu or a Clip to `[0, 6]` where the range does its work, so those come
    back. Integer inputs and outputs keep their types, and so their nodes. `history` tells of both.

    >>> g = ge.new()
    >>> x, scale = g.add_input("x", np.float32, [2]), np.float32(0.5)
    >>> g = g.add_output(x * g.op.DequantizeLinear(np.int8([1, -3]), scale))
    >>> (product,) = g.apply(ge.passes.strip_quantization).nodes
    >>> product.inputs[1].value
    array([ 0.5, -1.5], dtype=float32)
    """
    with group(graph, "strip_quantization"):
        stripper = _Stripper()
        for node in graph.find(units.DEQUANTIZE, where=units.is_dequantizer):
            if not reading.is_removed(node) and not reading.may_have_cycle(node.graph):
                stripper.strip(node)
        if stripper.activations:
            added = count(len(stripper.activations), "Relu or Clip node")
            note(graph, f"{added} took over from a QuantizeLinear whose range starts at 0.")
        if left := graph.find(where=_works_on_integers):
            kinds = listing(sorted({node.op_type for node in left}))
            note(graph, f"Operators that compute on integers stay: {kinds}.")
        for op_type in units.QUANTIZE, units.DEQUANTIZE:
            if left := graph.find(op_type):
                names = listing(node.name or node.outputs[0].name for node in left)
                note(graph, f"These {op_type} nodes stay, since {_why_it_stays(left[0])}: {names}.")
    return graph
