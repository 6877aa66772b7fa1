"""Lowerings of the fused operators of transformers."""
