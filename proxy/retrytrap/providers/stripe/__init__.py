"""Stripe's dialect, and here its hosts. Nothing that judges, replays or injects may import this package."""

STRIPE_API_HOST = "api.stripe.com"
STRIPE_MCP_HOST = "mcp.stripe.com"


def is_stripe(host: str) -> bool:
    """Stripe's gateway to language models does not count, since it is a model API like any other."""
    return host == "stripe.com" or (host.endswith(".stripe.com") and host != "llm.stripe.com")
