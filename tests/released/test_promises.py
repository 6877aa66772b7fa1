"""What was released keeps working. No command writes the files beside this one: only add to them."""

import ast
import dataclasses
import inspect
import pickle
import pkgutil
from pathlib import Path

import numpy as np
import pytest
import typer

import graphedit as ge
from graphedit.cli.app import app
from tests.support import floats, run

HERE = Path(__file__).parent
Parameter = inspect.Parameter
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def lines(name):
    return (HERE / name).read_text(encoding="utf-8").splitlines()


def parameters_in(text):
    names = {}
    exec(compile(ast.parse(f"def released({text}: pass"), "surface", "exec"), names)
    return list(inspect.signature(names["released"]).parameters.values())


def breaks(released, current):
    """The released parameters for which a call would now fail, or mean something else."""
    by_name = {p.name: p for p in current}
    broken = []
    for index, old in enumerate(released):
        if old.kind in VARIADIC:
            holds = any(p.kind == old.kind for p in current)
        else:
            new = by_name.get(old.name)
            if old.kind in POSITIONAL:
                new = current[index] if index < len(current) else None
            holds = (
                new is not None
                and new.kind in (old.kind, Parameter.POSITIONAL_OR_KEYWORD)
                and (old.kind == Parameter.POSITIONAL_ONLY or new.name == old.name)
                and old.default in (old.empty, new.default)
            )
        broken += [old.name] * (not holds)
    required = [
        [p.name for p in side if p.default is p.empty and p.kind not in VARIADIC]
        for side in (released, current)
    ]
    return broken + required[1][len(required[0]) :]


def test_every_released_name_and_parameter_is_still_there():
    broken = {}
    for line in lines("surface.txt"):
        title, _, fields = line.partition(": ")
        name, is_call, arguments = title.partition("(")
        path = name.removeprefix("ge.").removeprefix("graphedit.")
        item = pkgutil.resolve_name(f"graphedit.{path}")
        if fields:
            now = [field.name for field in dataclasses.fields(item)]
            broken[name] = [field for field in fields.split(", ") if field not in now]
        if is_call:
            is_method = "." in path and path[0].isupper()
            current = list(inspect.signature(item).parameters.values())[is_method:]
            broken[name] = breaks(parameters_in(arguments), current)
    assert {name: lost for name, lost in broken.items() if lost} == {}


@pytest.mark.parametrize(
    ("current", "lost"),
    [
        ("a, b=1, d=2, *, c=None, e=0)", []),
        ("a, b=1)", ["c"]),
        ("a, *, b=1, c=None)", ["b"]),
        ("z, b=1, *, c=None)", ["a"]),
        ("a, b=2, *, c=None)", ["b"]),
        ("a, b=1, *, c=None, d)", ["d"]),
    ],
)
def test_a_lost_parameter_is_noticed(current, lost):
    assert breaks(parameters_in("a, b=1, *, c=None)"), parameters_in(current)) == lost


def test_every_released_command_and_flag_is_still_there():
    commands = typer.main.get_command(app).commands
    for name, *flags in map(str.split, lines("flags.txt")):
        now = {flag for p in commands[name].params for flag in (*p.opts, *p.secondary_opts)}
        assert set(flags) <= now, name


def test_a_version_1_pickle_opens_whole(tmp_path):
    g = pickle.loads((HERE / "graph_v1.pickle").read_bytes())
    x = floats(3, 16)
    expected = 1 / (1 + np.exp(-np.maximum(x, 0) @ floats(16, 32)))
    np.testing.assert_allclose(run(g, {"x": x})[0], expected, atol=1e-5)
    assert (g.nodes.names, dict(g.metadata)) == (["n_a", "n_b", "n_y"], {"note": "kept"})
    # It was loaded with a wrong declaration, which saving still excuses.
    with pytest.raises(ge.CheckError, match="'a' is declared"):
        g.save(tmp_path / "m.onnx").check()
