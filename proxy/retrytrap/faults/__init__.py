"""Scripted failures: when one fires, and what the agent is shown. The kinds are the table in model/faults.py."""
