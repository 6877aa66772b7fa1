import subprocess
import sys

import numpy as np
import pytest

import graphedit as ge
from tests.support import floats, graph
from tests.verify.outcomes import variants


def first_divergence(edited, reference):
    with pytest.raises(ge.VerificationError) as caught:
        (edited if isinstance(edited, ge.Graph) else ge.load(edited)).verify(reference)
    return caught.value.first_divergence


def test_a_name_that_was_only_reused_is_not_blamed():
    text = """(float[N,4] x) => (float[N,4] y) {
        a = MatMul(x, w) b = Mul(a, two) c = Relu(b) d = Exp(c) y = Neg(d) }"""
    weights = {"w": floats(4, 4), "two": np.float32(2)}
    changes = ("b = Mul(a, two) c = Relu(b)", "c = Relu(a)"), ("Exp", "Tanh")
    edited, reference = variants(text, *changes, weights=weights, changed={"w": floats(4, 4) * 2})
    assert first_divergence(edited, reference) == "d"


def test_names_that_all_moved_by_one_do_not_mislead():
    steps = ["Tanh", "Neg", "Sigmoid", "Softsign", "Exp", "Sin"]

    def chain(op_types):
        nodes = " ".join(f"t{i + 1} = {op}(t{i})" for i, op in enumerate(op_types))
        return graph(f"(float[N,4] t0) => (float[N,4] y) {{ {nodes} y = Abs(t{len(op_types)}) }}")

    edited = chain(["Identity", *steps[:4], "Cos", "Sin"])
    assert edited.tensor(first_divergence(edited, chain(steps))).producer.op_type in ("Cos", "Sin")


MEASURE = """
import resource, sys
import numpy as np
import graphedit as ge

def model(wrong):
    g, random = ge.new(), np.random.default_rng(0)
    x = g.add_input("x", "float32", [1, 16, 256, 256])
    for index in range(50):
        x = g.op.Conv(x, random.standard_normal((16, 16, 1, 1), np.float32) / 3)
        x = g.op.Softsign(x) if wrong and index == 1 else g.op.Tanh(x)
        x.rename(f"layer{index}")
    return g.add_output(x)

def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

model(False).verify(model(False))
passing, errors = peak(), []
for _ in range(2):
    try:
        model(True).verify(model(False))
    except ge.VerificationError as error:
        errors.append(error)
print(errors[-1].first_divergence, peak() / passing)
"""


def test_finding_the_divergence_takes_bounded_memory():
    """All tensors at once would be 800 MB. The errors are kept, as a notebook keeps them."""
    done = subprocess.run(
        [sys.executable, "-c", MEASURE], capture_output=True, text=True, check=True
    )
    name, growth = done.stdout.split()
    assert name == "layer1" and float(growth) < 2.5
