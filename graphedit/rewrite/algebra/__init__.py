"""Matching arithmetic by what it computes, for rules with `algebraic=True`."""
