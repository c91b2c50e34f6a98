"""Scenario files: the world, the faults, and what a run must show."""
