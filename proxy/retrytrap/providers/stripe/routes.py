"""Stripe's POST routes, v1 and v2, by what it costs to repeat them. `*` is an id."""

from typing import NamedTuple

from retrytrap.providers.requests import UPDATE, Operation


class Route(NamedTuple):
    operation: Operation
    targets: tuple[str, ...] = ()  # parameters that name the target, best first; else the id in the path
    amount: str = "amount"
    guard: str = ""  # a parameter whose value Stripe accepts only once


REFUND = Operation("refund", "money", "refunded", recurs=False, shows_others=False)
PAYMENT = Operation("payment", "money", "charged")
PAYOUT = Operation("payout", "money", "paid out", shows_others=False)
REVERSAL = Operation("reversal", "money", "reversed", recurs=False)
FEE_REFUND = Operation("fee_refund", "money", "refunded", recurs=False)
CAPTURE = Operation("capture", "guarded", "captured")
CANCEL = Operation("cancel", "guarded")
_TRANSFER = Operation("transfer", "money", "transferred", shows_others=False)
_METER_EVENT = Operation("meter_event", "money")
_OUTBOUND_PAYMENT = Operation("outbound_payment", "money", "paid")
_OUTBOUND_TRANSFER = Operation("outbound_transfer", "money", "transferred")
_INBOUND_TRANSFER = Operation("inbound_transfer", "money", "transferred")
_TREASURY_REVERSAL = Operation("treasury_reversal", "money", "reversed", recurs=False)
_SHORT_LIVED = Route(Operation("token", "harmless", shows_others=False))
_CUSTOMER = ("customer", "customer_account")
_PAYER = (
    *_CUSTOMER,
    "payment_method",
    "source",
    "card",
    "confirmation_token",
    "payment_method_data.card.token",
)

# Three routes are another operation when a certain parameter is present.
CONFIRMED_INTENT = Route(PAYMENT, _PAYER)
REFUNDING_CREDIT_NOTE = Route(REFUND, ("invoice",), "refund_amount")
PARTIAL_CAPTURE = Route(Operation("capture", "money", "captured", recurs=False), amount="amount_to_capture")


def _debt(name: str, targets: tuple[str, ...] = _CUSTOMER, verb: str = "billed") -> Route:
    return Route(Operation(name, "money", verb), targets)


def _stray(name: str, *targets: str) -> Route:
    return Route(Operation(name, "stray"), targets, guard="id")


def _each(paths: str, route: Route) -> dict[str, Route]:
    return {path if path.startswith("/") else f"/v1/{path}": route for path in paths.split()}


