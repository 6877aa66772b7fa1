"""Labels for the sizes that nothing names, so that equal unknowns can be told from others."""

from __future__ import annotations

from typing import TYPE_CHECKING

from graphedit.symbolic import unknown

if TYPE_CHECKING:
    from graphedit.ops.facts import Fact
    from graphedit.tensor import Tensor


def labelled(fact: Fact, tensor: Tensor, prefix: str = "") -> Fact:
    if fact.dims is None or None not in fact.dims:
        return fact
    sizes = enumerate(fact.dims)
    dims = tuple(
        unknown(f"{prefix}{tensor._serial}.{axis}") if s is None else s for axis, s in sizes
    )
    return fact._replace(dims=dims)
