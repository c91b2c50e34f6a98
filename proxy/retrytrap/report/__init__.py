"""Renders results for people and for machines."""
