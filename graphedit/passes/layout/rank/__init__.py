"""`reduce_rank`: the same work on tensors of fewer axes."""
