"""Where Stripe is."""

STRIPE_API_HOST = "api.stripe.com"
STRIPE_MCP_HOST = "mcp.stripe.com"


def is_stripe(host: str) -> bool:
    return host == "stripe.com" or host.endswith(".stripe.com")
