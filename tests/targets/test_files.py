"""A target's TOML file, as it is saved and as people type it."""

import math
import tomllib

import pytest

import graphedit as ge

TEXT = """# Für die Kamera
format = 1
name = "chip"
opset = 13
static = true
ops = ["Conv", "Pad", "com.microsoft.Gelu"]

[limits]
Pad = { mode = ["constant"] }
"com.microsoft.Gelu" = { rank = { max = 3 } }

[limits.Conv]
W = "constant"
"""
CHIP = ge.Target(
    "chip",
    opset=13,
    static=True,
    ops=["Conv", "Pad", "com.microsoft.Gelu"],
    limits={
        "Pad": {"mode": ["constant"]},
        "com.microsoft.Gelu": {"rank": {"max": 3}},
        "Conv": {"W": "constant"},
    },
)


@pytest.fixture
def loaded(tmp_path):
    def load(content):
        path = tmp_path / "board.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return ge.Target.load(path)

    return load


@pytest.mark.parametrize(
    "content",
    [
        TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        TEXT.replace("format = 1\n", "").rstrip(),
        TEXT.replace('["Conv", "Pad", "com.microsoft.Gelu"]', '"Conv Pad, com.microsoft.Gelu"'),
    ],
    ids=["plain", "crlf", "bom", "utf-16", "no format", "one string"],
)
def test_it_reads_as_editors_save_it(loaded, content):
    assert loaded(content) == CHIP


def test_the_name_defaults_to_the_files(loaded):
    assert loaded("opset = 11") == ge.Target("board", opset=11)


@pytest.mark.parametrize(
    "target",
    [
        CHIP,
        ge.Target("any"),
        ge.Target("none", ops=[]),
        CHIP.replace(ir_version=7, max_rank=4, dtypes=["bfloat16", "bool"], layout="nchw"),
        CHIP.replace(name='a "b"\n\\ü', source="x\ny", tried=True, notes=["One.", "Two."]),
        CHIP.replace(limits={"Conv": {"strides": [[1, 1], [2, 2]], "B": []}}),
        CHIP.replace(functions=False, limits={"Pad": {"mode": {"not": ["wrap"]}, "axes": "given"}}),
        CHIP.replace(limits={"Clip": {"min": [0, -math.inf]}, "Cast": {"to": ["int32"]}}),
    ],
    ids=range(8),
)
def test_what_is_saved_comes_back(target, tmp_path):
    target.save(path := tmp_path / "saved.toml")
    assert ge.Target.load(path) == target
    assert tomllib.loads(path.read_text(encoding="utf-8"))["format"] == 1


def test_code_is_not_saved_and_the_old_file_stays(tmp_path):
    @ge.rule(lambda op, x: op.Neg(x))
    def times_minus_one(op, x):
        return x * -1.0

    CHIP.save(path := tmp_path / "chip.toml")
    with pytest.raises(ge.SaveError, match=r"rules.*replace\(rules=\(\)\)"):
        CHIP.replace(rules=[times_minus_one]).save(path)
    for limits in ({"Conv": lambda node: None}, {"Conv": {"width": lambda node: None}}):
        with pytest.raises(ge.SaveError, match="function among the limits of Conv"):
            CHIP.replace(limits=limits).save(path)
    assert ge.Target.load(path) == CHIP


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.replace("opset", "opsets"), "no key 'opsets'. Did you mean 'opset'"),
        (TEXT.replace('"Pad"', '"Padd"'), "Did you mean 'Pad'"),
        (TEXT.replace("mode", "mod"), "Did you mean 'mode'"),
        (TEXT.replace("limits.Conv", "limits.conv") + "group.max = 1", "Did you mean 'Conv'"),
        (TEXT.replace("opset = 13", 'opset = "13"'), "whole number"),
        (TEXT.replace("true", "True"), "line 5.*That line is 'static = True'"),
        (TEXT.replace("opset = ", "opset =\xa0"), r"That line is 'opset =\\xa013'"),
        (f"```toml\n{TEXT}```", "That line is '```toml'"),
        (TEXT.replace("[limits]", "[limits]\nmax_rank = 4"), "max_rank stands below.*Move it"),
        (TEXT.replace('"com.microsoft.Gelu" =', "com.microsoft.Gelu ="), "in quotes"),
        (TEXT.replace("format = 1", "format = 2"), "format 2.*Upgrade"),
        (TEXT.replace("format = 1", 'format = "1"'), "Write format = 1"),
        (TEXT.encode("cp1252"), "Save it as UTF-8"),
        ("rules = []", "no key 'rules'"),
        ("", "is empty"),
        ("# To do\n", "is empty"),
        ("ops = " + "[" * 5000, "not valid TOML"),
        ("#" * (ge.limits.TARGET_BYTES + 1), "at most 262,144 bytes"),
    ],
    ids=range(18),
)
def test_a_faulty_file_is_named_with_the_cause(loaded, content, cause):
    with pytest.raises(ge.LoadError, match=f"board.toml.*{cause}"):
        loaded(content)


def test_a_missing_file_or_a_folder(tmp_path):
    for path in (tmp_path / "absent.toml", tmp_path):
        with pytest.raises(ge.LoadError, match="cannot be read"):
            ge.Target.load(path)
