"""What onnxruntime's own tools make of the tiny zoo has known sizes, and passes the check."""

import shutil
from types import SimpleNamespace

import onnx
import onnxruntime
import pytest
from onnxruntime import quantization
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.transformers import fusion_options, optimizer

import graphedit as ge
from graphedit.ops.runtime_schemas import DOMAIN
from tests import zoo
from tests.sizes import unresolved, wrong_sizes
from tests.support import faults

UINT8 = quantization.QuantType.QUInt8


def optimize(source, target, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath, options.log_severity_level = target, 4
    onnxruntime.InferenceSession(source, options)


def fuse(source, target, feeds):
    options = fusion_options.FusionOptions("bert")
    options.enable_shape_inference = False  # It would need sympy.
    fused = optimizer.optimize_model(source, opt_level=0, optimization_options=options)
    fused.save_model_to_file(target)


def dynamic(source, target, feeds):
    quantization.quantize_dynamic(source, target, weight_type=UINT8)


def static(source, target, feeds):
    samples = iter([feeds])
    quantization.quantize_static(
        source,
        target,
        SimpleNamespace(get_next=lambda: next(samples, None)),
        quant_format=quantization.QuantFormat.QOperator,
        activation_type=UINT8,
        weight_type=UINT8,
    )


def four_bits(source, target, feeds):
    quantizer = MatMulBnb4Quantizer(onnx.load(source), quant_type=1, block_size=16)
    quantizer.process()
    onnx.save(quantizer.model.model, target)


# The model, the tools in order, and operators that they must write for the row to test anything.
ROWS = [
    ("resnet", [optimize], "FusedConv"),
    ("resnet", [dynamic, optimize], "DynamicQuantizeMatMul"),
    ("resnet", [static], "QGemm QLinearAdd QLinearGlobalAveragePool"),
    ("resnet_qdq", [optimize], "QGemm"),
    ("dinov2", [optimize], "BiasGelu FusedMatMul"),
    ("dinov2", [fuse], "BiasGelu SkipLayerNormalization"),
    ("dinov2", [dynamic, optimize], "Gelu MatMulIntegerToFloat"),
    ("dinov2", [static], "QLinearConcat QLinearMul QLinearSoftmax"),
    ("dinov2_qdq", [optimize], "QLinearSoftmax"),
    ("distilbert", [optimize], "FusedGemm SkipLayerNormalization"),
    ("distilbert", [fuse], "EmbedLayerNormalization"),
    ("distilbert", [fuse, dynamic], "QEmbedLayerNormalization"),
    ("distilbert", [static], "QGemm QLinearSoftmax"),
    ("distilbert", [four_bits], "MatMulBnb4"),
    ("e5", [optimize], "BiasGelu SkipLayerNormalization"),
    ("e5", [fuse], "SkipLayerNormalization"),
    ("e5", [static], "QLinearAdd"),
    ("whisper", [fuse], "BiasGelu"),
    ("whisper", [dynamic, optimize], "DynamicQuantizeMatMul MatMulIntegerToFloat"),
    ("whisper", [static], "QLinearMul"),
    ("smollm", [optimize], "FusedMatMul QuickGelu"),
    ("smollm", [dynamic, optimize], "MatMulIntegerToFloat"),
    ("smollm", [static], "QLinearConcat QLinearSigmoid"),
    ("smollm", [four_bits], "MatMulBnb4"),
]


# Calibration divides by the range of a mask, which is infinite.
@pytest.mark.filterwarnings("ignore::RuntimeWarning:onnxruntime")
@pytest.mark.parametrize(
    ("name", "tools", "written"),
    ROWS,
    ids=["-".join([name, *(tool.__name__ for tool in tools)]) for name, tools, _ in ROWS],
)
def test_every_tensor_is_resolved_and_right(name, tools, written, tmp_path):
    many_feeds = [zoo.feeds(name, **sizes) for sizes in zoo.SIZES]
    # The quantizers write beside the file that they read.
    path = str(shutil.copy(zoo.path(name), tmp_path))
    for tool in tools:
        source, path = path, str(tmp_path / f"{tool.__name__}.onnx")
        tool(source, path, many_feeds[-1])
    model = onnx.load(path)
    del model.graph.value_info[:]
    assert set(written.split()) <= {n.op_type for n in model.graph.node if n.domain == DOMAIN}

    g = ge.load(model)
    assert unresolved(g) == []
    assert [tensor.name for tensor in g.tensors if tensor.dtype is None] == []
    assert wrong_sizes(g, *many_feeds) == []
    assert faults(g) == []
