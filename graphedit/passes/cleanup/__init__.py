"""Passes that remove what is idle, repeated or known ahead of time."""
