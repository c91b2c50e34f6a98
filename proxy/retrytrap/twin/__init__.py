"""An in-process stand-in for Stripe."""
