"""Turns recordings into a result."""
