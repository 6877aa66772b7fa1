"""The edits under test. Each takes a `Trial`, edits its graph and says what that must now compute.

Every name in `ge.passes` is here by itself. It still needs a floor in `test_edits.py`, and
a motif in `patterns.py` for it to reach that.
"""

import pickle
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np
import onnx

import graphedit as ge
from tests.differential.judge import Run, UnjudgedError, WrongError, gap
from tests.support import data
from tests.targets.lowerings.support import BASIC

HIGHEST_OPSET = 22
ELEMENTWISE = ["Add", "Mul", "Sub", "Max", "Where", "Relu", "Tanh", "Sigmoid", "Clip", "Erf"]


class Trial:
    """One edit of one model. An edit that makes a new graph or takes other feeds says so here."""

    def __init__(self, original, rng):
        self.original, self.rng = original, rng
        self.graph, self.runs = ge.load(original.data), original.runs
        self.checks_sizes = self.is_part = False

    @property
    def scopes(self):
        """Passes do not enter functions by themselves. The main graph is last: it may drop them."""
        return [*self.graph.functions.values(), self.graph]

    def pick(self, options):
        if not options:
            raise NothingToEditError
        return self.rng.choice(list(options))


class NothingToEditError(Exception):
    """The model has no place for this edit."""


def _apply(trial, scope, *names):
    """Feeds for a default that is frozen no longer apply, and nor do their results."""
    if trial.original.is_rounded:
        names = [name for name in names if name != "strip_quantization"]
    scope.apply([getattr(ge.passes, name) for name in names])
    if "freeze_initializers" in names:
        trial.runs = [
            r for r in trial.runs if len(_feeds_for(trial.graph, r.feeds)) == len(r.feeds)
        ]


def one_pass(name, trial):
    for scope in trial.scopes:
        _apply(trial, scope, name)
    once = data(trial.graph)
    if once != trial.original.as_loaded:
        for scope in trial.scopes:
            scope.apply(getattr(ge.passes, name))
        if data(trial.graph) != once:
            raise WrongError("A second run of the pass changes more")


def all_passes(trial):
    """In any order, since one pass makes work for another."""
    for name in trial.rng.sample(ge.passes.__all__, len(ge.passes.__all__)):
        with suppress(ge.EditError):
            _apply(trial, trial.pick([trial.graph] * 3 + trial.scopes), name)
    trial.checks_sizes = True


def there_and_back(trial):
    """Each fusion of a transformer and its inverse, in turn."""
    kinds, steps = ["attention", "rms_norm", "rotary_embedding"], ["fuse", "decompose"] * 2
    for step in steps[trial.rng.randrange(2) :][:3]:
        trial.graph.apply([getattr(ge.passes, f"{step}_{kind}") for kind in kinds])
    trial.checks_sizes = True


def check(trial):
    """What onnx's checker takes and onnxruntime runs has no fault, and saving changes nothing."""
    try:
        trial.graph.check()
    except ge.CheckError as error:
        is_current = "ONNX has no operator" not in str(error)  # The checker lets retired ones by.
        if trial.original.is_valid and trial.runs and is_current and not trial.original.is_stale:
            raise WrongError(f"It finds a fault in a sound model: {error}") from None
        raise
    with tempfile.TemporaryDirectory() as folder:
        trial.graph.save(path := Path(folder, "model.onnx"))
        if onnx.load(path).SerializeToString() != trial.original.as_loaded:
            raise WrongError("The saved file is another model")
    trial.graph = ge.load(trial.original.data)


def infer_shapes(trial):
    trial.graph.infer_shapes()
    trial.checks_sizes = True


def lower_opset(trial):
    trial.graph.convert_opset(trial.pick(range(7, min(trial.graph.opset or 0, HIGHEST_OPSET))))


def raise_opset(trial):
    trial.graph.convert_opset(trial.pick(range((trial.graph.opset or 99) + 1, HIGHEST_OPSET + 1)))


def newest_opset_and_back(trial):
    """onnxruntime lags behind onnx, so it can only judge the way back."""
    own = trial.pick([trial.graph.opset] if trial.graph.opset else [])
    trial.graph.convert_opset(onnx.defs.onnx_opset_version())
    _apply(trial, trial.graph, *trial.rng.sample(ge.passes.__all__, 8))
    trial.graph.convert_opset(max(own, 20), ir_version=10)


