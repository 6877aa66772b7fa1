"""The handle of a model, a body or a function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, MutableMapping
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self, TypeAlias

from onnx import GraphProto, ModelProto, helper

from graphedit.core.check import dump
from graphedit.core.ir import load as loader
from graphedit.core.ir import order, scopes
from graphedit.core.ir.state import ScopeState
from graphedit.core.mutate import header, resizing
from graphedit.display import drawing, views
from graphedit.display.card import Shown
from graphedit.edits import files, graphs, navigation, transactions, weights
from graphedit.edits.builder import Builder
from graphedit.edits.chaining import Chainable
from graphedit.edits.selection import Handles, Selection
from graphedit.errors import EditError, LoadError, NotFoundError, suggestion
from graphedit.explore import opening
from graphedit.node import Node
from graphedit.passes import optimize
from graphedit.passes.precision import float32, int32
from graphedit.passes.precision.half import float16
from graphedit.reports import (
    activations,
    blocks,
    compare,
    cost,
    cuts,
    diff,
    digraph,
    history,
    stats,
    to_json,
)
from graphedit.rewrite import driver
from graphedit.runtime import run, sampling
from graphedit.storage.read import ModelSource, read
from graphedit.storage.skeleton import Skeleton
from graphedit.targets import audit, fit, lower
from graphedit.targets import opset as versions
from graphedit.targets.stages import partition
from graphedit.tensor import Tensor
from graphedit.transforms import assume, batch, extract, inline, prefix, shapes, simplify, split
from graphedit.transforms.merge import merged
from graphedit.verify import verify

if TYPE_CHECKING:
    import networkx

ModelLike: TypeAlias = "Graph | ModelSource"
_PICKLE_VERSION = 1


class Graph(ScopeState, Chainable, Shown):
    """A model, or one body or function in it. Edits work in place and can be undone.

    `Graph(model)` takes whatever `load` takes, and never changes it.

    >>> g = ge.example()
    >>> g.inputs.names, g.outputs.names, g.opset
    (['x'], ['y'], 21)
    """

    _node_type = Node
    _tensor_type = Tensor

    def __init__(self, model: ModelLike) -> None:
        if isinstance(model, Graph):
            loader.load(self, dump.skeleton(files.require_model(model, "Loading")))
            self._doc.ancestor = model._doc.ancestor
        else:
            loader.load(self, *read(model))

    def _cached(self, key: str, make: Callable[[], Any]) -> Any:
        if not self._alive:
            raise EditError("This body or function was removed. undo() that edit to use it.")
        version = self._doc.journal.version
        if key not in self._cache or self._cache[key][0] != version:
            self._cache[key] = version, make()
        return self._cache[key][1]

    @property
    def nodes(self) -> Selection:
        """This scope's nodes in topological order: a snapshot, so edit freely while iterating."""
        found: Selection = self._cached("nodes", lambda: Selection(order.nodes(self), self))
        return found

    @property
    def inputs(self) -> Handles[Tensor]:
        """The inputs that must be fed, which leaves out those with a default."""
        return Handles(sampling.fed_inputs(self))

    @property
    def outputs(self) -> Handles[Tensor]:
        """The outputs, in order."""
        return Handles(port.tensor for port in self._outputs)

    @property
    def initializers(self) -> Handles[Tensor]:
        """This scope's initializers, sparse and overridable ones too."""
        return Handles(scopes.initializers(self))

    @property
    def tensors(self) -> Handles[Tensor]:
        """All tensors that this scope defines: inputs, initializers and nodes' outputs."""
        found: Handles[Tensor] = self._cached("tensors", lambda: Handles(scopes.tensors_of(self)))
        return found

    @property
    def dynamic_tensors(self) -> Handles[Tensor]:
        """The tensors, bodies included, that have a size that is not a known number."""
        return Handles(tensor for tensor in resizing.in_order(self) if not tensor.is_static)

    @property
    def opset(self) -> int:
        """The version of ONNX's own domain, or 0 if the model does not import it."""
        return scopes.opsets(self).get("", 0)

    @property
    def opsets(self) -> Mapping[str, int]:
        """The version of each imported domain. ONNX's own is `""`."""
        return MappingProxyType(scopes.opsets(self))

    @property
    def ir_version(self) -> int:
        """The model's IR version."""
        return self._doc.header.ir_version

    @property
    def metadata(self) -> MutableMapping[str, str]:
        """The `metadata_props` of the model, body or function. Changes to it can be undone."""
        return header.Metadata(self)

    @property
    def parent(self) -> Node | None:
        """The node that holds this body. `None` for the main graph and for functions."""
        return self._owner

    @property
    def functions(self) -> Mapping[tuple[str, str, str], Graph]:
        """The model's local functions, by `(domain, name, overload)`. Each can be edited."""
        return MappingProxyType(scopes.functions(self))

    @property
    def digraph(self) -> networkx.DiGraph[Node]:
        """This scope as it stands, as a frozen `networkx.DiGraph` of `Node` handles.

        An edge has `tensors`, and `implicit=True` if only a body reads them.

        >>> ge.example().digraph.number_of_edges()
        16
        """
        found: networkx.DiGraph[Node] = self._cached("digraph", lambda: digraph.digraph(self))
        return found

    @property
    def history(self) -> history.History:
        """The steps that `undo` can take back, oldest first, and what each did."""
        return history.History(self._doc.journal.done)

    # Cached, since Jupyter's completer evaluates no plain property.
    @cached_property
    def op(self) -> Builder:
        """Adds nodes: `g.op.Relu(x)`, or `g.op("MyOp", x, domain="my.org")`. See `Builder`."""
        return Builder(self)

    def node(self, name: str) -> Node:
        """The node of this name, in constant time. Bodies are searched if this scope has none."""
        return scopes.find(self, self._names.nodes, name, "node")

    def tensor(self, name: str) -> Tensor:
        """The tensor of this name, in constant time. Bodies are searched if this scope has none."""
        return scopes.find(self, self._names.tensors, name, "tensor")

    find = navigation.find
    between = navigation.between

    constant = graphs.constant
    add_input = graphs.add_input
    add_output = graphs.add_output
    remove_outputs = graphs.remove_outputs
    set_outputs = graphs.set_outputs
    body = graphs.body
    add_node = graphs.add_node
    cleanup = graphs.cleanup
    name_nodes = graphs.name_nodes
    remove_unused_functions = inline.remove_unused_functions

    infer_shapes = shapes.infer_shapes
    clear_shapes = shapes.clear_shapes
    fix_dims = shapes.fix_dims
    assume = assume.assume
    set_batch = batch.set_batch
    convert_opset = versions.convert_opset
    lower = lower.lower
    audit = audit.audit
    fit = fit.fit
    partition = partition.partition
    simplify = simplify.simplify
    optimize = optimize.optimize
    to_float16 = float16.to_float16
    to_float32 = float32.to_float32
    to_int32 = int32.to_int32

    extract = extract.extract
    split = split.split
    cut_points = cuts.cut_points
    add_prefix = prefix.add_prefix

    matches = driver.matches
    rewrite = driver.rewrite
    apply = driver.apply

    transaction = transactions.transaction
    undo = transactions.undo
    redo = transactions.redo

    to_model = files.to_model
    copy = files.copy
    save = files.save
    load_weights = weights.load_weights
    save_weights = weights.save_weights
    check = files.check
    close = files.close

    sample_inputs = run.sample_inputs
    run = run.run
    verify = verify.verify

    stats = stats.stats
    blocks = blocks.blocks
    cost = cost.cost
    activations = activations.activations
    diff = diff.diff
    compare = compare.compare
    to_json = to_json.to_json
    draw = drawing.draw_graph
    explore = opening.explore

    _card = views.graph_card
    _explorer = opening.explorer

    def __getitem__(self, name: str) -> Node | Tensor:
        """The node of this name, or else the tensor."""
        if name in self._names.nodes.first:
            return self.node(name)
        if name in self._names.tensors.first:
            return self.tensor(name)
        near = suggestion(name, self._ipython_key_completions_())
        raise NotFoundError(f"No node or tensor is named {name!r}.{near}")

    def __contains__(self, name: object) -> bool:
        return name in self._names.nodes.first or name in self._names.tensors.first

    # Without this, Python would iterate by calling `g[0]`.
    __iter__ = None

    def _ipython_key_completions_(self) -> list[str]:
        return list({**self._names.nodes.first, **self._names.tensors.first})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __copy__(self) -> Graph:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        doc = files.require_model(self, "Pickling")._doc
        now = dump.skeleton(self)
        # The ancestor is needed for its faults alone, so its weights stay behind.
        ancestor = None if doc.ancestor is now else doc.ancestor.data
        return _unpickle, (_PICKLE_VERSION, now.data, now.blobs, now.path, now.external, ancestor)


