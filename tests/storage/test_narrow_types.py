"""bfloat16 and the 8-bit and 4-bit types, against bytes worked out from the specification."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto

import graphedit as ge
from tests.support import model

# Three values, and their bytes. A fourth half byte is padding.
SAMPLES = {
    "BFLOAT16": (ml_dtypes.bfloat16, [1, -2, 0.5], "803f00c0003f"),
    "FLOAT8E4M3FN": (ml_dtypes.float8_e4m3fn, [1, -2, 448], "38c07e"),
    "FLOAT8E4M3FNUZ": (ml_dtypes.float8_e4m3fnuz, [1, -2, 240], "40c87f"),
    "FLOAT8E5M2": (ml_dtypes.float8_e5m2, [1, -2, np.inf], "3cc07c"),
    "FLOAT8E5M2FNUZ": (ml_dtypes.float8_e5m2fnuz, [1, -2, 0], "40c400"),
    "UINT4": (ml_dtypes.uint4, [1, 15, 8], "f108"),
    "INT4": (ml_dtypes.int4, [-8, 7, -1], "780f"),
    "FLOAT4E2M1": (ml_dtypes.float4_e2m1fn, [1, -6, 0.5], "f201"),
}


def holding(**fields):
    proto = model("(float[3] x) => (float[3] y) { y = Neg(x) }", opset=23, ir=11)
    proto.graph.initializer.add(name="w", **fields)
    return ge.load(proto)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("field", ["raw_data", "int32_data"])
def test_reading(name, field):
    dtype, expected, spelt = SAMPLES[name]
    raw = bytes.fromhex(spelt)
    data = raw if field == "raw_data" else np.frombuffer(raw, f"<u{np.dtype(dtype).itemsize}")
    weight = holding(data_type=getattr(TensorProto, name), dims=[3], **{field: data}).tensor("w")
    assert weight.dtype == weight.value.dtype == dtype
    assert weight.value.astype(np.float32).tolist() == expected
    weight.graph.check()
    short = holding(data_type=getattr(TensorProto, name), dims=[5], **{field: data}).tensor("w")
    with pytest.raises(ge.LoadError, match="does not fit|too little"):
        short.value.sum()


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("shape", [(), (0, 2), (3,), (3, 1001)])
def test_writing(name, shape, tmp_path):
    dtype, numbers, spelt = SAMPLES[name]
    array = np.resize(np.array(numbers).astype(dtype), shape[::-1]).T
    g = holding(data_type=TensorProto.FLOAT, dims=[0])
    g.tensor("w").set_value(array)
    (stored,) = g.to_model().graph.initializer
    assert stored.data_type == getattr(TensorProto, name)
    assert shape != (3,) or stored.raw_data.hex() == spelt
    g.save(tmp_path / "m.onnx", external_data=True)
    back = ge.load(tmp_path / "m.onnx").tensor("w").value
    np.testing.assert_array_equal(back.astype(np.float32), array.astype(np.float32), strict=True)


def test_a_type_that_this_onnx_lacks_is_kept_but_not_read():
    g = holding(data_type=99, dims=[2000], raw_data=bytes(2000))
    assert g.copy().to_model().graph.initializer[0].raw_data == bytes(2000)
    with pytest.raises(ge.LoadError, match=f"onnx {onnx.__version__} knows no element type 99"):
        g.tensor("w").value.sum()
