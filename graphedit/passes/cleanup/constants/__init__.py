"""Folding for `optimize`, which must not let the file grow."""
