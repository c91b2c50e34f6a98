"""A project's settings: retrytrap.toml, or [tool.retrytrap] in pyproject.toml."""
