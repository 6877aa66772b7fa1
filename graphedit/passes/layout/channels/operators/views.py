"""Nodes that only reshape, transpose or repeat, and those that read sizes. They take no work."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.core.infer import inference
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.shaping import padded
from graphedit.passes.fusions.views import permutation
from graphedit.rewrite.rules import require
from graphedit.symbolic import Expr, exact_quotient

if TYPE_CHECKING:
    from graphedit import Node
    from graphedit.passes.layout.channels.workspace import Workspace

VIEWS = ("Identity", "Transpose", "Expand", *tracing.RESHAPES)


def cross_view(space: Workspace, node: Node) -> None:
    source = node.inputs[0]
    form, old, new = space.stored(source).form, *map(tracing.sizes_of, (source, node.output))
    if node.op_type == "Transpose":
        order = permutation(node, len(old)) or []
        require(len(order) == len(old))
        form = form.renamed({axis: place for place, axis in enumerate(order)})
    elif node.op_type in ("Expand", "Tile"):
        pairs = zip(padded(old, len(new)), new, strict=True)
        # The copies are the outermost digit, so those that are stored keep their strides.
        require(all(exact_quotient(whole, part) is not None for part, whole in pairs))
        form = form.renamed(range(len(new) - len(old), len(new)))
    else:
        form = form.reshaped(old, new)
    space.put_view(node.output, source, form)


def cross_shape(space: Workspace, node: Node) -> None:
    source, values = node.inputs[0], inference.proved(node.output).values or ()
    sizes = tuple(size for size in values if isinstance(size, int | Expr))
    require(source in space.moved and 0 < len(sizes) == len(values))
    space.put_plain(node.output, space.maker.shape(sizes, space.stored(source).pieces[:1]))
