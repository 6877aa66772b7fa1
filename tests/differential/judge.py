"""Whether an edited model computes what the original does. None of it uses graphedit's `verify`."""

import re
import threading
import warnings
from functools import cached_property
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

import graphedit as ge
from tests import sizes
from tests.support import all_nodes, data

RANDOM_OPS = {"Bernoulli", "Multinomial"}
RANDOM_OPS |= {f"Random{law}{like}" for law in ("Normal", "Uniform") for like in ("", "Like")}
# Valid models that onnxruntime fails on: it allots a pool with `ceil_mode` a wrong size, and it
# drops a pair of Casts although a body reads their result.
RUNTIME_BUGS = r"Pool node.*OutputMLValue|Missing Input: |but got: \(null\)"
# A Loop may never end on the values that were drawn.
LONGEST_RUN_IN_SECONDS = 10


class WrongError(Exception):
    """The edit is at fault."""


class UnjudgedError(Exception):
    """No verdict can be reached, through no fault of the edit."""


class Run(NamedTuple):
    """Inputs, and the outputs by name that they must give."""

    feeds: dict
    expected: dict
    # Whether `onnx.reference`, which alone computes in real float16, gives these outputs too.
    holds_in_half: bool = False


def in_onnxruntime(model, *, is_stale=False):
    """A function from feeds to outputs by name."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    if is_stale:  # onnxruntime would allocate by the declared sizes.
        model = onnx.ModelProto.FromString(model.SerializeToString())
        del model.graph.value_info[:]
    source = model.SerializeToString()
    # It plans buffers by onnx's inference, which is wrong for these pools, and then fails by chance.
    options.enable_mem_reuse = b"ceil_mode" not in source
    session = onnxruntime.InferenceSession(source, options)
    names = [output.name for output in model.graph.output]
    if not any(node.op_type == "Loop" and not node.input[0] for node in all_nodes(model.graph)):
        return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))

    def run(feeds):
        running = onnxruntime.RunOptions()
        timer = threading.Timer(LONGEST_RUN_IN_SECONDS, setattr, [running, "terminate", True])
        timer.start()
        try:
            return dict(zip(names, session.run(None, feeds, running), strict=True))
        finally:
            timer.cancel()

    return run


def in_reference(model, feeds):
    """The outputs by name, or None where it lacks an operator or fails."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            evaluator = ReferenceEvaluator(model)
            return dict(zip(evaluator.output_names, evaluator.run(None, feeds), strict=True))
    except Exception:
        return None


def checker_complaint(model):
    try:
        onnx.checker.check_model(model, full_check=True)
    except Exception as error:
        return str(error)
    return None


def gap(actual, expected):
    """The largest difference, as a share of the largest value. Infinite for another type or shape."""
    if isinstance(expected, list):
        is_alike = isinstance(actual, list) and len(actual) == len(expected)
        return max(map(gap, actual, expected), default=0) if is_alike else np.inf
    if isinstance(expected, dict):
        return gap(np.array(list(actual.values())), np.array(list(expected.values())))
    actual, expected = np.asarray(actual), np.asarray(expected)
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return np.inf
    if expected.dtype.kind != "f":
        return 0 if np.array_equal(actual, expected) else 1
    finite = np.isfinite(expected)  # An edit may cure an overflow.
    actual, expected = actual[finite].astype(float), expected[finite].astype(float)
    largest = np.abs(actual - expected).max(initial=0) / np.abs(expected).max(initial=1)
    return np.inf if np.isnan(largest) else largest


def _may_overflow(value):
    return value.dtype == np.float16 and np.abs(value).max(initial=0) > 100


def _is_as_declared(info, value):
    declared = info.type.tensor_type
    if not declared.HasField("shape"):
        return True
    dims = declared.shape.dim
    return len(dims) == np.ndim(value) and all(
        dim.dim_value in (-1, 0, size) for dim, size in zip(dims, np.shape(value), strict=True)
    )


