"""The benchmarks' probes still run. Their times are not judged here."""

from contextlib import nullcontext

import onnx
import pytest

import graphedit as ge
from benchmarks import models, probes


@pytest.mark.full
def test_the_generated_blocks_have_work_for_every_pass(tmp_path, monkeypatch):
    monkeypatch.setattr(
        probes, "measured", lambda found, name: nullcontext(found.update({name: {}}))
    )
    onnx.save(models.blocks(2), path := tmp_path / "blocks.onnx")
    probes.scaling(results := {}, path, path, tmp_path / "out.onnx", "")
    assert set(ge.passes.__all__) <= results.keys()
