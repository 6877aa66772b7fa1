"""What a model is made of. The handles are subclasses of these records.

A loaded proto is never changed. The records hold names, wiring and replacement protos, and
`dump` lays those over the originals. After `load`, only `primitives` writes to these fields.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from graphedit.core.ir.changes import Changes
from graphedit.core.ir.journal import Journal
from graphedit.core.ir.memo import Memo, Types
from graphedit.core.ir.slots import Ports, WideInputs
from graphedit.errors import EditError
from graphedit.storage.arrays import Weight
from graphedit.storage.skeleton import Skeleton

if TYPE_CHECKING:
    from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

    from graphedit.core.ir.names import Namespace
    from graphedit.core.ir.operations import Operation
    from graphedit.core.mutate.editing import AtomicEdit, GuardedEdit
    from graphedit.core.mutate.site import Site
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.storage.blobs import Blob
    from graphedit.tensor import Tensor

    Bodies = dict[str, tuple[Graph, ...]]
    Slots = tuple[Tensor | None, ...]


class Declaration(NamedTuple):
    """A stated type, which is believed for as long as inference says what it said then."""

    proto: ValueInfoProto
    # What inference said then; or the serial of the loaded tensor to ask; or None, to ask nobody.
    basis: Types | int | None
    # Set by the user, so it beats inference.
    forced: bool = False
    # Kept from an output that moved on. It is written only where inference knows less.
    quiet: bool = False


class Port(NamedTuple):
    """One entry in a scope's inputs or outputs."""

    tensor: Tensor
    declaration: Declaration


class Document:
    """What all scopes of one model share."""

    def __init__(self, original: Skeleton, header: ModelProto) -> None:
        self.original = original
        # The model that the user loaded, which a copy inherits its excusable faults from.
        self.ancestor = original
        self.header = header
        self.main: Graph
        self.functions: tuple[Graph, ...] = ()
        self.journal = Journal()
        self.closed = False
        self.blobs: list[Blob] = []
        # Tensors are numbered as they are made; those up to `loaded` came with the model.
        self.serials = self.loaded = 0
        self.nodes = 0
        self.has_bodies = False
        self.unsorted: list[Node] = []

        # The innermost step that is open, and the innermost that is guarded against interrupts.
        self.step: AtomicEdit | None = None
        self.guard: GuardedEdit | None = None
        self.editing = 0
        self.focus: Graph | None = None
        self.site: Site | None = None
        self.orphans: list[Tensor] = []

        self.changes = Changes()
        self.redeclared = False
        # A skeleton that waits for the next dump, with the state of the model that it shows.
        self.dumped: tuple[object, Skeleton] | None = None
        self.memo = Memo()

    def close(self) -> None:
        """A file closes when its last blob goes, so copies of the graph keep theirs."""
        self.closed, self.step, self.guard = True, None, None
        self.original = self.ancestor = Skeleton(b"")
        if self.memo.baseline_graph is not None:
            self.memo.baseline_graph._doc.close()
        self.journal, self.blobs, self.dumped = Journal(), [], None
        for tensor in self.main._roots:
            tensor._weight = tensor._weight and Weight(tensor._weight.proto)

    def require_open(self) -> None:
        if self.closed:
            raise EditError("This graph was closed. Load the model again.")
        # Only a hail of interrupts, or a lasting want of memory, leaves such work unfinished.
        while self.guard is not None and self.guard.is_abandoned():
            self.guard.give_up()
        if self.journal.to_take_back:
            self.journal.replay()


class ScopeState:
    """The main graph, a body or a function."""

    _node_type: ClassVar[type[Node]]
    _tensor_type: ClassVar[type[Tensor]]

    _doc: Document
    _names: Namespace
    _proto: GraphProto | FunctionProto
    _outer: Graph | None
    _owner: Node | None
    _alive: bool
    # Nodes form a ring through this blank node, in topological order unless `_tangled`.
    _ring: Node
    _count: int
    _tangled: bool
    _inputs: Ports
    _outputs: Ports
    # Initializers, inputs and missing tensors: those that no node makes.
    _roots: dict[Tensor, None]
    # The place of each loaded initializer in its list, which need not be that of the inputs.
    _weight_order: dict[Tensor, int]
    _loaded_infos: list[tuple[Tensor | None, ValueInfoProto]]
    # By their loaded names: what annotations and training graphs need, and what is annotated.
    _mentions: dict[str, Tensor]
    _annotated: dict[str, Tensor]
    # Derived values, each beside what it was derived from.
    _cache: dict[str, tuple[object, Any]]
    # The imports of the main graph or of a function, once they have been asked for.
    _opsets: dict[str, int] | None


