"""What a model is made of, and how to read its structure."""
