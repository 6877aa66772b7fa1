"""Why a pattern does not fit, in words, for `Rule.explain`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from onnx import AttributeProto

from graphedit.core.ir import constants, scopes
from graphedit.display import words
from graphedit.rewrite.pattern import Bound, Call, Capture, Output, Term, heads

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor


class Reasons:
    """Is told of each attempt that fails, and keeps the reason of the one that got furthest."""

    def __init__(self) -> None:
        self.best, self._progress = "", -1.0

    def _note(self, bound: Bound, reason: str, nearness: float) -> None:
        if len(bound) + nearness > self._progress:
            self.best, self._progress = reason, len(bound) + nearness

    def wrong_tensor(
        self, bound: Bound, term: Any, tensor: Tensor | None, reader: Node | None, slot: int
    ) -> None:
        same_kind = not isinstance(term, Term) and tensor is not None and tensor.is_constant
        reason = f"{_found(tensor, reader, slot)}, and the pattern has {_wanted(term, bound)}"
        self._note(bound, reason, 0.75 if same_kind else 0.25)

    def wrong_output_count(self, bound: Bound, call: Call, node: Node) -> None:
        reason = f"{scopes.label(node)} has {len(node.outputs)} outputs, not {call.outputs}"
        self._note(bound, reason, 0.5)

    def wrong_attribute(
        self, bound: Bound, node: Node, name: str, actual: Any, wanted: dict[str, Any]
    ) -> None:
        if isinstance(actual, AttributeProto):
            about = f"{scopes.label(node)} has {name}=@{actual.ref_attr_name}"
            self._note(bound, f"{about}, which each call of its function sets", 0.9)
            return
        if name not in wanted:
            wish = "and the pattern leaves that attribute out, so it takes the default alone"
        elif isinstance(term := wanted[name], Capture):
            wish = f"which is not what {term.name} stands for elsewhere in the pattern"
        else:
            wish = f"and the pattern has {name}={term!r}"
        self._note(bound, f"{scopes.label(node)} has {name}={actual!r}, {wish}", 0.9)

    def no_further_output(self, bound: Bound, term: Any, root: Node) -> None:
        wanted = next(heads(term)).call.op_type
        reason = f"no {wanted} near {scopes.label(root)} gives the pattern's next output"
        self._note(bound, reason, 0)


def _wanted(term: Any, bound: Bound) -> str:
    if not isinstance(term, Term):
        return "no input" if term is None else f"the constant {words.number(term)}"
    if isinstance(term, Capture) and term.is_attribute:
        return f"the same constant {term.name}"
    if term in bound:
        return f"{getattr(bound[term], 'name', None)!r} again"
    if isinstance(term, Output):
        return term.call.op_type + f" (its output {term.index})" * bool(term.index)
    return f"a tensor {getattr(term, 'name', '')}"


def _found(tensor: Tensor | None, reader: Node | None, slot: int) -> str:
    maker = None if tensor is None else tensor.producer
    if reader is None and maker is not None:
        return f"{scopes.label(maker)} is a {maker.op_type}"
    if tensor is None:
        source = "omitted"
    elif tensor.is_constant and (held := constants.held(tensor)) is not None:
        source = f"the constant {words.constant(held)}"
    else:
        source = f"{tensor.name!r}, " + (f"from {scopes.label(maker)}" if maker else "an input")
    return f"input {slot} of {scopes.label(reader) if reader else 'the pattern'} is {source}"
