"""The one place that calls pandas."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import scopes, weight_counts
from graphedit.core.ir.state import NodeState
from graphedit.display import words
from graphedit.errors import GraphEditError

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphedit.node import Node
    from graphedit.tensor import Tensor


def frame(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> DataFrame:
    try:
        import pandas
    except ImportError as error:
        raise GraphEditError(
            "to_dataframe() needs pandas. Install it with: pip install pandas"
        ) from error
    return pandas.DataFrame(list(rows), columns=list(columns))


def of_records(columns: Sequence[str], records: Iterable[Mapping[str, object]]) -> DataFrame:
    return frame(columns, ([record[column] for column in columns] for record in records))


def _type(tensor: Tensor | None) -> tuple[object, object]:
    if tensor is None:
        return None, None
    return None if tensor.dtype is None else tensor.dtype.name, tensor.shape


def of_nodes(nodes: Iterable[Node]) -> DataFrame:
    rows = (
        (
            node.name,
            node.op_type,
            node.domain,
            node.inputs.names,
            node.outputs.names,
            *_type(next(filter(None, node.outputs), None)),
            sum(map(weight_counts.weight_bytes, set(scopes.present(node.inputs)))),
        )
        for node in map(scopes.live_node, nodes)
    )
    columns = ["name", "op_type", "domain", "inputs", "outputs", "dtype", "shape", "weight_bytes"]
    return frame(columns, rows)


def of_handles(items: Sequence[Any]) -> DataFrame:
    if items and isinstance(items[0], NodeState):
        return of_nodes(items)
    rows: Iterable[Sequence[object]] = (
        (t.name, *_type(t), words.origin(t), t.consumers.names, weight_counts.weight_bytes(t))
        if t is not None
        else (None, None, None, "omitted", [], 0)
        for t in items
    )
    return frame(["name", "dtype", "shape", "source", "readers", "weight_bytes"], rows)
