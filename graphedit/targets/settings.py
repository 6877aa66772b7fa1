"""What a limit can bound, and the value that a node has for it, however its opset spells that."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from onnx import AttributeProto

from graphedit.core.ir import attributes, constants, reading
from graphedit.errors import UnknownNameError, suggestion
from graphedit.ops import runtime_schemas, schemas
from graphedit.storage import arrays
from graphedit.targets import implied, measures, names
from graphedit.targets.implied import NotProvedError
from graphedit.transforms.quantized import units

if TYPE_CHECKING:
    from graphedit.node import Node
    from graphedit.tensor import Tensor

Kind = Literal["number", "text", "dtype", "any"]
_AXES = ("axis", "axes", "batch_axis", "time_axis")
_ELEMENT_TYPES = ("to", "dtype", "output_dtype", "stash_type", "softmax_precision")
_TEXT = (AttributeProto.STRING, AttributeProto.STRINGS)
_RENAMED_WORDS = {("GridSample", "bilinear"): "linear", ("GridSample", "bicubic"): "cubic"}
_WORDS = {
    ("Pad", "mode"): "constant reflect edge wrap",
    ("Resize", "mode"): "nearest linear cubic",
    ("Resize", "nearest_mode"): "round_prefer_floor round_prefer_ceil floor ceil",
    ("Resize", "coordinate_transformation_mode"): "half_pixel half_pixel_symmetric asymmetric "
    "pytorch_half_pixel align_corners tf_half_pixel_for_nn tf_crop_and_resize",
    ("GridSample", "mode"): "linear nearest cubic",
    ("GridSample", "padding_mode"): "zeros border reflection",
    ("DepthToSpace", "mode"): "DCR CRD",
    ("Gelu", "approximate"): "none tanh",
}


def kind_of(operator: str, name: str) -> Kind:
    """Refuses a setting that no version of the operator has."""
    if measure := measures.lookup(operator, name):
        return "dtype" if name.endswith("_dtype") else "text" if measure.is_text else "number"
    definitions = names.definitions(operator)
    for schema in reversed(definitions):
        if name in schema.attributes:
            is_text = schema.attributes[name] in _TEXT
            return "text" if is_text else "dtype" if name in _ELEMENT_TYPES else "number"
    known = dict.fromkeys(n for schema in definitions for n in (*schema.attributes, *schema.inputs))
    if name in known:
        return "number"
    if not definitions or names.split(operator)[1] in runtime_schemas.TAKE_ANY_ATTRIBUTE:
        return "any"
    hint = suggestion(name, [*known, *measures.of(operator)])
    raise UnknownNameError(f"{operator} has no setting {name[:80]!r} to limit.{hint}")


def checked_word(operator: str, name: str, word: str) -> str:
    word = _RENAMED_WORDS.get((operator, word), word)
    if (operator, name) == ("Einsum", "pattern"):
        return measures.pattern(word)
    measure = measures.lookup(operator, name)
    known = (measure.words if measure else _WORDS.get((operator, name), "")).split()
    if known and word not in known:
        raise UnknownNameError(
            f"{operator}'s {name} is never {word[:80]!r}.{suggestion(word, known)}"
        )
    return word


@cache
def _place(schema: schemas.Schema, name: str) -> str | int:
    """The attribute or the input that this version has for a setting of any version."""
    slot = schema.input_for_attribute(name)
    if slot is None and name in schema.inputs and name not in schema.attributes:
        slot = schema.inputs.index(name)
    if slot is None and name not in schema.attributes:
        slot = _renamed_slot(schema, name)
    return (schema.attribute_for_input(name) or name) if slot is None else slot


def _renamed_slot(schema: schemas.Schema, name: str) -> int | None:
    """BatchNormalization's `var` became `input_var`."""
    for other in names.definitions(schema.name):
        slot = other.inputs.index(name) if name in other.inputs else len(schema.inputs)
        if slot < len(schema.inputs) and schema.inputs[slot] not in other.inputs:
            return slot
    return None


def _holder(node: Node, name: str) -> tuple[AttributeProto | None, Tensor | None]:
    schema = constants.schema_of(node) or schemas.runtime_only(node.op_type, node.domain)
    place = _place(schema, name) if schema else name
    if isinstance(place, int):
        return None, node.inputs[place] if place < len(node.inputs) else None
    return next((a for a in reading.node_proto(node).attribute if a.name == place), None), None


def require_constant(node: Node, name: str) -> None:
    """Reads no weight. An absent setting is as good as a constant, and so are quantized weights."""
    attribute, tensor = _holder(node, name)
    is_quantized = tensor is not None and units.dequantizer_of(tensor) and units.is_weight(tensor)
    _require_constant(attribute, None if is_quantized else tensor)


def _require_constant(attribute: AttributeProto | None, tensor: Tensor | None) -> None:
    if attribute is not None and attribute.ref_attr_name:
        raise NotProvedError("comes from the function's caller")
    if tensor is not None and not tensor.is_constant:
        raise NotProvedError(
            f"is {'the input' if tensor.is_input else 'computed as'} {tensor.name!r}"
        )


def is_absent(node: Node, name: str) -> bool:
    attribute, tensor = _holder(node, name)
    is_empty = tensor is not None and tensor.is_constant and tensor.proved_shape == (0,)
    return attribute is None and (tensor is None or is_empty)


def value(node: Node, operator: str, name: str) -> Any:
    """`None` for an absent setting that has no default. Raises `NotProvedError`."""
    if measure := measures.lookup(operator, name):
        return measure.read(node)
    attribute, tensor = _holder(node, name)
    _require_constant(attribute, tensor)
    found = attributes.decode(attribute) if attribute else tensor.value if tensor else None
    if found is None or getattr(found, "size", 1) == 0:
        found = implied.value(node, name)
    if isinstance(found, str):
        return _RENAMED_WORDS.get((operator, found), found)
    if name in _ELEMENT_TYPES and isinstance(found, int) and kind_of(operator, name) == "dtype":
        dtype = arrays.numpy_dtype(found)
        return None if dtype is None else names.dtype_name(dtype)
    return found


def rank_of_axes(node: Node, name: str) -> int | None:
    """What a negative value of this setting counts back from, if it is an axis."""
    if name not in _AXES:
        return None
    tensors = node.outputs if node.op_type in ("Unsqueeze", "OneHot") else node.inputs
    shape = tensors[0].proved_shape if tensors and tensors[0] is not None else None
    if shape is None:
        raise NotProvedError("belongs to a tensor of unknown rank")
    return len(shape)


def shown(found: Any) -> str:
    if hasattr(found, "tolist"):
        if math.prod(found.shape) > 16:
            return f"an array from {found.min()} to {found.max()}"
        found = found.tolist()
    return f"{found:.6g}" if isinstance(found, float) else f"{found!r:.120}"
