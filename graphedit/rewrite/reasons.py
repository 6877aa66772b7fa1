"""Why a pattern does not fit, in words, for `Rule.explain`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import AttributeProto

from graphedit.core.ir import constants, scopes
from graphedit.display import words
from graphedit.display.card import count
from graphedit.errors import listing
from graphedit.rewrite import defaults, values
from graphedit.rewrite.algebra import forms
from graphedit.rewrite.terms import Bound, Call, Capture, Output, Term, Variadic, heads

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.rewrite.algebra.formulas import Formula
    from graphedit.rewrite.algebra.regions import Region, Surroundings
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
        cure = _cure(term, tensor, reader, slot, bound)
        self._note(bound, reason + cure, 0.75 if same_kind else 0.5 if cure else 0.25)

    def wrong_input_count(self, bound: Bound, node: Node, term: Variadic, fixed: int) -> None:
        about = f"{scopes.label(node)} has {count(len(node.inputs), 'input')}"
        wish = f"{fixed} beside *{term.name}, which is as long each time"
        self._note(bound, f"{about}, and the pattern has {wish}", 0.5)

    def other_inputs(
        self, bound: Bound, node: Node, term: Variadic, found: Sequence[Tensor | None]
    ) -> None:
        here, there = (listing(t and t.name for t in each) for each in (found, bound[term]))
        reason = f"*{term.name} is {here} at {scopes.label(node)}, and {there} elsewhere"
        self._note(bound, f"{reason} in the pattern", 0.9)

    def other_arithmetic(
        self, bound: Bound, around: Surroundings, region: Region | None, formula: Formula
    ) -> None:
        reason = _computes(around.root, region, formula)
        if not around.is_float:
            kind = "The type is unknown" if around.dtype is None else f"These are {around.dtype}"
            reason += f". {kind}, and only on floats does a Div count as a product"
        if region is None:
            self._note(bound, reason, 0.3)
            return
        # The nearest reading has the pattern's operators among its leaves, and as many leaves.
        wanted = {head.call.op_type for leaf in formula.made for head in heads(leaf)}
        shared = wanted & {leaf.producer.op_type for leaf in region.leaves if leaf.producer}
        gap = abs(len(forms.leaves(region.form)) - formula.reads) + 4 * len(wanted - shared)
        gap += abs(forms.term_count(region.form) - forms.term_count(formula.form))
        gap += sum(leaf.is_constant for leaf in region.leaves)
        self._note(bound, reason, 0.3 + 0.1 / (1 + gap))

    def other_numbers(self, bound: Bound, root: Tensor, region: Region, formula: Formula) -> None:
        self._note(bound, f"{_computes(root, region, formula)}: the numbers differ", 0.9)

    def adds_axes(self, bound: Bound, number: Tensor) -> None:
        about = f"the constant {number.name!r} has shape {list(number.shape or ())}"
        self._note(bound, f"{about}, and it is not proved that this adds no axis to the result", 1)

    def gave_up(self) -> None:
        self.best = (
            "there are too many ways to pair the pattern's terms with the tensors here, and the "
            "search was stopped. Name the operators that make some of them, or split the rule"
        )
        self._progress = float("inf")

    def wrong_output_count(self, bound: Bound, call: Call, node: Node) -> None:
        reason = f"{scopes.label(node)} has {len(node.outputs)} outputs, not {call.outputs}"
        self._note(bound, reason, 0.5)

    def wrong_attribute(
        self, bound: Bound, call: Call, node: Node, name: str, actual: Any, wanted: dict[str, Any]
    ) -> None:
        if isinstance(actual, AttributeProto):
            about = f"{scopes.label(node)} has {name}=@{actual.ref_attr_name}"
            self._note(bound, f"{about}, which each call of its function sets", 0.9)
            return
        if call.others is not None and name not in call.attrs:
            wish = f"which is not what **{call.others.name} has elsewhere in the pattern"
        elif name not in wanted:
            wish = "and the pattern leaves that attribute out, so it takes the default alone"
            wish += ". To take any, capture it or add **attrs"
        elif isinstance(term := wanted[name], Capture):
            wish = f"which is not what {term.name} stands for elsewhere in the pattern"
        else:
            wish = f"and the pattern has {name}={term!r}"
        self._note(bound, f"{scopes.label(node)} has {name}={actual!r}, {wish}", 0.9)

    def no_further_output(self, bound: Bound, term: Any, root: Node) -> None:
        wanted = next(heads(term)).call.op_type
        reason = f"no {wanted} near {scopes.label(root)} gives the pattern's next output"
        self._note(bound, reason, 0)


def _computes(root: Tensor, region: Region | None, formula: Formula) -> str:
    assert root.producer is not None
    found = "something else"
    if region is not None:
        found = forms.text(region.form, lambda leaf: repr(leaf.name))
    return f"{scopes.label(root.producer)} computes {found}, and the pattern has {formula}"


def _wanted(term: Any, bound: Bound) -> str:
    if not isinstance(term, Term):
        return "no input" if term is None else f"the constant {words.number(term)}"
    if isinstance(term, Capture) and term.is_attribute:
        return f"the {'same ' * (term in bound)}constant {term.name}"
    if term in bound:
        return f"{getattr(bound[term], 'name', None)!r} again"
    if isinstance(term, Output):
        return term.call.op_type + f" (its output {term.index})" * bool(term.index)
    is_constant = isinstance(term, Capture) and term.is_constant
    return f"a {'constant' if is_constant else 'tensor'} {getattr(term, 'name', '')}"


def _cure(term: Any, tensor: Tensor | None, reader: Node | None, slot: int, bound: Bound) -> str:
    """What to do about a near miss, as a further sentence."""
    if isinstance(term, Capture) and term not in bound:
        if tensor is None:
            return "" if term.is_constant else f". To take that too, write {term.name}=None"
        if constants.is_overridable(tensor):
            return ". It has a value, but a feed can override that: apply freeze_initializers first"
        if tensor.producer and all(t is None or t.is_constant for t in tensor.producer.inputs):
            return ". It follows from constants: apply fold_constants first"
    if isinstance(term, Term) or tensor is None or reader is None:
        return ""
    if term is None:
        is_optional = tensor.is_constant and defaults.has_default(
            reader, values.input_name(reader, slot)
        )
        return ". That is not its default" * is_optional + ". To take it, add a parameter or `...`"
    if tensor.is_constant and values.differs_in_rank_alone(term, tensor):
        return (
            f". It has shape {list(tensor.value.shape)}, not {list(np.shape(term))}, and it is "
            "not proved that the result's rank is the same for both"
        )
    return ""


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
