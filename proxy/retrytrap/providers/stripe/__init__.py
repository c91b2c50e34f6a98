"""Stripe's dialect. Nothing that judges, replays or injects may import it."""
