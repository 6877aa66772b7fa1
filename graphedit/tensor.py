"""The handle of a value."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from graphedit.core.infer import declarations
from graphedit.core.ir import constants, scopes
from graphedit.core.ir.scopes import live_tensor, refuse_removed_tensor
from graphedit.core.ir.state import TensorState
from graphedit.display import views
from graphedit.display.card import Shown
from graphedit.edits import comparisons, indexing, tensors, truth
from graphedit.edits.arithmetic import Arithmetic
from graphedit.edits.builder import Builder
from graphedit.edits.chaining import Chainable
from graphedit.edits.selection import Selection
from graphedit.ops import facts
from graphedit.ops.facts import Shape
from graphedit.storage import arrays
from graphedit.transforms import layout, relayout, shapes

if TYPE_CHECKING:
    from graphedit.graph import Graph
    from graphedit.node import Node

TensorLike: TypeAlias = "Tensor | Node | str"
Operand: TypeAlias = "TensorLike | arrays.Array | np.generic | float | Sequence[Any] | None"


class Tensor(TensorState, Chainable, Arithmetic, Shown):
    """A value in a graph. The handle follows the value, not the name.

    `+ - * / @`, `**`, unary `-`, `< <= > >=`, `& | ~` on booleans, and indexing add nodes that do
    what NumPy does. `==` tells whether two handles are the same tensor.

    >>> x = ge.example().tensor("x")
    >>> (2 * x + 1).producer.op_type
    'Add'
    >>> x[:, -1, ::2].shape, (x >= 0).dtype
    (('batch', 8), dtype('bool'))
    """

    __slots__ = ()

    def __init__(self) -> None:
        raise TypeError("Tensors come from a graph: see Graph.add_input, constant and op.")

    @property
    def name(self) -> str:
        """The name that it has now."""
        return live_tensor(self)._name

    @property
    def graph(self) -> Graph:
        """The scope that defines it."""
        return self._graph if self._alive else refuse_removed_tensor(self)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        """The element type, inferred on demand. `None` if unknown, or if it is no plain tensor."""
        return arrays.numpy_dtype(declarations.shown(live_tensor(self)).elem)

    @property
    def shape(self) -> Shape | None:
        """Numbers, strings and `None`s, inferred on demand. `None` if the rank is unknown.

        A string is a symbol, or an expression of the inputs' symbols in Python's syntax. It is true
        whenever the model runs and gives no empty output. Declarations only fill the gaps.

        >>> g = ge.example()
        >>> g.op.Flatten(g.op.Concat("x", "x", axis=1), axis=2).shape
        ('2*batch*length', 16)
        """
        return declarations.shown(live_tensor(self)).shape

    @property
    def proved_shape(self) -> Shape | None:
        """`shape`, less what only a declaration in the file says. Base a rewrite on this one.

        >>> g = ge.example()
        >>> g.op.NonZero("x").proved_shape
        (3, None)
        """
        return declarations.shown_as_proved(live_tensor(self)).shape

    @property
    def ndim(self) -> int | None:
        """How many axes it has. `None` if that is unknown."""
        return None if (shape := self.shape) is None else len(shape)

    @property
    def is_static(self) -> bool:
        """Whether every size is a known number."""
        return facts.integers(self.shape) is not None

    @property
    def producer(self) -> Node | None:
        """The node that makes it. `None` for inputs and initializers."""
        return self._producer if self._alive else refuse_removed_tensor(self)

    @property
    def consumers(self) -> Selection:
        """The nodes that name it, in bodies too."""
        return Selection(scopes.readers(live_tensor(self)), self._graph)

    @property
    def value(self) -> arrays.Array:
        """A constant's value, or an overridable input's default, as a read-only array."""
        return constants.value(live_tensor(self))

    @property
    def is_constant(self) -> bool:
        """Whether an initializer or a Constant node holds it, and no feed can override it."""
        return constants.is_constant(live_tensor(self))

    @property
    def is_input(self) -> bool:
        """Whether it can be fed: an input of its scope, with or without a default."""
        return constants.is_input(live_tensor(self))

    @property
    def is_output(self) -> bool:
        """Whether a graph, body or function returns it."""
        return bool(self._exports) if self._alive else refuse_removed_tensor(self)

    T = property(indexing.transposed)
    astype = indexing.astype
    __getitem__ = indexing.indexed
    __setitem__ = indexing.refuse_assignment

    rename = tensors.rename
    replace_with = tensors.replace_with
    insert = tensors.insert
    set_value = tensors.set_value
    map_value = tensors.map_value
    set_type = tensors.set_type
    remove = tensors.remove
    fix_shape = shapes.fix_shape
    slices = layout.slices
    relayout = relayout.relayout

    _card = views.tensor_card
    __repr__ = views.tensor_text

    # Not shared with patterns, where `|` offers a choice.
    def __or__(self, other: Any) -> Any:
        return self._build("Or", self, other)

    def __ror__(self, other: Any) -> Any:
        return self._build("Or", other, self)

    def _build(self, op_type: str, *inputs: Any) -> Any:
        if op_type in ("And", "Or", "Not"):
            comparisons.require_flags(op_type, inputs)
        return Builder(self.graph)(op_type, *inputs)

    def _compare(self, op_type: str, other: Any) -> Any:
        caller, position = sys._getframe(2), self._graph._doc.journal.position
        if truth.only_wants_an_order(caller):
            return NotImplemented
        result = comparisons.compare(op_type, self, other)
        result.__class__ = _Comparison
        truth.note(result, caller, position)
        return result

    def __dir__(self) -> list[str]:
        # Debuggers and completers read every attribute that is listed, and `T` adds a node.
        return [name for name in super().__dir__() if name != "T"]


class _Comparison(Tensor):
    """A class of its own, so that testing any other tensor calls no Python code."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return truth.of_comparison(self, sys._getframe(1))
