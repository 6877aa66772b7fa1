"""How a target spells operators and element types, and what it says of a slip."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, defs

from graphedit.errors import EditError, UnknownNameError, suggestion
from graphedit.ops import runtime_schemas, schemas, spelling
from graphedit.storage import arrays

_OPERATOR = re.compile(r"[\w.\-]+")
# A file may name these though the installed onnx is too old for them.
_RECENT = (
    "BitCast CausalConvWithState CumProd DequantizePacked Expm1 GeGLU GroupedMatMul "
    "LinearAttention Log1p LogCumSumExp Pack SwiGLU Swish TensorScatter Unpack"
).split()
_DTYPES = "float32 float16 bfloat16 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool"


def split(operator: str) -> tuple[str, str]:
    """The domain and the type."""
    domain, _, op_type = operator.rpartition(".")
    return domain, op_type


def items(given: Any, field: str, example: str) -> list[Any]:
    """One string may hold several names."""
    if isinstance(given, str):
        return given.replace(",", " ").split()
    if isinstance(given, Mapping | bytes) or not isinstance(given, Iterable):
        raise EditError(f"{field} takes a list such as {example}, not {given!r:.60}.")
    return list(given)


def operator(given: Any) -> str:
    """The usual spelling. Only a domain that onnx or onnxruntime defines can be checked."""
    name = given.strip().replace("::", ".") if isinstance(given, str) else ""
    domain, op_type = split(name)
    if not op_type or not _OPERATOR.fullmatch(name):
        raise EditError(
            f"{given!r:.60} is no operator's name. Write one such as 'Conv', or "
            "'com.microsoft.Gelu' for another domain's."
        )
    domain = "" if domain == "ai.onnx" else domain
    name = f"{domain}.{op_type}" if domain else op_type
    if (domain, op_type) in schemas.defined or schemas.is_official(op_type, domain):
        return name
    if domain == runtime_schemas.DOMAIN:
        known: Iterable[str] = runtime_schemas.schemas()
    elif domain:
        is_official = domain in schemas.OFFICIAL_DOMAINS
        known = schemas.operators(defs.onnx_opset_version(), domain) if is_official else [op_type]
    else:
        known = {*standard_operators(), *runtime_schemas.IN_DEFAULT_DOMAIN}
    if op_type not in known:
        raise UnknownNameError(_why_unknown(domain, op_type, known))
    return name


def _why_unknown(domain: str, op_type: str, known: Iterable[str]) -> str:
    start = f"There is no operator {op_type[:80]!r}" + f" in {domain!r}" * bool(domain) + "."
    for home in schemas.OFFICIAL_DOMAINS:
        if schemas.is_official(op_type, home):
            return f"{start} Write {f'{home}.{op_type}'.lstrip('.')!r}."
    if not domain and op_type in runtime_schemas.schemas():
        return f"{start} Write '{runtime_schemas.DOMAIN}.{op_type}'."
    near = suggestion(op_type, sorted(known))
    if "mean" not in near:
        meant = None if domain else spelling.meant_by(op_type, ())
        near = f" Did you mean {meant!r}?" if meant else ""
    return f"{start}{near} One of your own is written with its domain, as in 'my.domain.Op'."


def standard_operators() -> list[str]:
    """Those of ONNX's own domain, at any opset."""
    defined = (raw.name for raw in defs.get_all_schemas_with_history() if not raw.domain)
    return sorted({*defined, *_RECENT})


def definitions(operator: str) -> list[schemas.Schema]:
    """Each version of an operator, the oldest first. None are known of a user's own."""
    domain, op_type = split(operator)
    if domain:
        found = [schemas.latest(op_type, domain)]
    else:
        found = [schemas.definition(op_type, version) for version in schemas.versions(op_type)]
        found = found or [schemas.runtime_only(op_type, "")]
    return [schema for schema in found if schema is not None]


def dtype(given: Any) -> np.dtype[Any]:
    if isinstance(given, str):
        # In ONNX "float" has 32 bits, and in NumPy 64.
        name = given.strip().lower()
        is_onnx_name = name.upper() in TensorProto.DataType.keys()  # noqa: SIM118
        given = TensorProto.DataType.Value(name.upper()) if is_onnx_name else name
    try:
        found = None if isinstance(given, bool) else arrays.numpy_dtype(arrays.elem_type(given))
    except (EditError, SyntaxError):
        found = None
    if found is None:
        hint = suggestion(given, _DTYPES.split())
        raise UnknownNameError(f"ONNX has no element type {given!r:.60}.{hint}")
    return found


def dtype_name(dtype: np.dtype[Any]) -> str:
    return "string" if dtype.kind == "O" else dtype.name
