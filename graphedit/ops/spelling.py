"""Telling a misspelt operator from one that a model merely lacks."""

from __future__ import annotations

import difflib
from collections.abc import Collection
from functools import cache

from onnx import defs

from graphedit.ops import runtime_schemas, schemas

_LEAST_LIKENESS = 0.75
# The start of a name, such as "LayerNorm", says enough from this length on.
_SHORTEST_START = 7


def is_standard(op_type: str) -> bool:
    """Whether it is of ONNX's domains, at any opset. This imports no onnxruntime."""
    if op_type in runtime_schemas.IN_DEFAULT_DOMAIN:
        return True
    return op_type.isascii() and any(defs.has(op_type, d) for d in schemas.OFFICIAL_DOMAINS)


@cache
def _in_runtime() -> frozenset[str]:
    return frozenset(raw.name for raw in runtime_schemas.of_all_domains())


def meant_by(op_type: str, own: Collection[str]) -> str | None:
    """The operator that a name outside ONNX seems to be a slip for. `own` are the model's."""
    known = [*sorted(own), *(name for _, name in schemas.defined)]
    if op_type in known:
        return None
    known += schemas.operators(defs.onnx_opset_version())
    by_lower = {name.lower(): name for name in reversed(known)}
    wanted = op_type.lower()
    near = difflib.get_close_matches(wanted, by_lower, 1, _LEAST_LIKENESS)
    if len(wanted) >= _SHORTEST_START:
        near += [name for name in by_lower if name.startswith(wanted)]
    # onnxruntime is slow to import, so it is asked last.
    return by_lower[near[0]] if near and op_type not in _in_runtime() else None
