"""A part of a model as a model of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from onnx import TensorProto

from graphedit.core.check import dump
from graphedit.core.infer import declarations
from graphedit.core.ir import constants, paths, reading, scopes
from graphedit.core.ir.load import load_like
from graphedit.core.mutate import build, declaring, primitives
from graphedit.core.mutate.editing import edit
from graphedit.edits import interface, model_parts
from graphedit.errors import EditError, listing
from graphedit.ops import facts
from graphedit.ops.facts import Fact
from graphedit.runtime import parts
from graphedit.storage import wire
from graphedit.transforms import passthrough

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.tensor import Tensor, TensorLike


def extract(
    graph: Graph,
    inputs: TensorLike | Iterable[TensorLike] | None = None,
    outputs: TensorLike | Iterable[TensorLike] | None = None,
) -> Graph:
    """A new graph that computes `outputs` from `inputs`. Both may be any tensors of one scope.

    They default to the scope's own outputs, and to those of its inputs that are needed. The new
    graph keeps the metadata, and the local functions that it calls. If `inputs` are not enough,
    the error names the tensors to add: those that enter the region from the side.

    >>> ge.example().extract("Add_1_output", "MatMul_7_output").nodes.names
    ['Relu_0', 'MatMul_7']
    """
    starts, ends = (
        None if given is None else build.as_tensors(graph, given) for given in (inputs, outputs)
    )
    named = [*(starts or ()), *(ends or ())]
    scope = max([graph, *(tensor.graph for tensor in named)], key=lambda s: len(scopes.chain(s)))
    ends = list(scope.outputs) if ends is None else ends
    if scopes.is_function(scopes.root_of(scope)) or not all(
        scopes.encloses(t.graph, scope) for t in named
    ):
        raise EditError("extract() takes tensors of one scope, outside functions. Inline first.")
    part = extract_part(scope, starts, ends, boundary_types([*(starts or ()), *ends]))
    passthrough.warn_if_unsafe(part)
    return part


def boundary_types(tensors: Iterable[Tensor]) -> dict[Tensor, Fact]:
    types = {tensor: declarations.shown(tensor) for tensor in tensors}
    for tensor, fact in types.items():
        if not fact.is_typed:
            raise EditError(
                f"The type of {tensor.name!r} cannot be inferred, and an input or output needs "
                "one. State it with set_type()."
            )
    return types


def _standalone(scope: Graph, wanted: Iterable[Tensor]) -> Graph:
    """A copy of the scope as a model. What a body reads from outside becomes its own."""
    reading.require_open(scope)
    if reading.is_main(scope):
        return dump.copy(scope)
    model = wire.clone(reading.model_header(scope), "graph")
    model.functions.extend(map(dump.function_proto, reading.local_functions(scope)))
    model.graph.CopyFrom(dump.graph_proto(scope))
    for info, port in zip(model.graph.input, reading.input_ports(scope), strict=True):
        info.CopyFrom(declarations.with_type(info, declarations.shown(port.tensor)))
    read = [*(tensor for node in scopes.ring(scope) for tensor in scopes.reads(node)), *wanted]
    for tensor in dict.fromkeys(t for t in read if t.graph is not scope):
        held, known = constants.held(tensor), declarations.shown(tensor)
        if isinstance(held, TensorProto) and tensor.is_constant:
            model.graph.initializer.append(held)
            wire.set_text(model.graph.initializer[-1], "name", tensor.name)
        else:
            info = model.graph.input.add(type=facts.type_proto(known))
            wire.set_text(info, "name", tensor.name)
    return load_like(scope, reading.loaded_skeleton(scope).with_model(model))


def rough_cut(
    graph: Graph, starts: Sequence[Tensor], ends: Sequence[Tensor], types: Mapping[Tensor, Fact]
) -> Graph:
    """A copy of a model with only the nodes in between, which is much quicker to extract from."""
    whole = dump.skeleton(graph)
    model = whole.parse()
    parts.cut_down(model, graph, set(starts), ends)
    listed = {wire.text(info.name) for info in model.graph.input}
    for tensor in (tensor for tensor in starts if tensor.name not in listed):
        info = model.graph.input.add(type=facts.type_proto(types[tensor]))
        wire.set_text(info, "name", tensor.name)
    copy = load_like(graph, whole.with_model(model))
    reading.document(copy).ancestor = reading.document(graph).ancestor
    return copy


def extract_part(
    scope: Graph,
    starts: Sequence[Tensor] | None,
    ends: Sequence[Tensor],
    types: Mapping[Tensor, Fact],
    copy: Graph | None = None,
) -> Graph:
    """A `copy` of the scope, or of enough of it, is used up."""
    with copy or _standalone(scope, [*(starts or ()), *ends]) as part:
        with edit(part, "extract"), declaring.keeping_output_ranks(part, bodies_only=True):
            model_parts.drop_training_info(part)  # It describes the whole model.
            inputs = {part.tensor(tensor.name): types[tensor] for tensor in starts or ()}
            ports = interface.detach_as_inputs(inputs)
            others = [port for port in reading.input_ports(part) if port.tensor not in inputs]
            primitives.set_ports(part, inputs=(*ports, *others))
            part.set_outputs([tensor.name for tensor in ends])
            for tensor in ends:
                declaring.declare(part.tensor(tensor.name), types[tensor])
            model_parts.release_unused_annotations(part)
            part.cleanup().remove_unused_functions()
            others = [port for port in others if _is_needed(port.tensor)]
            lacking = [t for t, _ in others if not reading.is_initializer(t)]
            if starts is not None and lacking:
                edge = [tensor.name for tensor in _edge(part, inputs, lacking)]
                raise EditError(
                    f"The outputs also need {listing(edge, len(edge))}, which the inputs do not "
                    f"give. Add {'those' if len(edge) > 1 else 'that'} to inputs=."
                )
            primitives.set_ports(part, inputs=(*ports, *others))
            part.cleanup()
        return dump.copy(part)


def _edge(part: Graph, given: Iterable[Tensor], lacking: Iterable[Tensor]) -> list[Tensor]:
    """Where what follows from the `lacking` inputs meets what follows from the `given` ones."""
    inside, unknown = _downstream(part, given), _downstream(part, lacking)
    edge: dict[Tensor, None] = {}
    seen: set[Tensor] = set()

    def trace(pending: list[Tensor], is_edge: Callable[[Tensor], bool]) -> None:
        while pending:
            tensor = pending.pop()
            if tensor in unknown and tensor not in seen:
                seen.add(tensor)
                if tensor.producer is None or is_edge(tensor):
                    edge[tensor] = None
                else:
                    pending += reversed(scopes.reads(tensor.producer))

    # A tensor without a type could not be an input, so the edge lies before it.
    trace(
        [tensor for tensor in reversed(part.outputs) if tensor in inside],
        lambda tensor: tensor not in inside and declarations.shown(tensor).is_typed,
    )
    trace(list(reversed(part.outputs)), lambda _: False)  # Those that no given input leads to.
    return list(edge)


def _downstream(part: Graph, tensors: Iterable[Tensor]) -> set[Tensor]:
    found = set(tensors)
    nodes = paths.reached((n for t in found for n in scopes.dependents(t)), paths.consumers)
    return found.union(tensor for node in nodes for tensor in scopes.present(node.outputs))


def _is_needed(tensor: Tensor) -> bool:
    return not reading.is_removed(tensor) and scopes.is_used(tensor)
