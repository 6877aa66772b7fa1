"""Naming many nodes that block an edit in a few lines."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from graphedit.core.ir import scopes
from graphedit.display.card import plain

if TYPE_CHECKING:
    from graphedit import Node

_MOST_LINES = 30


def by_cause(reasons: Mapping[Node, str]) -> str:
    """A line for each operator and reason. Reasons that differ only in names count as one."""
    groups: dict[object, list[Node]] = {}
    for node, reason in reasons.items():
        groups.setdefault((node.op_type, *reason.split("'")[::2]), []).append(node)
    lines = []
    for first, *others in list(groups.values())[:_MOST_LINES]:
        more = f" and {len(others):,} more" * bool(others)
        lines.append(plain(f"{scopes.label(first)}{more}: {reasons[first].rstrip('.')}.", 600))
    lines += [f"… and {len(groups) - _MOST_LINES:,} more causes."] * (len(groups) > _MOST_LINES)
    return "\n".join(f"  {line}" for line in lines)
