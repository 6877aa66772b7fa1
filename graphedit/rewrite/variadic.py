"""Sharing out a node's inputs between `*xs` and the terms beside it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from graphedit.rewrite.terms import Bound, Call, Capture, Variadic

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.rewrite.matcher import Matcher
    from graphedit.tensor import Tensor

    Slots = list[tuple[int, Tensor | None]]


def ways(
    matcher: Matcher,
    call: Call,
    node: Node,
    moved: Sequence[Any],
    inputs: Sequence[Tensor | None],
    bound: Bound,
    commutes: bool,
) -> Iterator[Bound]:
    """`moved` has a term at each slot that the call names as an attribute, and else None."""
    end = next((slot for slot, term in enumerate(moved) if term is not None), len(inputs))
    slots: Slots = list(enumerate(inputs[:end]))
    while slots and slots[-1][1] is None:
        slots.pop()
    runs = [term for term in call.inputs if isinstance(term, Variadic)]
    fixed = [term for term in call.inputs if not isinstance(term, Variadic)]
    # Terms that are left without an input may match an omitted one.
    slots += [(slot, None) for slot in range(len(slots), len(fixed))]
    for start in matcher.in_turn(moved[end:], list(enumerate(inputs))[end:], bound, node):
        found = False
        for lengths in _lengths(matcher, runs, len(slots) - len(fixed), {}):
            found = True
            if commutes and len(runs) == 1:
                for extended, rest in _in_any_order(matcher, node, fixed, slots, start):
                    yield from _bind(matcher, node, runs[0], rest, extended, is_ordered=False)
            else:
                yield from _in_order(matcher, node, call.inputs, lengths, slots, start)
        if not found and matcher.reasons:
            matcher.reasons.wrong_input_count(start, node, runs[0], len(fixed))


def _lengths(
    matcher: Matcher, runs: list[Variadic], spare: int, chosen: dict[Variadic, int]
) -> Iterator[dict[Variadic, int]]:
    """The ways to share out `spare` inputs. A run is as long wherever it stands."""
    first, times = runs[0], runs.count(runs[0])
    others = [run for run in runs if run is not first]
    if not others:
        if spare % times == 0:
            yield chosen | {first: spare // times}
        return
    for length in range(spare // times + 1):
        if matcher.may_go_on():
            yield from _lengths(matcher, others, spare - length * times, chosen | {first: length})


def _in_order(
    matcher: Matcher,
    node: Node,
    terms: Sequence[Any],
    lengths: dict[Variadic, int],
    slots: Slots,
    bound: Bound,
) -> Iterator[Bound]:
    if not terms:
        yield bound
        return
    term = terms[0]
    if isinstance(term, Variadic):
        taken = lengths[term]
        found = _bind(matcher, node, term, slots[:taken], bound, is_ordered=True)
    else:
        taken, found = 1, iter(matcher.in_turn([term], slots[:1], bound, node))
    for extended in found:
        yield from _in_order(matcher, node, terms[1:], lengths, slots[taken:], extended)


def _in_any_order(
    matcher: Matcher, node: Node, terms: list[Any], slots: Slots, bound: Bound
) -> Iterator[tuple[Bound, Slots]]:
    """The ways to give each term an input, with the inputs that are left."""
    if not terms:
        yield bound, slots
        return
    # A parameter fits anything, so it chooses last.
    first, *others = sorted(terms, key=lambda term: isinstance(term, Capture))
    for index, slot in enumerate(slots):
        for extended in matcher.in_turn([first], [slot], bound, node):
            if not matcher.may_go_on(5):
                return
            rest = slots[:index] + slots[index + 1 :]
            yield from _in_any_order(matcher, node, others, rest, extended)


def _bind(
    matcher: Matcher, node: Node, run: Variadic, slots: Slots, bound: Bound, *, is_ordered: bool
) -> Iterator[Bound]:
    """The first node whose inputs do not commute settles their order."""
    tensors, settled = tuple(tensor for _, tensor in slots), (run, "is ordered")
    if run in bound:
        is_strict = is_ordered and bound[settled]
        if bound[run] != tensors if is_strict else Counter(bound[run]) != Counter(tensors):
            if matcher.reasons:
                matcher.reasons.other_inputs(bound, node, run, tensors)
            return
    yield bound if run in bound and not is_ordered else {**bound, run: tensors, settled: is_ordered}
