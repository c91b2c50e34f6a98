"""Stripe's routes that only set an object's state, so that a second call changes nothing.

A route that is not listed is never taken to be harmless. `*` is an id, and the rest is a regular expression.
Some parameters make one of these bill all the same: see `variants.py`.
"""

import re
from functools import cache

UPDATES = """
    /v2/core/accounts/*(/(close|reject))? /v2/core/accounts/*/persons/*
    /v2/core/event_destinations/*(/(disable|enable))? /v2/core/vault/gb_bank_accounts/*/(archive|unarchive)
    /v2/core/vault/us_bank_accounts/*(/(archive|unarchive))? /v2/money_management/financial_accounts/*
    /v2/money_management/outbound_setup_intents/*(/cancel)? /v2/money_management/payout_intents/*
    /v2/money_management/payout_methods/*/(archive|unarchive) /v2/money_management/transactions/*
    /v2/test_helpers/money_management/recipient_verifications accounts/*(/reject)?
    accounts/*/bank_accounts/* accounts/*/capabilities/* accounts/*/external_accounts/* accounts/*/persons/*
    application_fees/*/refunds/* apps/installs/* billing/alerts/*/(activate|archive|deactivate)
    billing/credit_grants/*(/expire)? billing/feedback_options/*(/deactivate)?
    billing/meters/*(/(deactivate|reactivate))? billing_portal/configurations/* charges/*
    charges/*/refunds/* checkout/sessions/*(/expire)? climate/orders/* coupons/* credit_notes/* customers/*
    customers/*/balance_transactions/* customers/*/bank_accounts/*(/verify)? customers/*/cards/*
    customers/*/sources/*(/verify)? customers/*/subscriptions/* disputes/*(/close)? entitlements/features/*
    file_links/* identity/verification_sessions/*(/cancel)?
    invoice_rendering_templates/*/(archive|unarchive) invoiceitems/*
    invoices/*(/(mark_uncollectible|remove_lines|update_lines))? invoices/*/lines/*
    issuing/authorizations/*(/(approve|decline))? issuing/cardholders/* issuing/cards/*
    issuing/disputes/*(/submit)? issuing/personalization_designs/* issuing/tokens/* issuing/transactions/*
    payment_intents/*(/increment_authorization)? payment_links/*
    payment_method_configurations/* payment_method_domains/*(/validate)?
    payment_methods/*(/(attach|detach))? payouts/* plans/* prices/* product_catalog/trial_offers/*
    products/* promotion_codes/* quotes/*(/(cancel|finalize))? radar/value_lists/* refunds/*
    reviews/*/approve setup_intents/*(/(cancel|confirm|verify_microdeposits))? shipping_rates/*
    sources/*(/verify)? subscription_items/* subscription_schedules/*(/(cancel|release))?
    subscriptions/*(/pause)? tax/registrations/* tax_rates/* terminal/configurations/*
    terminal/deploy_plans/*/(activate|pause) terminal/device_asset_versions/*(/(archive|unarchive))?
    terminal/device_assets/*/(archive|unarchive) terminal/device_deploy_groups/* terminal/locations/*
    terminal/readers/* test_helpers/confirmation_tokens test_helpers/issuing/authorizations/*/expire
    test_helpers/issuing/authorizations/*/fraud_challenges/respond
    test_helpers/issuing/cards/*/shipping/(deliver|fail|return|ship|submit)
    test_helpers/issuing/personalization_designs/*/(activate|deactivate|reject)
    test_helpers/refunds/*/expire
    test_helpers/terminal/readers/*/(present_payment_method|succeed_input_collection|timeout_input_collection)
    test_helpers/test_clocks test_helpers/test_clocks/*/advance
    test_helpers/treasury/inbound_transfers/*/(fail|return|succeed)
    test_helpers/treasury/outbound_payments/*(/(fail|post|return))?
    test_helpers/treasury/outbound_transfers/*(/(fail|post|return))?
    three_d_secure/authentications/*/(cancel|submit) topups/* transfers/* transfers/*/reversals/*
    treasury/financial_accounts/*(/close)? webhook_endpoints/*
"""
DELETES = """
    /v2/core/accounts/*/persons/* /v2/core/event_destinations/* /v2/signals/account_activities/* accounts/*
    accounts/*/bank_accounts/* accounts/*/external_accounts/* accounts/*/persons/* apple_pay/domains/*
    coupons/* customers/*(/discount)? customers/*/bank_accounts/* customers/*/cards/* customers/*/sources/*
    customers/*/subscriptions/* customers/*/tax_ids/* ephemeral_keys/* invoiceitems/* invoices/* plans/*
    products/* products/*/features/* radar/value_list_items/* radar/value_lists/* subscription_items/*
    subscriptions/*(/discount)? tax_ids/* terminal/configurations/* terminal/device_deploy_groups/*
    terminal/locations/* terminal/readers/* test_helpers/test_clocks/* webhook_endpoints/*
"""


def is_listed(path: str, routes: str) -> bool:
    return bool(_any_of(routes).fullmatch(path))


@cache
def _any_of(routes: str) -> re.Pattern[str]:
    """Compiled on first use, since most commands never need it."""
    whole = (path if path.startswith("/") else f"/v1/{path}" for path in routes.split())
    return re.compile("|".join(whole).replace("*", "[^/]+"))
