"""Types on demand. An edit only marks tensors as suspect; the next read settles them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from graphedit.core.infer import control_flow, operators
from graphedit.core.ir import constants, scopes
from graphedit.core.ir.load import load_like
from graphedit.ops import facts
from graphedit.ops.facts import ANONYMOUS, UNKNOWN, Basis, Fact, Outcome, Shape

if TYPE_CHECKING:
    from graphedit.core.ir.state import Declaration, Document
    from graphedit.node import Node
    from graphedit.tensor import Tensor


def fact(tensor: Tensor) -> Fact:
    """Inference and the declarations that still hold, taken together."""
    doc = tensor._graph._doc
    if doc.changes.pending or doc.changes.outdates_all:
        _settle(doc)
    return tensor._types or _fill(tensor)


def basis(tensor: Tensor) -> Basis:
    fact(tensor)
    return tensor._basis


def outcome(node: Node) -> Outcome:
    for tensor in _needs(node):
        fact(tensor)
    return _outcome(node, _given(node))


def _settle(doc: Document) -> None:
    if doc.changes.outdates_all:
        doc.changes.outdates_all = False
        doc.inferences.clear()
        for root in (doc.main, *doc.functions):
            index = root._names.tensors
            for tensor in [*index.first.values(), *(t for ts in index.others.values() for t in ts)]:
                tensor._types = None
    # In the order of the model, so that a tensor is seldom looked at twice.
    suspects = sorted(doc.changes.pending, key=lambda t: t._producer._key if t._producer else 0)
    doc.changes.pending.clear()
    for tensor in suspects:
        known, tensor._types = tensor._types, None
        if known is not None and tensor._alive and _fill(tensor) != known:
            _forget_downstream(tensor)


def _forget_downstream(start: Tensor) -> None:
    pending = [start]
    while pending:
        tensor = pending.pop()
        for node in (*tensor._uses, *(scope._owner for scope, _ in tensor._exports)):
            if node is None:
                continue
            results = scopes.present(node._outputs)
            if node._bodies and node in tensor._uses:
                results += [port.tensor for body in scopes.bodies(node) for port in body._inputs]
            for result in results:
                if result._types is not None:
                    result._types = None
                    pending.append(result)


def _needs(node: Node) -> list[Tensor]:
    needs = [tensor for tensor in node._inputs if tensor is not None]
    if node._bodies:
        needs += [port.tensor for body in scopes.bodies(node) for port in body._outputs]
    return needs


def _sources(tensor: Tensor) -> Sequence[Tensor | None]:
    """What a tensor's type follows from. A body's input follows from its owner's inputs."""
    if (node := tensor._producer) is not None:
        return _needs(node) if node._bodies else node._inputs
    owner = tensor._graph._owner if tensor._input else None
    return () if owner is None else owner._inputs


def _fill(target: Tensor) -> Fact:
    """Infer `target` and what it needs, without recursion. A cycle reads as unknown."""
    pending, entered = [target], set()
    while pending:
        tensor = pending[-1]
        if tensor._types is None and tensor not in entered:
            entered.add(tensor)
            count = len(pending)
            for need in _sources(tensor):
                if need is not None and need._types is None and need not in entered:
                    pending.append(need)
            if len(pending) > count:
                continue
        pending.pop()
        if tensor._types is None:
            _compute(tensor)
    return target._types or UNKNOWN


def _given(node: Node) -> tuple[Fact | None, ...]:
    return tuple([None if t is None else t._types or UNKNOWN for t in node._inputs])


def _outcome(node: Node, given: tuple[Fact | None, ...]) -> Outcome:
    if not node._bodies:
        return operators.infer(node, given)
    returned = [[p.tensor._types or UNKNOWN for p in body._outputs] for body in scopes.bodies(node)]
    return control_flow.outputs(node, given, returned)


def _compute(tensor: Tensor) -> None:
    node, owner = tensor._producer, tensor._graph._owner
    if node is not None:
        given = _given(node)
        for output, inferred in zip(node._outputs, _outcome(node, given).outputs, strict=False):
            if output is not None and output._types is None:
                _conclude(output, inferred, given)
    elif tensor._weight is not None and not constants.is_overridable(tensor):
        _conclude(tensor, facts.from_constant(tensor._weight.proto), ())
    elif tensor._input is not None and owner is not None:
        index, given = tensor._graph._inputs.index(tensor._input), _given(owner)
        _conclude(tensor, control_flow.body_input(owner, index, given), given[index : index + 1])
    else:
        _conclude(tensor, UNKNOWN, ())


