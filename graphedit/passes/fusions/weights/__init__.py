"""Folding scales, shifts and padding into the layers next to them."""
