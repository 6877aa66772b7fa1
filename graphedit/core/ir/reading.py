"""What code above `edits/` needs to read, and the handles' public properties do not give.

Nothing here raises on a removed handle. The protos are the stored ones: never change them.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import wraps
from typing import TYPE_CHECKING, TypeVar

from graphedit.core.ir import constants, operations, scopes
from graphedit.core.ir.state import NodeState
from graphedit.ops import registry

if TYPE_CHECKING:
    from onnx import FunctionProto, GraphProto, ModelProto, NodeProto

    from graphedit.core.ir.state import Document, Port
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.storage.skeleton import Skeleton
    from graphedit.tensor import Tensor

S = TypeVar("S", "Node", "Graph")
T = TypeVar("T")


def require_open(scope: Graph) -> None:
    scope._doc.require_open()


def document(scope: Graph) -> Document:
    return scope._doc


def until_next_edit(question: Callable[[S], T]) -> Callable[[S], T]:
    """Has a function of a node or a scope asked once for each state of the model."""
    name = question.__qualname__

    @wraps(question)
    def remembering(node: S) -> T:
        doc = node._graph._doc if isinstance(node, NodeState) else node._doc
        state, cached = (doc.journal.version, registry.revision), doc.main._cache.get(name)
        if cached is None or cached[0] != state:
            cached = doc.main._cache[name] = state, {}
        answers: dict[S, T] = cached[1]
        if node not in answers:
            answers[node] = question(node)
        return answers[node]

    return remembering


def is_ordinary(node: Node) -> bool:
    """Whether it is quick to tell that it is ONNX's own, fits its schema and omits nothing."""
    inputs, outputs = node._inputs, node._outputs
    if node._bodies or node._op_type == "Constant" or None in inputs or None in outputs:
        return False
    if node._graph._doc.functions and scopes.callee(node) is not None:
        return False
    operation = operations.of(node, node._proto)
    return (
        not operation.domain
        and not operation.has_reference
        and operation.fits(inputs, len(outputs))
    )


def edited_since(scope: Graph, mark: int) -> list[Node]:
    """The nodes that are there now, and that the open step's records from `mark` on name."""
    subjects = [record[1] for record in scope._doc.journal.records[mark:]]
    return list({s: None for s in subjects if s.__class__ is scope._node_type and s._key >= 0})


def main_graph(scope: Graph) -> Graph:
    return scope._doc.main


def is_main(scope: Graph) -> bool:
    return scope is scope._doc.main


def same_model(first: Graph, second: Graph) -> bool:
    return first._doc is second._doc


def model_header(scope: Graph) -> ModelProto:
    """The model's own fields, such as its producer. Nodes and weights are not in it."""
    return scope._doc.header


def loaded_skeleton(scope: Graph) -> Skeleton:
    """The model as it was loaded, with the file that it came from."""
    return scope._doc.original


def local_functions(scope: Graph) -> tuple[Graph, ...]:
    """Unlike `Graph.functions`, with each of those that a broken model defines twice."""
    return scope._doc.functions


def scope_proto(scope: Graph) -> GraphProto | FunctionProto:
    """For its name, description and the like. Its nodes and ports are not kept up to date."""
    return scope._proto


def may_have_cycle(scope: Graph) -> bool:
    """Whether it was loaded with one, so that its nodes are not kept in order."""
    return scope._tangled


def input_ports(scope: Graph) -> list[Port]:
    """All that are listed: those with defaults, and an old model's constants, even if removed."""
    return list(scope._inputs)


def input_names(scope: Graph) -> list[str]:
    """The names of `input_ports`."""
    return [port.tensor._name for port in scope._inputs]


def output_ports(scope: Graph) -> list[Port]:
    return list(scope._outputs)


def node_proto(node: Node) -> NodeProto:
    """For its attributes and description. Its names and bodies are not kept up to date."""
    return node._proto


def attribute_bodies(node: Node, name: str) -> tuple[Graph, ...]:
    """The bodies that this attribute holds, if any."""
    return node._bodies.get(name, ()) if node._bodies else ()


def made_by(tensor: Tensor, op_types: Collection[str]) -> Node | None:
    """The tensor's producer, if it has one of these names and the first of its outputs."""
    node = tensor._producer
    return node if node and node._op_type in op_types and node._outputs[0] else None


def result_of(node: Node) -> Tensor | None:
    """Its first output."""
    return node._outputs[0] if node._outputs else None


def has_bodies(node: Node) -> bool:
    return bool(node._bodies)


def computed_inputs(node: Node) -> list[Tensor]:
    """Those that are neither omitted nor constant."""
    return [t for t in node._inputs if t is not None and not constants.is_constant(t)]


def reads_only_constants(node: Node) -> bool:
    for tensor in node._inputs:
        if tensor is not None and not constants.is_constant(tensor):
            return False
    return True


def follows(node: Node, op_types: Collection[str]) -> bool:
    """Whether a node that has one of these names makes one of its inputs."""
    for tensor in node._inputs:
        if tensor and tensor._producer and tensor._producer._op_type in op_types:
            return True
    return False


def is_beside(node: Node, earlier: str, later: str) -> bool:
    """Whether it is one of these two operators, reads from the first, or is read by the second."""
    if node._op_type in (earlier, later) or follows(node, (earlier,)):
        return True
    for tensor in node._outputs:
        for reader in tensor._uses if tensor else ():
            if reader._op_type == later:
                return True
    return False


def is_initializer(tensor: Tensor) -> bool:
    """True of an input's default too, and not of a Constant node's output."""
    return tensor._weight is not None


def is_output_of(tensor: Tensor, scope: Graph) -> bool:
    return any(holder is scope for holder, _ in tensor._exports)


def is_annotated(tensor: Tensor) -> bool:
    """Whether an annotation names it, so that it cannot go."""
    return tensor._graph._mentions.get(tensor._first_name) is tensor


def uses(tensor: Tensor) -> Collection[Node]:
    """The nodes that name it, in no order, and in bodies that are not attached yet too."""
    return tensor._uses


def readers_in(tensor: Tensor, scope: Graph) -> list[Node]:
    """The nodes of `scope` that read it, themselves or in a body, each once."""
    users = [*tensor._uses, *(body._owner for body, _ in tensor._exports)]
    return [node for node in dict.fromkeys(scopes.lift(user, scope) for user in users) if node]


def is_removed(handle: Node | Tensor) -> bool:
    return handle._key < 0 if isinstance(handle, NodeState) else not handle._alive


def last_name(handle: Node | Tensor) -> str:
    """Its name, or the one that it had when it was removed."""
    return handle._name


def last_scope(handle: Node | Tensor) -> Graph:
    """Its scope, or the one that it was removed from."""
    return handle._graph
