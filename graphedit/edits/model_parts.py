"""Changing what a model holds beside its nodes: functions, annotations and training graphs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from graphedit.core.ir import scopes
from graphedit.core.ir.load import load_function
from graphedit.core.mutate import primitives
from graphedit.storage import wire

if TYPE_CHECKING:
    from onnx import FunctionProto

    from graphedit.graph import Graph
    from graphedit.storage.blobs import Blob


def add_functions(graph: Graph, protos: Iterable[FunctionProto]) -> None:
    """Their names must be free."""
    added = [load_function(graph, proto) for proto in protos]
    primitives.set_functions(graph._doc, (*graph._doc.functions, *added))


def keep_blobs(graph: Graph, blobs: Iterable[Blob]) -> None:
    """Keep the data of weights that are about to be copied in, for as long as the model is open."""
    graph._doc.blobs += blobs


def drop_training_info(graph: Graph) -> None:
    doc = graph._doc
    if doc.header.training_info:
        primitives.set_header(doc, wire.clone(doc.header, "training_info"))


def release_unused_annotations(graph: Graph) -> None:
    """Let `cleanup` drop the scales and zero points of tensors that no output depends on.

    This cannot be undone, so it is for private copies.
    """
    live = scopes.ancestors(graph.outputs) if graph._mentions else set()
    notes = getattr(graph._proto, "quantization_annotation", ())
    notes = [note for note in notes if graph._annotated.get(note.tensor_name) in live]
    names = {entry.value for note in notes for entry in note.quant_parameter_tensor_names}
    graph._mentions = {name: tensor for name, tensor in graph._mentions.items() if name in names}
