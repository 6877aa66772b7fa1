"""The definitions of onnxruntime's own operators, read from the installed onnxruntime."""

from __future__ import annotations

import os
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any

from onnx import AttributeProto, defs

from graphedit.errors import RunError

DOMAIN = "com.microsoft"
# What it adds to ONNX's own domain. They are listed, so that a mistyped name does not import it.
IN_DEFAULT_DOMAIN = frozenset(
    "Affine Crop DisentangledAttention_TRT DynamicSlice EfficientNMS_TRT GRUUnit GivenTensorFill "
    "ImageScaler MemcpyFromHost MemcpyToHost MultilevelCropAndResize_TRT ParametricSoftplus "
    "PyramidROIAlign_TRT Scale ScaledTanh SimplifiedLayerNormalization".split()
)
# These take attributes of any name. Their schemas say so, but not where Python can read it.
TAKE_ANY_ATTRIBUTE = (
    "BiasDropout",
    "BitmaskBiasDropout",
    "BitmaskDropout",
    "EPContext",
    "QOrderedLayerNormalization",
    "Snpe",
)
# The schema allows any mix, but the kernel reads a tensor, its scale and its zero point in turn.
REPEATED_TYPES = {"QLinearConcat": ("T8", "TF", "T8")}
_REINSTALL = (
    "Its builds share one folder, so removing one breaks another. Uninstall onnxruntime and "
    "onnxruntime-gpu, then install the one that you want."
)


def import_onnxruntime() -> ModuleType:
    """It is slow to import, so that waits for the first use."""
    try:
        import onnxruntime
    except ImportError as error:
        raise RunError(f"onnxruntime cannot be imported: {error}. {_REINSTALL}") from error
    if not hasattr(onnxruntime, "InferenceSession"):  # Python takes a bare folder for a package.
        raise RunError(f"onnxruntime's folder has lost its files. {_REINSTALL}")
    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        # The variable misses an onnxruntime that was imported first, and Windows' older builds.
        onnxruntime.disable_telemetry_events()
    module: ModuleType = onnxruntime
    return module


@cache
def schemas() -> dict[str, Any]:
    """By name, each with the fields of onnx's `OpSchema`."""
    return {raw.name: _like_onnx(raw) for raw in of_all_domains() if raw.domain == DOMAIN}


def of_all_domains() -> list[Any]:
    return list(import_onnxruntime().capi._pybind_state.get_all_operator_schema())


@cache
def in_default_domain(op_type: str, version: int) -> Any:
    """The definition of one of `IN_DEFAULT_DOMAIN` at this opset. None once it is retired."""
    everything = import_onnxruntime().capi._pybind_state.get_all_operator_schema()
    own = [raw for raw in everything if raw.name == op_type and not raw.domain]
    own = [raw for raw in own if raw.since_version <= version]
    raw = max(own, key=lambda raw: raw.since_version, default=None)
    return None if raw is None or raw.deprecated else _like_onnx(raw)


def _like_onnx(raw: Any) -> SimpleNamespace:
    def formal(parameter: Any) -> SimpleNamespace:
        option = getattr(defs.OpSchema.FormalParameterOption, parameter.option.name)
        return SimpleNamespace(
            name=parameter.name,
            type_str=parameter.typeStr,
            option=option,
            is_homogeneous=parameter.isHomogeneous or raw.name in REPEATED_TYPES,
        )

    attributes = {
        name: SimpleNamespace(
            type=AttributeProto.AttributeType.Value(attribute.type.name),
            required=attribute.required,
            default_value=AttributeProto.FromString(attribute._default_value),
        )
        for name, attribute in raw.attributes.items()
    }
    same = "name domain since_version min_input max_input min_output max_output type_constraints"
    return SimpleNamespace(
        **{field: getattr(raw, field) for field in same.split()},
        inputs=list(map(formal, raw.inputs)),
        outputs=list(map(formal, raw.outputs)),
        attributes=attributes,
        has_type_and_shape_inference_function=False,
    )
