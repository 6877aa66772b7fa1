"""`channels_first` and `conv1d_to_conv2d`."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from graphedit.core.ir import scopes
from graphedit.core.ir.load import collector_paused
from graphedit.core.mutate.editing import group
from graphedit.errors import EditError
from graphedit.passes.fusions.tracing import RESHAPES
from graphedit.passes.layout.channels.operators.linear import PRODUCTS, is_layer
from graphedit.passes.layout.channels.preparing import prepare
from graphedit.passes.layout.channels.propagation import propagate
from graphedit.passes.layout.channels.windows import WINDOWS, is_2d, lift_to_2d, spatial_rank
from graphedit.passes.layout.convolution import matmul_to_conv
from graphedit.passes.layout.transposes import cancel_transposes
from graphedit.transforms.quantized.integer_products import INTEGER_PRODUCTS
from graphedit.transforms.quantized.replaying import keeping_units

if TYPE_CHECKING:
    from graphedit import Graph

LAYOUT_NODES = ("Transpose", *RESHAPES)

Attempt = Callable[["Graph"], object]


class _NoGainError(EditError):
    """Takes a round back."""


def _faults(graph: Graph) -> tuple[int, int]:
    """The nodes that are yet to become 2-D Convs, and the layout nodes."""
    nodes = graph.find([*PRODUCTS, *WINDOWS])
    waiting = sum(is_layer(node) or spatial_rank(node) == 1 for node in nodes)
    waiting += len(graph.find(INTEGER_PRODUCTS))
    return waiting, len(graph.find(LAYOUT_NODES))


def _if_better(graph: Graph, step: Attempt) -> bool:
    before = _faults(graph)
    with suppress(_NoGainError), group(graph, "channels_first"):
        step(graph)
        if _faults(graph) >= before:
            raise _NoGainError
        return True
    return False


def _round(graph: Graph, einsum: bool) -> None:
    prepare(graph)
    with keeping_units(graph):
        lift_to_2d(graph)
        for scope in scopes.all_scopes(graph):
            propagate(scope, is_2d, all_layers=True, einsum=einsum)
    matmul_to_conv(graph)
    cancel_transposes(graph)


def channels_first(graph: Graph, *, einsum: bool = True) -> Graph:
    """Keep activations as `[B,C,H,W]`, and tokens as `[B,C,1,S]`, from the first layer to the last.

    Products with constant weights become 1x1 Convs with their bias, 1-D convolutions and pools
    become 2-D, and normalizations work on the channels. Attention runs for each head, by Einsum;
    with `einsum=False` or below opset 13, by MatMul. Inputs, outputs and free sizes stay.

    >>> g = ge.example().apply(ge.passes.channels_first)
    >>> g.find("Conv")[0].inputs[0].shape
    ('batch', 16, 1, 'length')
    """
    with group(graph, "channels_first"), collector_paused():
        steps: list[Attempt] = [cancel_transposes]
        if graph.find([*PRODUCTS, *INTEGER_PRODUCTS, *WINDOWS]):
            steps.insert(0, partial(_round, einsum=einsum))
        # This ends, as each step that stands leaves fewer faults.
        while any(_if_better(graph, step) for step in steps):
            pass
    return graph


def conv1d_to_conv2d(graph: Graph) -> Graph:
    """Make each 1-D convolution and pool 2-D, and keep `[B,C,1,L]` from one to the next."""
    with group(graph, "conv1d_to_conv2d"), collector_paused():
        with keeping_units(graph):
            lifted = set(lift_to_2d(graph))
            for scope in dict.fromkeys(node.graph for node in scopes.in_order(lifted)):
                propagate(scope, lifted.__contains__, all_layers=False)
        if lifted:
            cancel_transposes(graph)
    return graph
