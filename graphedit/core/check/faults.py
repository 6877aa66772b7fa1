"""Everything that makes a model invalid, each fault with the name of what has it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, NamedTuple

from google.protobuf.message import DecodeError
from onnx import TensorProto

from graphedit.core.check import dump
from graphedit.core.infer import beliefs, declarations, inference
from graphedit.core.ir import constants, order, scopes
from graphedit.core.ir.load import collector_paused, load_like
from graphedit.core.mutate import build
from graphedit.errors import CheckError, LoadError
from graphedit.ops import facts
from graphedit.storage import arrays
from graphedit.storage.blobs import blob_in

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.storage.skeleton import Skeleton
    from graphedit.tensor import Tensor

_MOST_LISTED = 20


class Fault(NamedTuple):
    kind: str
    # The loaded name of the tensor concerned, by which a fault is recognized after edits.
    subject: str
    message: str


def _subject(node: Node) -> str:
    return next((t._first_name for t in node._outputs if t is not None), node._op_type)


def find(graph: Graph) -> list[Fault]:
    doc = graph._doc
    found = []
    if dump.is_pristine(graph):
        found += [
            Fault(
                "unsorted",
                _subject(node),
                f"The nodes are not sorted: {scopes.label(node)} comes before a node that it "
                "reads from. Call cleanup(), or make any other edit.",
            )
            for node in doc.unsorted
        ]
    if doc.header.ir_version >= 3 and not doc.header.opset_import:
        message = "The model imports no opset, so its file may be truncated. Export it again."
        found.append(Fault("opset", "", message))
    for scope in scopes.every_scope(graph):
        found += _structure(scope)
        found += _types(scope)
    return found


def _structure(scope: Graph) -> Iterator[Fault]:
    nodes, tensors = scopes.ring(scope), scopes.tensors_of(scope)
    for name, count in Counter(node._name for node in nodes if node._name).items():
        if count > 1:
            yield Fault("node name", "", f"{count} nodes are named {name!r}. Call name_nodes().")
    makers: dict[str, list[Tensor]] = {}
    for tensor in tensors:
        if tensor._name in scope._names.tensors.others:
            makers.setdefault(tensor._name, []).append(tensor)
        if _is_lacking(tensor):
            users = scopes.labels(scopes.readers(tensor)) or "an output"
            yield Fault(
                "missing",
                tensor._first_name,
                f"Tensor {tensor._name!r} is missing: nothing makes it, and {users} needs it. "
                "Use set_value() or replace_with() on it.",
            )
    for name, twins in makers.items():
        sources = [_source(twin) for twin in twins]
        if len(twins) == 1 and twins[0]._producer is not None:
            sources += [
                _source(t) for t in scopes.rivals(scope, name) if _is_hidden_by(t, twins[0])
            ]
        if len(sources) > 1:
            yield Fault(
                "duplicate",
                twins[0]._first_name,
                f"Tensor {name!r} is made {len(sources)} times: by {' and by '.join(sources[:4])}. "
                "Rename or remove all but one.",
            )
    if scope._tangled:
        for node in order.sort(nodes)[1]:
            yield Fault(
                "cycle",
                "",
                f"There is a cycle: {scopes.label(node)} depends on its own result. "
                "Break it with set_input().",
            )


def _source(tensor: Tensor) -> str:
    if tensor._producer is not None:
        return scopes.label(tensor._producer)
    return "an initializer" if tensor._input is None else "an input"


def _is_hidden_by(outer: Tensor, inner: Tensor) -> bool:
    """Whether `outer` exists already where a node of a body makes its name again."""
    owner = scopes.lift(inner._producer, outer._graph)
    if owner is None or outer._graph is inner._graph:
        return False
    return outer._producer is None or outer._producer._key < owner._key


def _types(scope: Graph) -> Iterator[Fault]:
    for node in scopes.ring(scope):
        if fault := _node_fault(node):
            yield fault
    for tensor in scopes.tensors_of(scope):
        yield from _tensor_faults(tensor)


def _node_fault(node: Node) -> Fault | None:
    # Nodes with the same operator, settings and input types get one verdict.
    alike = None if node._bodies else inference.inferred(node)
    if alike is not None and alike.passes_check:
        return None
    if problem := build.violation(node):
        return Fault("schema", _subject(node), problem)
    if error := inference.objection(node):
        given = ", ".join(facts.describe(inference.fact(t)) for t in scopes.present(node._inputs))
        return Fault("type", _subject(node), f"{scopes.label(node)} cannot take {given}: {error}")
    if alike is not None:
        alike.passes_check = True
    return None


def _tensor_faults(tensor: Tensor) -> Iterator[Fault]:
    if tensor._info or tensor._input or tensor._exports:
        yield from _declared(tensor)
    if (proto := constants.held(tensor)) is not None and (problem := _bad_data(proto)):
        yield Fault("data", tensor._first_name, f"Constant {tensor._name!r} {problem}.")
    is_port = (tensor._input or tensor._exports) and tensor._graph is tensor._graph._doc.main
    if is_port and _is_untyped_port(tensor):
        yield Fault(
            "untyped",
            tensor._first_name,
            f"The type of {tensor._name!r}, an input or output, is not known. "
            "State it with set_type().",
        )


def _is_untyped_port(tensor: Tensor) -> bool:
    is_listed = tensor._input or any(scope is tensor._graph for scope, _ in tensor._exports)
    return bool(is_listed) and not inference.fact(tensor).is_typed and not scopes.is_missing(tensor)


def _changes_are_sound(graph: Graph) -> bool:
    """Whether there is no fault in what has changed since the last time that there was none."""
    doc = graph._doc
    inference.refresh(doc)
    noted = doc.changes
    if noted.all_unchecked:
        return False
    tensors = dict(noted.unchecked_tensors)
    for node in list(noted.unchecked_nodes):
        if node._key < 0:
            continue
        if node._graph._tangled or _node_fault(node):
            return False
        for tensor in node._inputs:
            if tensor is not None and tensor._producer is None and _is_lacking(tensor):
                return False
        for tensor in node._outputs:
            if tensor and (tensor._info or tensor._exports or node._op_type == "Constant"):
                tensors[tensor] = None
    if any(t._alive and (_is_lacking(t) or any(_tensor_faults(t))) for t in tensors):
        return False
    for root in (doc.main, *doc.functions):
        repeats_names = root._names.nodes.others or root._names.tensors.others
        if repeats_names and any(any(_structure(scope)) for scope in scopes.all_scopes(root)):
            return False
    _mark_checked(graph)
    return True


def _is_lacking(tensor: Tensor) -> bool:
    return scopes.is_missing(tensor) and scopes.is_used(tensor)


def _mark_checked(graph: Graph) -> None:
    noted = graph._doc.changes
    noted.all_unchecked = False
    # First the set that says what is noted in the others, in case of an interrupt.
    for unchecked in (noted.doubted_onward, noted.unchecked_nodes, noted.unchecked_tensors):
        unchecked.clear()


def _declared(tensor: Tensor) -> Iterator[Fault]:
    for declaration in beliefs.declarations(tensor):
        stated = facts.from_type(declarations.refreshed(tensor, declaration).type)
        actual = inference.types(tensor).inferred
        if tensor._weight is not None:
            actual = facts.from_constant(tensor._weight.proto)
        if facts.conflict(stated, actual) and not declaration.quiet:
            yield Fault(
                "declaration",
                tensor._first_name,
                f"Tensor {tensor._name!r} is declared as {facts.describe(stated)} but is "
                f"{facts.describe(actual)}. Correct it with set_type() or infer_shapes().",
            )
            return


def _bad_data(proto: arrays.AnyTensorProto) -> str | None:
    if not isinstance(proto, TensorProto) or proto.HasField("segment"):
        return None
    if arrays.numpy_dtype(proto.data_type) is None:
        return f"has the unknown element type {proto.data_type}"
    raw = proto.raw_data
    try:
        blob = blob_in(raw)
    except LoadError:  # A pickle leaves its ancestor's weights behind.
        return None
    size, wanted = len(raw) if blob is None else blob.size, arrays.byte_size(proto)
    if size:
        return None if size == wanted else f"has {size:,} bytes, and its shape calls for {wanted:,}"
    typed = (
        proto.float_data,
        proto.int32_data,
        proto.int64_data,
        proto.double_data,
        proto.uint64_data,
    )
    is_empty = not any(typed) and proto.data_location != TensorProto.EXTERNAL
    lacking = wanted and is_empty and proto.data_type != TensorProto.STRING
    return f"has no data, and its shape calls for {wanted:,} bytes" if lacking else None


def _report(found: list[Fault], opening: str, closing: str = "") -> CheckError:
    messages = [fault.message for fault in found]
    lines = [f"  - {message}" for message in messages[:_MOST_LISTED]]
    if len(messages) > _MOST_LISTED:
        lines.append(f"  ... and {len(messages) - _MOST_LISTED} more, in this error's .faults")
    count = f"{len(found)} fault{'s' * (len(found) > 1)}"
    return CheckError("\n".join([opening.format(count), *lines, closing]).rstrip(), messages)


def check(graph: Graph) -> None:
    """After one check that passes, the next looks only at what has changed."""
    doc = graph._doc
    if doc.changes.rest_is_sound and not doc.unsorted and _changes_are_sound(graph):
        return
    if found := _find_all(graph):
        raise _report(found, "The model has {}:")


def _find_all(graph: Graph) -> list[Fault]:
    with collector_paused():
        found = find(graph)
    if not found:
        _mark_checked(graph)
        graph._doc.changes.rest_is_sound = True
    return found


def added(graph: Graph) -> list[Fault]:
    """The faults that the model did not have when it was loaded."""
    doc = graph._doc
    if doc.ancestor is doc.original and dump.is_pristine(graph):
        return []
    # A copy's history starts after the edits that its original had.
    if doc.ancestor is doc.original or doc.changes.rest_is_sound:
        with collector_paused():
            if _changes_are_sound(graph):
                return []
    found = _find_all(graph)
    if not found:
        return []
    loaded = load_like(graph, doc.ancestor)
    with closing(loaded._doc):
        excused = Counter(fault[:2] for fault in find(loaded))
    new = []
    for fault in found:
        excused[fault[:2]] -= 1
        if excused[fault[:2]] < 0:
            new.append(fault)
    return new


def check_edits(graph: Graph) -> None:
    if new := added(graph):
        raise _report(
            new,
            "The edits left {} that the loaded model did not have:",
            "Mend them, undo(), or save with check=False.",
        )


def readable(graph: Graph) -> Skeleton:
    """The model's skeleton, unless protobuf could not read it back."""
    try:
        skeleton = dump.skeleton(graph)
        if graph._doc.has_bodies:
            skeleton.parse()
    except DecodeError as error:
        raise CheckError(
            "The model nests bodies and types deeper than protobuf can read back. undo() the "
            "edit that did it."
        ) from error
    return skeleton
