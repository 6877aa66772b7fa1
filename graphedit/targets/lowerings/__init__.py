"""Ways to write one operator with others. Every module here registers some as it is imported."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Mapping, Sequence
from functools import cache

from graphedit.targets.lowerings.registry import REGISTERED, Lowering


@cache
def by_operator() -> Mapping[str, Sequence[Lowering]]:
    """All lowerings, each operator's in the order of their modules and lines."""
    for module in pkgutil.walk_packages(__path__, f"{__name__}."):
        importlib.import_module(module.name)
    found: dict[str, list[Lowering]] = {}
    for lowering in sorted(REGISTERED, key=lambda each: each.build.__module__):
        for operator in lowering.operators:
            found.setdefault(operator, []).append(lowering)
    return found
