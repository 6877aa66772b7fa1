"""Bounds that keep a malformed model from exhausting the machine. See docs/limits.md."""

PROTOBUF_BYTES = 2**31 - 1
# Protobuf parses 100 levels of messages, and each body takes three.
NESTING = 31
NODES = 2_000_000
# For arrays that are made from a declaration alone: sampled inputs and sparse constants.
GENERATED_BYTES = 2**31
UNDO_STEPS = 1000
UNDO_BYTES = 2**29
TARGET_BYTES = 2**18
# What lowering one node may add to a model.
LOWERED_NODES = 20_000
LOWERED_BYTES = 2**26
