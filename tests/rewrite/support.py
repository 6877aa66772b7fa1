import numpy as np

import graphedit as ge


def built(fn, *shapes, opset=17, dtype=np.float32):
    """A graph whose output `y` is `fn(op, *inputs)`. The inputs are `a`, `b` and so on."""
    g = ge.new(opset)
    inputs = [
        g.add_input(n, dtype, s) for n, s in zip("abcdefghij", shapes or [["N", 4]], strict=False)
    ]
    return g.add_output(fn(g.op, *inputs), "y")


def probe(*patterns, **options):
    """A rule that never declines, for asking what matches."""
    return ge.rule(*patterns, **options)(lambda op: np.zeros(()))


def at_output(g, *patterns, **options):
    """The match that ends at the first output, if there is one."""
    found = g.matches(probe(*patterns, **options))
    return next((match for match in found if match.outputs[0] is g.outputs[0]), None)


def why(g, *patterns, **options):
    return probe(*patterns, **options).explain(g.outputs[0].producer)


def names(tensors):
    return [tensor.name for tensor in tensors]
