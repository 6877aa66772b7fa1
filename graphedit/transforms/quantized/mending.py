"""Making a unit again of an operator that an edit has put layout nodes around.

Those stay between a DequantizeLinear and a QuantizeLinear of their own, as a quantizer writes them.
On the integers they would take fewer nodes, but on x64 onnxruntime fuses a signed unit only if each
of its QuantizeLinear nodes leads straight to a DequantizeLinear.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphedit.core.ir import reading, scopes
from graphedit.core.mutate import build, primitives, wiring
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.site import Site
from graphedit.transforms.quantized import units
from graphedit.transforms.quantized.grids import Grid
from graphedit.transforms.quantized.units import DEQUANTIZE, QUANTIZE
from graphedit.transforms.quantized.weights import QuantizedWeights

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor


def fresh_since(scope: Graph, mark: int) -> list[Node]:
    added = primitives.nodes_added_since(reading.document(scope), mark)
    return scopes.in_order({node for node in added if not reading.is_removed(node)})


def _computes(node: Node) -> bool:
    is_edge = node.op_type in (QUANTIZE, DEQUANTIZE, "Constant") or units.moved_inputs(node)
    return not is_edge and any(map(units.is_float, scopes.present(node.outputs)))


def is_whole(nodes: Collection[Node]) -> bool:
    """Whether each of them that computes floats does so in a unit."""
    operators = list(filter(_computes, nodes))
    # Weights that are still moved as floats have scales that no axis could follow.
    moved = _moved_operands([n for n in operators if n.op_type in units.PRODUCTS], nodes)
    return not moved and all(map(units.operator_of, operators))


def _moved_operands(operators: Collection[Node], fresh: Collection[Node]) -> list[Tensor]:
    read = dict.fromkeys(tensor for node in operators for tensor in scopes.present(node.inputs))
    return [t for t in read if t.producer in fresh and units.moved_inputs(t.producer)]


def _reconnect(operators: Collection[Node], old: Tensor, new: Tensor) -> None:
    wiring.move_uses(old, new, [node for node in operators if old in node.inputs])


def lay_out_weights(fresh: Collection[Node]) -> None:
    """Inside an edit: have the integers take on what the fresh nodes do to quantized weights."""
    operators = [node for node in fresh if not units.moved_inputs(node)]
    for tensor in _moved_operands(operators, set(fresh)):
        if (maker := tensor.producer) and (weights := QuantizedWeights.of(tensor)) is not None:
            with Site(maker):
                relaid = weights.build(maker.graph, "moved")
            if relaid is not None:
                _reconnect(operators, tensor, relaid)
                wiring.drop_if_dead([maker], upstream=True)


def _grid_before(tensor: Tensor, moves: Collection[Node]) -> Grid | None:
    """That of the DequantizeLinear from which the moves lead to the tensor."""
    if (node := tensor.producer) is None:
        return None
    if node not in moves:
        return Grid.of(node) if units.is_dequantizer(node) else None
    grids = [_grid_before(source, moves) for source in units.moved_inputs(node)]
    first = grids[0]
    if first is None or any(other is None or other.key != first.key for other in grids[1:]):
        return None
    return first.across(node)


def _lacks_only_a_quantizer(tensor: Tensor) -> bool:
    """Whether an operator on quantized data makes it, maybe through an activation."""
    node = tensor.producer
    if node is None or not _computes(node):
        return False
    if scopes.is_op(node, "Relu", "Clip") and _lacks_only_a_quantizer(node.inputs[0]):
        return True
    return units.reads_quantized(node)


def _on_grid(grid: Grid, scope: Graph, tensor: Tensor) -> Tensor:
    return grid.convert(scope, DEQUANTIZE, grid.convert(scope, QUANTIZE, tensor))


class _Mender:
    def __init__(self, fresh: Collection[Node]) -> None:
        self.moves = {node for node in fresh if units.moved_inputs(node)}

    def _may_round_before(self, node: Node) -> bool:
        """A Split's other results would be rounded too, on a grid that is not theirs."""
        return node in self.moves and sum(map(scopes.is_used, scopes.present(node.outputs))) == 1

    def would_need_integers(self, operator: Node) -> bool:
        """As `units.needs_integers`, if the moves were not there."""
        read = scopes.present(operator.inputs)
        if operator.op_type in units.PRODUCTS:
            return all(_grid_before(tensor, self.moves) for tensor in read[:2])
        data = (t for t in read if units.is_float(t) and not units.is_weight(t))
        result = reading.result_of(operator)
        while result and len(later := units.value_readers(result)) == 1 and later[0] in self.moves:
            result = reading.result_of(later[0])
        is_quantized = result is not None and bool(units.quantizers_of(result))
        return is_quantized and all(_grid_before(tensor, self.moves) for tensor in data)

    def mend_inputs(self, operator: Node) -> None:
        for tensor in _moved_operands([operator], self.moves):
            grid = None if units.is_weight(tensor) else _grid_before(tensor, self.moves)
            if grid is not None and grid.is_repeatable:
                with Site(operator):
                    _reconnect([operator], tensor, _on_grid(grid, operator.graph, tensor))

    def _entries(self, move: Node, grid: Grid | None) -> Iterator[tuple[Node, Tensor, Grid | None]]:
        """Where computed tensors enter the moves that end in this one."""
        grid = grid and grid.across(move, backwards=True)
        for tensor in dict.fromkeys(units.moved_inputs(move)):
            maker = tensor.producer
            is_private = units.value_readers(tensor) == [move]
            if maker is not None and self._may_round_before(maker) and is_private:
                yield from self._entries(maker, grid)
            else:
                yield move, tensor, grid

    def mend_output(self, result: Tensor) -> None:
        last, quantizers = result.producer, units.quantizers_of(result)
        if last is None or not self._may_round_before(last) or not quantizers:
            return
        grid, activation = Grid.of(quantizers[0]), units.activation_after(result)
        entries = list(self._entries(last, grid))
        if (
            not grid.is_repeatable
            or any(Grid.of(other).key != grid.key for other in quantizers[1:])
            or any(node.graph is not result.graph for node in quantizers)
            or any(own is None for _, _, own in entries)
            or (activation and any(node.op_type == "Pad" for node in self.moves))
            or not any(_lacks_only_a_quantizer(tensor) for _, tensor, _ in entries)
        ):
            return
        for move, tensor, own in entries:
            assert own is not None
            with Site(move):
                inner = tensor
                if activation is not None:
                    inputs = [tensor, *activation.inputs[1:]]
                    inner = build.make(
                        move.graph, activation.op_type, inputs, activation.attrs
                    ).output
                _reconnect([move], tensor, _on_grid(own, move.graph, inner))
        # It is rounded now, and a name stands for a value.
        wiring.give_fresh_name(result, f"{result.name}_rounded")
        if activation is not None:
            wiring.move_uses(activation.output, result)
            wiring.drop_node(activation)
        for quantizer in quantizers:
            _drop_if_idle(quantizer, grid)


