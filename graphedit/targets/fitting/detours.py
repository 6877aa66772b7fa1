"""Routes that are no lowerings: fusing an operator with its neighbours, and a newer opset."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, NamedTuple

from onnx import defs

from graphedit import passes
from graphedit.ops import schemas
from graphedit.ops.registry import NEWEST_OPSET
from graphedit.targets.routes import Routes

if TYPE_CHECKING:
    from graphedit import Graph, Target

# Lowerings have most to build with from here on: integer Max and Min, or a Softmax on any axis.
_ROOMY_OPSET = 13


class Fusion(NamedTuple):
    """A pass after which the operators in `takes` may be gone. It needs `makes`."""

    run: Callable[[Graph], object]
    makes: str
    takes: frozenset[str]


def _fusion(run: Callable[[Graph], object], makes: str, takes: str) -> Fusion:
    return Fusion(run, makes, frozenset(takes.split()))


_NORM = "ReduceMean Pow Sqrt Div Reciprocal"
FUSIONS = [
    _fusion(passes.fuse_gelu, "Gelu", "Erf Tanh Pow Div"),
    _fusion(passes.fuse_hard_swish, "HardSwish", "Clip HardSigmoid Div"),
    _fusion(passes.fuse_layer_norm, "LayerNormalization", f"{_NORM} Sub"),
    _fusion(passes.fuse_rms_norm, "RMSNormalization", _NORM),
    _fusion(passes.fuse_rotary_embedding, "RotaryEmbedding", "Neg Slice Split Concat"),
    _fusion(passes.fuse_attention, "Attention", "Softmax MatMul"),
    _fusion(passes.cancel_transposes, "", "Transpose"),
]


def _has_at(target: Target, opset: int) -> Callable[[str], bool]:
    return lambda name: name in (target.ops or [name]) and bool(schemas.lookup(name, opset))


def may_fuse(operator: str, has: Callable[[str], bool]) -> bool:
    return any(operator in each.takes and (not each.makes or has(each.makes)) for each in FUSIONS)


def newer_opsets(
    graph: Graph, target: Target, stuck: Collection[str], approximate: bool
) -> Iterator[int]:
    """Those that the target takes, and that open a new route for one of these operators."""

    def ways(opset: int) -> set[object]:
        routes = Routes(has := _has_at(target, opset), approximate)
        fusions = (f for f in FUSIONS if f.makes and has(f.makes) and not f.takes.isdisjoint(stuck))
        return {*fusions, *(lowering for name in stuck for lowering in routes.of(name))}

    highest = min(target.opset or NEWEST_OPSET, NEWEST_OPSET, defs.onnx_opset_version())
    roomy, listed = min(_ROOMY_OPSET, highest), target.ops or schemas.operators(highest)
    firsts = {version for name in listed for version in schemas.versions(name)[:1]}
    known = ways(graph.opset)
    for opset in sorted({roomy, *firsts}):
        is_new = max(graph.opset + 1, roomy) <= opset <= highest
        if is_new and (not (found := ways(opset)) <= known or opset == roomy):
            known |= found
            yield opset
