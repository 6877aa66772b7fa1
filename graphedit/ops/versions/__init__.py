"""What changed at each version of each of ONNX's operators, and how a node crosses that.

A *step* lies between two opsets that define an operator differently, and is named after the later
one. Its *changes* adapt a `Draft` of the node in either direction, or raise `BlockedError`.

>>> [step.since for step in steps("Softmax", 17, 9)]
[13, 11]
"""

# Importing a family enters its steps.
from graphedit.ops.versions import (  # noqa: F401
    control,
    early,
    elementwise,
    indexing,
    layers,
    movement,
    quant,
    reduce,
    resize,
    unchanged,
)
from graphedit.ops.versions.convert import convert, takes_any_node
from graphedit.ops.versions.draft import BlockedError, Draft, Reference, Value
from graphedit.ops.versions.table import is_classed, steps

__all__ = [
    "BlockedError",
    "Draft",
    "Reference",
    "Value",
    "convert",
    "is_classed",
    "steps",
    "takes_any_node",
]