ROUTES: dict[str, Route] = {
    # Moves money on every call.
    "/v1/refunds": Route(REFUND, ("charge", "payment_intent", "customer")),
    "/v1/charges/*/refund": Route(REFUND),
    "/v1/charges/*/refunds": Route(REFUND),
    "/v1/terminal/readers/*/refund_payment": Route(REFUND, ("charge", "payment_intent")),
    "/v1/charges": Route(PAYMENT, _PAYER),
    "/v1/payment_intents/*/confirm": Route(PAYMENT),
    "/v1/transfers": Route(_TRANSFER, ("destination",)),
    "/v1/transfers/*/reversals": Route(REVERSAL),
    "/v1/payouts": Route(PAYOUT, ("destination",)),
    "/v1/topups": Route(Operation("topup", "money", "topped up")),
    "/v1/application_fees/*/refund": Route(FEE_REFUND),
    "/v1/application_fees/*/refunds": Route(FEE_REFUND),
    "/v1/credit_notes": Route(Operation("credit_note", "money", "credited", recurs=False), ("invoice",)),
    "/v1/climate/orders": Route(Operation("climate_order", "money", "ordered"), ("product",)),
    "/v1/treasury/outbound_payments": Route(_OUTBOUND_PAYMENT, ("destination_payment_method", "customer")),
    "/v1/treasury/outbound_transfers": Route(_OUTBOUND_TRANSFER, ("destination_payment_method",)),
    "/v1/treasury/inbound_transfers": Route(_INBOUND_TRANSFER, ("origin_payment_method",)),
    "/v1/treasury/credit_reversals": Route(_TREASURY_REVERSAL, ("received_credit",), guard="received_credit"),
    "/v1/treasury/debit_reversals": Route(_TREASURY_REVERSAL, ("received_debit",), guard="received_debit"),
    "/v2/money_management/outbound_payments": Route(_OUTBOUND_PAYMENT, ("to.recipient",)),
    "/v2/money_management/outbound_transfers": Route(_OUTBOUND_TRANSFER, ("to.payout_method",)),
    "/v2/money_management/inbound_transfers": Route(_INBOUND_TRANSFER, ("from.payment_method",)),
    "/v2/money_management/payout_intents": Route(PAYOUT, ("to.recipient", "to.payout_method")),
    "/v2/payments/off_session_payments": Route(PAYMENT, _PAYER),
    # Adds a debt or a credit on every call.
    "/v1/subscriptions": _debt("subscription"),
    "/v1/customers/*/subscriptions": _debt("subscription"),
    "/v1/subscription_items": _debt("subscription_item", ("subscription",)),
    "/v1/subscription_items/*/usage_records": _debt("usage_record"),
    "/v1/subscription_schedules": _debt("subscription_schedule", (*_CUSTOMER, "from_subscription")),
    "/v1/invoices": _debt("invoice", (*_CUSTOMER, "subscription")),
    "/v1/invoices/*/add_lines": _debt("invoice_lines", ()),
    "/v1/invoiceitems": _debt("invoice_item"),
    "/v1/customers/*/balance_transactions": _debt("customer_balance_transaction", (), "adjusted"),
    "/v1/billing/credit_grants": Route(
        Operation("credit_grant", "money", "granted"), _CUSTOMER, "amount.monetary"
    ),
    **_each(
        "billing/meter_events /v2/billing/meter_events /v2/billing/meter_event_stream",
        Route(_METER_EVENT, ("payload.stripe_customer_id",), guard="identifier"),
    ),
    # Moves money, guarded by the object's state.
    "/v1/charges/*/capture": Route(CAPTURE),
    "/v1/payment_intents/*/capture": Route(CAPTURE, amount="amount_to_capture"),
    "/v1/invoices/*/pay": Route(Operation("invoice_payment", "guarded", "paid")),
    "/v1/invoices/*/finalize": Route(Operation("finalize", "guarded")),
    "/v1/quotes/*/accept": Route(Operation("quote_acceptance", "guarded")),
    "/v1/payouts/*/reverse": Route(Operation("payout_reversal", "guarded", "reversed")),
    "/v2/money_management/payout_intents/*/confirm": Route(Operation("payout_confirmation", "guarded")),
    **_each(
        "invoices/*/void credit_notes/*/void billing/credit_grants/*/void",
        Route(Operation("void", "guarded")),
    ),
    **_each(
        """payment_intents/*/cancel refunds/*/cancel payouts/*/cancel topups/*/cancel climate/orders/*/cancel
        treasury/outbound_payments/*/cancel treasury/outbound_transfers/*/cancel
        treasury/inbound_transfers/*/cancel /v2/money_management/outbound_payments/*/cancel
        /v2/money_management/outbound_transfers/*/cancel /v2/money_management/payout_intents/*/cancel""",
        Route(CANCEL),
    ),
    # Another effect that repeats.
    "/v1/invoices/*/send": Route(Operation("send_invoice", "effect")),
    "/v1/issuing/cards": Route(Operation("card", "effect"), ("cardholder",)),
    # Makes a stray object.
    "/v1/payment_intents": _stray("payment_intent", *_CUSTOMER),
    "/v1/customers": _stray("customer", "email"),
    "/v1/products": _stray("product"),
    "/v1/checkout/sessions": _stray("checkout_session"),
    "/v1/setup_intents": _stray("setup_intent"),
    "/v1/payment_links": _stray("payment_link"),
    "/v1/coupons": _stray("coupon"),
    **_each("prices plans", _stray("price")),
    **_each("accounts /v2/core/accounts", _stray("account")),
    **_each(
        """accounts/*/persons accounts/*/external_accounts customers/*/sources customers/*/cards
        customers/*/tax_ids tax_ids promotion_codes quotes tax_rates shipping_rates webhook_endpoints files
        file_links billing/meters billing/alerts billing_portal/configurations issuing/cardholders
        identity/verification_sessions terminal/locations terminal/readers treasury/financial_accounts
        /v2/core/accounts/*/persons /v2/core/event_destinations""",
        _stray("object"),
    ),
    # Harmless to repeat.
    **_each(
        """payment_methods tokens sources ephemeral_keys account_links account_sessions accounts/*/login_links
        billing_portal/sessions customer_sessions financial_connections/sessions terminal/connection_tokens
        invoices/create_preview tax/calculations /v2/billing/meter_event_session /v2/core/account_links
        /v2/core/account_tokens /v2/core/accounts/*/person_tokens""",
        _SHORT_LIVED,
    ),
    **_each(
        """account balance_settings tax/settings payment_method_domains apple_pay/domains
        customers/*/cash_balance""",
        Route(UPDATE),
    ),
}

# On an object that no route above names, these only set its state.
STATE_CHANGES = frozenset(
    """activate approve archive attach cancel close confirm deactivate decline detach disable enable expire
    finalize increment_authorization mark_uncollectible pause reactivate reject release remove_lines resume
    submit unarchive update_lines validate verify verify_microdeposits""".split()  # noqa: SIM905
)
