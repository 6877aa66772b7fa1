"""Joining two models."""

from __future__ import annotations

from collections.abc import Collection, Container, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from onnx import DeviceConfigurationProto, FunctionProto, GraphProto, ModelProto

from graphedit.core.check import dump, ir_version
from graphedit.core.infer import assumptions, declarations, inference
from graphedit.core.ir import constants, order, reading, scopes, weight_counts
from graphedit.core.ir.load import load_like
from graphedit.core.ir.state import Declaration, Port
from graphedit.core.mutate import declaring, header, primitives, resizing
from graphedit.core.mutate.editing import edit
from graphedit.core.mutate.graft import Graft
from graphedit.edits import interface, model_parts
from graphedit.errors import EditError, UnknownNameError, listing, warn
from graphedit.ops import facts, schemas
from graphedit.ops.facts import Fact
from graphedit.storage import arrays, wire
from graphedit.symbolic import Size, symbol

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor


def merged(
    first: Graph,
    second: Graph,
    connect: Mapping[Any, Any] | None,
    keep: Container[str] = (),
) -> Graph:
    """Both graphs are private copies, and are used up. Connected outputs go, but for `keep`."""
    with edit(first, "merge"), edit(second, "merge"):
        _agree_on_versions(first, second)
        links = _links(first, second, connect)
        connected, own = set(links.values()), _inputs_by_name(first)
        for name, tensor in _inputs_by_name(second).items():
            if name in own and not _have_other_defaults(own[name], tensor):
                links.setdefault(tensor, own[name])
        _agree_on_types(second, links, connected)
        model = dump.model_proto(second)
        configurations = _new_configurations(first, model)
        _add_functions(first, model)
        known = {theirs.name: ours for theirs, ours in links.items()}
        known |= _equal_constants(first, second)
        gone = {tensor for tensor in connected if tensor.name not in keep}
        kept = (port for port in reading.output_ports(first) if port.tensor not in gone)
        primitives.set_ports(first, outputs=tuple(kept))
        # The second model's inputs and outputs have more right to their names than inner tensors.
        names = reading.input_names(second) + second.outputs.names
        interface.free_names(first, [name for name in names if name not in known])
        graft = _add_graph(first, model.graph, known)
        _add_metadata(first, second)
        ir_version.raise_to_fit(first)
    result = dump.model_proto(first)
    result.configuration.extend(configurations)
    _add_annotations(result.graph, model.graph, graft)
    _add_descriptions(result, model)
    if model.training_info:
        warn("The second model's training graphs were left out: they train that model alone.")
    external = any(reading.loaded_skeleton(graph).external for graph in (first, second))
    skeleton = reading.loaded_skeleton(first).with_model(result)
    return load_like(first, replace(skeleton, external=external, path=None))


def merged_in_turn(graphs: Sequence[Graph], keep: Collection[str] = ()) -> Graph:
    """Each takes by name what any earlier one gives. They are used up, as in `merged`."""
    whole = graphs[0]
    for index, graph in enumerate(graphs[1:], 1):
        wanted = {*keep, *(name for later in graphs[index + 1 :] for name in later.inputs.names)}
        whole = merged(whole, graph, None, wanted.difference(graph.outputs.names))
    return whole


