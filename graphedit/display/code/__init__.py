"""Nodes as the Python source of a pattern."""