def _fix_inputs(trial, run):
    for name, value in run.feeds.items():
        trial.graph.tensor(name).fix_shape(value.shape)
    trial.runs = [run]


def fix_shape(trial):
    _fix_inputs(trial, trial.pick(trial.runs))
    trial.graph.apply(ge.passes.fold_constants, ge.passes.inline_constant_ifs)
    trial.checks_sizes = True


def _symbols(trial):
    return [
        (symbol, tensor, axis)
        for tensor in trial.graph.inputs
        for axis, symbol in enumerate(tensor.shape or ())
        if isinstance(symbol, str) and all(tensor.name in run.feeds for run in trial.runs)
    ]


def fix_dims(trial):
    """One symbol is fixed. The others must stay free, also for what is folded next."""
    symbol, tensor, axis = trial.pick(_symbols(trial))
    name = tensor.name
    size = trial.pick(trial.runs).feeds[name].shape[axis]
    trial.graph.fix_dims({symbol: size}).apply(ge.passes.fold_constants)
    trial.runs = [run for run in trial.runs if run.feeds[name].shape[axis] == size]
    trial.checks_sizes = True


def _joined_like(actual, parts):
    """The samples' results, side by side along the axis that has grown, if one has."""
    shape = parts[0].shape
    grown = [axis for axis, size in enumerate(actual.shape[: len(shape)]) if size != shape[axis]]
    if len(grown) != 1:
        return max(parts, key=partial(gap, actual))
    (axis,) = grown
    # The batch may have been merged with axes on either side of it.
    options = [
        np.stack([part.reshape(*shape[:axis], outer, -1) for part in parts], axis + 1)
        for outer in range(1, shape[axis] + 1)
        if shape[axis] % outer == 0
    ]
    options = [option.reshape(*shape[:axis], -1, *shape[axis + 1 :]) for option in options]
    return min(options or parts, key=partial(gap, actual))


def set_batch(trial):
    """A model that is fixed at a batch of 1 is freed. Each sample must give what it gives alone."""
    first = trial.pick(trial.graph.inputs[:1]).name
    singles = [r for r in trial.runs[:4] if first in r.feeds and r.feeds[first].shape[:1] == (1,)]
    run = trial.pick(singles[-1:])
    _fix_inputs(trial, run)
    with warnings.catch_warnings(record=True, action="always") as said:
        graph = trial.graph.apply(ge.passes.fold_constants).set_batch("B")
    if doubts := [str(w.message) for w in said if "may affect each other" in str(w.message)]:
        raise UnjudgedError(doubts[0])  # It has promised nothing.
    batched = [t.name for t in graph.inputs if t.shape and t.shape[0] == "B"]
    samples = [run.feeds]
    for factor in (-0.5, 1.5):
        floats = {n: run.feeds[n] * factor for n in batched if run.feeds[n].dtype.kind == "f"}
        samples.append(run.feeds | floats)
    feeds = run.feeds | {name: np.concatenate([s[name] for s in samples]) for name in batched}
    actual = trial.original.runner_of(graph.to_model())(feeds)
    try:
        alone = [trial.original.compute(sample) for sample in samples]
    except Exception as error:
        raise UnjudgedError(str(error)) from None
    expected = {
        name: _joined_like(value, [outputs[name] for outputs in alone])
        for name, value in actual.items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f"
    }
    trial.runs, trial.checks_sizes = [run, Run(feeds, actual | expected)], True


def optimize(trial):
    size = len(trial.original.as_loaded)
    once = data(trial.graph.optimize())
    if len(once) > size * 1.01:
        raise WrongError(f"The file grows from {size} to {len(once)} bytes")
    if data(trial.graph.optimize()) != once or data(ge.load(once).optimize()) != data(
        ge.load(once)
    ):
        raise WrongError("A second run changes more")
    trial.checks_sizes = True


def simplify(trial):
    trial.graph.simplify()