def merged_by_halves(graphs: Sequence[Graph], keep: Collection[str]) -> Graph:
    """As `merged_in_turn`, and quicker for many. No two may give outputs of one name."""
    if len(graphs) == 1:
        return graphs[0]
    first, second = graphs[: len(graphs) // 2], graphs[len(graphs) // 2 :]
    wanted = {*keep, *(name for later in second for name in later.inputs.names)}
    return merged(merged_by_halves(first, wanted), merged_by_halves(second, keep), None, keep)


def _have_other_defaults(ours: Tensor, theirs: Tensor) -> bool:
    """Such inputs stay apart, or the second model would compute with the first one's weights."""
    first, second = constants.held(ours), constants.held(theirs)
    return first is not None and second is not None and not arrays.same_values(first, second)


def _inputs_by_name(graph: Graph) -> dict[str, Tensor]:
    return {tensor.name: tensor for tensor in constants.feedable(graph)}


def _add_metadata(first: Graph, second: Graph) -> None:
    for key, value in second.metadata.items():
        if key == scopes.ASSUMPTIONS_KEY and key in first.metadata:
            both = (*assumptions.decode(first.metadata[key]), *assumptions.decode(value))
            resizing.store_assumptions(first, both)
            continue
        while first.metadata.get(key, value) != value:
            key += "_2"
        first.metadata[key] = value


def _add_descriptions(result: ModelProto, added: ModelProto) -> None:
    pairs: list[tuple[Any, Any]] = [(result, added), (result.graph, added.graph)]
    for ours, theirs in pairs:
        own, other = wire.text(ours.doc_string), wire.text(theirs.doc_string)
        if other not in own:
            wire.set_text(ours, "doc_string", f"{own}\n\n{other}" if own else other)
    entries = {wire.text(entry.key): entry.value for entry in result.graph.metadata_props}
    for entry in added.graph.metadata_props:
        key = wire.text(entry.key)
        while entries.get(key, entry.value) != entry.value:
            key += "_2"
        if key not in entries:
            entries[key] = entry.value
            result.graph.metadata_props.append(entry)
            wire.set_text(result.graph.metadata_props[-1], "key", key)


def _new_configurations(first: Graph, model: ModelProto) -> list[DeviceConfigurationProto]:
    """The device configurations that the first lacks. One whose name is taken is renamed."""
    ours = {entry.name: entry for entry in reading.model_header(first).configuration}
    for entry in model.configuration:
        if ours.get(old := entry.name, entry) != entry:
            taken = {*ours, *(other.name for other in model.configuration)}
            while entry.name in taken:
                wire.set_text(entry, "name", f"{wire.text(entry.name)}_2")
            for node in wire.messages_in(model, "NodeProto"):
                for use in node.device_configurations:
                    if use.configuration_id == old:
                        wire.set_text(use, "configuration_id", wire.text(entry.name))
    return [entry for entry in model.configuration if entry.name not in ours]


def _agree_on_versions(first: Graph, second: Graph) -> None:
    both = first, second
    older, newer = sorted(both, key=lambda graph: graph.opset)
    if 0 < older.opset < newer.opset:
        try:
            older.convert_opset(newer.opset)
        except EditError:
            newer.convert_opset(older.opset)
    highest = max(4, first.ir_version, second.ir_version)
    for graph in both:
        header.set_ir_version(graph, highest)
    for domain, theirs in dict(second.opsets).items():
        version = max(theirs, first.opsets.get(domain, 0))
        for graph in both:
            if graph.opsets.get(domain, version) < version:
                _raise_version(graph, domain, version)
        header.set_opset(first, domain, version)


def _raise_version(graph: Graph, domain: str, version: int) -> None:
    """A model has one version of a domain. Only a schema can show that no operator changes."""
    old = graph.opsets[domain]
    roots = [root for root in (graph, *graph.functions.values()) if root.opsets.get(domain) == old]
    nodes = [node for root in roots for node in order.walk(root) if node.domain == domain]
    for node in nodes:
        if constants.schema_of(node) is not schemas.lookup(node.op_type, version, domain):
            raise EditError(
                f"The models import different versions of {domain!r}, and {scopes.label(node)} "
                f"is another operator in version {version}. Export both with one version."
            )
    if unknown := dict.fromkeys(n.op_type for n in nodes if constants.schema_of(n) is None):
        warn(
            f"The models import versions {old} and {version} of {domain!r}, and the merged one has "
            f"{version}. Check that {listing(unknown)} means the same in both.",
        )
    for root in roots:
        header.set_opset(root, domain, version)


def _links(first: Graph, second: Graph, connect: Mapping[Any, Any] | None) -> dict[Tensor, Tensor]:
    """For inputs of the second, the outputs of the first that feed them."""
    outputs, inputs = {tensor.name: tensor for tensor in first.outputs}, _inputs_by_name(second)
    if connect is None:
        return {tensor: outputs[name] for name, tensor in inputs.items() if name in outputs}
    if not isinstance(connect, Mapping):
        raise EditError(
            f"{connect!r:.80} cannot connect the models. Give a dict from outputs of the first to "
            "inputs of the second, such as {'y': 'x'}."
        )

    def pick(given: Any, among: dict[str, Tensor], role: str) -> Tensor:
        name = getattr(getattr(given, "output", given), "name", given)
        if not isinstance(name, str) or name not in among:
            raise UnknownNameError(
                f"{name!r} is not an {role} model, which has {listing(among, 20)}."
            )
        return among[name]

    links: dict[Tensor, Tensor] = {}
    for source, targets in connect.items():
        for target in targets if isinstance(targets, list | tuple) else [targets]:
            tensor = pick(target, inputs, "input of the second")
            if tensor in links:
                raise EditError(f"Input {tensor.name!r} is connected twice. Give it one source.")
            links[tensor] = pick(source, outputs, "output of the first")
    return links


def _agree_on_types(second: Graph, links: dict[Tensor, Tensor], connected: set[Tensor]) -> None:
    sizes: dict[str, Size] = {}
    types: dict[Tensor, Fact] = {}
    for theirs, ours in links.items():
        given, wanted = declarations.shown(ours), declarations.shown(theirs)
        if facts.conflict(given, wanted):
            kind = "Output" if ours in connected else "Input"
            raise EditError(
                f"{kind} {ours.name!r} of the first model is {facts.describe(given)}, and input "
                f"{theirs.name!r} of the second is {facts.describe(wanted)}. Put a Cast or a "
                "Reshape on one of them first."
            )
        types[theirs] = agreed = facts.refine(given, wanted)
        pairs = zip(wanted.shape or (), agreed.shape or (), strict=False)
        for old, new in pairs:
            if isinstance(old, str) and new is not None and new != old:
                sizes[old] = symbol(new) if isinstance(new, str) else new
        if ours.is_input and agreed.type != given.type:
            declaring.declare(ours, agreed)
    if sizes:
        resizing.resize(second, sizes, types)


def _add_functions(first: Graph, model: ModelProto) -> None:
    """A function whose name is taken by another is renamed, and so, in turn, are its callers."""
    ours = {key: dump.function_proto(function) for key, function in first.functions.items()}

    def key_of(function: FunctionProto) -> tuple[str, str, str]:
        return scopes.plain_domain(function.domain), function.name, function.overload

    while clash := next((f for f in model.functions if ours.get(key_of(f), f) != f), None):
        old, taken = key_of(clash), {*ours, *map(key_of, model.functions)}
        while key_of(clash) in taken:
            clash.name += "_2"
        for node in wire.messages_in(model, "NodeProto"):
            if (scopes.plain_domain(node.domain), node.op_type, node.overload) == old:
                node.op_type = clash.name
    model_parts.add_functions(first, [f for f in model.functions if key_of(f) not in ours])


def _equal_constants(first: Graph, second: Graph) -> dict[str, Tensor]:
    """By their names in the second model. Only those of equal shape are read."""
    ours, theirs = (
        {t: p for t, p in weight_counts.weights([g]).items() if t.is_constant and not t.is_output}
        for g in (first, second)
    )
    shapes = {tuple(p.dims) for p in ours.values()} & {tuple(p.dims) for p in theirs.values()}
    candidates: dict[bytes, list[Tensor]] = {}
    for tensor, proto in ours.items():
        if tuple(proto.dims) in shapes:
            candidates.setdefault(arrays.fingerprint(proto), []).append(tensor)
    found = {}
    for tensor, proto in theirs.items():
        alike = candidates.get(arrays.fingerprint(proto), []) if tuple(proto.dims) in shapes else []
        if twin := next((t for t in alike if arrays.same_values(ours[t], proto)), None):
            found[tensor.name] = twin
    return found


def _add_graph(first: Graph, proto: GraphProto, known: dict[str, Tensor]) -> Graft:
    graft = Graft(first, known)
    inputs = [
        Port(graft.define(i.name), Declaration(i, None)) for i in proto.input if i.name not in known
    ]
    primitives.set_ports(first, inputs=(*reading.input_ports(first), *inputs))
    rest = wire.clone(proto, "node", "initializer", "sparse_initializer")
    rest.node.extend(n for n in proto.node if n.op_type != "Constant" or n.output[0] not in known)
    rest.initializer.extend(t for t in proto.initializer if t.name not in known)
    rest.sparse_initializer.extend(
        t for t in proto.sparse_initializer if t.values.name not in known
    )
    ports = {port.tensor: port for port in reading.output_ports(first)}
    for tensor, info in zip(graft.contents(rest), proto.output, strict=True):
        ports.setdefault(tensor, Port(tensor, Declaration(info, inference.types(tensor))))
    primitives.set_ports(first, outputs=tuple(ports.values()))
    return graft


def _add_annotations(result: GraphProto, added: GraphProto, graft: Graft) -> None:
    listed = {note.SerializeToString() for note in result.quantization_annotation}
    for note in added.quantization_annotation:
        fields: list[tuple[Any, str]] = [(e, "value") for e in note.quant_parameter_tensor_names]
        for holder, name in [(note, "tensor_name"), *fields]:
            if (tensor := graft.known.get(getattr(holder, name))) is not None:
                wire.set_text(holder, name, reading.last_name(tensor))
        if (key := note.SerializeToString()) not in listed:
            listed.add(key)
            result.quantization_annotation.append(note)
