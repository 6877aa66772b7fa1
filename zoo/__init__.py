"""Real models to hold graphedit to. Only `zoo.export` and `zoo.tiny` need torch."""
