"""Random graphs that are full of layout nodes, and of operators that those could cross."""

import numpy as np
from onnx import helper

import graphedit as ge

LAYOUT_OPS = ("Transpose", "Squeeze", "Unsqueeze")


class Maker:
    """Each step gives new tensors from `x`, or none where it does not fit."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.opset = self.choice(7, 9, 10, 11, 13, 17, 18, 21)
        self.graph = ge.new(opset=self.opset)
        self.op = self.graph.op
        shape = self.choice(
            ["N", 3, 3], [3, 3, 3], ["N", "N", "N"], [1, "N", 2, "M"], [1, 1], [2, "N"]
        )
        self.tensors = [self.graph.add_input(name, np.float32, shape) for name in "xz"]

    def choice(self, *options):
        return options[self.random.integers(len(options))]

    def recent(self, tensors):
        return tensors[-1 - min(int(self.random.exponential(1.5)), len(tensors) - 1)]

    def axis(self, x):
        rank = len(x.shape)
        return int(self.random.integers(rank)) - rank * (self.opset >= 11) * self.choice(0, 1)

    def floats(self, *shape):
        return np.asarray(self.random.uniform(0.5, 1.5, shape), np.float32)

    def indices(self, values):
        return np.array(values, self.choice(np.int32, np.int64))

    def transpose(self, x):
        order = list(range(len(x.shape)))
        swapped = order[:-2] + order[-2:][::-1]
        perm = self.choice(swapped, swapped, None, self.random.permutation(order).tolist())
        return self.op.Transpose(x, perm=perm)

    def undo(self, x):
        """The inverse of a layout node further up."""
        earlier = self.graph.find(["Transpose", "Unsqueeze"])
        node = self.recent(earlier) if earlier else None
        if node is None or len(node.output.shape) != len(x.shape):
            return []
        if node.op_type == "Transpose":
            perm = node.argument("perm")
            return self.op.Transpose(x, perm=perm and np.argsort(perm).tolist())
        (axis,) = node.argument("axes")
        return self.op.Squeeze(x, axes=[axis]) if x.shape[axis] == 1 else []

    def squeeze(self, x):
        axis = self.axis(x)
        return self.op.Squeeze(x, axes=[axis]) if x.shape[axis] == 1 else []

    def unsqueeze(self, x):
        return self.op.Unsqueeze(x, axes=[self.axis(x)]) if len(x.shape) < 5 else []

    def unary(self, x):
        return self.op(self.choice("Tanh", "Neg", "Sigmoid"), x)

    def join(self, x):
        def fits(other):
            pairs = zip(x.shape[::-1], other.shape[::-1], strict=False)
            return all(a == b or 1 in (a, b) for a, b in pairs)

        others = [tensor for tensor in self.tensors if fits(tensor)]
        return self.op(self.choice("Add", "Sub"), self.choice(self.recent(others), *others), x)

    def scale(self, x):
        shape = [self.choice(1, n) if isinstance(n, int) else 1 for n in x.shape]
        return x * self.floats(*shape[self.choice(0, 1, 2) :])

    def reduce(self, x):
        op_type = self.choice("ReduceSum", "ReduceMax", "ReduceMean")
        return self.op(op_type, x, axes=[self.axis(x)], keepdims=self.choice(0, 1, 1))

    def softmax(self, x):
        return self.op.Softmax(x, axis=self.axis(x))

    def concat(self, x):
        other = self.choice(*[tensor for tensor in self.tensors if tensor.shape == x.shape])
        return self.op.Concat(x, other, axis=self.axis(x))

    def split(self, x):
        size = x.shape[axis := self.axis(x)]
        fits = isinstance(size, int) and size > 1
        return self.op.Split(x, axis=axis, split=[1, size - 1]) if fits else []

    def slice(self, x):
        bounds = self.indices([[0], [2], [self.axis(x)]])
        return self.op.Slice(x, *bounds[: self.choice(2, 3, 3)])

    def pad(self, x):
        return self.op.Pad(x, pads=[self.choice(0, 0, 1) for _ in x.shape * 2])

    def tile(self, x):
        return self.op.Tile(x, [self.choice(1, 1, 2) for _ in x.shape])

    def expand(self, x):
        target = [self.choice(1, 3) if size == 1 else 1 for size in (1, *x.shape)]
        return self.op.Expand(x, target[self.choice(0, 1, 1) :]) if self.opset >= 8 else []

    def gather(self, x):
        return self.op.Gather(
            x, self.indices(self.choice(0, [0, 0], [[0], [0]])), axis=self.axis(x)
        )

    def top(self, x):
        return self.op.TopK(x, k=1 if self.opset < 10 else [1], axis=self.axis(x))[0]

    def cumsum(self, x):
        return self.op.CumSum(x, self.indices(self.axis(x))) if self.opset >= 11 else []

    def quantize(self, x):
        if self.opset < 13:
            return []
        size = x.shape[axis := self.axis(x)]
        shape = self.choice((), (size,)) if isinstance(size, int) else ()
        scale = self.floats(*shape) / 16, np.full(shape, 128, np.uint8)
        stored = self.op.QuantizeLinear(x, *scale, axis=axis)
        return self.op.DequantizeLinear(stored, *scale, axis=axis)

    def barrier(self, x):
        return x @ self.floats(x.shape[-1], 3) if isinstance(x.shape[-1], int) else []


STEPS = (
    "transpose undo join " * 5
    + "squeeze unsqueeze unary scale reduce quantize " * 2
    + "softmax concat split slice pad tile expand gather top cumsum barrier"
).split()


def random_graph(seed, steps=18):
    maker = Maker(seed)
    tensors = maker.tensors
    while len(tensors) < steps:
        x = maker.recent([tensor for tensor in tensors if 0 < len(tensor.shape) < 6])
        made = getattr(maker, maker.choice(*STEPS))(x)
        tensors += [made] if isinstance(made, ge.Tensor) else made
    ends = [tensor for tensor in tensors[2:] if not tensor.consumers]
    return maker.graph.set_outputs(*dict.fromkeys([*ends, maker.choice(*tensors[2:])]))


def half_in_branches(g):
    """The same model, with its later nodes in both branches of an If."""
    model = g.to_model()
    main, half = model.graph, len(model.graph.node) // 2
    later, names = main.node[half:], [output.name for output in main.output]
    later += [helper.make_node("Identity", [name], [f"{name}/in"]) for name in names]
    results = [helper.make_value_info(f"{info.name}/in", info.type) for info in main.output]
    body = helper.make_graph(later, "branch", [], results)
    for output in main.output:
        output.name += "/out"
    made = [output.name for output in main.output]
    del main.node[half:]
    main.node.append(helper.make_node("If", ["c"], made, then_branch=body, else_branch=body))
    main.input.append(helper.make_tensor_value_info("c", 9, []))
    return ge.load(model)
