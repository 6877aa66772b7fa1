"""The edits under test. Each takes a `Trial`, edits its graph and says what that must now compute.

Every name in `ge.passes` is here by itself. It still needs a floor in `test_edits.py`, and
a motif in `patterns.py` for it to reach that.
"""

import pickle
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import onnx

import graphedit as ge
from tests.differential.judge import Run, UnjudgedError, WrongError, gap
from tests.support import data

HIGHEST_OPSET = 22
ELEMENTWISE = ["Add", "Mul", "Sub", "Max", "Where", "Relu", "Tanh", "Sigmoid", "Clip", "Erf"]


class Trial:
    """One edit of one model. An edit that makes a new graph or takes other feeds says so here."""

    def __init__(self, original, rng):
        self.original, self.rng = original, rng
        self.graph, self.runs = ge.load(original.data), original.runs
        self.checks_sizes = False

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


def one_pass(name, trial):
    for scope in trial.scopes:
        scope.apply(getattr(ge.passes, name))
    once = data(trial.graph)
    if once != trial.original.data:
        for scope in trial.scopes:
            scope.apply(getattr(ge.passes, name))
        if data(trial.graph) != once:
            raise WrongError("A second run of the pass changes more")


def all_passes(trial):
    """In any order, since one pass makes work for another."""
    for name in trial.rng.sample(ge.passes.__all__, len(ge.passes.__all__)):
        with suppress(ge.EditError):
            trial.pick([trial.graph] * 3 + trial.scopes).apply(getattr(ge.passes, name))
    trial.checks_sizes = True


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
    trial.graph.apply([getattr(ge.passes, name) for name in trial.rng.sample(ge.passes.__all__, 8)])
    trial.graph.convert_opset(max(own, 20), ir_version=10)


def _fix_inputs(trial, run):
    for name, value in run.feeds.items():
        trial.graph.tensor(name).fix_shape(value.shape)
    trial.runs = [run]


def fix_shape(trial):
    _fix_inputs(trial, trial.pick(trial.runs))
    trial.graph.apply(ge.passes.fold_constants, ge.passes.inline_constant_ifs)
    trial.checks_sizes = True


def fix_dims(trial):
    """One symbol is fixed. The others must stay free, also for what is folded next."""
    places = [
        (symbol, tensor.name, axis)
        for tensor in trial.graph.inputs
        for axis, symbol in enumerate(tensor.shape or ())
        if isinstance(symbol, str) and tensor.name in trial.runs[0].feeds
    ]
    symbol, name, axis = trial.pick(places)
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
    graph = trial.graph.apply(ge.passes.fold_constants).set_batch("B")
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


def wrap_transpose(trial):
    def wrap(node):
        rank = len(node.output.proved_shape)
        node.wrap_transpose(trial.rng.sample(range(rank), rank))

    _on_nodes(trial, wrap, ELEMENTWISE, where=lambda n: _is_float(n) and n.output.proved_shape)
    if trial.rng.random() < 0.5:
        trial.graph.apply(ge.passes.cancel_transposes)


def _inner_tensors(trial):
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
    name, values = trial.pick(_inner_tensors(trial)), trial.original.inner_values
    if trial.rng.random() < 0.5:
        part = trial.graph.extract(outputs=name)
    else:
        part = trial.graph.extract([name, *trial.graph.inputs])
    trial.graph = part
    trial.runs = [
        Run(_feeds_for(part, run), {name: run[name] for name in part.outputs.names if name in run})
        for run in values
    ]


def split(trial):
    """The stages are run in turn, and then joined again."""
    stages = trial.graph.split(trial.pick(_inner_tensors(trial)))
    runners = [trial.original.runner_of(stage.to_model()) for stage in stages]
    for run in trial.runs:
        values = run.feeds
        for stage, compute in zip(stages, runners, strict=True):
            outputs = compute(_feeds_for(stage, values))
            values = values | outputs
        trial.original.require_close(outputs, run.expected, "from the stages")
    trial.graph = stages.merge()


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


EDITS = {name: partial(one_pass, name) for name in ge.passes.__all__} | {
    edit.__name__: edit
    for edit in (
        *(all_passes, infer_shapes, lower_opset, raise_opset, newest_opset_and_back, fix_shape),
        *(fix_dims, set_batch, simplify, to_conv, to_einsum, inline, wrap_transpose, extract),
        *(split, merge, save_and_load),
    )
}
