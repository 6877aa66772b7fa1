import numpy as np
import pytest

import graphedit as ge
from tests.cli.test_cli import call, folder  # noqa: F401
from tests.support import floats, graph

# ruff: noqa: F811
TEXT = "(int64[N] p) => (float[N,4] y) { a = Gather(w, p) b = Tanh(a) y = Softmax(b) }"


def types(path):
    g = ge.load(path)
    return [t.dtype for t in (*g.inputs, g.tensor("w"), *g.outputs)]


def test_convert_changes_types(call):
    graph(TEXT, w=floats(5, 4)).save("in.onnx")
    assert "n_y" in call("convert in.onnx --float16 --int32 --keep Softmax -o half.onnx").out
    assert types("half.onnx") == [np.int32, np.float16, np.float32]
    call("convert in.onnx --float16 --no-keep-io --max-error 0.01 -o bare.onnx")
    assert types("bare.onnx") == [np.int64, np.float16, np.float16]
    call("convert half.onnx --float32 --verify -o wide.onnx")
    assert types("wide.onnx") == [np.int32, np.float32, np.float32]
    call("convert in.onnx --int32 --verify -o narrow.onnx")
    call("verify in.onnx narrow.onnx")


@pytest.mark.parametrize("flags", ["--float16 --float32", "--keep Tanh", "--float32 --keep-io"])
def test_flags_that_do_not_go_together(call, flags):
    graph(TEXT, w=floats(5, 4)).save("in.onnx")
    assert "--float16" in call(f"convert in.onnx {flags} -o out.onnx", status=2).err