class Original:
    """A model before any edit, with those of its feeds that it runs on as it declares.

    If there are none, an edit must still keep it valid, and raise only graphedit's own errors.
    """

    def __init__(self, subject):
        self.model, self.is_stale = subject.model, subject.is_stale
        self.is_rounded = subject.is_rounded
        self.data = self.model.SerializeToString()
        self.is_valid = checker_complaint(self.model) is None
        self.is_random = any(node.op_type in RANDOM_OPS for node in all_nodes(self.model.graph))
        inputs = [info.type.tensor_type.elem_type for info in self.model.graph.input]
        self.is_half = onnx.TensorProto.FLOAT16 in inputs
        self.tolerance = 2e-2 if self.is_half else 2e-4
        self.runs = []
        try:
            self.compute = in_onnxruntime(self.model, is_stale=self.is_stale)
        except Exception:
            return
        for feeds in subject.many_feeds:
            try:
                expected = self.compute(feeds)
            except Exception:
                continue
            if not all(_is_as_declared(o, expected[o.name]) for o in self.model.graph.output):
                self.is_valid = False
                continue
            half = in_reference(self.model, feeds) if self.is_half else None
            holds = half is not None and not self._differences(half, expected)
            # Between two nodes onnxruntime may keep a float16 in float32, which hides an overflow.
            if holds or not self.is_half or not any(map(_may_overflow, feeds.values())):
                self.runs.append(Run(feeds, expected, holds))

    @cached_property
    def as_loaded(self):
        """Its bytes after loading, which sorts its nodes."""
        return data(ge.load(self.data))

    @cached_property
    def inner_values(self):
        """For each run, all tensors of the main graph."""
        model = onnx.ModelProto.FromString(self.data)
        made = [name for node in model.graph.node for name in node.output if name]
        del model.graph.output[:], model.graph.value_info[:]
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in made)
        try:
            compute = in_onnxruntime(model)
            return [run.feeds | compute(run.feeds) for run in self.runs]
        except Exception as error:
            raise UnjudgedError(str(error)) from None

    def _differences(self, actual, expected):
        gaps = {name: gap(actual[name], value) for name, value in expected.items()}
        allowed = np.finfo(float).max if self.is_random else self.tolerance
        return {name: size for name, size in gaps.items() if size > allowed}

    def _rounding_explains(self, size):
        """Whether the original moves about as far when its inputs move by their last bits."""
        rng, step = np.random.default_rng(0), self.tolerance / (10 if self.is_half else 200)
        for run in self.runs * 3:
            moved = {
                name: np.asarray(value * (1 + step * rng.standard_normal(value.shape)), value.dtype)
                for name, value in run.feeds.items()
                if value.dtype.kind == "f"
            }
            outputs = self.compute(run.feeds | moved)
            if any(size / 4 < gap(outputs[n], v) < np.inf for n, v in run.expected.items()):
                return True
        return False

    def require_close(self, actual, expected, where):
        if list(actual) != list(expected):
            raise WrongError(f"The outputs are {list(actual)}, not {list(expected)}")
        for name, size in self._differences(actual, expected).items():
            if self._rounding_explains(size):
                raise UnjudgedError("The original is too sensitive to rounding")
            got, wanted = (
                f"{array.dtype}{list(array.shape)} {array.ravel()[:4]}"
                for array in map(np.asarray, (actual[name], expected[name]))
            )
            raise WrongError(
                f"Other values {where}: {name} is off by {size:.2g}: {got}, not {wanted}"
            )

    def runner_of(self, model, *, is_part=False):
        """As `in_onnxruntime`, for an edited model: it must be valid, and must run."""
        # The checker wants a rank for each input and output. A part runs without, if none is known.
        ports = [info.type.tensor_type for info in (*model.graph.input, *model.graph.output)]
        lacks_rank = is_part and any(
            port.elem_type and not port.HasField("shape") for port in ports
        )
        if self.is_valid and not lacks_rank and (complaint := checker_complaint(model)):
            raise WrongError(f"The checker refuses it: {complaint}")
        if not self.runs:
            raise UnjudgedError("The original does not run")
        try:
            compute = in_onnxruntime(model, is_stale=self.is_stale)
        except Exception as error:
            lacks_kernel = "NOT_IMPLEMENTED" in str(error)
            if lacks_kernel and model.opset_import != self.model.opset_import:
                raise UnjudgedError("onnxruntime has no kernel at that opset") from None
            raise WrongError(f"It does not load: {error}") from None

        def run(feeds):
            try:
                return compute(feeds)
            except Exception as error:
                if re.search(RUNTIME_BUGS, str(error)):
                    raise UnjudgedError(f"A bug of onnxruntime: {error}") from None
                raise WrongError(f"It does not run: {error}") from None

        return run

    def judge(self, graph, runs, *, is_part=False):
        model = graph.to_model()
        compute = self.runner_of(model, is_part=is_part)
        # Below opset 14, `onnx.reference` computes a BatchNormalization as in training.
        has_reference = (graph.opset or 14) >= 14 or b"BatchNormalization" not in self.data
        for run in runs:
            where = f"at {[list(value.shape) for value in run.feeds.values()]}"
            actual = compute(run.feeds)
            self.require_close(actual, run.expected, where)
            if run.holds_in_half and has_reference and (half := in_reference(model, run.feeds)):
                self.require_close(half, run.expected, f"in real float16 {where}")

    def judge_sizes(self, graph, runs):
        """What graphedit says of each tensor. A declaration that was untrue before is not its fault."""
        tensors = [
            SimpleNamespace(
                name=t.name, dtype=t.dtype, shape=t.proved_shape if self.is_stale else t.shape
            )
            for t in graph.tensors
        ]
        # Sizes are promised only for runs with no empty output.
        many_feeds = [run.feeds for run in runs if all(map(np.size, run.expected.values()))]
        try:
            stated = SimpleNamespace(to_model=graph.to_model, tensors=tensors)
            wrong = sizes.wrong_sizes(stated, *many_feeds)
        except Exception as error:
            raise UnjudgedError(f"Its inner tensors cannot be had: {error}") from None
        if wrong:
            raise WrongError(f"A wrong size: {wrong[0]}")
