"""Inputs that are also outputs, which an old onnxruntime mishandles.

Up to 1.23, its Python binding returns the fed array's own memory for such an output, and holds no
reference to it. Once the feed is freed, the result is garbage, or reading it kills the process.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

from graphedit.core.check import dump
from graphedit.errors import GraphEditError, listing, warn
from graphedit.ops.runtime_schemas import import_onnxruntime

if TYPE_CHECKING:
    from graphedit.graph import Graph

_FIRST_SAFE = (1, 24)
_COPY = "passthrough/"


def _runtime_is_unsafe() -> bool:
    try:
        version = import_onnxruntime().__version__
    except (ImportError, GraphEditError):
        return False
    return tuple(map(int, re.findall(r"\d+", version)[:2])) < _FIRST_SAFE


def warn_if_unsafe(part: Graph) -> None:
    """For a model whose inputs and outputs the user has named, so that they cannot be renamed."""
    both = [tensor.name for tensor in part.outputs if tensor.is_input]
    if both and _runtime_is_unsafe():
        warn(
            f"{listing(both)} is both an input and an output. run() handles that, but in a session "
            "of your own this onnxruntime gives a result that dies with the fed array. Copy that "
            "result, or upgrade onnxruntime to 1.24.",
            UserWarning,
        )


def safe_stages(stages: Sequence[Graph], borders: Sequence[Sequence[str]]) -> Sequence[Graph]:
    """Under such a runtime, the stages with an Identity for each tensor that they only pass on.

    `borders` has the names before each stage and after the last. The first and the last stay.
    """
    passes_on = any(set(before) & set(after) for before, after in pairwise(borders))
    if not passes_on or not _runtime_is_unsafe():
        return stages
    names = _border_names(stages, borders)
    for stage, (before, after) in zip(stages, pairwise(names), strict=True):
        _rename_ports(stage, before, after)
    return list(map(dump.copy, stages))


def _border_names(
    stages: Sequence[Graph], borders: Sequence[Sequence[str]]
) -> list[dict[str, str]]:
    """At each border, the name that each tensor goes by. It differs across a stage."""
    names = [{name: name for name in border} for border in borders]
    last, chosen = len(borders) - 1, set()
    # These are both in the whole model too.
    kept = names[0].keys() & names[last].keys()
    for index in range(1, last):
        for name in (name for name in borders[index] if name not in kept):
            if name in names[index - 1] or (index + 1 == last and name in names[last]):
                new = f"{name}_{index}"
                while new in chosen or any(new in stage for stage in stages):
                    new += "_"
                names[index][name] = new
                chosen.add(new)
    return names


def _rename_ports(stage: Graph, before: dict[str, str], after: dict[str, str]) -> None:
    tensors = {name: stage.tensor(name) for name in (*before, *after)}
    for name, new in before.items():
        tensors[name].rename(new)
    for name, new in after.items():
        if before.get(name, new) != new:
            tensors[name] = stage.op.Identity(tensors[name], name=_COPY + new)
        tensors[name].rename(new)
    stage.set_outputs([tensors[name] for name in after])


def without_copies(whole: Graph) -> Graph:
    """The merged stages, less what `safe_stages` added."""
    copies = whole.find("Identity", name=f"{_COPY}*")
    if not copies:
        return whole
    copies.remove()
    return dump.copy(whole)