def _unpickle(version: int, *state: Any) -> Graph:
    if version != _PICKLE_VERSION:
        raise LoadError(
            f"This graph was pickled in format {version}. Upgrade graphedit to read it."
        )
    data, blobs, path, external, ancestor = state
    graph = loader.load(object.__new__(Graph), Skeleton(data, blobs, path, external))
    if ancestor is not None:
        graph._doc.ancestor = Skeleton(ancestor)
    return graph


def load(source: ModelLike) -> Graph:
    """Open a model from a path, bytes, a binary file or a `ModelProto`.

    Large weights stay on disk until they are read. A broken model opens too: see `Graph.check`.

    >>> ge.load(ge.example().to_model()).outputs.names
    ['y']
    """
    return Graph(source)


def new(opset: int = header.DEFAULT_OPSET) -> Graph:
    """An empty graph, with the lowest IR version that suits its opset.

    >>> g = ge.new(opset=17)
    >>> x = g.add_input("x", np.float32, ["N", 3])
    >>> g.add_output(g.op.Relu(x), "y").run({"x": [[-1, 0, 2]]})["y"]
    array([[0., 0., 2.]], dtype=float32)
    """
    return Graph(
        ModelProto(
            ir_version=header.least_ir_version(opset),
            producer_name="graphedit",
            graph=GraphProto(name="main"),
            opset_import=[helper.make_opsetid("", opset)],
        )
    )


def merge(first: ModelLike, second: ModelLike, connect: Mapping[Any, Any] | None = None) -> Graph:
    """A new graph in which outputs of `first` feed inputs of `second`.

    `connect` maps those outputs to inputs: `None` joins those of one name, and `{}` none. Inputs
    of one name and equal constants are shared, and clashes of names and opsets are resolved. The
    outputs are the first's unconnected ones, then the second's.

    >>> twice = ge.merge(ge.example(), ge.example(), {"y": "x"})
    >>> twice.inputs.names, twice.outputs.names, len(twice.find("Softmax"))
    (['x'], ['y'], 2)
    """
    with Graph(first) as ours, Graph(second) as theirs:
        return merged(ours, theirs, connect)
