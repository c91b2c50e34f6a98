"""What counts as a secret, and which placeholder it gets."""
