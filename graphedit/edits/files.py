"""Getting a model out of a `Graph`."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from onnx import ModelProto

from graphedit.core.check import dump, faults
from graphedit.core.ir import scopes
from graphedit.errors import EditError
from graphedit.storage.write import write

if TYPE_CHECKING:
    from graphedit.graph import Graph


def require_model(graph: Graph, verb: str) -> Graph:
    graph._doc.require_open()
    if graph is not graph._doc.main:
        raise EditError(f"{verb} works on a whole model, not on {scopes.scope_label(graph)}.")
    return graph


def to_model(graph: Graph) -> ModelProto:
    """A fresh `ModelProto`, sorted and with all its weights. Past 2 GiB, use `save`.

    >>> ge.example().to_model().graph.output[0].name
    'y'
    """
    return ModelProto.FromString(faults.readable(require_model(graph, "to_model()")).to_bytes())


def copy(graph: Graph) -> Graph:
    """An independent graph, without the history. Large weights are shared, as they never change.

    >>> g = ge.example()
    >>> len(g.copy().node("Relu_0").remove().nodes) - len(g.nodes)
    -1
    """
    return dump.copy(require_model(graph, "copy()"))


def save(
    graph: Graph,
    path: str | os.PathLike[str],
    *,
    external_data: bool | None = None,
    check: bool = True,
) -> Graph:
    """Write the model. If that fails, the path keeps what it held.

    `external_data=None` keeps the layout that the model came in, and goes external past 2 GiB.
    With `check`, a fault that the loaded model did not have raises `CheckError`.

    >>> g = ge.example().save("block.onnx")
    """
    doc = require_model(graph, "save()")._doc
    if check:
        faults.check_edits(graph)
    write(doc.original if dump.is_pristine(graph) else faults.readable(graph), path, external_data)
    return graph


def check(graph: Graph) -> Graph:
    """Raise a `CheckError` that lists the model's faults, if it has any.

    >>> g = ge.example().check()
    """
    graph._doc.require_open()
    faults.check(graph)
    return graph


def close(graph: Graph) -> None:
    """Let go of the model's files and history. The graph cannot be used afterwards.

    A graph closes itself at the end of a `with` block, or when it is collected.

    >>> with ge.example() as g:
    ...     len(g.inputs)
    1
    """
    graph._doc.close()
