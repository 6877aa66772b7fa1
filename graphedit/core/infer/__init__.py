"""The types of tensors, worked out when they are read."""
