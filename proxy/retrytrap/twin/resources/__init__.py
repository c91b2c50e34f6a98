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
    "intents",
    "invoices",
    "methods",
    "refunds",
    "settings",
    "setup_intents",
    "subscriptions",
    "transfers",
)
