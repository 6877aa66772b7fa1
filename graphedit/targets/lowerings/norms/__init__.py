"""Lowerings of the normalizations."""
