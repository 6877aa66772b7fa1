"""Sharing a model out between a target and the CPU."""
