"""The steps at which only element types or wording changed.

A node crosses them as it is, if the other side allows its types. Read both definitions before
adding a name: many a change of meaning shows only in the text.
"""

from graphedit.ops.versions.table import step

# The text came to say what runtimes did all along: how `auto_pad` pads, and on which side.
step("AveragePool Conv ConvTranspose LpPool", 11)
step("MaxPool", 12)
# Likewise for a box at exactly the threshold, `min` above `max`, clamping, and too long a shift.
step("NonMaxSuppression", 11)
step("Clip Slice", 13)
step("BitShift", 28)
# These lost their integer types.
step("Erf", 13)
step("ReduceLogSum ReduceLogSumExp", 28)
# Inputs that had to share a type no longer have to, or the other way round.
step("BatchNormalization", 15)
step("QLinearMatMul", 21)

# More types.
step("Gemm", 6)
step("Cast Constant Gemm MatMul PRelu", 9)
step("Equal MaxPool MaxUnpool", 11)
step("ReduceMax ReduceMin", 12)
step("Abs Add ArgMax ArgMin Cast Ceil Concat Constant DepthToSpace Div Dropout Equal Exp", 13)
step("Expand Flatten Floor Gather GatherElements GatherND Gemm Greater Identity If IsNaN LRN", 13)
step("Less Log Loop MatMul Max Mean Min Mod Mul Neg", 13)
step("NegativeLogLikelihoodLoss NonZero Pad Pow Reciprocal ReduceL1 ReduceL2 ReduceLogSum", 13)
step("ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare Relu Reshape", 13)
step("ScatterElements ScatterND Shape Sigmoid Sign Size SoftmaxCrossEntropyLoss SpaceToDepth", 13)
step("Sqrt Sub Sum Tanh Tile Transpose", 13)
step("Add CumSum Div Identity Mul Relu Sub", 14)
step("Pow", 15)
step("GreaterOrEqual Identity If LeakyRelu LessOrEqual Loop PRelu Scan Where", 16)
step("OptionalGetElement", 18)
step("Constant DequantizeLinear Equal Identity If Loop Reshape Scan Shape Size", 19)
step("ConstantOfShape IsInf IsNaN ReduceMax ReduceMin", 20)
step("Cast CastLike Constant ConstantOfShape Flatten Identity If Loop Pad Reshape Scan Shape", 21)
step("Size Squeeze Transpose Unsqueeze", 21)
step("Acos Acosh Asin Asinh Atan Atanh Bernoulli Conv ConvTranspose Cos Cosh DeformConv Det", 22)
step("Dropout Elu EyeLike GRU GlobalAveragePool GlobalLpPool GlobalMaxPool GridSample", 22)
step("HardSigmoid HardSwish InstanceNormalization LSTM LpNormalization MaxRoiPool MaxUnpool", 22)
step("Mish Multinomial NegativeLogLikelihoodLoss RNN RandomNormal RandomNormalLike", 22)
step("RandomUniform RandomUniformLike RoiAlign Round Selu Sin Sinh Softplus Softsign Tan", 22)
step("ThresholdedRelu", 22)
step("Cast CastLike Constant ConstantOfShape Flatten Identity If Loop Pad Reshape Scan Shape", 23)
step("Size Squeeze Transpose Unsqueeze", 23)
step("Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad QuantizeLinear", 24)
step("Reshape Scan Shape Size SplitToSequence Squeeze TopK Transpose Unsqueeze", 24)
step("Cast CastLike Constant ConstantOfShape DequantizeLinear Flatten Identity If Loop Pad", 25)
step("QuantizeLinear Reshape Scan Shape Size Squeeze Transpose Unsqueeze", 25)
step("Cast Celu Compress DepthToSpace DequantizeLinear Einsum OneHot Optional", 28)
step("OptionalGetElement OptionalHasElement QuantizeLinear ReverseSequence Unique", 28)
