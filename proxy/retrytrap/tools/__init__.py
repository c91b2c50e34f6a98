"""The commands that neither run nor audit an agent: doctor, check-twin and derive, and `audit --reconcile`."""
