"""Values only: what every layer shares."""
