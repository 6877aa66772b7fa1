"""Saying what a file is when it is not an ONNX model."""

from __future__ import annotations

import re

from graphedit import limits

_FAILED_DOWNLOADS = [
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the model with `git lfs pull`."),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml|!--)",
        "an HTML page",
        "Download the raw file, not the page that shows it.",
    ),
]
_SAFETENSORS = rb".{4}\0{4}\{\s*[\"}]"
_PICKLE = rb"\x80[\x02-\x05]"
PICKLED_WEIGHTS = (
    "is a pickle, such as a PyTorch checkpoint, which could run code, so it is not read. "
    "Save its arrays with safetensors."
)
_KINDS = [
    *_FAILED_DOWNLOADS,
    # It starts with a length, which may look like the signature of any format below.
    (
        _SAFETENSORS,
        "a safetensors file, which has weights but no graph",
        "Export the model to ONNX from its framework.",
    ),
    (
        rb"PK\x03\x04",
        "a zip archive or a PyTorch checkpoint",
        "Unpack the archive, or export the checkpoint with torch.onnx.export.",
    ),
    (
        _PICKLE,
        "a pickle, such as a PyTorch checkpoint",
        "Export the model with torch.onnx.export.",
    ),
    (rb".{4}TFL3", "a TFLite model", "Convert it to ONNX, for example with tf2onnx."),
    (
        rb".{4}ORTM",
        "in onnxruntime's .ort format",
        "Load the .onnx file that it was converted from.",
    ),
    (rb"\x1f\x8b", "a gzip archive", "Unpack it first."),
    (rb"GGUF", "a GGUF model", "Export the model to ONNX from its framework."),
    (rb"\x89HDF", "an HDF5 file, such as a Keras model", "Convert it to ONNX with tf2onnx."),
]


def other_format(start: bytes) -> str | None:
    """The cause and the cure, if the first bytes are those of a known other format."""
    if not start:
        return "is empty. Download or export the model again."
    for pattern, kind, cure in _KINDS:
        if re.match(pattern, start, re.DOTALL):
            return f"is {kind}, not an ONNX model. {cure}"
    return None


def failed_download(start: bytes) -> str | None:
    """The cause and the cure, if these bytes stand in for a file that was never fetched."""
    for pattern, kind, cure in _FAILED_DOWNLOADS:
        if re.match(pattern, start):
            return f"is {kind}, not the weights. {cure}"
    return None


def starts_like_a_model(start: bytes) -> bool:
    return bool(re.match(rb"\x08([\x01-\x20]([\x12\x1a\x22\x28\x32\x3a\x42]|$)|$)", start))


def starts_like_safetensors(start: bytes) -> bool:
    return bool(re.match(_SAFETENSORS, start, re.DOTALL))


def why_no_arrays(start: bytes) -> str:
    """The cause and the cure, for what is neither an .npz nor a safetensors file."""
    cure = "Write one with numpy.savez(path, **arrays)."
    if not start:
        return "is empty. Download or save it again."
    if known := failed_download(start):
        return known
    if re.match(_PICKLE, start):
        return PICKLED_WEIGHTS
    if start.startswith(b"\x93NUMPY"):
        return f"is an .npy file, whose one array has no name, and not an .npz file. {cure}"
    if starts_like_a_model(start):
        return "is an ONNX model, not a file of arrays. Write one from it with save_weights()."
    kinds = (kind for pattern, kind, _ in _KINDS if re.match(pattern, start, re.DOTALL))
    found = "".join(f", but {kind}" for kind in kinds) or ", or its start is damaged"
    return f"is not an .npz file or a .safetensors file{found}. {cure}"


def why_unreadable(start: bytes, error: Exception | None) -> str:
    if known := other_format(start):
        return known
    if re.search("(?i)depth|recursion|nest", str(error)):
        return (
            f"nests its bodies deeper than the limit of {limits.NESTING}, which protobuf cannot "
            "read. Export it with flatter control flow."
        )
    if isinstance(error, MemoryError) or re.search("(?i)alloc|memory", str(error)):
        return "needs more memory to parse than there is. Save its weights as external data."
    if starts_like_a_model(start) and str(error) == "Error parsing message":
        return (
            "starts like an ONNX model but is truncated or damaged, or nests its bodies deeper "
            f"than the limit of {limits.NESTING}: this protobuf does not say which. Download or "
            "export it again."
        )
    if starts_like_a_model(start):
        return "starts like an ONNX model but is truncated or damaged. Download or export it again."
    return "is not an ONNX model. Check the path, or export the model to ONNX."
