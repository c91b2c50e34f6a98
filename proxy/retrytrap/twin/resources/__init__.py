"""Stripe's rules, one file for each family of resources. Importing a file registers its routes."""

FAMILIES = (
    "accounts",
    "balance",
    "catalog",
    "charges",
    "checkout",
    "credit_notes",
    "customers",
    "disputes",
    "invoices",
    "payment_intents",
    "payment_methods",
    "refunds",
    "settings",
    "setup_intents",
    "subscriptions",
    "transfers",
)
