"""What several passes share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from graphedit.edits.nodes import editing
from graphedit.edits.replace import Replacement
from graphedit.rewrite.rules import require

if TYPE_CHECKING:
    from graphedit import Graph, Match, Node, Tensor


def require_opset(graph: Graph, op_type: str, version: int) -> None:
    require(
        graph.opset >= version,
        f"{op_type} needs opset {version}, and this graph has {graph.opset}. "
        f"Call convert_opset({version}) first.",
    )


def require_fusable(x: Tensor, match: Match) -> None:
    """One operator on `x` must give the type and the rank that the matched nodes give."""
    constants = [t for node in match.nodes for t in node.inputs if t and t.is_constant]
    dtype = next((t.dtype for t in (x, *constants) if t.dtype is not None), None)
    # Runtimes lack these operators in float64, or compute them in float32.
    require(dtype is None or dtype in (np.float32, np.float16), "needs float32 or float16")
    keeps_rank = x.proved_shape != () or match.outputs[0].proved_shape == ()
    require(keeps_rank, "a constant of shape [1] adds an axis")


def only_reader(tensor: Tensor) -> Node | None:
    """The one node that uses the tensor, if nothing else does and it is in the same scope."""
    readers = tensor.consumers
    is_private = len(readers) == 1 and not tensor.is_output and readers[0].graph is tensor.graph
    return readers[0] if is_private else None


def constant_or_zero(node: Node, index: int) -> Any:
    """An optional input's value, or None if it is computed."""
    tensor = node.inputs[index] if index < len(node.inputs) else None
    if tensor is None:
        return np.zeros(())
    return tensor.value.astype(np.float64) if tensor.is_constant else None


@contextmanager
def replacing(node: Node) -> Iterator[Replacement]:
    """One edit, in which to build what stands for the node and then `finish`."""
    with editing(node, "replace"), Replacement(node) as replacement:
        yield replacement


def absorb(node: Node, tensor: Tensor) -> None:
    """Remove a node whose work the maker of `tensor` now does. That takes its output's name."""
    with replacing(node) as replacement:
        replacement.finish([tensor], rename=True)
