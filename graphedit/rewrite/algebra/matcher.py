"""A matcher that takes each sum or product of a pattern as a whole. All else it leaves literal.

`_is_near` runs for every candidate node, and is one of the measured loops that read private fields.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from graphedit.core.ir import scopes
from graphedit.core.ir.state import TensorState
from graphedit.rewrite.algebra import forms, formulas, regions
from graphedit.rewrite.algebra.formulas import Formula
from graphedit.rewrite.algebra.pairing import Pairing
from graphedit.rewrite.matcher import Matcher
from graphedit.rewrite.screen import Screen, Screens
from graphedit.rewrite.terms import CROSSED, Bound, Call, Either, Output, heads, parts

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.rewrite.pattern import Pattern
    from graphedit.rewrite.reasons import Reasons
    from graphedit.tensor import Tensor

# What it costs to try a replacement, in steps of the search.
_STEPS_OF_A_TRIAL = 20
_MAY_MAKE_NUMBERS = {"Sqrt", "Reciprocal", "Div", "Mul", "Neg", *regions.CONVERSIONS}


class Arithmetic:
    """What is known of an arithmetic term before any node is seen."""

    def __init__(self, term: Output) -> None:
        on_floats = formulas.of_term(term, True)
        is_ring = formulas.is_arithmetic(term, is_float=False)
        self.formulas = {True: on_floats, False: formulas.of_term(term, False) if is_ring else []}
        self.last_operators = {term.call.op_type}.union(*(f.last_operators for f in on_floats))
        self.most_reads = max(formula.reads for formula in on_floats)
        # One of these operators lies just upstream of any match. Empty if none has to.
        self.landmarks: set[str] = set()
        for formula in on_floats:
            calls = [head.call for leaf in formula.made[:1] for head in heads(leaf)]
            if not calls or any(call.family and not call.family.members for call in calls):
                self.landmarks = set()
                break
            self.landmarks.update(*(call.op_types() for call in calls))

    def may_end_at(self, node: Node) -> bool:
        if node._op_type not in self.last_operators:
            return False
        return not self.landmarks or _is_near(node, self.landmarks, self.most_reads)


class _Screens(Screens):
    def of(self, term: Any) -> Screen | None:
        return None if formulas.is_arithmetic(term) else super().of(term)


class AlgebraicMatcher(Matcher):
    screens_type = _Screens

    def __init__(self, pattern: Pattern, reasons: Reasons | None = None) -> None:
        super().__init__(pattern, reasons)
        self._arithmetic: dict[Any, Arithmetic] = {}
        # Now, so that a mistaken pattern is refused as it is defined.
        around = (term for term in pattern.terms if not formulas.is_arithmetic(term))
        for term in (*pattern.outputs, *(part for outer in around for part in parts(outer))):
            if formulas.is_arithmetic(term):
                self._known(term)
        self._ends = [self._known(a) for a in pattern.anchors if formulas.is_arithmetic(a)]
        self._ends_otherwise = len(self._ends) < len(pattern.anchors)
        self._methods = {**self._methods, Output: _output, Either: _either}

    def _known(self, term: Output) -> Arithmetic:
        if term not in self._arithmetic:
            self._arithmetic[term] = Arithmetic(term)
        return self._arithmetic[term]

    def op_types(self) -> set[str]:
        return super().op_types().union(*(end.last_operators for end in self._ends))

    def may_match_among(self, op_types: set[str]) -> bool:
        return self._ends_otherwise or any(
            not end.landmarks or not end.landmarks.isdisjoint(op_types) for end in self._ends
        )

    def at(self, node: Node) -> Iterable[Bound]:
        for end in self._ends:
            if end.may_end_at(node):
                break
        else:
            if not self._ends_otherwise and not self.reasons:
                return ()
        return (bound for bound in super().at(node) if self.may_go_on(_STEPS_OF_A_TRIAL))

    def _may_be(self, term: Any, tensor: Tensor | None) -> bool:
        if not formulas.is_arithmetic(term):
            return super()._may_be(term, tensor)
        node = None if tensor is None else tensor._producer
        return node is not None and self._known(term).may_end_at(node)

    def _as_a_whole(
        self, term: Output, around: regions.Surroundings, bound: Bound
    ) -> Iterator[Bound]:
        root, reasons = around.root, self.reasons
        tried: list[tuple[regions.Region | None, Formula]] = []
        fits = False
        for formula in self._known(term).formulas[around.is_float]:
            if any(bound.get(key, index) != index for key, index in formula.choices.items()):
                continue
            known = (bound.get(leaf) for leaf in formula.leaves)
            stops: list[Any] = [each for each in known if isinstance(each, TensorState)]
            may_be_made = partial(self._may_be_made, formula)
            tried.append((None, formula))
            if not all(_is_within(root._producer, kind, formula.reads) for kind in formula.needs):
                continue
            for region in around.regions(formula, stops, may_be_made, self.may_go_on):
                tried.append((region, formula))
                crossed = (*bound.get(CROSSED, ()), *region.nodes)
                start = {**bound, **formula.choices, term: root, CROSSED: crossed}
                for extended in Pairing(self, formula, region, around).ways(start):
                    if (number := region.adding_axes()) is not None:
                        if reasons:
                            reasons.adds_axes(extended, number)
                        break
                    fits = True
                    yield extended
        if reasons and not fits:
            for seen, formula in tried:
                start = {**bound, **formula.choices, term: root, CROSSED: ()}
                reasons.other_arithmetic(start, around, seen or around.nearest(), formula)

    def _may_be_made(self, formula: Formula, tensor: Tensor) -> bool:
        return bool(self.reasons) or any(self._may_be(leaf, tensor) for leaf in formula.made)

    def _results_of(self, call: Call, inputs: list[Tensor]) -> list[Tensor]:
        if not formulas.is_arithmetic(Output(call, 0)):
            return super()._results_of(call, inputs)
        # The inputs' own sum or product may be only a part of the one that is looked for.
        found = dict.fromkeys(inputs)
        for _ in range(regions.SPARE_NODES):
            readers = (node for tensor in inputs for node in scopes.readers(tensor))
            made = (t for n in readers if n._op_type in forms.FIELD for t in n._outputs)
            inputs = [t for t in dict.fromkeys(made) if t is not None and t not in found]
            found.update(dict.fromkeys(inputs))
        return list(found)


def _output(
    matcher: AlgebraicMatcher,
    term: Output,
    tensor: Tensor | None,
    bound: Bound,
    reader: Node | None,
    slot: int,
) -> Iterable[Bound] | None:
    if not formulas.is_arithmetic(term):
        return Matcher._output(matcher, term, tensor, bound, reader, slot)
    if tensor is None or (node := tensor._producer) is None:
        return None
    if bound.get(term) is tensor:
        return [bound]
    known = matcher._known(term)
    if not (node._op_type in known.last_operators if matcher.reasons else known.may_end_at(node)):
        return None
    around = regions.Surroundings(tensor)
    if not known.formulas[around.is_float]:
        return Matcher._output(matcher, term, tensor, bound, reader, slot)
    # An output of the pattern is one tensor, which the replacement will stand for.
    if term in bound and term in matcher.pattern.outputs:
        return None
    return matcher._as_a_whole(term, around, bound)


def _either(
    matcher: AlgebraicMatcher,
    term: Either,
    tensor: Tensor | None,
    bound: Bound,
    reader: Node | None,
    slot: int,
) -> Iterable[Bound] | None:
    """One option holds wherever the term stands, inside a sum or product too."""
    if not formulas.is_opened(term) or term in bound:
        return Matcher._either(matcher, term, tensor, bound, reader, slot)
    key = formulas.option_key(term)
    return (
        {**extended, term: tensor}
        for index, option in enumerate(term.options)
        if bound.get(key, index) == index
        for extended in matcher._term(option, tensor, {**bound, key: index}, reader, slot)
    )


def _is_within(node: Node | None, op_types: Collection[str], joins: int) -> bool:
    return node is not None and (node._op_type in op_types or _is_near(node, op_types, joins))


def _is_near(node: Node, landmarks: Collection[str], joins: int) -> bool:
    """Whether arithmetic leads here from a landmark, past fewer than `joins` other tensors."""
    level, depth = {node: joins}, joins + regions.SPARE_NODES
    while level and depth:
        above: dict[Node, int] = {}
        for node, joins in level.items():
            sources = [t._producer for t in node._inputs if t is not None and t._producer]
            for source in sources:
                if source._op_type in landmarks:
                    return True
            for source in sources:
                if source._op_type in forms.FIELD:
                    others = sum(t is not None and not _may_be_number(t, 3) for t in node._inputs)
                    if (left := joins - (others > 1)) > above.get(source, 0):
                        above[source] = left
        level, depth = above, depth - 1
    return False


def _may_be_number(tensor: Tensor, depth: int) -> bool:
    node = tensor._producer
    if node is None:
        return tensor._weight is not None
    if node._op_type not in _MAY_MAKE_NUMBERS or not depth:
        return node._op_type == "Constant"
    for source in node._inputs[: 1 if node._op_type == "CastLike" else 2]:
        if source is None or not _may_be_number(source, depth - 1):
            return False
    return True
