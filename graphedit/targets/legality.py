"""Whether a target takes one node: its operator, its settings, and its tensors' ranks and types."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from graphedit.errors import EditError
from graphedit.targets import bounds, measures, names, settings
from graphedit.targets.implied import NotProvedError
from graphedit.targets.lowerings.registry import operator_name

if TYPE_CHECKING:
    import numpy as np

    from graphedit.node import Node
    from graphedit.targets.target import Target
    from graphedit.tensor import Tensor

TOO_HIGH = "Rank above"


class Cause(NamedTuple):
    """`summary` is the same for all nodes that share the cause. `reason` is about this one."""

    kind: str  # "operator", "limit", "rank", "dtype" or "size"
    summary: str
    reason: str


def causes(target: Target, node: Node) -> list[Cause]:
    """What `ops`, `limits`, `max_rank` and `dtypes` have against the node, its bodies aside."""
    operator = operator_name(node)
    if operator == "Constant":
        return []
    found = []
    if target.ops is not None and operator not in target.ops:
        found.append(
            Cause("operator", f"{operator}: not supported", f"{target.name} has no {operator}.")
        )
    elif operator in target._bounds:
        each = target._bounds[operator].items()
        found += filter(None, (_breach(node, operator, name, bound) for name, bound in each))
    if target.max_rank is not None or target.dtypes is not None:
        tensors = (t for t in (*node.outputs, *node.inputs) if t is not None)
        by_summary: dict[str, Cause] = {}
        for cause in (cause for tensor in tensors for cause in tensor_causes(target, tensor)):
            by_summary.setdefault(cause.summary, cause)
        found += by_summary.values()
    return found


def tensor_causes(target: Target, tensor: Tensor) -> list[Cause]:
    """What `max_rank` and `dtypes` have against an input or a computed tensor."""
    if tensor.is_constant:
        return []
    found = []
    if (most := target.max_rank) is not None:
        if (shape := tensor.proved_shape) is None:
            reason = (
                f"The rank of {tensor.name!r} is not known, and {target.name} takes at most {most}."
            )
            found.append(Cause("rank", "Unknown rank", reason))
        elif len(shape) > most:
            reason = (
                f"{tensor.name!r} has rank {len(shape)}, and {target.name} takes at most {most}."
            )
            found.append(Cause("rank", f"{TOO_HIGH} {most}", reason))
    if target.dtypes is not None and (
        (dtype := tensor.dtype) is None or dtype not in target.dtypes
    ):
        name = _type_name(dtype)
        allowed = ", ".join(map(names.dtype_name, target.dtypes))
        reason = f"{tensor.name!r} is of {name}, and {target.name} takes only {allowed}."
        found.append(Cause("dtype", dtype_summary(dtype), reason))
    return found


def dtype_summary(dtype: np.dtype[Any] | None) -> str:
    return f"Tensors of {_type_name(dtype)}"


def _type_name(dtype: np.dtype[Any] | None) -> str:
    return "no known element type" if dtype is None else names.dtype_name(dtype)


def _breach(node: Node, operator: str, name: str, bound: bounds.Bound) -> Cause | None:
    if isinstance(bound, bounds.Check):
        return _objection(node, operator, name, bound)
    try:
        if isinstance(bound, bounds.Constant):
            settings.require_constant(node, name)
            return None
        fault = _fault(node, operator, name, bound)
    except NotProvedError as doubt:
        fault = str(doubt)
    if fault is None:
        return None
    reason = f"{operator}'s {name} {fault}, and must be {bound}."
    return Cause("limit", f"{operator}: {name} must be {bound}", reason)


def _fault(
    node: Node,
    operator: str,
    name: str,
    bound: bounds.OneOf | bounds.NoneOf | bounds.Between | bounds.Given,
) -> str | None:
    if isinstance(bound, bounds.Given):
        return "is left out" if settings.is_absent(node, name) else None
    if bound == bounds.OneOf(()) and not measures.lookup(operator, name):
        return None if settings.is_absent(node, name) else "is given"
    value = settings.value(node, operator, name)
    # An axis that is listed just as the node spells it passes at any rank.
    if value is None or (isinstance(bound, bounds.OneOf) and bound.admits(value, None)):
        return None
    is_within = bound.admits(value, settings.rank_of_axes(node, name))
    return None if is_within else f"is {settings.shown(value)}"


def _objection(node: Node, operator: str, name: str, check: bounds.Check) -> Cause | None:
    reason = check.function(node)
    if reason is not None and not isinstance(reason, str):
        raise EditError(
            f"The function that limits {operator} returned {reason!r:.60}. It must return the "
            "reason as a string where the target refuses the node, and None where it takes it."
        )
    summary = f"{operator}: {name} must be {check}" if name else f"{operator}: must be {check}"
    return Cause("limit", summary, reason) if reason else None
