"""ONNX's own cases of single nodes, fitted to a small set of operators at opset 13.

`python -m tests.targets.node_suite [OPERATOR...]` prints what is refused, and why.
"""

import sys
import warnings
from collections import Counter
from functools import cache

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases

import graphedit as ge
from tests.support import run
from tests.targets.lowerings.support import BASIC, assert_equal_outputs

OPERATORS = """Abs Neg Reciprocal Sign Ceil Sum Mean Mod Pow Sinh Cosh
Celu Elu Gelu HardSigmoid HardSwish Hardmax LeakyRelu Mish PRelu Selu Shrink Softplus Softsign Swish
ThresholdedRelu Relu Sigmoid Tanh Clip Sub Softmax MatMul
Equal Greater GreaterOrEqual Less LessOrEqual And Or Xor Not IsNaN IsInf Where
ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum
ReduceSumSquare LogSoftmax CumSum ArgMax ArgMin
BatchNormalization InstanceNormalization LayerNormalization GroupNormalization RMSNormalization
LpNormalization MeanVarianceNormalization LRN
Gemm Einsum Attention RotaryEmbedding ConvTranspose STFT LSTM GRU RNN Loop Scan
AveragePool GlobalAveragePool GlobalMaxPool GlobalLpPool Resize GridSample
Flatten Squeeze Unsqueeze Split Expand Tile Trilu Dropout DepthToSpace SpaceToDepth Pad Slice
GatherElements GatherND ScatterND""".split()
# What a schema calls a float input that is a setting or a weight.
PINNED = """W R B P w scale Scale bias slope input_mean input_var min max roi scales constant_value
ratio window training_mode cond""".split()


@cache
def _all_cases():
    with warnings.catch_warnings(action="ignore"):
        return sorted(node_cases.collect_testcases(None), key=lambda case: case.name)


def _array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def cases(operators=OPERATORS):
    """Those of one node on float32 or booleans, as `(name, operator, model, feeds, expected)`."""
    for case in _all_cases():
        first, *others = case.model.graph.node
        if others or first.op_type not in operators or first.domain:
            continue
        given, expected = ([_array(value) for value in side] for side in case.data_sets[0])
        if not all(isinstance(each, np.ndarray | np.generic) for each in (*given, *expected)):
            continue
        data = given[-1 if first.op_type in ("Loop", "Where") else 0]
        if data.dtype in (np.float32, np.bool_):
            names = [info.name for info in case.model.graph.input]
            feeds = dict(zip(names, map(np.asarray, given), strict=True))
            yield case.name, first.op_type, _pinned(case.model, feeds), feeds, expected


def _pinned(model, feeds):
    pinned, (node,) = onnx.ModelProto(), model.graph.node
    pinned.CopyFrom(model)
    roles = onnx.defs.get_schema(node.op_type, model.opset_import[0].version).inputs
    for name, role in zip(node.input, roles, strict=False):
        is_setting = name and (feeds[name].dtype.kind == "i" or role.name in PINNED)
        if is_setting and not (role.name == "B" and len(roles) == 2):
            pinned.graph.initializer.append(numpy_helper.from_array(feeds[name], name))
            pinned.graph.input.remove(next(i for i in pinned.graph.input if i.name == name))
    pinned.ir_version = max(pinned.ir_version, 4)
    return pinned


def fitted(model):
    return ge.load(model).fit(ge.Target("basic", ops=BASIC, opset=13), verify=False)


def outcome(model, feeds, expected):
    """None if it fits and is right, else the refusal. A wrong result raises."""
    try:
        g = fitted(model)
    except ge.EditError as refusal:
        return str(refusal)
    onnx.checker.check_model(g.to_model(), full_check=True)
    assert g.opset <= 13 and {node.op_type for node in g.find()} <= {*BASIC, "Constant"}
    assert_equal_outputs(run(g, feeds), expected, 1e-3)
    return None


def main(operators):
    counts = Counter()
    for name, _, *case in cases(operators or OPERATORS):
        try:
            refusal = outcome(*case)
        except Exception as error:
            counts["wrong"] += 1
            print(f"WRONG {name}: {type(error).__name__} {' '.join(str(error).split())[:300]}")
            continue
        counts["refused" if refusal else "fitted"] += 1
        if refusal:
            print(f"refused {name}: {' '.join(refusal.split())[:300]}")
    print(dict(counts))


if __name__ == "__main__":
    main(sys.argv[1:])