class NodeState:
    __slots__ = (
        "_bodies",
        "_graph",
        "_inputs",
        "_key",
        "_name",
        "_next",
        "_op_type",
        "_operation",
        "_outputs",
        "_prev",
        "_proto",
        "_stale",
    )

    _graph: Graph
    _name: str
    _op_type: str
    # Gives the operator and attributes. Its names are out of date if `_stale`.
    _proto: NodeProto
    _stale: bool
    # What `_proto` says, once that has been asked for.
    _operation: Operation | None
    _inputs: Slots | WideInputs
    _outputs: Slots
    _bodies: Bodies | None
    _prev: Node
    _next: Node
    # Grows along the ring. A removed node's is -1.
    _key: int


class TensorState:
    __slots__ = (
        "_alive",
        "_exports",
        "_first_name",
        "_graph",
        "_info",
        "_input",
        "_name",
        "_producer",
        "_serial",
        "_types",
        "_uses",
        "_weight",
    )

    _graph: Graph
    _name: str
    _first_name: str
    _serial: int
    _alive: bool
    _producer: Node | None
    _weight: Weight | None
    _input: Port | None
    _info: Declaration | None
    # The nodes that name it, in any scope, and the output ports that hold it, with their scopes.
    _uses: tuple[Node, ...] | dict[Node, None]
    _exports: tuple[tuple[Graph, Port], ...]
    _types: Types | None


def blank_tensor(scope: Graph, name: str, producer: Node | None = None) -> Tensor:
    tensor = object.__new__(scope._tensor_type)
    doc = scope._doc
    tensor._graph = scope
    tensor._name = tensor._first_name = name
    tensor._serial = doc.serials = doc.serials + 1
    tensor._alive = True
    tensor._producer = producer
    tensor._weight = tensor._input = tensor._info = tensor._types = None
    tensor._uses = tensor._exports = ()
    return tensor


def add_use(tensor: Tensor, node: Node) -> None:
    """Most tensors have a reader or two, and a dict takes four times a tuple's memory."""
    uses = tensor._uses
    if not uses:
        tensor._uses = (node,)
    elif isinstance(uses, dict):
        uses[node] = None
    elif node not in uses:
        tensor._uses = (*uses, node) if len(uses) < 8 else dict.fromkeys((*uses, node))


def drop_use(tensor: Tensor, node: Node) -> None:
    uses = tensor._uses
    if isinstance(uses, dict):
        uses.pop(node, None)
    elif uses == (node,):
        tensor._uses = ()
    elif node in uses:
        at = uses.index(node)
        tensor._uses = uses[:at] + uses[at + 1 :]


def blank_node(scope: Graph, proto: NodeProto, name: str, op_type: str) -> Node:
    node = object.__new__(scope._node_type)
    node._graph, node._proto, node._name, node._op_type = scope, proto, name, op_type
    node._inputs = node._outputs = ()
    node._bodies = node._operation = None
    node._stale = True
    node._key = -1
    return node


def start_scope(
    scope: Graph,
    doc: Document,
    names: Namespace,
    proto: GraphProto | FunctionProto,
    outer: Graph | None,
) -> Graph:
    scope._doc, scope._names, scope._proto, scope._outer = doc, names, proto, outer
    scope._owner, scope._alive, scope._tangled, scope._count = None, True, False, 0
    ring = scope._ring = object.__new__(scope._node_type)
    ring._prev = ring._next = ring
    ring._key, ring._graph, ring._name, ring._op_type = 0, scope, "", ""
    scope._inputs, scope._outputs = Ports(scope), Ports(scope)
    scope._roots, scope._loaded_infos, scope._cache = {}, [], {}
    scope._mentions, scope._annotated, scope._weight_order = {}, {}, {}
    scope._opsets = None
    doc.has_bodies |= outer is not None
    return scope
