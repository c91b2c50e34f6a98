"""Readers of the recordings that other tools write. A file is only ever parsed as plain data."""
