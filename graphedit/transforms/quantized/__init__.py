"""Quantized units and weights: recognizing them, and keeping them whole through an edit."""
