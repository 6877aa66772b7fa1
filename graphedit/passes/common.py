"""What several passes share."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from graphedit.errors import EditError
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
    require(x.shape != () or match.outputs[0].shape == (), "a constant of shape [1] adds an axis")


def only_reader(tensor: Tensor) -> Node | None:
    """The one node that uses the tensor, if nothing else does and it is in the same scope."""
    readers = tensor.consumers
    is_private = len(readers) == 1 and not tensor.is_output and readers[0].graph is tensor.graph
    return readers[0] if is_private else None


def keep_name(handle: Node | Tensor, name: str) -> None:
    """Give a result the name of what it replaced, unless a body has that name too."""
    with suppress(EditError):
        handle.rename(name)
