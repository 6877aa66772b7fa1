"""The model in memory: its state, the primitive edits, and what is derived from them."""
