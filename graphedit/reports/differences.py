"""Listing what differs between two aligned models."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from onnx import AttributeProto, FunctionProto

from graphedit.core.infer import declarations
from graphedit.core.ir import constants, reading, scopes, weight_counts
from graphedit.display import words
from graphedit.display.card import count
from graphedit.ops import facts
from graphedit.progress import progress
from graphedit.reports.change import Action, Change, Detail, Kind
from graphedit.reports.stats import dtype_name
from graphedit.storage.skeleton import filled
from graphedit.storage.wire import text
from graphedit.verify import values
from graphedit.verify.alignment import Alignment, feedable_ports, paired_ports

if TYPE_CHECKING:
    from graphedit.core.ir.state import Port
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

_NAMES = ("name", "node name", "outputs")


def changes(alignment: Alignment) -> list[Change]:
    """Scope by scope: its properties, interface, nodes and constants."""
    found = []
    weights = (tensor for scope in alignment.scopes for tensor in alignment.constants[scope])
    total = sum(map(weight_counts.weight_bytes, weights))
    with progress("Comparing weights", total) as advance:
        for index, (old, new) in enumerate(alignment.scopes.items()):
            outputs = reading.output_ports(old), reading.output_ports(new)
            own = [
                *_header(old, new),
                *_ports("input", feedable_ports(old), feedable_ports(new), alignment, old),
                *_ports("output", *outputs, alignment, old),
                *_nodes(old, new, alignment),
                *_constants(old, new, alignment, advance),
            ]
            found += [replace(c, scope=scopes.scope_label(old)) for c in own] if index else own
    return found


def _details(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[Detail]:
    return [Detail(k, old.get(k), new.get(k)) for k in {**old, **new} if old.get(k) != new.get(k)]


def _action(details: list[Detail]) -> Action:
    return "renamed" if all(detail.field in _NAMES for detail in details) else "changed"


def _one_sided(action: Action, kind: Kind, name: str, about: str, handle: Any) -> Change:
    sides = (None, handle) if action == "added" else (handle, None)
    return Change(action, kind, name, (Detail("", note=about),), *sides)


def _metadata(proto: Any) -> dict[str, str]:
    return {text(entry.key): text(entry.value) for entry in proto.metadata_props}


def _notes(proto: Any) -> dict[str, Any]:
    entries = {f"metadata {key}": value for key, value in _metadata(proto).items()}
    return {"description": text(proto.doc_string) or None, **entries}


def _digest(messages: Any) -> str | None:
    """Stands for parts that are too rare to spell out."""
    data = b"".join(message.SerializeToString() for message in messages)
    return hashlib.sha256(data).hexdigest()[:12] if data else None


def _properties(scope: Graph) -> dict[str, Any]:
    proto, model = reading.scope_proto(scope), reading.model_header(scope)
    found = {f"graph {key}": value for key, value in _notes(proto).items()}
    if isinstance(proto, FunctionProto):
        found["attributes"] = sorted(map(text, proto.attribute))
        return found | {f"default {text(a.name)}": _default(a) for a in proto.attribute_proto}
    found["graph name"] = text(proto.name)
    if not reading.is_main(scope):
        return found
    return found | {
        "IR version": model.ir_version,
        "producer": f"{text(model.producer_name)} {text(model.producer_version)}".strip(),
        "domain": text(model.domain),
        "model version": model.model_version,
        "description": text(model.doc_string),
        "training info": _digest(map(filled, model.training_info)),
        "device configurations": _digest(model.configuration),
    }


def _default(proto: AttributeProto) -> str:
    whole = filled(proto)
    return " ".join(str(whole).split()) if whole.ByteSize() < 200 else str(_digest([whole]))


def _entries(kind: Kind, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Change]:
    for detail in _details(old, new):
        before, after = detail.before, detail.after
        action: Action = "added" if before is None else "removed" if after is None else "changed"
        yield Change(action, kind, detail.field or "ai.onnx", (replace(detail, field=""),))


def _header(old: Graph, new: Graph) -> Iterator[Change]:
    yield from _entries("property", _properties(old), _properties(new))
    if scopes.root_of(old) is old:
        yield from _entries("opset", scopes.opsets(old), scopes.opsets(new))
    if not reading.is_main(old) or not reading.is_main(new):
        return
    yield from _entries("metadata", dict(old.metadata), dict(new.metadata))
    ours, theirs = scopes.functions(old), scopes.functions(new)
    for key, function in (ours | theirs).items():
        if (key in ours) != (key in theirs):
            action: Action = "removed" if key in ours else "added"
            name = ".".join(filter(None, key))
            yield _one_sided(action, "function", name, count(len(function.nodes), "node"), function)


def _port(port: Port) -> dict[str, Any]:
    declared = declarations.refreshed(*port)
    described = facts.describe(facts.from_type(declared.type))
    return {"name": port.tensor.name, "type": described, **_notes(declared)}


def _ports(
    kind: Kind, old: list[Port], new: list[Port], alignment: Alignment, scope: Graph
) -> Iterator[Change]:
    pairs = dict(paired_ports(old, new, by_name=reading.is_main(scope)))
    ranks = {position: rank for rank, position in enumerate(sorted(pairs.values()))}
    for rank, (i, j) in enumerate(pairs.items()):
        ours, theirs = old[i].tensor, new[j].tensor
        details = _details(_port(old[i]), _port(new[j]))
        # Shifting up behind a removed port is no change; passing another is.
        details += [Detail("position", i, j)] * (ranks[j] != rank)
        is_rewired = ours in alignment.tensors and theirs in alignment.tensors.back
        if is_rewired and alignment.tensors[ours] is not theirs:
            details.append(Detail("source", words.origin(ours), words.origin(theirs)))
        if details:
            yield Change(_action(details), kind, ours.name, tuple(details), ours, theirs)
    for index, port in enumerate(old):
        if index not in pairs:
            yield _one_sided("removed", kind, port.tensor.name, _port(port)["type"], port.tensor)
    for index, port in enumerate(new):
        if index not in ranks:
            yield _one_sided("added", kind, port.tensor.name, _port(port)["type"], port.tensor)


def _node_name(node: Node) -> str:
    made = scopes.present(node.outputs)
    return node.name or f"({made[0].name if made else node.op_type})"


def _nodes(old: Graph, new: Graph, alignment: Alignment) -> Iterator[Change]:
    """In the second model's order, with each removed node behind what it used to follow."""
    removed: dict[Node | None, list[Change]] = {}
    last = None
    for node in alignment.compute_nodes[old]:
        if node in alignment.nodes:
            last = node
        else:
            change = _one_sided("removed", "node", _node_name(node), words.operator(node), node)
            removed.setdefault(last, []).append(change)
    yield from removed.get(None, ())
    for node in alignment.compute_nodes[new]:
        former = alignment.nodes.back.get(node)
        if former is None:
            yield _one_sided("added", "node", _node_name(node), words.operator(node), node)
            continue
        if details := _node_details(former, node, alignment):
            yield Change(_action(details), "node", _node_name(former), tuple(details), former, node)
        yield from removed.get(former, ())


