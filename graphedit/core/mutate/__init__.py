"""Changing a model, in steps that can be taken back."""
