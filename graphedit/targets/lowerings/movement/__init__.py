"""Lowerings of the operators that move, copy and pick elements."""