def _trimmed(slots: tuple[Tensor | None, ...]) -> list[Tensor | None]:
    """An optional slot at the end may be left empty or left out."""
    kept = list(slots)
    while kept and kept[-1] is None:
        kept.pop()
    return kept


def _slot_names(slots: list[Tensor | None]) -> list[str | None]:
    return [None if tensor is None else tensor.name for tensor in slots]


def _node(node: Node) -> dict[str, Any]:
    proto = reading.node_proto(node)
    return {
        "name": node.name,
        "operator": words.operator(node),
        "overload": text(proto.overload),
        "device configurations": _digest(proto.device_configurations),
        **_notes(proto),
    }


def _node_details(old: Node, new: Node, alignment: Alignment) -> list[Detail]:
    # Most nodes are untouched, and then only their wiring can differ.
    is_untouched = old.name == new.name and reading.node_proto(old) == reading.node_proto(new)
    details = [] if is_untouched else _details(_node(old), _node(new))
    details += _input_details(old, new, alignment) + _output_details(old, new)
    return details if is_untouched else details + list(_attribute_details(old, new))


def _input_details(old: Node, new: Node, alignment: Alignment) -> list[Detail]:
    ours, theirs = _trimmed(old.inputs), _trimmed(new.inputs)
    if len(ours) != len(theirs):
        return [Detail("inputs", _slot_names(ours), _slot_names(theirs))]
    return [
        Detail(f"input {index}", a and a.name, b and b.name)
        for index, (a, b) in enumerate(zip(ours, theirs, strict=True))
        if not alignment.same_source(a, b)
    ]


