"""What each operator is: one entry for each domain, name and range of versions.

The rules in an entry are pure functions of a `Call`: a node's settings and the facts of its
inputs. Nothing here knows of graphs.

>>> lookup("Max", 17).has(Trait.COMMUTATIVE)
True
"""

# Importing a family enters its operators.
from graphedit.ops import (  # noqa: F401
    contrib,
    control,
    creation,
    elementwise,
    indexing,
    linear,
    movement,
    norm,
    quant,
    reduce,
    reshape,
    resize,
    window,
)
from graphedit.ops.registry import Kind, Operator, Trait, lookup

__all__ = ["Kind", "Operator", "Trait", "lookup"]
