"""Lowerings of the operators that work on each element alone."""
