"""Routes that are no lowerings: fusing an operator with its neighbours, and a newer opset."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from onnx import defs

from graphedit import passes
from graphedit.core.ir import reading
from graphedit.core.mutate.editing import group, recurring_part
from graphedit.errors import EditError
from graphedit.ops import schemas
from graphedit.ops.registry import NEWEST_OPSET
from graphedit.rewrite.rules import require
from graphedit.targets import applying, tidying
from graphedit.targets.blockers import Blockers
from graphedit.targets.lowerings.registry import operator_name
from graphedit.targets.ranks import Ranks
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


def fuse(found: Blockers) -> None:
    """Each fusion that helps, and then what cancels out or goes into a neighbour."""
    unwanted = set(map(operator_name, filter(Ranks(found).lasting_objection, found.nodes())))
    for fusion in FUSIONS:
        if fusion.takes & unwanted and (not fusion.makes or found.has(fusion.makes)):
            if_it_helps(found, fusion.run)
    with recurring_part(found.graph, "absorb"):
        tidying.absorb(found.graph, found.nodes(), found.objection, scales=False)


def if_it_helps(found: Blockers, run: Callable[[Graph], object]) -> None:
    """Keeps what a pass does only if that leaves fewer nodes that cannot stay."""
    graph, name = found.graph, run.__name__
    if before := set(found.nodes()):
        with suppress(EditError), recurring_part(graph, name), group(graph, name):
            start = applying.mark(graph)
            run(graph)
            touched = applying.touched_since(graph, start)
            now = [node for node in touched if not reading.is_removed(node) and found.of(node)]
            require(len(now) < len(touched & before), "it does not help")


def _has_at(target: Target, opset: int) -> Callable[[str], bool]:
    return lambda name: name in (target.ops or [name]) and bool(schemas.lookup(name, opset))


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
