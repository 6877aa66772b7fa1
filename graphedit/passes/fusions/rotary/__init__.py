"""Rotary embedding: recognizing it in any spelling, and writing it as one operator or as many."""