def _on_nodes(trial, edit, *args, **kwargs):
    """Edit each node that will have it. The edit counts as refused if all refuse."""
    nodes = [node for scope in trial.scopes for node in scope.find(*args, **kwargs)]
    refusals = []
    for node in nodes:
        try:
            if not node.is_removed:
                edit(node)
        except ge.EditError as error:
            refusals.append(error)
    if refusals and len(refusals) == len(nodes):
        raise refusals[0]


def to_conv(trial):
    _on_nodes(trial, lambda node: node.to_conv(), ["MatMul", "Gemm"], where=_is_float)


def _is_float(node):
    """onnxruntime has few kernels for other types."""
    return not node.domain and node.outputs[0].dtype in (None, np.float32, np.float16)


def to_einsum(trial):
    _on_nodes(trial, lambda node: node.to_einsum(), "MatMul", where=_is_float)


def inline(trial):
    def is_decided(node):
        return node.function or (node.op_type == "If" and node.inputs[0].is_constant)

    _on_nodes(trial, lambda node: node.inline(), where=is_decided)
    trial.graph.remove_unused_functions()


def wrap_transpose(trial):
    def wrap(node):
        rank = len(node.output.proved_shape)
        node.wrap_transpose(trial.rng.sample(range(rank), rank))

    _on_nodes(trial, wrap, ELEMENTWISE, where=lambda n: _is_float(n) and n.output.proved_shape)
    if trial.rng.random() < 0.5:
        trial.graph.apply(ge.passes.cancel_transposes)


