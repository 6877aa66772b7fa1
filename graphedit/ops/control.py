"""Operators with bodies. Their types come from those, so inference sees to them itself."""

from graphedit.ops.registry import Kind, Operator, register

register("If Loop Scan SequenceMap", Operator(Kind.CONTROL))