def _drop_if_idle(quantizer: Node, grid: Grid) -> None:
    """What it reads is on its grid already, so only a unit after it has a use for the pair."""
    source = quantizer.inputs[0]
    for node in quantizer.output.consumers:
        if not units.is_dequantizer(node) or node.graph is not quantizer.graph:
            continue
        is_inverse = Grid.of(node).key == grid.key and node.output.dtype == source.dtype
        is_plain = not node.output.is_output and not reading.is_annotated(node.output)
        if is_inverse and is_plain and not any(map(units.needs_integers, node.output.consumers)):
            wiring.move_uses(node.output, source)
            wiring.drop_node(node)
    wiring.drop_if_dead([quantizer])


def drop_repeats(scope: Graph, mark: int) -> None:
    """Remove the pairs that were there for layout nodes which have gone since `mark`."""
    for node in scopes.in_order(filter(units.is_quantizer, reading.edited_since(scope, mark))):
        earlier = None if reading.is_removed(node) else units.dequantizer_of(node.inputs[0])
        if earlier is None or node.output.is_output or reading.is_annotated(node.output):
            continue
        if (grid := Grid.of(earlier)).is_repeatable and grid.key == Grid.of(node).key:
            with edit(scope, "remove"):
                wiring.move_uses(node.output, earlier.inputs[0])
                wiring.drop_if_dead([node, earlier])


def mend(scope: Graph, mark: int, results: Collection[Tensor], kept: Node | None = None) -> None:
    """Move the layout nodes that were made since `mark` out of their operators' units.

    The operators are the other fresh nodes, and `kept`. `results` are what the fresh nodes give.
    """
    with edit(scope, "keep a unit whole"):
        lay_out_weights([*fresh_since(scope, mark), *filter(None, [kept])])
        fresh = fresh_since(scope, mark)
        mender = _Mender(fresh)
        for operator in filter(_computes, [*fresh, *filter(None, [kept])]):
            mender.mend_inputs(operator)
        for result in results:
            if not reading.is_removed(result):
                mender.mend_output(result)


def mend_all(scope: Graph, mark: int) -> None:
    """As `mend`, for each operator that only fresh layout nodes keep from being a unit."""
    with edit(scope, "keep units whole"):
        mender = _Mender(fresh_since(scope, mark))
        results = [
            t for move in scopes.in_order(mender.moves) for t in scopes.present(move.outputs)
        ]
        for node in scopes.in_order({reader for t in results for reader in reading.uses(t)}):
            if _computes(node) and mender.would_need_integers(node):
                mender.mend_inputs(node)
        for result in results:
            if not reading.is_removed(result):
                mender.mend_output(result)


@contextmanager
def keeping_unit(node: Node) -> Iterator[list[Tensor]]:
    """Around an edit that puts layout nodes beside the node, or beside its replacement.

    Gives the node's outputs, as a list in which to put others if those are no longer the results.
    """
    scope, results = node.graph, scopes.present(node.outputs)
    is_quantized, dequantizes = units.needs_integers(node), reading.follows(node, (DEQUANTIZE,))
    mark = len(reading.document(scope).journal.records)
    yield results
    kept = None if reading.is_removed(node) else node
    if is_quantized:
        mend(scope, mark, results, kept)
    elif dequantizes:
        with edit(scope, "lay weights out"):
            lay_out_weights([*fresh_since(scope, mark), *filter(None, [kept])])
