"""The operators of `com.microsoft` that onnxruntime's optimizers and quantizers write.

Reading a shape must not import onnxruntime, so these rules run without their schemas. That has
two effects: `call.attrs` holds no defaults, and an output has the element type of the first
input unless `elems` says otherwise.

Where onnxruntime's documentation and its kernels differ on a size, the size is left unknown.
"""

# Importing a family enters its operators.
from graphedit.ops.contrib import (  # noqa: F401
    activation,
    attention,
    linear,
    norm,
    padding,
    position,
    quant,
    window,
)
