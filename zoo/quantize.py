"""The Q/DQ models, as onnxruntime's own tool writes them."""

from onnxruntime import quantization


class _Batches(quantization.CalibrationDataReader):
    def __init__(self, *batches):
        self._batches = iter(batches)

    def get_next(self):
        return next(self._batches, None)


def quantize(source, target, feeds):
    quantization.quantize_static(
        source,
        target,
        _Batches(feeds),
        op_types_to_quantize=["Conv", "Gemm", "MatMul"],
        per_channel=True,
    )
