"""Carrying a convolution's layout through a whole model."""
