"""The parts of `fit`."""