def slices(trial):
    """A tensor is cut up and joined again."""
    places = [
        (tensor, axis - trial.rng.choice([0, len(tensor.proved_shape)]), size)
        for node in trial.graph.find(where=lambda node: node.op_type != "Constant")
        for tensor in node.outputs
        if tensor and tensor.dtype == np.float32
        for axis, size in enumerate(tensor.proved_shape or ())
        if isinstance(size, int) and size > 1
    ]
    tensor, axis, size = trial.pick(places)
    part, front = trial.rng.choice([None, -(-size // 2)]), axis % len(tensor.proved_shape)
    tensor.insert(lambda t: t.graph.op.Concat(*t.slices(axis, 2, part), axis=front))
    trial.checks_sizes = True


def relayout(trial):
    """A Gemm's weights are turned round, and so is its flag."""

    def is_plain(node):
        weights = node.inputs[1]
        return (
            weights.is_constant and len(weights.consumers) == 1 and node.inputs.count(weights) == 1
        )

    gemm = trial.pick(trial.graph.find("Gemm", where=is_plain))
    gemm.inputs[1].relayout("ab", "ba")
    gemm.set_attrs(transB=1 - gemm.argument("transB"))


def assume(trial):
    """One symbol is said to follow from another. That is judged on the runs where it does."""
    sizes = {
        symbol: [run.feeds[tensor.name].shape[axis] for run in trial.runs]
        for symbol, tensor, axis in _symbols(trial)
        if symbol.isidentifier()
    }
    first, second = trial.pick(list(permutations(sizes, 2)))
    gaps = [a - b for a, b in zip(sizes[first], sizes[second], strict=True)]
    chosen = trial.pick(gaps)
    trial.graph.assume({first: f"{second} + {chosen}"}).apply(ge.passes.fold_constants)
    trial.runs = [run for run, own in zip(trial.runs, gaps, strict=True) if own == chosen]
    trial.checks_sizes = True


def _inner_tensors(trial):
    """Where to cut. A cut's type is the declared one if inference knows less, so that must be true."""
    if trial.original.is_stale and any(t.shape != t.proved_shape for t in trial.graph.tensors):
        trial.graph.clear_shapes()
    return [
        t.name
        for node in trial.graph.nodes
        if node.op_type != "Constant"
        for t in node.outputs
        if t
    ]


def _feeds_for(graph, values):
    """Inputs that have a default are fed too."""
    return {i.name: values[i.name] for i in graph.to_model().graph.input if i.name in values}


def extract(trial):
    """The part up to a tensor, or the part from it on."""
    name = trial.pick(_inner_tensors(trial))
    values = trial.original.inner_values if trial.runs else []
    if trial.rng.random() < 0.5:
        part = trial.graph.extract(outputs=name)
    else:
        part = trial.graph.extract([name, *trial.graph.inputs])
    trial.graph, trial.is_part = part, True
    trial.runs = [
        Run(_feeds_for(part, run), {name: run[name] for name in part.outputs.names if name in run})
        for run in values
    ]


def random_region(graph, rng):
    """Some nodes of one scope, with the paths between them and some of their Constant nodes."""
    scope = rng.choice(graph.find()).graph
    start = rng.randrange(len(scope.nodes))
    near = scope.nodes[start : start + rng.choice([2, 6, 30])]
    ends = rng.sample(near, min(len(near), rng.randint(1, 4)))
    region = scope.between(ends, ends)
    held = [p for node in region for p in node.producers if p.op_type == "Constant"]
    return region | [node for node in held if node.graph is scope and rng.random() < 0.6]


def to_function(trial):
    """A few regions in turn, so that one may hold another's call, or lie in its function."""
    for name in "ABC"[: trial.rng.randint(1, 3)]:
        region = random_region(trial.pick([s for s in trial.scopes if s.nodes]), trial.rng)
        if any(node.op_type != "Constant" for node in region):
            region.to_function(name)
    if trial.rng.random() < 0.2:
        trial.graph.apply(ge.passes.inline_functions)
    trial.checks_sizes = True


def share_function(trial):
    """Many small regions under one name. Each must be refused, or be what the first one is."""
    op_type = trial.pick(trial.graph.find(where=lambda n: n.op_type != "Constant")).op_type
    is_single = trial.rng.random() < 0.6
    for node in [node for scope in trial.scopes for node in scope.find(op_type)]:
        with suppress(ge.EditError):
            last = node if is_single else node.consumers[:1]
            node.graph.between(node, last).to_function("Shared")
    if sum(len(scope.find(where=lambda n: n.op_type == "Shared")) for scope in trial.scopes) < 2:
        raise NothingToEditError


def split(trial):
    passthrough = trial.rng.random() < 0.5
    stages = trial.graph.split(trial.pick(_inner_tensors(trial)), passthrough=passthrough)
    _run_and_join(trial, stages, passthrough)


def _run_and_join(trial, stages, passthrough):
    names = trial.graph.outputs.names
    runners = [trial.original.runner_of(stage.to_model(), is_part=True) for stage in stages]
    for run in trial.runs:
        values = run.feeds
        for stage, compute in zip(stages, runners, strict=True):
            outputs = compute(_feeds_for(stage, values))
            values = values | outputs
        outputs = outputs if passthrough else {name: values[name] for name in names}
        trial.original.require_close(outputs, run.expected, "from the stages")
    trial.graph = stages.merge()
    trial.runs = [run._replace(feeds=_feeds_for(trial.graph, run.feeds)) for run in trial.runs]


def merge(trial):
    """With an edited copy of itself, whose inner names and functions clash with its own."""
    second = trial.graph.copy().add_prefix("second/", kinds="outputs")
    for function in second.functions.values():
        function.apply(ge.passes.remove_identities, ge.passes.fold_constants)
    if set(trial.graph.inputs.names) & set(trial.graph.outputs.names):
        raise NothingToEditError
    trial.graph = ge.merge(trial.graph, second, connect={})
    trial.runs = [
        run._replace(expected=run.expected | {f"second/{n}": v for n, v in run.expected.items()})
        for run in trial.runs
    ]


def save_and_load(trial):
    """After the edits that touch only names and declarations."""
    graph = pickle.loads(pickle.dumps(trial.graph.name_nodes().add_prefix("p/").clear_shapes()))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        graph.save(path, external_data=trial.rng.random() < 0.5, check=trial.original.is_valid)
        graph.close()
        trial.graph = ge.load(onnx.load(path))


def _fit(trial, target, partial=False):
    """Where it fits, the audit is empty and had said so. Otherwise it had named an obstacle."""
    graph = trial.graph
    foreseen = graph.audit(target).to_dict()
    is_foreseen = {v["mendable"] for v in foreseen["violations"] + foreseen["later"]} <= {"yes"}
    try:
        graph.fit(target, verify=False, partial=partial)
    except ge.FitError as error:
        if is_foreseen or not error.audit:
            raise WrongError(f"The audit did not foresee this: {error}") from None
        raise
    if bool(left := graph.audit(target)) == is_foreseen or (left and not partial):
        raise WrongError(f"The audit foresaw another outcome than this: {left}")
    trial.checks_sizes = True


def fit_without(trial):
    """Some of its own operators are missing, and some that they would be lowered to."""
    rng, own = (
        trial.rng,
        sorted({n.op_type for s in trial.scopes for n in s.find() if not n.domain}),
    )
    gone = rng.sample(own, min(len(own), rng.randint(1, 4))) + rng.sample(BASIC, rng.randrange(4))
    target = ge.Target("chip", opset=rng.choice([None, None, 11, 13, 17]))
    with suppress(ge.NotFoundError):  # It has an operator of onnxruntime's in ONNX's domain.
        _fit(trial, target.without(*gone), partial=rng.random() < 0.3)


def lower(trial):
    own = sorted({node.op_type for node in trial.graph.find() if not node.domain})
    trial.graph.lower(trial.pick(own), trial.pick(own))
    trial.checks_sizes = True


def partition(trial):
    own = sorted({node.op_type for node in trial.graph.find()} & {*BASIC})
    target = ge.Target("chip").without(trial.pick(own))
    stages = trial.graph.partition(target)
    if any(stage.audit(target) for stage, on in zip(stages, stages.on_target, strict=True) if on):
        raise WrongError("A stage on the target does not fit it")
    _run_and_join(trial, stages, passthrough=False)


def to_int32(trial):
    trial.graph.to_int32(keep_io=True)


def through_float16(trial):
    """It rounds, so it is held to its own bound and not to the judge's."""
    run = trial.pick(trial.runs)
    if any(
        value.dtype in (np.float16, np.float64) for value in (run.feeds | run.expected).values()
    ):
        raise NothingToEditError
    trial.graph.to_float16(run.feeds, max_error=0.01).to_float32()
    outputs = trial.original.runner_of(trial.graph.to_model())(run.feeds)
    for name, expected in run.expected.items():
        if expected.dtype == np.float32 and np.isfinite(expected).all() and expected.size:
            off = np.abs(outputs[name] - expected).max() / max(np.abs(expected).max(), 1)
            if not off < 0.05:
                raise WrongError(f"Output {name!r} is {off:.2g} off")
    trial.runs = []


def fit_static(trial):
    """To a preset, or to a small set of operators."""
    targets = [*dir(ge.targets), *[ge.Target("basic", ops=BASIC, opset=13, static=True)] * 3]
    _fix_inputs(trial, trial.pick(trial.runs))
    _fit(trial, trial.pick(targets), partial=True)


def fit_rank(trial):
    """Some of its operators are missing too, so that lowerings work above the bound."""
    own = sorted({node.op_type for node in trial.graph.find()} - set(BASIC))
    target = ge.Target("chip", max_rank=trial.pick([3, 4, 4, 5]))
    _fit(trial, target.without(*trial.rng.sample(own, min(len(own), 2))), partial=True)


def fit_nchw(trial):
    """With and without Einsum, at fixed and at free sizes."""
    target = trial.pick([ge.targets.conv_npu, *[ge.Target("chip", layout="nchw")] * 2])
    if target.static:
        _fix_inputs(trial, trial.pick(trial.runs))
    _fit(trial, target.without("Einsum") if trial.rng.random() < 0.3 else target, partial=True)


EDITS = {name: partial(one_pass, name) for name in ge.passes.__all__} | {
    edit.__name__: edit
    for edit in (
        *(all_passes, infer_shapes, lower_opset, raise_opset, newest_opset_and_back, fix_shape),
        *(fix_dims, set_batch, simplify, to_conv, to_einsum, inline, wrap_transpose, extract),
        *(split, merge, save_and_load, check, slices, relayout, assume, to_function),
        share_function,
        there_and_back,
        *(
            optimize,
            lower,
            partition,
            to_int32,
            through_float16,
            fit_without,
            fit_static,
            fit_rank,
            fit_nchw,
        ),
    )
}
