"""Finding a model's faults, and writing it back to protos."""
