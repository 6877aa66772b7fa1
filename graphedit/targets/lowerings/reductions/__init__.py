"""Lowerings of the operators that combine the elements along axes."""
