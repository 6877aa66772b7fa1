"""How each family of operators works on tensors as they are stored."""
