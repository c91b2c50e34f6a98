"""One run: its listeners, its session, and who starts the agent or serves one."""
