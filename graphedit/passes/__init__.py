"""Ready-made passes for `Graph.apply`. They are written to be copied from.

Each takes a graph and returns it, works inside bodies, and changes nothing more when it runs
again. All but `strip_quantization` are exact up to rounding, and keep quantized units whole.
"""

from graphedit.passes.cleanup.chains.merge import merge_chains
from graphedit.passes.cleanup.duplicates import merge_duplicate_constants, merge_duplicate_nodes
from graphedit.passes.cleanup.folding import fold_constants, inline_constant_ifs, inline_functions
from graphedit.passes.cleanup.freezing import freeze_initializers
from graphedit.passes.cleanup.heads import pack_attention_heads
from graphedit.passes.cleanup.idle import remove_identities, remove_unused
from graphedit.passes.cleanup.no_ops import remove_no_ops
from graphedit.passes.cleanup.quantization import strip_quantization
from graphedit.passes.cleanup.shapes import fold_shapes
from graphedit.passes.fusions.activations import (
    decompose_gelu,
    decompose_hard_swish,
    fuse_gelu,
    fuse_hard_swish,
)
from graphedit.passes.fusions.attention.decompose import decompose_attention
from graphedit.passes.fusions.attention.fuse import fuse_attention
from graphedit.passes.fusions.batch_norm import fold_batch_norm
from graphedit.passes.fusions.layer_norm import decompose_layer_norm, fuse_layer_norm
from graphedit.passes.fusions.parallel_matmuls import merge_parallel_matmuls
from graphedit.passes.fusions.rms_norm import decompose_rms_norm, fuse_rms_norm
from graphedit.passes.fusions.rotary.decompose import decompose_rotary_embedding
from graphedit.passes.fusions.rotary.fuse import fuse_rotary_embedding
from graphedit.passes.fusions.weights.fold import fold_into_weights
from graphedit.passes.layout.channels.passes import channels_first, conv1d_to_conv2d
from graphedit.passes.layout.convolution import matmul_to_conv
from graphedit.passes.layout.rank.passes import reduce_rank
from graphedit.passes.layout.transposes import cancel_transposes

__all__ = [
    "cancel_transposes",
    "channels_first",
    "conv1d_to_conv2d",
    "decompose_attention",
    "decompose_gelu",
    "decompose_hard_swish",
    "decompose_layer_norm",
    "decompose_rms_norm",
    "decompose_rotary_embedding",
    "fold_batch_norm",
    "fold_constants",
    "fold_into_weights",
    "fold_shapes",
    "freeze_initializers",
    "fuse_attention",
    "fuse_gelu",
    "fuse_hard_swish",
    "fuse_layer_norm",
    "fuse_rms_norm",
    "fuse_rotary_embedding",
    "inline_constant_ifs",
    "inline_functions",
    "matmul_to_conv",
    "merge_chains",
    "merge_duplicate_constants",
    "merge_duplicate_nodes",
    "merge_parallel_matmuls",
    "pack_attention_heads",
    "reduce_rank",
    "remove_identities",
    "remove_no_ops",
    "remove_unused",
    "strip_quantization",
]
