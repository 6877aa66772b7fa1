"""Giving symbols new sizes or names, in every declaration and assumption."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

from graphedit.core.infer import assumptions, beliefs, declarations, inference
from graphedit.core.ir import constants, order, scopes
from graphedit.core.mutate import declaring, header
from graphedit.errors import EditError
from graphedit.ops import facts
from graphedit.ops.facts import Fact
from graphedit.symbolic import Expr, Size, spell, substitute, symbol
from graphedit.symbolic.conditions import Condition
from graphedit.symbolic.solve import eliminate
from graphedit.symbolic.text import spell_expression

if TYPE_CHECKING:
    from graphedit.core.ir.state import Declaration
    from graphedit.graph import Graph
    from graphedit.symbolic.expression import Atom
    from graphedit.tensor import Tensor

_WORD = re.compile(r"[\w.]+")


def in_order(scope: Graph) -> Iterator[Tensor]:
    """The tensors of a scope and its bodies, each after all that its type depends on."""
    yield from scopes.roots(scope)
    for node in order.nodes(scope):
        if node._bodies:
            for body in scopes.bodies(node):
                yield from in_order(body)
        yield from filter(None, node._outputs)


def declared(graph: Graph) -> dict[Tensor, Fact]:
    """What the declarations say, for each tensor of the model that has any."""
    doc = graph._doc
    tensors = (tensor for root in (doc.main, *doc.functions) for tensor in in_order(root))
    return {
        tensor: _stated(tensor)
        for tensor in tensors
        if (tensor._info or tensor._input or tensor._exports) and not constants.is_constant(tensor)
    }


def _stated(tensor: Tensor) -> Fact:
    """Going by the first declaration wherever they differ."""
    stated = facts.UNKNOWN
    for declaration in beliefs.declarations(tensor):
        current = declaration._replace(proto=declarations.refreshed(tensor, declaration))
        is_input = tensor._input is not None and tensor._graph is tensor._graph._doc.main
        stated = facts.with_hint(
            stated,
            facts.from_type(current.proto.type)
            if is_input
            else beliefs.read(current, tensor._graph._doc),
        )
    return stated


def resize(graph: Graph, sizes: Mapping[str, Size], inputs: Mapping[Tensor, Fact] = {}) -> None:
    """Give symbols new sizes or names, and inputs new types, and have all declarations follow."""
    before, own = declared(graph), assumptions.input_symbols(graph._doc)
    values = {symbol(name).leaves[0]: size for name, size in sizes.items()}
    values = _with_assumptions(graph._doc.main, values)
    names = {leaf.name for leaf in values}

    def resized(size: Size | None) -> Size | None:
        if not isinstance(size, Expr):
            return size
        is_stranger = size.is_leaf and spell(size) not in own and spell(size) not in names
        if is_stranger and not names.isdisjoint(_WORD.findall(spell(size))):
            return None  # Another tool's formula, which is worked out anew.
        try:
            result = substitute(size, values)
        except ArithmeticError:
            return None
        return None if isinstance(result, int) and result < 0 else result

    computed = {}
    for tensor, old in before.items():
        stated = facts.map_dims(inputs.get(tensor, old), resized)
        if tensor._producer is not None or tensor._graph._owner is not None:
            computed[tensor] = stated
        elif stated.is_typed and stated.type != old.type:
            declaring.declare(tensor, stated, keep_quiet=True)
    inference.refresh(graph._doc)
    # What was declared holds at the new sizes too, so inference need not put it in doubt.
    for tensor, stated in computed.items():
        declaring.restate(tensor, partial(_undoubted, stated))
    for tensor, stated in computed.items():
        _restate(tensor, before[tensor], stated)


def _undoubted(stated: Fact, old: Declaration) -> Declaration:
    return old._replace(proto=declarations.with_type(old.proto, stated), basis=None)


def _restate(tensor: Tensor, old: Fact, stated: Fact) -> None:
    """Inference beats what was declared, but for the names of sizes and what the user has set."""
    forced = is_forced(tensor)
    inferred = inference.types(tensor).inferred
    if facts.conflict(stated, inferred):
        stated = inferred
    elif stated.dims is not None and inferred.dims is not None and old.dims is not None:
        dims = []
        for word, was, size in zip(stated.dims, old.dims, inferred.dims, strict=False):
            is_open = facts.follows_inputs(size)
            forced |= is_open and facts.is_known(size) and word not in (was, size, None)
            is_stale = isinstance(was, int) or (isinstance(size, Expr) and not size.is_leaf)
            dims.append(size if is_open and is_stale and not forced else word)
        stated = stated._replace(dims=tuple(dims))
    stated = facts.refine(stated, declarations.plainly(tensor, inferred))
    if stated.is_typed:
        declaring.declare(tensor, stated, forced=forced, keep_quiet=True)


def is_forced(tensor: Tensor) -> bool:
    """Whether the user has set its type."""
    return any(declaration.forced for declaration in beliefs.declarations(tensor))


def _with_assumptions(main: Graph, values: dict[Atom, Size]) -> dict[Atom, Size]:
    """Add the sizes that the assumptions then fix, and store what is left of those."""
    relations = assumptions.stored(main._doc)
    if not relations:
        return values
    derived = {
        leaf: size
        for leaf, size in eliminate(_at(relations, values, values)).items()
        if isinstance(size, int)
    }
    given, values = values, derived | {k: substitute(v, derived) for k, v in values.items()}
    store_assumptions(main, _at(relations, values, given))
    return values


def _at(
    relations: Iterable[Condition], values: Mapping[Atom, Size], given: Mapping[Atom, Size]
) -> list[Condition]:
    for relation in relations:
        if relation.fails_at(values) or relation.at(values).has_no_whole_solution:
            sizes = ", ".join(f"{leaf.name}={spell(size)}" for leaf, size in given.items())
            raise EditError(
                f"{sizes} breaks the assumption {describe(relation)}. Give sizes that fit it, or "
                f"drop the assumptions with del metadata[{scopes.ASSUMPTIONS_KEY!r}]."
            )
    return [relation.at(values) for relation in relations]


def describe(relation: Condition) -> str:
    return f"{spell_expression(relation.left)} = {spell_expression(relation.right)}"


def store_assumptions(main: Graph, relations: Iterable[Condition]) -> None:
    kept = dict.fromkeys(relation for relation in relations if relation.left != relation.right)
    metadata = header.Metadata(main)
    if kept:
        metadata[scopes.ASSUMPTIONS_KEY] = assumptions.encode(kept)
    else:
        metadata.pop(scopes.ASSUMPTIONS_KEY, None)
