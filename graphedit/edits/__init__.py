"""The basic public edits, as free functions that the handles bind."""
