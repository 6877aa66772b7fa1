"""Einsum, as a row of products of two operands."""

from __future__ import annotations

import math
import re
import string
from collections.abc import Callable, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple

from graphedit.rewrite.rules import require
from graphedit.targets.lowerings.linear.arranging import (
    RESHAPES,
    are_equal,
    is_number,
    length,
    require_type,
    reshaped,
    size_at,
    stretched,
)
from graphedit.targets.lowerings.movement.cutting import END
from graphedit.targets.lowerings.movement.sizes import Length, listing, product, transposed
from graphedit.targets.lowerings.operands import rank_of, setting
from graphedit.targets.lowerings.registry import lowering

if TYPE_CHECKING:
    from graphedit import Builder, Node, Tensor

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_MOST_OPERANDS = 64
# What a free size counts for, in choosing the order of the products.
_TYPICAL_SIZE = 64
_ON_ONE_OPERAND = f"Transpose? ReduceSum? Add? {RESHAPES}"


class _Term(NamedTuple):
    """A tensor, with a letter for each axis."""

    tensor: Tensor
    letters: str

    def lengths(self, op: Builder, letters: str) -> list[Length]:
        """1 for a letter that it lacks."""
        places = map(self.letters.find, letters)
        return [1 if axis < 0 else length(op, self.tensor, axis) for axis in places]

    def ordered(self, op: Builder, letters: str) -> _Term:
        """`letters` has all of its own, and may have more."""
        own = _among(letters, self.letters)
        return _Term(transposed(op, self.tensor, [self.letters.index(c) for c in own]), own)

    def grouped(self, op: Builder, groups: Sequence[str]) -> Any:
        """With an axis for each group of letters."""
        term = self.ordered(op, "".join(groups))
        if list(groups) == list(term.letters):
            return term.tensor
        return reshaped(op, term.tensor, [product(term.lengths(op, group)) for group in groups])


def _among(letters: str, others: str) -> str:
    return "".join(letter for letter in dict.fromkeys(letters) if letter in others)


def _without(letters: str, others: str) -> str:
    return "".join(letter for letter in dict.fromkeys(letters) if letter not in others)


def _read(node: Node) -> tuple[list[_Term], str]:
    """The operands and the result's letters, with spare letters in the place of an ellipsis."""
    equation = setting(node, "equation").replace(" ", "")
    given, arrow, wanted = equation.partition("->")
    texts = given.split(",")
    is_valid = all(re.fullmatch(_TERM, text) for text in (*texts, wanted))
    require(is_valid and len(texts) == len(node.inputs), "its equation does not fit its inputs")
    require(len(texts) <= _MOST_OPERANDS, f"it has more than {_MOST_OPERANDS} operands")
    if not arrow:
        wanted = "..." + "".join(sorted(c for c in given if c.isalpha() and given.count(c) == 1))
    spare, terms, most = _without(string.ascii_letters, equation), [], 0
    for tensor, text in zip(node.inputs, texts, strict=True):
        count = rank_of(tensor) - len(text) + 3 if "..." in text else 0
        require(count <= len(spare), "it has more axes than there are letters")
        term = _Term(tensor, text.replace("...", spare[:count][::-1]))
        fits = count >= 0 and (tensor.proved_shape is None or rank_of(tensor) == len(term.letters))
        require(fits, f"its equation does not fit the rank of {tensor.name!r}")
        terms.append(term)
        most = max(most, count)
    wanted = wanted.replace("...", spare[:most][::-1])
    is_valid = wanted == _among(wanted, "".join(term.letters for term in terms))
    require(is_valid, "its result has a letter twice, or one that no operand has")
    return terms, wanted


def _diagonal(op: Builder, term: _Term) -> _Term:
    """With each letter once. In a flattened square, the diagonal is at equal steps."""
    for letter in _among(term.letters, term.letters):
        while term.letters.count(letter) > 1:
            pair = term.letters.index(letter), term.letters.rindex(letter)
            others = [axis for axis in range(len(term.letters)) if axis not in pair]
            side = length(op, term.tensor, pair[0])
            sizes = [*(length(op, term.tensor, axis) for axis in others), product([side, side])]
            flat = reshaped(op, transposed(op, term.tensor, [*others, *pair]), sizes)
            tensor = op.Slice(flat, [0], [END], [len(others)], listing(op, [side + 1]))
            term = _Term(tensor, "".join(term.letters[axis] for axis in others) + letter)
    return term


def _summed(op: Builder, term: _Term, needed: str) -> _Term:
    """Over the letters that are not `needed`."""
    kept, gone = _among(term.letters, needed), _without(term.letters, needed)
    if not gone:
        return term
    if all(is_number(size, 1) for size in term.lengths(op, gone)):
        return _Term(reshaped(op, term.tensor, term.lengths(op, kept)), kept)
    require_type("ReduceSum", term.tensor)
    axes = [term.letters.index(letter) for letter in gone]
    return _Term(op.ReduceSum(term.tensor, axes=axes, keepdims=0), kept)


