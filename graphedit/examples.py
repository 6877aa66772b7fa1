"""A small model to try things on."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from graphedit.graph import Graph, new
from graphedit.tensor import Tensor


def example() -> Graph:
    """A seeded transformer block, from `x` to `y`, both `float32[batch,length,16]`.

    Six of its MatMuls have constant weights; `MatMul_3` is the attention's output projection.

    >>> ge.example().node("MatMul_3").inputs[1].shape
    (16, 16)
    """
    g, random, counts = new(), np.random.default_rng(0), Counter[str]()

    def op(op_type: str, *inputs: Any, number: int | None = None, **attrs: Any) -> Tensor:
        name = f"{op_type}_{counts[op_type] if number is None else number}"
        counts[op_type] += 1
        result: Tensor = g.op(op_type, *inputs, name=name, **attrs)
        return result

    def weight(name: str, *shape: int) -> Tensor:
        return g.constant(random.standard_normal(shape, np.float32) / shape[0] ** 0.5, name)

    x = g.add_input("x", np.float32, ["batch", "length", 16])
    query, key, value = (
        op("MatMul", x, weight(f"w_{n}", 16, 16)) for n in ("query", "key", "value")
    )
    scores = op("MatMul", query, op("Transpose", key, perm=[0, 2, 1]), number=4)
    attention = op("Softmax", op("Mul", scores, g.constant(0.25, "scale")), axis=-1)
    mixed = op(
        "MatMul", op("MatMul", attention, value, number=5), weight("w_output", 16, 16), number=3
    )
    gain = g.constant(np.ones(16, np.float32), "gain")
    normed = op("LayerNormalization", op("Add", x, mixed), gain)
    hidden = op("Add", op("MatMul", normed, weight("w_up", 16, 32)), weight("b_up", 32))
    result = op("Add", normed, op("MatMul", op("Relu", hidden), weight("w_down", 32, 16)))
    return Graph(g.add_output(result, "y").to_model())
