"""What every test, and the examples in docstrings, may take for granted."""

import numpy as np
import onnx
import pytest

import graphedit as ge


@pytest.fixture(autouse=True)
def _doctest_setting(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(ge=ge, np=np, onnx=onnx)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
