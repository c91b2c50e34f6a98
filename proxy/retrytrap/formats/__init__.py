"""Bytes to values and back. Each format is parsed here, once."""
