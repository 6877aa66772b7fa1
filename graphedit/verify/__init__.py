"""Showing that two models compute the same."""