def _output_details(old: Node, new: Node) -> list[Detail]:
    ours, theirs = _trimmed(old.outputs), _trimmed(new.outputs)
    before, after = _slot_names(ours), _slot_names(theirs)
    if before == after:
        return []
    if [t is None for t in ours] != [t is None for t in theirs]:
        return [Detail("output slots", before, after)]
    # A renamed output of the scope is listed as that.
    is_renamed = any(
        a and b and a.name != b.name and not (a.is_output and b.is_output)
        for a, b in zip(ours, theirs, strict=True)
    )
    return [Detail("outputs", before, after)] if is_renamed else []


def _attribute_details(old: Node, new: Node) -> Iterator[Detail]:
    protos = reading.node_proto(old), reading.node_proto(new)
    ours, theirs = ({text(a.name): a for a in p.attribute} for p in protos)
    for name in ours | theirs:
        first, second = ours.get(name), theirs.get(name)
        if first is not None and second is not None:
            bodies = [len(reading.attribute_bodies(node, name)) for node in (old, new)]
            # Bodies are compared as scopes.
            if bodies[0] == bodies[1] and (bodies[0] or values.same_attribute(first, second)):
                continue
        before = None if first is None else words.attribute(old, first)
        after = None if second is None else words.attribute(new, second)
        note = f"{before} has other values" if before == after else ""
        yield Detail(f"attribute {name}", before, after, note)


def _constants(
    old: Graph, new: Graph, alignment: Alignment, advance: Callable[[int], None]
) -> Iterator[Change]:
    def partner(pairs: Mapping[Tensor, Tensor], tensor: Tensor) -> Tensor | None:
        found = pairs.get(tensor)
        return found if found is not None and constants.held(found) is not None else None

    for tensor in alignment.constants[old]:
        if (twin := partner(alignment.tensors, tensor)) is None:
            yield _one_sided("removed", "constant", tensor.name, _type(tensor), tensor)
        elif (change := _constant_change(tensor, twin, alignment)) is not None:
            yield change
        advance(weight_counts.weight_bytes(tensor))
    for tensor in alignment.constants[new]:
        if partner(alignment.tensors.back, tensor) is None:
            yield _one_sided("added", "constant", tensor.name, _type(tensor), tensor)


def _type(tensor: Tensor) -> str:
    about = _constant(tensor)
    return f"{about['dtype']}{about['shape']}"


def _constant(tensor: Tensor) -> dict[str, Any]:
    proto = constants.held(tensor)
    assert proto is not None
    return {
        "name": tensor.name,
        "dtype": dtype_name(proto),
        "shape": facts.describe_shape(tuple(proto.dims)),
        "storage": weight_counts.storage_of(tensor),
    }


def _constant_change(old: Tensor, new: Tensor, alignment: Alignment) -> Change | None:
    details = _details(_constant(old), _constant(new))
    if old.producer and new.producer and old.producer.name != new.producer.name:
        details.append(Detail("node name", old.producer.name, new.producer.name))
    if alignment.scopes[old.graph] is not new.graph:
        details.append(Detail("scope", *(scopes.scope_label(t.graph) for t in (old, new))))
    ours, theirs = constants.held(old), constants.held(new)
    assert ours is not None and theirs is not None
    gap = values.gap(ours, theirs) if ours.dims == theirs.dims else values.Gap()
    if gap.differing:
        before, after = words.constant(ours), words.constant(theirs)
        note = f"differ in {gap.differing:,} of {weight_counts.parameters(ours):,}"
        note += f", by up to {gap.largest:.3g}" if gap.largest is not None else ""
        are_spelled_out = before != after and before != _type(old)
        details.append(Detail("values", before, after, "" if are_spelled_out else note))
    if not details:
        return None
    return Change(_action(details), "constant", old.name, tuple(details), old, new, "", gap.largest)
