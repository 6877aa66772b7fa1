"""Making constants of the inputs that have a default."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.ir import reading
from graphedit.core.mutate import header, primitives
from graphedit.core.mutate.editing import edit

if TYPE_CHECKING:
    from graphedit import Graph

# Before this IR version, every initializer had to be listed as an input.
_FIRST_UNLISTED = 4


def freeze_initializers(graph: Graph) -> Graph:
    """Stop listing initializers as inputs, so that no feed overrides them and passes can fold them.

    IR version 3 requires that listing, so such a model is raised to 4. A body's inputs go by
    position, and stay.
    """
    if not reading.is_main(graph):
        return graph
    with edit(graph, "freeze_initializers"):
        if graph.ir_version < _FIRST_UNLISTED and graph.initializers:
            header.set_ir_version(graph, _FIRST_UNLISTED)
        ports = reading.input_ports(graph)
        fed = tuple(port for port in ports if not reading.is_initializer(port.tensor))
        if len(fed) < len(ports):
            primitives.set_ports(graph, inputs=fed)
    return graph
