"""Passes that change how data is laid out."""
