"""Reading and writing files, with large weights left on disk."""
