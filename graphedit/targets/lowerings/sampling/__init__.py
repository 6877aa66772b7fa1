"""Lowerings of the operators that pool an image, or sample it at other positions."""
