"""Edits that know about particular operators, shapes or whole models."""
