"""Which inputs and outputs of a node can take another element type."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from graphedit.core.infer import inference
from graphedit.core.ir import constants, scopes
from graphedit.ops import facts, schemas
from graphedit.storage import arrays

if TYPE_CHECKING:
    import numpy as np

    from graphedit import Node, Tensor

# The attribute that names the type of an output which no input is tied to.
TYPE_SETTINGS = {
    "Cast": "to",
    "LayerNormalization": "stash_type",
    **dict.fromkeys(("DequantizeLinear", "DequantizePacked"), "output_dtype"),
    **dict.fromkeys(
        ("BlackmanWindow", "HammingWindow", "HannWindow", "MelWeightMatrix"), "output_datatype"
    ),
    **dict.fromkeys(("Bernoulli", "EyeLike", "Multinomial", "SequenceEmpty"), "dtype"),
    **dict.fromkeys(
        ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"), "dtype"
    ),
}
_OWNERS = ("If", "Loop", "Scan", "SequenceMap")
# Their outputs follow what they hold, though the schema does not tie the two.
_HOLDERS = (
    "ConcatFromSequence",
    "ConstantOfShape",
    "Optional",
    "OptionalGetElement",
    "SequenceAt",
    "SequenceConstruct",
    "SplitToSequence",
)
# Their first input may be of any type, whatever the rest are.
_TAKE_ANY = ("Cast", "CastLike", "Shape", "Size", "SequenceLength", "OptionalHasElement")
# The schema allows int32 at these inputs, but onnx's inference or its function body does not.
_ONLY_INT64 = {"Pad": 3, "CenterCropPad": 1}


class TypeChange(NamedTuple):
    """In ONNX's numbers for element types."""

    sources: tuple[int, ...]
    target: int

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_of(self.target)


class Slots(NamedTuple):
    """The places that take the new type if the node does, and the inputs that take either."""

    inputs: frozenset[int] = frozenset()
    outputs: frozenset[int] = frozenset()
    free: frozenset[int] = frozenset()

    @property
    def can_change(self) -> bool:
        return bool(self.inputs or self.outputs)


def dtype_of(elem: int) -> np.dtype[Any]:
    dtype = arrays.numpy_dtype(elem)
    assert dtype is not None
    return dtype


def elem_of(tensor: Tensor | None) -> int:
    """That of the tensor, or of those that a sequence or an optional holds."""
    return 0 if tensor is None else facts.innermost(inference.fact(tensor)).elem


def slots_of(node: Node, change: TypeChange) -> Slots:
    places = [
        {index: t for index, t in enumerate(side) if t and elem_of(t) in change.sources}
        for side in (node.inputs, node.outputs)
    ]
    if not any(places) or node.function is not None or scopes.is_op(node, "BitCast", "Constant"):
        return Slots()
    tensors = scopes.present((*node.inputs, *node.outputs))
    schema = constants.schema_of(node) or schemas.runtime_only(
        node.op_type, node.domain, node.graph.opset
    )
    if schema is None or not all(inference.fact(tensor).is_typed for tensor in tensors):
        return Slots()
    if node.subgraphs:
        return _of_owner(node, *places) if scopes.is_op(node, *_OWNERS) else Slots()
    if scopes.is_op(node, "Optional") and not node.inputs:
        return Slots()

    def allows(kind: str, tensor: Tensor) -> bool:
        return change.target in schema.allowed_elems(kind) or bool(inference.fact(tensor).other)

    free = {0} & places[0].keys() if scopes.is_op(node, *_TAKE_ANY) else set()
    kinds = {index: schema.type_of_input(index) for index in places[0].keys() - free}
    inputs = {index for index, kind in kinds.items() if allows(kind, places[0][index])}
    if scopes.is_op(node, "Resize") and change.dtype.itemsize < 4:
        inputs -= {1}  # Coordinates, like its scales.
    if scopes.is_op(node, *_ONLY_INT64):
        inputs -= {_ONLY_INT64[node.op_type]}
    is_set = scopes.is_op(node, *TYPE_SETTINGS, *_HOLDERS)
    outputs = set()
    for index, tensor in places[1].items():
        kind = schema.output_types[min(index, len(schema.output_types) - 1)]
        if allows(kind, tensor) and (is_set or kind in map(kinds.get, inputs)):
            outputs.add(index)
    return Slots(frozenset(inputs), frozenset(outputs), frozenset(free))


def _of_owner(node: Node, inputs: dict[int, Tensor], outputs: dict[int, Tensor]) -> Slots:
    counts_turns = node.op_type == "Loop" or (node.op_type == "Scan" and node.graph.opset < 9)
    return Slots(frozenset(inputs) - ({0} if counts_turns else set()), frozenset(outputs))
