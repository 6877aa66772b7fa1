"""One walk over a scope, in which each node takes on the form that its operands come in.

Layout nodes only rename the digits of a form (`forms`). New ones are made where a tensor is needed
in another form than it comes in, and then once for all its readers (`workspace`).
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from graphedit.core.ir import reading, scopes
from graphedit.core.mutate.editing import edit, note
from graphedit.core.mutate.site import Site
from graphedit.ops.axes import Axes
from graphedit.passes.common import replacing
from graphedit.passes.fusions import layer_norm, rms_norm, tracing
from graphedit.passes.layout.channels.frames import standard
from graphedit.passes.layout.channels.operators import general, images, linear, picking, views
from graphedit.passes.layout.channels.operators.products import cross_product
from graphedit.passes.layout.channels.survey import Leave, Survey
from graphedit.passes.layout.channels.workspace import Workspace, producer
from graphedit.passes.layout.crossing import movable_axes
from graphedit.rewrite.rules import DeclinedError, require
from graphedit.transforms.quantized import units

if TYPE_CHECKING:
    from graphedit import Graph, Node

# Before this, operators broadcast by rules of their own.
_FIRST_OPSET = 7
# Before this, a Softmax works on its last axes only.
FIRST_FOR_EINSUM = 13
# They work on the last axes only, so they are spelled out to work on the channels.
_NORMS = {"LayerNormalization": layer_norm.spelled_out, "RMSNormalization": rms_norm.spelled_out}

Way = Callable[[], None]


def _succeeds(way: Way) -> bool:
    try:
        way()
    except DeclinedError:
        return False
    return True


class _Walk:
    def __init__(self, scope: Graph, survey: Survey, *, all_layers: bool, einsum: bool) -> None:
        self.space, self.survey, self.all_layers = Workspace(scope), survey, all_layers
        self.einsum = einsum and scope.opset >= FIRST_FOR_EINSUM

    def visit(self, node: Node, leave: Leave) -> None:
        with Site(node):
            if not any(map(_succeeds, self._ways(node, leave))):
                self.space.keep(node)
        if node in self.survey.anchors:
            self.space.convolved.add(node.outputs[0])

    def _ways(self, node: Node, leave: Leave) -> list[Way]:
        """To try in turn. If all decline, the node is kept."""
        space, survey = self.space, self.survey
        if node in survey.linears:
            return [partial(linear.cross_linear, space, node, survey.linears[node], leave)]
        if node in survey.products:
            return [partial(self._multiply, node)]
        if tracing.is_op(node, "Shape"):
            return [partial(views.cross_shape, space, node)]
        if node not in survey.passable or node in survey.left_out:
            return []
        if node in survey.leading_in:
            self._lead_in(node)
        if node.op_type in views.VIEWS or (node.op_type == "Tile" and leave.may_part):
            return [partial(views.cross_view, space, node)]
        axes = movable_axes(node)
        data = [node.inputs[index] for index in (axes.moving_inputs if axes else [0])]
        convolved = [tensor for tensor in data if tensor in space.convolved]
        if not convolved:
            return self._ways_past_views(node, axes, leave)
        if not leave.may_spend and node not in survey.reached:
            return []
        keeps_four = all(len(t.proved_shape or ()) == 4 for t in scopes.present(node.outputs))
        if all(map(space.is_plain, convolved)) and (keeps_four or not leave.may_spend):
            return [partial(self._keep_convolved, node)]
        if axes is None:
            is_resize = node.op_type in images.RESIZES
            return [
                partial(
                    images.cross_resize if is_resize else images.cross_channel_norm, space, node
                )
            ]
        return self._ways_along(node, axes, leave)

    def _ways_along(self, node: Node, axes: Axes, leave: Leave) -> list[Way]:
        space, op_type = self.space, "" if node.domain else node.op_type
        ways: list[Way] = []
        if op_type == "Add":
            ways.append(partial(linear.fold_bias, space, node, axes))
        elif op_type in ("Slice", "Split", "Gather"):
            ways.append(partial(picking.pick_pieces, space, node, axes, leave))
        elif op_type == "Concat":
            if _extends_a_cache(space, node):
                return []
            ways.append(partial(picking.join_pieces, space, node, axes, leave))
        cross = picking.cross_gather if op_type == "Gather" else general.cross
        ways.append(partial(cross, space, node, axes, leave))
        if op_type in _NORMS and self.all_layers and units.is_unit(node):
            note(node.graph, f"channels_first spelled out no quantized unit of {op_type}.")
        elif op_type in _NORMS and self.all_layers:
            ways.append(partial(self._spell_out, node, leave))
        return ways

    def _ways_past_views(self, node: Node, axes: Axes | None, leave: Leave) -> list[Way]:
        """A scale or a Cast between a cache's layout nodes and the product would keep those."""
        if axes is None or axes.worked_on or axes.fixed_inputs or not leave.may_part:
            return []
        given = (node.inputs[index] for index in axes.moving_inputs)
        data = [t for t in given if not t.is_constant or set(t.proved_shape) - {1}]
        if len(data) != 1 or self.space.is_plain(data[0]):
            return []
        return [partial(general.cross_alone, self.space, node, data[0])]

    def _lead_in(self, node: Node) -> None:
        for tensor in scopes.present(node.inputs):
            axis = self.survey.channels.get(tensor)
            if axis is not None and tensor not in self.space.convolved:
                with suppress(DeclinedError):
                    sizes = dict(enumerate(tracing.sizes_of(tensor)))
                    self.space.convolve(tensor, standard(sizes, [axis]).form)

    def _multiply(self, node: Node) -> None:
        space, product = self.space, self.survey.products[node]
        convolved = [own.tensor for own in product[:2] if own.tensor in space.convolved]
        require(convolved)
        if all(map(space.is_plain, convolved)):
            self._keep_convolved(node)
        else:
            cross_product(space, node, product, einsum=self.einsum)

    def _keep_convolved(self, node: Node) -> None:
        self.space.keep(node)
        made = scopes.present(node.outputs)
        self.space.convolved.update(t for t in made if len(t.proved_shape or ()) == 4)

    def _spell_out(self, norm: Node, leave: Leave) -> None:
        records = reading.document(norm.graph).journal.records
        mark, scope = len(records), norm.graph
        with replacing(norm) as replacement:
            replacement.finish(_NORMS[norm.op_type](norm))
        for node in scopes.in_order(reading.edited_since(scope, mark)):
            self.survey.adopt(node)
            self.visit(node, leave)


