"""Writing a recognized attention as one Attention node."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import TensorProto

from graphedit.core.mutate.editing import edit
from graphedit.passes.fusions import tracing
from graphedit.passes.fusions.attention.masks import Masking
from graphedit.passes.fusions.attention.recognize import Attention, Cache, recognize_attention
from graphedit.passes.fusions.fusing import Fusion, explained_by, require_narrow_floats
from graphedit.rewrite.rules import DeclinedError, require

if TYPE_CHECKING:
    from graphedit import Graph, Node, Tensor
    from graphedit.passes.fusions.shaping import Shaper

_AFTER_SOFTMAX = 3


def _dtype(found: Attention) -> Any:
    return np.dtype(f"f{found.width}")


def _settings(found: Attention) -> dict[str, Any]:
    stored = np.float32(found.scale)
    require(0 < stored < np.inf, "its scale does not fit a float32")
    settings: dict[str, Any] = {"scale": float(stored)}
    if found.softcap:
        settings["softcap"] = found.softcap
    if found.softmax_width > found.width == 2:
        settings["softmax_precision"] = TensorProto.FLOAT
    if found.exposed:
        settings["qk_matmul_output_mode"] = _AFTER_SOFTMAX
    return settings


def _operands(found: Attention, shaper: Shaper) -> list[Tensor]:
    batch, heads = found.result.sizes[:2]
    key_heads = found.value.sizes[1] if found.key.sizes[1] == 1 else found.key.sizes[1]
    built = []
    for view, count in [(found.query, heads), (found.key, key_heads), (found.value, key_heads)]:
        tensor = shaper.cast(shaper.arrange(view), _dtype(found))
        built.append(shaper.expand(tensor, (batch, count, *view.sizes[2:])))
    return built


def _results(found: Attention, caches: tuple[Cache, ...], shaper: Shaper) -> list[Tensor]:
    """What stands for the result, the caches and the exposed weights."""
    sizes = (*found.result.sizes[:2], found.query.sizes[2], found.key.sizes[2])
    masking = Masking(found.masks, sizes, _dtype(found), shaper)
    query, *key_and_value = _operands(found, shaper)
    inputs = [masking.query(query), *([cache.new for cache in caches] or key_and_value)]
    inputs += [masking.mask(), *(cache.past for cache in caches)]
    count = 4 if found.exposed else 1 + len(caches)
    made = shaper.op.Attention(*inputs, outputs=count, **_settings(found))
    result, *others = [made] if count == 1 else made
    results = [shaper.cast(shaper.restore(result, found.result), found.result.tensor.dtype)]
    results += others[: len(caches)]
    for old in found.exposed:
        results.append(shaper.cast(shaper.reshape(others[2], tracing.sizes_of(old)), old.dtype))
    return results


def _fitting_caches(found: Attention) -> tuple[Cache, ...]:
    """Those that the node can take as they are."""
    lead = found.result.sizes[0], found.key.sizes[1]
    fits = all(
        view.sizes[:2] == lead and view.tensor.dtype == _dtype(found)
        for view in (found.key, found.value)
    )
    return (found.caches or ()) if fits else ()


class _AttentionFusion(Fusion):
    makes, starts_at = "Attention", ("Softmax",)

    def _write(self, found: Attention, caches: tuple[Cache, ...], reroutes: bool = False) -> None:
        presents = [cache.present for cache in caches]
        nearby = [found.query.tensor, *(part for cache in caches for part in cache[:2])]
        nearby += [] if caches else [found.key.tensor, found.value.tensor]
        with edit(found.result.tensor.graph, self.makes):
            self.reroute_shapes(presents if reroutes else (), nearby)
            olds = [found.result.tensor, *presents, *found.exposed]
            self.replace(olds, nearby, lambda shaper: _results(found, caches, shaper))

    def fuse(self, node: Node) -> None:
        found = recognize_attention(node)
        require_narrow_floats(found.query.tensor, found.value.tensor)
        require(found.width <= 4, "its masks are applied in float64")
        if caches := _fitting_caches(found):
            # A mask that is cut to the joined keys' length cannot wait for the node to join them.
            for reroutes in (False, True):
                with suppress(DeclinedError):
                    return self._write(found, caches, reroutes)
        return self._write(found, ())


@explained_by(_AttentionFusion)
def fuse_attention(graph: Graph) -> Graph:
    """Replace `softmax(q @ k.T * scale + mask) @ v` by an Attention node. Needs opset 23.

    It takes in masks and biases, heads that are grouped or folded into the batch, and a cache.
    `fuse_attention.explain(node)` says why it leaves a Softmax.

    >>> g = ge.example().convert_opset(23).apply(ge.passes.fuse_attention)
    >>> g.find("Attention")[0].attrs["scale"]
    0.25
    """
    return _AttentionFusion().run(graph, "fuse_attention")
