from pathlib import Path

import pytest


@pytest.fixture
def tiny():
    return lambda name: Path(__file__).parents[1] / "zoo" / "models" / f"{name}.onnx"
