"""`onnx.reference`, for valid models that onnxruntime lacks an opset or a kernel for."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from onnx import ModelProto, checker, inliner, shape_inference

from graphedit.errors import RunError
from graphedit.storage.skeleton import Skeleton


class Evaluator:
    def __init__(self, model: ModelProto) -> None:
        from onnx.reference import ReferenceEvaluator

        self._inner = ReferenceEvaluator(model)
        self._inputs = {entry.name for entry in model.graph.input}

    def run(self, feeds: Mapping[str, Any], outputs: Sequence[str] | None) -> dict[str, Any]:
        names = list(self._inner.output_names if outputs is None else outputs)
        own = {name: value for name, value in feeds.items() if name in self._inputs}
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                values = self._inner.run(names, own)
        except Exception as error:  # It is plain NumPy, and raises whatever that does.
            cause = " ".join(str(error.__cause__ or error).split())[:300].rstrip(". ")
        else:
            return {name: _as_onnxruntime_gives(v) for name, v in zip(names, values, strict=True)}
        raise RunError(f"onnx.reference cannot run the model: {cause}.")


def _as_onnxruntime_gives(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_onnxruntime_gives(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return np.asarray(value, object if value.dtype.kind in "SU" else None)
    return value


def evaluator_for(skeleton: Skeleton) -> Evaluator | None:
    """None if it cannot load the model either, or if that is invalid: it would run many such."""
    try:
        model = ModelProto.FromString(skeleton.to_bytes())
        # The checker wants each output typed, and those that were added to be looked at are not.
        outputs = list(model.graph.output)
        model.graph.ClearField("output")
        for entry in model.graph.input:
            if entry.type.HasField("tensor_type") and not entry.type.tensor_type.HasField("shape"):
                break
        else:
            checker.check_model(model)
        model.graph.output.extend(outputs)
        model = inliner.inline_local_functions(model) if model.functions else model
        # Operators that it computes through their function bodies need their inputs' types.
        return Evaluator(shape_inference.infer_shapes(model, check_type=True))
    except Exception:  # onnx's errors share no base.
        return None
