"""Every version of every operator in the installed onnx has to be classed in `ops/versions/`."""

from collections import defaultdict
from itertools import pairwise

import pytest
from onnx import defs

from graphedit.ops.versions import table
from tests.support import CHAIN, graph, refused


def histories():
    found = defaultdict(list)
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        if not schema.domain:
            found[schema.name].append(schema)
    return found


def signature(schema):
    """By name, all that the schema says of each argument but for its types and its text."""
    parts = defaultdict(list)
    for name, a in schema.attributes.items():
        parts[name].append((a.type, a.required, a.default_value.SerializeToString()))
    for side in ("inputs", "outputs"):
        for index, formal in enumerate(getattr(schema, side)):
            parts[formal.name].append((side, index, formal.option, formal.min_arity))
    return parts


def unaccounted():
    for name, history in histories().items():
        for old, new in pairwise(history):
            changes = table.classed.get(name, {}).get(new.since_version)
            if changes is None or (new.deprecated and not changes):
                yield f"{name} {new.since_version} is not classed"
                continue
            before, after = signature(old), signature(new)
            differing = {key for key in {*before, *after} if before.get(key) != after.get(key)}
            named = {key for change in changes for key in change.arguments.split()}
            for key in sorted(differing - named):
                yield f"{name} {new.since_version} changed {key!r}"
            for key in sorted(named - {*before, *after}):
                yield f"{name} {new.since_version} has no {key!r}"


def test_every_step_is_classed():
    assert sum(len(history) - 1 for history in histories().values()) > 350
    assert not list(unaccounted())


def test_every_entry_is_a_version_of_its_operator():
    known = histories()
    strays = [
        (name, since)
        for name, entries in table.classed.items()
        for since in entries
        if name in known
        and since <= defs.onnx_opset_version()
        and since not in [schema.since_version for schema in known[name]]
    ]
    assert not strays


@pytest.fixture
def entries(monkeypatch):
    """The table, to change for one test."""
    monkeypatch.setattr(table, "classed", {k: dict(v) for k, v in table.classed.items()})
    table.steps.cache_clear()
    yield table.classed
    table.steps.cache_clear()


def test_the_walk_finds_a_missing_and_a_mistaken_class(entries):
    del entries["Relu"][14]
    entries["Reshape"][14] = ()
    assert sorted(unaccounted()) == ["Relu 14 is not classed", "Reshape 14 changed 'allowzero'"]


@pytest.mark.parametrize(("source", "target"), [(13, 17), (17, 13)])
def test_a_step_that_is_not_classed_is_refused(entries, source, target):
    del entries["Relu"][14]
    g = graph(CHAIN, source)
    with refused(g, "Relu node 'n_a'.*redefined Relu at opset 14"):
        g.convert_opset(target)
    assert graph(CHAIN, 14).convert_opset(17).opset == 17


def test_an_opset_that_onnx_does_not_know_is_refused():
    g = graph(CHAIN, defs.onnx_opset_version() + 1)
    with refused(g, "Upgrade onnx"):
        g.convert_opset(17)
