"""A deterministic Stripe, in process. `api` answers requests; `resources` holds Stripe's rules."""

from retrytrap.twin.api import Twin

__all__ = ["Twin"]
