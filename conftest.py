"""What every test, and the examples in docstrings, may take for granted."""

import os

import numpy as np
import onnx
import pytest

import graphedit as ge

# The tests import onnxruntime themselves, and the processes that they start inherit this.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture(autouse=True)
def _doctest_setting(request, doctest_namespace):
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(ge=ge, np=np, onnx=onnx)
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
