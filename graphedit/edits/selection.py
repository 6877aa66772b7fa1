"""Snapshots of several handles."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, Self, SupportsIndex, TypeVar, overload

from graphedit.core.ir import constants, paths, scopes
from graphedit.core.ir.load import collector_paused
from graphedit.core.ir.regions import Region
from graphedit.core.ir.state import NodeState
from graphedit.core.mutate.editing import drop_orphans, group
from graphedit.display import drawing, frames, views
from graphedit.display.card import Shown
from graphedit.display.code import pattern
from graphedit.edits.functions import outlining
from graphedit.edits.nodes import bypass
from graphedit.errors import EditError, NotFoundError, listing

if TYPE_CHECKING:
    from pandas import DataFrame

    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.tensor import Tensor

T = TypeVar("T")


class Handles(Shown, tuple[T, ...], Generic[T]):
    """A tuple of handles that also equals a list of the same ones, and prints briefly."""

    def _like(self, items: Iterable[T]) -> Self:
        return type(self)(items)

    @property
    def names(self) -> list[Any]:
        """The names, with `None` for an omitted input or output."""
        return [getattr(item, "name", None) for item in self]

    def where(self, fn: Callable[[T], object]) -> Self:
        """Those for which `fn` is true."""
        return self._like(item for item in self if fn(item))

    def to_dataframe(self) -> DataFrame:
        """A row for each node or tensor, with its type and where it is wired. Needs pandas."""
        return frames.of_handles(self)

    def one(self) -> T:
        """The only one. It is an error if there are none, or several."""
        if len(self) != 1:
            found = f"{len(self)}: {listing(self.names)}. Narrow" if self else "none. Widen"
            raise NotFoundError(f"Expected exactly one, and found {found} the search.")
        return self[0]

    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: SupportsIndex | slice) -> T | Self:
        if isinstance(index, slice):
            return self._like(tuple.__getitem__(self, index))
        return tuple.__getitem__(self, index)

    def __add__(self, other: Iterable[T]) -> Self:  # type: ignore[override]
        return self._like((*self, *other))

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__
    _card = views.handles_card


class Selection(Handles["Node"]):
    """Nodes, as they were when selected. An edit applies to all of them, or to none.

    Each edit takes the arguments of the `Node` method of its name, and returns the results.
    `a | b`, `a & b` and `a - b` are set operations, whose results are in the graph's order. `b`
    may also be one node, or a list of them.

    >>> weighted = ge.example().find("MatMul", where=lambda n: n.inputs[1].is_constant)
    >>> weighted.to_conv().names
    ['MatMul_0', 'MatMul_1', 'MatMul_2', 'MatMul_3', 'MatMul_6', 'MatMul_7']
    """

    _graph: Graph
    _card = views.nodes_card
    draw = drawing.draw_selection
    code = pattern.code
    to_function = outlining.to_function

    def __new__(cls, nodes: Iterable[Node], graph: Graph) -> Self:
        selection = super().__new__(cls, nodes)
        selection._graph = graph
        return selection

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self), self._graph

    def __deepcopy__(self, memo: object) -> Self:
        """Its nodes are never duplicated, so its graph must not be."""
        return self

    def _like(self, items: Iterable[Node]) -> Self:
        return type(self)(items, self._graph)

    def to_dataframe(self) -> DataFrame:
        """A row for each node. `dtype` and `shape` are its first output's. Needs pandas."""
        return frames.of_nodes(self)

    def _combined(self, other: Node | Iterable[Node], keeps: Callable[[bool, bool], bool]) -> Self:
        given = list(other) if isinstance(other, Iterable) else [other]
        for node in given:
            if not isinstance(node, NodeState):
                raise EditError(
                    f"A selection combines with nodes, and {other!r:.80} is not that. Get some "
                    "with find(), node() or a tensor's producer."
                )
            if node._graph._doc is not self._graph._doc:
                raise EditError(
                    f"{scopes.label(node)} belongs to another graph. Look it up in this one."
                )
        ours, theirs = set(self), set(given)
        kept = (node for node in (*self, *given) if keeps(node in ours, node in theirs))
        return self._like(paths.in_graph_order(kept))

    def __or__(self, other: Node | Iterable[Node]) -> Self:
        return self._combined(other, lambda ours, theirs: ours or theirs)

    def __and__(self, other: Node | Iterable[Node]) -> Self:
        return self._combined(other, lambda ours, theirs: ours and theirs)

    def __sub__(self, other: Node | Iterable[Node]) -> Self:
        return self._combined(other, lambda ours, theirs: ours and not theirs)

    __ror__, __rand__ = __or__, __and__

    @property
    def inputs(self) -> Handles[Tensor]:
        """What these nodes and their bodies read from elsewhere, less the constants.

        >>> ge.example().between("Mul_0", "MatMul_5").inputs.names
        ['MatMul_4_output', 'MatMul_2_output']
        """
        return Handles(Region(self).inputs())

    @property
    def outputs(self) -> Handles[Tensor]:
        """What these nodes compute that another node reads, or that their graph returns.

        >>> ge.example().between("Mul_0", "MatMul_5").outputs.names
        ['MatMul_5_output']
        """
        return Handles(Region(self).outputs())

    def extract(self) -> Graph:
        """These nodes as a new graph, with the constants that they read.

        It takes `inputs` and gives `outputs`, and also the results that nothing uses here.

        >>> ge.example().between("Mul_0", "MatMul_5").extract().nodes.names
        ['Mul_0', 'Softmax_0', 'MatMul_5']
        """
        region = Region(self)
        scope = region.require_one_piece("extract")
        # An input that is not named keeps its default.
        fed = [t for t in region.inputs() if t._graph is not scope or constants.held(t) is None]
        return scope.extract(fed, region.results())

    def _apply(self, verb: str, /, *args: Any, **kwargs: Any) -> Selection:
        with group(self._graph, f"{verb} {len(self)} nodes"):
            return self._like([getattr(node, verb)(*args, **kwargs) for node in self])

    def each(self, fn: Callable[[Node], object]) -> Selection:
        """Call `fn` on each node, in one transaction, skipping those that it removes on the way.

        Gives the nodes that `fn` returned or, where it returned none, those that are left.
        """
        results = []
        label = f"{getattr(fn, '__name__', 'each').strip('_<>')} on {len(self)} nodes"
        with group(self._graph, label), collector_paused():
            for node in [scopes.live_node(node) for node in self]:
                result = fn(node) if node._key >= 0 else None
                results.append(result if isinstance(result, type(node)) else node)
        return self._like(node for node in results if node._key >= 0)

    def remove(self, through: int | None = None) -> Graph:
        """Remove the nodes, consumers first, and return the graph."""
        doc = self._graph._doc
        with group(self._graph, f"remove {len(self)} nodes"), collector_paused():
            for node in reversed(scopes.in_order(map(scopes.live_node, dict.fromkeys(self)))):
                if node._key < 0:  # A Constant goes with its last reader.
                    continue
                if node._graph._doc is doc and node._graph._alive:
                    bypass(node, through)  # Spares opening an edit for each node.
                else:
                    node.remove(through)
                if doc.orphans and not doc.editing:
                    drop_orphans(doc)
        return self._graph

    def rename(self, name: str | Callable[[Node], str]) -> Selection:
        """Rename each node. For more than one, give a function from the node to its name."""
        return self.each(lambda node: node.rename(name if isinstance(name, str) else name(node)))

    def replace_with(self, *tensors: Any) -> Graph:
        """`Node.replace_with` on each. Returns the graph."""
        self.each(lambda node: node.replace_with(*tensors))
        return self._graph

    def set_attrs(self, /, **attrs: Any) -> Selection:
        """`Node.set_attrs` on each."""
        return self._apply("set_attrs", **attrs)

    def set_input(self, index: int, t: Any) -> Selection:
        """`Node.set_input` on each."""
        return self._apply("set_input", index, t)

    def insert_before(self, op_type: str, /, *more_inputs: Any, **attrs: Any) -> Selection:
        """`Node.insert_before` on each."""
        return self._apply("insert_before", op_type, *more_inputs, **attrs)

    def insert_after(self, op_type: str, /, *more_inputs: Any, **attrs: Any) -> Selection:
        """`Node.insert_after` on each."""
        return self._apply("insert_after", op_type, *more_inputs, **attrs)

    def replace(self, op_type: str, /, *inputs: Any, **attrs: Any) -> Selection:
        """`Node.replace` on each."""
        return self._apply("replace", op_type, *inputs, **attrs)

    def to_conv(self, *, adapt: bool = True) -> Selection:
        """`Node.to_conv` on each."""
        return self._apply("to_conv", adapt=adapt)

    def to_einsum(self, equation: str | None = None) -> Selection:
        """`Node.to_einsum` on each."""
        return self._apply("to_einsum", equation)

    def wrap_transpose(
        self, before: Sequence[int], after: Sequence[int] | None = None
    ) -> Selection:
        """`Node.wrap_transpose` on each."""
        return self._apply("wrap_transpose", before, after)
