"""Whether a function that exists computes what some nodes do, whatever their names and order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from itertools import filterfalse
from typing import TYPE_CHECKING, NamedTuple, NoReturn

from onnx import AttributeProto, TensorProto

from graphedit.core.infer import declarations
from graphedit.core.ir import attributes, constants, order, scopes
from graphedit.edits.functions import definition
from graphedit.errors import EditError
from graphedit.ops import facts
from graphedit.storage import arrays, wire

if TYPE_CHECKING:
    from graphedit.core.ir.state import Port
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_SELECT_ALIKE = (
    "select the same nodes each time. A first layer often holds nodes that all layers use, which "
    "between(its input, its output) leaves out"
)


class Fit(NamedTuple):
    """What a call takes and gives."""

    arguments: list[Tensor]
    results: list[Tensor]
    # By node and slot, where the function reads a constant and the call would need this instead.
    differing: dict[tuple[Node, int], Tensor]


def fit(function: Graph, nodes: list[Node], needed: list[Tensor]) -> Fit:
    """The call that can stand for `nodes`, which has no Constant, or an error that says why not."""
    _require_callable(function, nodes)
    own = [node for node in order.nodes(function) if constants.held_by_node(node) is None]
    numbers: dict[Hashable, int] = {}
    inside, outside = _Structure(own, numbers), _Structure(nodes, numbers)
    if Counter(inside.kinds.values()) != Counter(outside.kinds.values()):
        _refuse(function, _difference(inside, outside))
    meant, differing = _paired(function, inside, outside)
    takes, gives = (
        [port.tensor for port in side] for side in (function._inputs, function._outputs)
    )
    if not all(t in meant for t in takes) or not all(t._producer in inside.kinds for t in gives):
        _refuse(function, "it has an input that it does not use, or an output that it is given")
    results = [meant[tensor] for tensor in gives]
    if lost := next(filterfalse(set(results).__contains__, needed), None):
        _refuse(function, f"it does not return what stands for {lost._name!r}, which is in use")
    return Fit([meant[tensor] for tensor in takes], results, differing)


def _refuse(function: Graph, cause: str, cure: str = _SELECT_ALIKE) -> NoReturn:
    raise EditError(
        f"The model has a {scopes.scope_label(function)} with another body: {cause}. Choose "
        f"another name, or {cure}."
    )


def _require_callable(function: Graph, nodes: list[Node]) -> None:
    scope = nodes[0]._graph
    if scopes.root_of(scope) is function:
        raise EditError(
            f"The nodes are in {scopes.scope_label(function)}, which cannot call itself. Choose "
            "another name."
        )
    for domain in dict.fromkeys(map(scopes.domain_of, definition.with_inner(nodes))):
        theirs, ours = (scopes.opsets(each).get(domain) for each in (function, scope))
        if theirs not in (None, ours):
            _refuse(function, f"it is of opset {theirs}, not {ours}", "call convert_opset()")
    for default in getattr(function._proto, "attribute_proto", ()):
        _refuse(function, f"it has a default for {default.name!r}", "inline its calls first")


class _Structure:
    """Nodes have one `kind` if they do the same, and so do all those that they read from."""

    def __init__(self, nodes: list[Node], numbers: dict[Hashable, int]) -> None:
        self.kinds: dict[Node, int] = {}
        self.operands: dict[Node, list[Tensor | None]] = {}
        places: dict[Tensor | None, object] = {None: "omitted"}
        for node in nodes:
            read = self.operands[node] = []
            key = _operation(node, {}, read), tuple(map(places.get, read))
            kind = self.kinds[node] = numbers.setdefault(key, len(numbers))
            places.update((t, (kind, index)) for index, t in enumerate(node._outputs) if t)

    def ends(self) -> list[Node]:
        read = {t._producer for operands in self.operands.values() for t in operands if t}
        return sorted((n for n in self.kinds if n not in read), key=self.kinds.__getitem__)


def _operation(node: Node, local: dict[Tensor, int], operands: list[Tensor | None]) -> Hashable:
    """All that the node does, without names. What it reads that is not `local` joins `operands`."""

    def read(tensor: Tensor | None) -> int | None:
        if tensor is not None and tensor in local:
            return local[tensor]
        operands.append(tensor)
        return None

    def body(scope: Graph) -> Hashable:
        made = [port.tensor for port in scope._inputs] + scopes.initializers(scope)
        made += [t for inner in order.nodes(scope) for t in scopes.present(inner._outputs)]
        for tensor in made:
            local.setdefault(tensor, len(local))
        return (
            tuple(map(_port_type, scope._inputs)),
            tuple((local[t], _value(t._weight.proto)) for t in made if t._weight),
            tuple(_operation(inner, local, operands) for inner in order.nodes(scope)),
            tuple((read(port.tensor), _port_type(port)) for port in scope._outputs),
        )

    inputs = tuple(map(read, node._inputs))
    schema, bodies = constants.schema_of(node), node._bodies or {}
    defaults = {name: _setting(a) for name, a in (schema.defaults if schema else {}).items()}
    settings = defaults | {wire.text(a.name): _setting(a) for a in node._proto.attribute}
    settings |= {name: tuple(map(body, bodies[name])) for name in sorted(bodies)}
    outputs = tuple(tensor is None for tensor in node._outputs)
    return scopes.call_key(node), inputs, outputs, frozenset(settings.items())


def _port_type(port: Port) -> Hashable:
    fact = facts.from_type(declarations.refreshed(*port).type)
    return fact.elem, None if fact.dims is None else len(fact.dims)


def _value(proto: arrays.AnyTensorProto) -> Hashable:
    return arrays.fingerprint(proto), arrays.bits(arrays.to_array(proto))


def _setting(attribute: AttributeProto) -> Hashable:
    held = attributes.stored(attribute)
    if isinstance(held, TensorProto) and not attribute.ref_attr_name:
        return _value(held)
    return wire.clone(attribute, "name", "doc_string", "g", "graphs").SerializeToString()


def _difference(inside: _Structure, outside: _Structure) -> str:
    ours, theirs = (Counter(node._op_type for node in side.kinds) for side in (outside, inside))
    causes = [
        f"it has {theirs[op_type]} {op_type} where the selection has {ours[op_type]}"
        for op_type in (ours - theirs) + (theirs - ours)
    ][:3]
    known = set(inside.kinds.values())
    odd = [node for node, kind in outside.kinds.items() if kind not in known]
    causes += [f"no node in it has the settings and sources of {scopes.label(n)}" for n in odd[:1]]
    return ", and ".join(causes) or "its nodes are joined differently"


def _paired(
    function: Graph, inside: _Structure, outside: _Structure
) -> tuple[dict[Tensor, Tensor], dict[tuple[Node, int], Tensor]]:
    """What each tensor of the function stands for, and where a constant stands for another."""
    meant: dict[Tensor, Tensor] = {}
    differing: dict[tuple[Node, int], Tensor] = {}
    twins: dict[Node, Node] = {}
    ends = inside.ends(), outside.ends()
    if len(ends[0]) != len(ends[1]):
        _refuse(function, "its nodes are joined differently")
    pending = list(zip(*ends, strict=True))
    while pending:
        inner, outer = pending.pop()
        if twins.get(inner) is outer:
            continue
        if (
            twins.setdefault(inner, outer) is not outer
            or inside.kinds[inner] != outside.kinds[outer]
        ):
            _refuse(function, f"its nodes are joined differently at {scopes.label(outer)}")
        meant.update(zip(*map(scopes.present, (inner._outputs, outer._outputs)), strict=True))
        operands = zip(inside.operands[inner], outside.operands[outer], strict=True)
        for slot, (formal, actual) in enumerate(operands):
            if formal is None or actual is None or _are_equal_constants(formal, actual):
                continue
            if constants.is_constant(formal):
                if slot >= len(inner._inputs):
                    _refuse(function, f"a body in it reads a constant, not {actual._name!r}")
                differing[inner, slot] = actual
            elif formal._producer is not None and actual._producer is not None:
                pending.append((formal._producer, actual._producer))
            elif meant.setdefault(formal, actual) is not actual:
                both = f"{meant[formal]._name!r} and {actual._name!r}"
                _refuse(function, f"it has one input for both {both}")
    return meant, differing


def _are_equal_constants(formal: Tensor, actual: Tensor) -> bool:
    ours, theirs = constants.held(formal), constants.held(actual)
    if ours is None or theirs is None or constants.is_overridable(actual):
        return False
    return arrays.same_values(ours, theirs)
