"""Each optimizer's default, from load to save. Measuring starts after its import."""

from benchmarks.measure import measured

OURS = "graphedit"
PEERS = ("onnxsim", "onnxslim", "onnxscript")


def graphedit(results, source, target):
    import graphedit as ge

    with measured(results, "all"):
        ge.load(source).optimize().save(target)


def onnxsim(results, source, target):
    import onnx
    from onnxsim import simplify

    with measured(results, "all"):
        onnx.save(simplify(onnx.load(source))[0], target)


def onnxslim(results, source, target):
    import onnx
    from onnxslim import slim

    with measured(results, "all"):
        onnx.save(slim(onnx.load(source)), target)


def onnxscript(results, source, target):
    import onnx_ir as ir
    from onnxscript.optimizer import optimize

    with measured(results, "all"):
        ir.save(optimize(ir.load(source)), target)
