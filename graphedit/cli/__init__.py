"""The `graphedit` command."""