def _without_broadcast_axes(op: Builder, term: _Term, other: _Term) -> _Term:
    """Less the axes of size 1 that the other stretches."""
    shared = _among(term.letters, other.letters)
    rows = zip(shared, term.lengths(op, shared), other.lengths(op, shared), strict=True)
    idle = "".join(c for c, ours, theirs in rows if is_number(ours, 1) and not is_number(theirs, 1))
    return _summed(op, term, _without(term.letters, idle))


def _elements(terms: Sequence[_Term], letters: str) -> int:
    sizes = dict.fromkeys(letters, 1)
    for term in terms:
        for letter in _among(term.letters, letters):
            size = size_at(term.tensor, term.letters.index(letter))
            sizes[letter] = max(sizes[letter], size if isinstance(size, int) else _TYPICAL_SIZE)
    return math.prod(sizes.values())


def _contracted(
    op: Builder, node: Node, multiply: Callable[[Builder, _Term, _Term, str], _Term]
) -> Any:
    """Multiplies two operands at a time: those with the smallest result."""
    terms, wanted = _read(node)
    terms = [_diagonal(op, term) for term in terms]

    def kept(pair: tuple[int, int]) -> str:
        rest = "".join(term.letters for index, term in enumerate(terms) if index not in pair)
        return _among(wanted + rest, "".join(terms[index].letters for index in pair))

    while len(terms) > 1:
        pairs = combinations(range(len(terms)), 2)
        pair = min(pairs, key=lambda each: _elements([terms[i] for i in each], kept(each)))
        letters, right, left = kept(pair), terms.pop(pair[1]), terms.pop(pair[0])
        left = _without_broadcast_axes(op, left, right)
        right = _without_broadcast_axes(op, right, left)
        terms.append(multiply(op, left, right, letters))
    return _summed(op, terms[0], wanted).ordered(op, wanted).tensor


def _elementwise(op: Builder, left: _Term, right: _Term, kept: str) -> _Term:
    letters = kept + _without(left.letters + right.letters, kept)
    # Broadcasting supplies the leading axes.
    factors = [t.grouped(op, letters.lstrip(_without(letters, t.letters))) for t in (left, right)]
    return _summed(op, _Term(op.Mul(*factors), letters), kept)


def _matched(op: Builder, term: _Term, other: _Term, letters: str) -> _Term:
    """Free sizes that are not proved equal may broadcast, and a MatMul's depth does not."""
    theirs = dict(zip(letters, other.lengths(op, letters), strict=True))
    ours = zip(letters, term.lengths(op, letters), strict=True)
    if all(are_equal(size, theirs[letter]) for letter, size in ours):
        return term
    return term._replace(
        tensor=stretched(op, term.tensor, [theirs.get(letter, 1) for letter in term.letters])
    )


def _by_matmul(op: Builder, left: _Term, right: _Term, kept: str) -> _Term:
    left = _summed(op, left, kept + right.letters)
    right = _summed(op, right, kept + left.letters)
    depth = _without(left.letters, kept)
    if not depth:
        return _elementwise(op, left, right, kept)
    require_type("MatMul", left.tensor)
    rows, columns = _without(kept, right.letters), _without(kept, left.letters)
    if rows and columns and kept.index(columns[0]) < kept.index(rows[0]):
        left, right, rows, columns = right, left, columns, rows
    left, right = _matched(op, left, right, depth), _matched(op, right, left, depth)
    batch = _without(kept, rows + columns)
    # One matrix on the right serves rows on any number of axes.
    row_axes = [rows] if batch or not rows else list(rows)
    result = op.MatMul(
        left.grouped(op, [*batch, *row_axes, depth]), right.grouped(op, [*batch, depth, columns])
    )
    if len(columns) != 1 or row_axes != list(rows):
        outer = [length(op, result, axis) for axis in range(len(batch))]
        result = reshaped(op, result, outer + left.lengths(op, rows) + right.lengths(op, columns))
    return _Term(result, batch + rows + columns)


def _by_einsum(op: Builder, left: _Term, right: _Term, kept: str) -> _Term:
    equation = f"{left.letters},{right.letters}->{kept}"
    return _Term(op.Einsum(left.tensor, right.tensor, equation=equation), kept)


@lowering("Einsum", makes=f"MatMul? Expand? {_ON_ONE_OPERAND}", cost=2)
def einsum_as_matmuls(op: Builder, node: Node) -> Any:
    """A MatMul for each two operands, after diagonals, sums and transposes."""
    return _contracted(op, node, _by_matmul)


@lowering("Einsum", makes=f"Einsum {_ON_ONE_OPERAND}", cost=1)
def einsum_in_pairs(op: Builder, node: Node) -> Any:
    """Einsums of two operands, with no ellipsis or diagonal."""
    terms, wanted = _read(node)
    plain = ",".join(_among(term.letters, term.letters) for term in terms) + f"->{wanted}"
    require(len(terms) > 1, "it has one operand")
    require(len(terms) > 2 or plain != setting(node, "equation"), "it is a plain pair already")
    return _contracted(op, node, _by_einsum)


@lowering("Einsum", makes=_ON_ONE_OPERAND, cost=300)
def einsum_as_sums(op: Builder, node: Node) -> Any:
    """Sums of products of elements, which are held at once as the model runs."""
    return _contracted(op, node, _elementwise)