def _with_symbols(known: Fact, tensor: Tensor) -> Fact:
    if known.dims is None or None not in known.dims:
        return known
    symbols = (f"{ANONYMOUS}{tensor._serial}.{axis}" for axis in range(len(known.dims)))
    dims = tuple(symbol if d is None else d for d, symbol in zip(known.dims, symbols, strict=True))
    return known._replace(dims=dims)


def declarations(tensor: Tensor) -> list[Declaration]:
    ports = [tensor._input, *(port for _, port in tensor._exports)]
    return [*(port.declaration for port in ports if port), *filter(None, [tensor._info])]


def _conclude(tensor: Tensor, inferred: Fact, given: tuple[Fact | None, ...]) -> None:
    known = _with_symbols(inferred, tensor)
    tensor._basis = Basis(known, given)
    if tensor._info or tensor._input or tensor._exports:
        for declaration in declarations(tensor):
            stated = believed(tensor, declaration)
            if not facts.conflict(known, stated):
                known = facts.refine(known, stated)
            elif declaration.forced:
                known = stated
        if not known.is_typed and tensor._weight is not None:
            known = Fact(*facts.from_constant(tensor._weight.proto).type)
        known = _with_symbols(known, tensor)
    tensor._types = known


def _basis_then(tensor: Tensor, declaration: Declaration) -> Basis | None:
    if not isinstance(declaration.basis, int):
        return declaration.basis
    doc = tensor._graph._doc
    if doc.baseline_graph is None:
        doc.require_open()
        doc.baseline_graph = load_like(doc.main, doc.original)
        loaded = scopes.every_scope(doc.baseline_graph)
        doc.baseline = {t._serial: t for scope in loaded for t in scopes.tensors_of(scope)}
    twin = doc.baseline.get(declaration.basis)
    return None if twin is None else basis(twin)


def _types(given: tuple[Fact | None, ...]) -> list[object]:
    return [known and known.type for known in given]


def outdated_basis(tensor: Tensor, declaration: Declaration, stated: Fact) -> Basis | None:
    """What inference said when the declaration was made, if an edit has changed that."""
    now = tensor._basis
    is_fed = tensor._producer is None and tensor._weight is None and tensor._graph._owner is None
    if not tensor._graph._doc.journal.position or is_fed or stated.type == now.inferred.type:
        return None
    then = _basis_then(tensor, declaration)
    if then is None:
        return None
    sure = not now.inferred.blind or _types(then.given) == _types(now.given)
    return None if sure and then.inferred.type == now.inferred.type else then


def believed(tensor: Tensor, declaration: Declaration) -> Fact:
    """As much of a declaration as no edit has put in doubt. The tensor's basis must be current."""
    stated = facts.from_type(declaration.proto.type)
    then = outdated_basis(tensor, declaration, stated) if stated.is_typed else None
    if then is None:
        return stated
    now, before = tensor._basis.inferred, then.inferred
    if now.other or (stated.other and now.elem):
        return UNKNOWN
    if now.dims is None or stated.dims is None:
        # Nothing better is to be had for an output, whose declaration runtimes rely on.
        keeps_shape = now.blind and (bool(tensor._exports) or declaration.quiet)
        dims = stated.dims if keeps_shape else None
        return stated._replace(elem=now.elem or stated.elem, dims=dims, blind=now.blind)
    return Fact(now.elem or stated.elem, _carried_over(stated.dims, before.dims, now.dims))


def _carried_over(stated: Shape, before: Shape | None, now: Shape) -> Shape:
    """The declaration's word for each size that is still there, wherever it has moved to."""
    if before is None or len(before) != len(stated):
        before = (None,) * len(stated)
    words = {old: word for old, word in zip(before, stated, strict=True) if isinstance(old, str)}
    dims = [words.get(dim) if isinstance(dim, str) else None for dim in now]
    if len(now) == len(stated):
        for axis, (word, old, new) in enumerate(zip(stated, before, now, strict=True)):
            # One unknown size that gave way to another is taken to keep its symbol.
            unknowns = not facts.is_known(old) and not facts.is_known(new)
            if old == new or (
                unknowns and isinstance(word, str) and new not in words and old not in now
            ):
                dims[axis] = word
    return tuple(dims)
