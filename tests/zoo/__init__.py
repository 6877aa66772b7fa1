"""Tiny exports of real architectures, with random weights. `make tiny-zoo` remakes them."""

from pathlib import Path

from zoo.catalog import EXPORTED as NAMES
from zoo.inputs import SIZES, feeds

__all__ = ["NAMES", "SIZES", "feeds", "path"]


def path(name):
    return Path(__file__).parent / "models" / f"{name}.onnx"