def _extends_a_cache(space: Workspace, concat: Node) -> bool:
    """It comes in and goes out as the model has it, so only what is new is laid out for it."""
    is_given = (t not in space.convolved and not t.is_constant for t in concat.inputs)
    return concat.output.is_output and any(is_given)


def propagate(
    scope: Graph, is_anchor: Callable[[Node], bool], *, all_layers: bool, einsum: bool = True
) -> None:
    """From the anchors, and with `all_layers` from each product with weights. Not into bodies."""
    if (scope.opset or 0) < _FIRST_OPSET or reading.may_have_cycle(scope):
        return
    nodes = [node for node in scopes.ring(scope) if node.op_type != "Constant"]
    if not any(is_anchor(node) or (all_layers and linear.linear_of(node)) for node in nodes):
        return
    with edit(scope, "move to another layout"):
        survey = Survey(nodes, is_anchor, all_layers=all_layers)
        walk = _Walk(scope, survey, all_layers=all_layers, einsum=einsum)
        for node in nodes:
            outputs = scopes.present(node.outputs)
            walk.visit(node, survey.leave(node))
            for tensor in outputs:
                if not reading.is_removed(tensor) and tensor.is_output:
                    with Site(producer(tensor)):
                        walk.space.restore(tensor)
        walk.space.finish()
