"""Neighbouring nodes that fewer can stand for."""
