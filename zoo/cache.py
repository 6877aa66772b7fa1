"""The full-size models, kept in the user's cache."""

import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from tests import real_models
from zoo import catalog
from zoo.inputs import feeds

FOLDER = real_models.CACHE / "zoo"


def fetch(name):
    """The model's path. It is downloaded or exported first if it is not there."""
    if name in catalog.DOWNLOADED:
        return real_models.fetch(name)
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        # A file appears whole or not at all, and stdout is kept for the tables.
        with tempfile.TemporaryDirectory(dir=FOLDER) as drafts, redirect_stdout(sys.stderr):
            print(f"Exporting {name}")
            draft = Path(drafts, path.name)
            _write(name, draft)
            draft.replace(path)
    return path


def _write(name, target):
    if name in catalog.QUANTIZED:
        from zoo.quantize import quantize

        quantize(fetch(catalog.QUANTIZED[name]), target, feeds(name, full=True))
    else:
        from zoo.export import export, pretrained

        export(name, pretrained(name), target, full=True)
