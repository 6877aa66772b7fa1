"""A part of a model as a model of its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from onnx import TensorProto

from graphedit.core.check import dump
from graphedit.core.infer import declarations
from graphedit.core.ir import constants, scopes
from graphedit.core.ir.load import load_like
from graphedit.core.ir.state import Port
from graphedit.core.mutate import build, declaring, primitives
from graphedit.core.mutate.editing import edit
from graphedit.errors import EditError, listing
from graphedit.ops import facts
from graphedit.ops.facts import Fact
from graphedit.storage import wire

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
    graph keeps the metadata, and the local functions that it calls.

    >>> ge.example().extract("Add_1_output", "MatMul_7_output").nodes.names
    ['Relu_0', 'MatMul_7']
    """
    starts, ends = (
        None if given is None else build.as_tensors(graph, given) for given in (inputs, outputs)
    )
    named = [*(starts or ()), *(ends or ())]
    scope = max([graph, *(tensor._graph for tensor in named)], key=lambda s: len(scopes.chain(s)))
    ends = list(scope.outputs) if ends is None else ends
    if scopes.is_function(scopes.root_of(scope)) or not all(
        scopes.encloses(t._graph, scope) for t in named
    ):
        raise EditError("extract() takes tensors of one scope, outside functions. Inline first.")
    return carve(scope, starts, ends, boundary_types([*(starts or ()), *ends]))


def boundary_types(tensors: Iterable[Tensor]) -> dict[Tensor, Fact]:
    types = {tensor: declarations.shown(tensor) for tensor in tensors}
    for tensor, fact in types.items():
        if not fact.is_typed:
            raise EditError(
                f"The type of {tensor._name!r} cannot be inferred, and an input or output needs "
                "one. State it with set_type()."
            )
    return types


def _standalone(scope: Graph, wanted: Iterable[Tensor]) -> Graph:
    """A copy of the scope as a model. What a body reads from outside becomes its own."""
    doc = scope._doc
    doc.require_open()
    if scope is doc.main:
        return dump.copy(scope)
    model = wire.clone(doc.header, "graph")
    model.functions.extend(map(dump.function_proto, doc.functions))
    model.graph.CopyFrom(dump.graph_proto(scope))
    for info, port in zip(model.graph.input, scope._inputs, strict=True):
        info.CopyFrom(declarations.with_type(info, declarations.shown(port.tensor)))
    read = [*(tensor for node in scopes.ring(scope) for tensor in scopes.reads(node)), *wanted]
    for tensor in dict.fromkeys(t for t in read if t._graph is not scope):
        held, known = constants.held(tensor), declarations.shown(tensor)
        if isinstance(held, TensorProto) and tensor.is_constant:
            model.graph.initializer.append(held)
            wire.set_text(model.graph.initializer[-1], "name", tensor._name)
        else:
            info = model.graph.input.add(type=facts.to_type(known.elem, known.shape, known.other))
            wire.set_text(info, "name", tensor._name)
    return load_like(scope, doc.original.with_model(model))


def carve(
    scope: Graph,
    starts: Sequence[Tensor] | None,
    ends: Sequence[Tensor],
    types: Mapping[Tensor, Fact],
) -> Graph:
    with _standalone(scope, [*(starts or ()), *ends]) as part:
        doc = part._doc
        with edit(part, "extract"):
            if doc.header.training_info:  # It describes the whole model.
                primitives.set_header(doc, wire.clone(doc.header, "training_info"))
            twins = {part.tensor(tensor._name): types[tensor] for tensor in starts or ()}
            ports = {twin: _cut(twin, fact) for twin, fact in twins.items()}
            others = [port for port in part._inputs if port.tensor not in ports]
            primitives.set_ports(part, inputs=(*ports.values(), *others))
            part.set_outputs([tensor._name for tensor in ends])
            for tensor in ends:
                declaring.declare(part.tensor(tensor._name), types[tensor])
            part._mentions = _still_annotating(part)
            part.cleanup().remove_unused_functions()
            others = [port for port in others if port.tensor._alive and scopes.is_used(port.tensor)]
            lacking = [port.tensor._name for port in others if port.tensor._weight is None]
            if starts is not None and lacking:
                raise EditError(
                    f"The outputs also need {listing(lacking)}, which the inputs do not give. Add "
                    "that to inputs=, or a tensor that is computed from it."
                )
            primitives.set_ports(part, inputs=(*ports.values(), *others))
            part.cleanup()
        return dump.copy(part)


def _cut(tensor: Tensor, fact: Fact) -> Port:
    """Free the tensor from its source, to be an input."""
    if tensor._input is not None and tensor._weight is None:
        return tensor._input
    if (node := tensor._producer) is not None:
        name = scopes.fresh_tensor_name(node._graph, f"{tensor._name}_unused")
        spare = primitives.add_tensor(node._graph, name)
        primitives.set_outputs(node, tuple(spare if t is tensor else t for t in node._outputs))
    primitives.set_weight(tensor, None)
    primitives.set_info(tensor, None)
    return Port(tensor, declarations.stating(fact))


def _still_annotating(part: Graph) -> dict[str, Tensor]:
    """The scales and zero points of the annotated tensors that the outputs depend on."""
    live = scopes.ancestors(part.outputs) if part._mentions else set()
    notes = getattr(part._proto, "quantization_annotation", ())
    notes = [note for note in notes if part._annotated.get(note.tensor_name) in live]
    names = {entry.value for note in notes for entry in note.quant_parameter_tensor_names}
    return {name: tensor for name, tensor in part._mentions.items() if name in names}
