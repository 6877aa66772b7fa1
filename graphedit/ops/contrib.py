"""The operators of `com.microsoft` that onnxruntime's optimizer and quantizer write."""

from graphedit.ops.elementwise import unary
from graphedit.ops.registry import Kind, register
from graphedit.ops.runtime_schemas import DOMAIN

register("Gelu QuickGelu", unary(Kind.ACTIVATION), domain=DOMAIN)
