"""The sentences that say what the installed onnx is too old for."""

from __future__ import annotations

import onnx
from onnx import defs


def onnx_lacks(what: str) -> str:
    return f"The installed onnx {onnx.__version__} does not know {what}. Upgrade onnx."


def newest_opset(domain: str = "") -> int | None:
    """The last version of `domain` that the installed onnx defines, if the domain is ONNX's."""
    versions = defs.C.schema_version_map().get(domain)
    return None if versions is None else int(versions[1])


def opset_too_new(version: int | None, domain: str = "") -> str:
    """If the installed onnx does not define this opset, a sentence with a space in front."""
    newest = newest_opset(domain)
    if newest is None or version is None or version <= newest:
        return ""
    home = f" of {domain!r}" if domain else ""
    return " " + onnx_lacks(f"opset {version}{home}, only those up to {newest}")
