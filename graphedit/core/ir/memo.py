"""What inference remembers about one model, beside the types that the tensors hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from graphedit.ops.facts import Fact

if TYPE_CHECKING:
    from collections.abc import Iterable

    from graphedit.core.infer.operators import Inferred
    from graphedit.core.ir.operations import Operation
    from graphedit.graph import Graph
    from graphedit.node import Node
    from graphedit.ops.facts import Sizes
    from graphedit.symbolic import Size
    from graphedit.symbolic.conditions import LowerBounds
    from graphedit.tensor import Tensor


class Types(NamedTuple):
    """What is known of one tensor. Mostly the three facts are one object."""

    # From the inputs' types, the constants, the operators' rules and the user's own word.
    proved: Fact
    # That, with its gaps filled from declarations, here or upstream.
    believed: Fact
    # What its node gives for the believed inputs. A declaration is held against this.
    inferred: Fact
    # Where `inferred` is opaque: the types of those inputs.
    given: tuple[object, ...] = ()


class Presumptions:
    """The sizes that rules took to be 1 or more, and what is known to check them by."""

    def __init__(self) -> None:
        # Each with the tensors whose types rest on it directly.
        self.made: dict[Size, set[Tensor]] = {}
        self.may_be_zero: set[Size] = set()
        # Those that cannot be judged for as long as this node cannot run.
        self.postponed: set[Size] = set()
        self.broken_node: Node | None = None
        self.forget_bounds()

    def forget_bounds(self) -> None:
        self.unconfirmed = list(self.made)
        # What holds while no output is empty: as proved without any presumption, and as the
        # outputs' sizes have it. The witnesses are the outputs that tell, with their sizes.
        self.proved: LowerBounds | None = None
        # Whether `proved` has all that can be proved, and not only what was needed.
        self.is_exhausted = False
        self.bounds: LowerBounds | None = None
        self.witnesses: dict[Tensor, Sizes | None] = {}

    def note(self, sizes: Iterable[Size], tensors: Iterable[Tensor | None]) -> None:
        for size in sizes:
            if size not in self.made:
                self.unconfirmed.append(size)
            self.made.setdefault(size, set()).update(filter(None, tensors))


class Memo:
    def __init__(self) -> None:
        # Models repeat themselves, so a node's outcome is kept by its operator and its inputs.
        self.outcomes: dict[object, Inferred] = {}
        self.operations: dict[object, Operation] = {}
        # Of the registry, and of the model's count of tensors, when types were last updated.
        self.revision = self.serials = -1
        # While this is above 0, inference is at work, or has been told to confirm nothing.
        self.depth = 0
        self.presumptions = Presumptions()

        # The model as it was loaded, and its tensors by serial. Made when first needed.
        self.baseline_graph: Graph | None = None
        self.baseline: dict[int, Tensor] = {}
        # What was inferred of declared tensors before any edit, which spares making that.
        self.first_types: dict[int, Types] = {}
