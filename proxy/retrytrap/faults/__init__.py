"""Scripted failures: when one fires, and what the agent is shown."""
