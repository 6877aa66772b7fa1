"""Finding nodes, by what they are or by where they lie."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from graphedit.core.ir import order, paths, scopes
from graphedit.core.mutate import build
from graphedit.edits.selection import Selection
from graphedit.errors import EditError, warn
from graphedit.ops import spelling

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor, TensorLike


def find(
    graph: Graph,
    op_type: str | Iterable[str] | None = None,
    *,
    name: str | None = None,
    where: Callable[[Node], object] | None = None,
) -> Selection:
    """The nodes, bodies included, of these operators, with a name like this glob, and so on.

    An operator that looks misspelt, such as `"Matmul"`, finds nothing and gives a warning.

    >>> ge.example().find(["Relu", "Softmax"], name="*_0").names
    ['Softmax_0', 'Relu_0']
    """
    found = order.walk(graph)
    if op_type is not None:
        wanted = {op_type} if isinstance(op_type, str) else set(op_type)
        found = [node for node in found if node._op_type in wanted]
        for absent in wanted.difference(node._op_type for node in found):
            if isinstance(absent, str) and not spelling.is_standard(absent):
                _warn_if_misspelt(graph, absent)
    if name is not None:
        fits = re.compile(fnmatch.translate(name)).match
        found = [node for node in found if node._name == name or fits(node._name)]
    return Selection(found if where is None else filter(where, found), graph)


def _warn_if_misspelt(graph: Graph, op_type: str) -> None:
    own = {node._op_type for scope in scopes.every_scope(graph) for node in scopes.ring(scope)}
    own.update(name for _, name, _ in scopes.functions(graph))
    if meant := spelling.meant_by(op_type, own):
        warn(f"No operator is named {op_type!r}. Did you mean {meant!r}?", UserWarning)


def between(
    graph: Graph, start: TensorLike | Iterable[TensorLike], end: TensorLike | Iterable[TensorLike]
) -> Selection:
    """The nodes on paths from `start` to `end`. Each is a tensor, a node, a name, or several.

    A node that is given is included. From a tensor, paths begin at the nodes that read it. A name
    means the tensor, if a node has it too.

    >>> ge.example().between("MatMul_4_output", "MatMul_5").names
    ['Mul_0', 'Softmax_0', 'MatMul_5']
    """
    return Selection(paths.between(_places(graph, start), _places(graph, end)), graph)


def _places(graph: Graph, given: object) -> list[Node | Tensor]:
    if isinstance(given, str):
        return [graph.tensor(given) if given in graph._names.tensors.first else graph[given]]
    if isinstance(given, graph._node_type):
        if given.graph._doc is not graph._doc:
            raise EditError(
                f"{scopes.label(given)} belongs to another graph. Look it up in this one."
            )
        return [given]
    if isinstance(given, Iterable) and not isinstance(given, bytes):
        return [place for item in given if item is not None for place in _places(graph, item)]
    return [build.as_tensor(graph, getattr(given, "tensor", given))]  # A cut point has one.
