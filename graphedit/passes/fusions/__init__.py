"""Passes that turn many operators into one, and back."""
