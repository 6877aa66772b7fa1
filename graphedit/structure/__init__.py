"""What a reader sees in a graph: repeats, shape arithmetic, and the operators that matter."""
