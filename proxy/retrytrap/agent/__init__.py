"""The agent's process: its start and end, its environment, its output and its guard."""
