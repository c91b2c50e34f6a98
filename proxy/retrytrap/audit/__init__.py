"""Finds duplicate side effects in recordings."""
