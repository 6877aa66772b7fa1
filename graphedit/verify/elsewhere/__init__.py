"""Verifying a model on a runtime that only the user's function reaches."""
