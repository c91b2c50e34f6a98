"""Judges a recording against its scenario's `expect`."""
