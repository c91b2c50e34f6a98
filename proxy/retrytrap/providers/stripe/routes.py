"""Stripe's POST routes, v1 and v2, by what it costs to repeat them. `*` is an id."""

from typing import NamedTuple

from retrytrap.providers.requests import UPDATE, Operation


class Route(NamedTuple):
    operation: Operation
    targets: tuple[str, ...] = ()  # parameters that name the target, best first; else the id in the path
    amount: str = "amount"
    guard: str = ""  # a parameter whose value Stripe accepts only once


REFUND = Operation("refund", "money", "refunded", recurs=False, shows_others=False, flow="to customer")
PAYMENT = Operation("payment", "money", "charged", flow="from customer")
PAYOUT = Operation("payout", "money", "paid out", shows_others=False, flow="to bank")
REVERSAL = Operation("reversal", "money", "reversed", recurs=False, flow="from seller")
FEE_REFUND = Operation("fee_refund", "money", "refunded", recurs=False, flow="to seller")
CAPTURE = Operation("capture", "guarded", "captured", flow="from customer")
CANCEL = Operation("cancel", "guarded")
_TRANSFER = Operation("transfer", "money", "transferred", shows_others=False, flow="to seller")
_METER_EVENT = Operation("meter_event", "money", itemised=True)
_OUTBOUND_PAYMENT = Operation("outbound_payment", "money", "paid", flow="to seller")
_OUTBOUND_TRANSFER = Operation("outbound_transfer", "money", "transferred", flow="to bank")
_INBOUND_TRANSFER = Operation("inbound_transfer", "money", "transferred", flow="from bank")
_TREASURY_REVERSAL = Operation("treasury_reversal", "money", "reversed", recurs=False)
_SHORT_LIVED = Route(Operation("token", "harmless", shows_others=False))
_CUSTOMER = ("customer", "customer_account")
PAYER = (
    *_CUSTOMER,
    "payment_method",
    "source",
    "card",
    "confirmation_token",
    "payment_method_data.card.token",
)


def _debt(name: str, targets: tuple[str, ...] = _CUSTOMER, verb: str = "billed") -> Route:
    return Route(Operation(name, "money", verb, flow="from customer"), targets)


def _line(name: str, *targets: str) -> Route:
    return Route(Operation(name, "money", "billed", flow="from customer", itemised=True), targets)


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
    "/v1/charges": Route(PAYMENT, PAYER),
    "/v1/payment_intents/*/confirm": Route(PAYMENT),
    "/v1/payment_intents/*/verify_microdeposits": Route(PAYMENT),
    "/v1/transfers": Route(_TRANSFER, ("destination",)),
    "/v1/transfers/*/reversals": Route(REVERSAL),
    "/v1/payouts": Route(PAYOUT, ("destination",)),
    "/v1/topups": Route(Operation("topup", "money", "topped up", flow="from bank")),
    "/v1/application_fees/*/refund": Route(FEE_REFUND),
    "/v1/application_fees/*/refunds": Route(FEE_REFUND),
    "/v1/credit_notes": Route(
        Operation("credit_note", "money", "credited", recurs=False, flow="to customer"), ("invoice",)
    ),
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
    "/v2/payments/off_session_payments": Route(PAYMENT, PAYER),
    # Adds a debt or a credit on every call.
    "/v1/subscriptions": _debt("subscription"),
    "/v1/customers/*/subscriptions": _debt("subscription"),
    "/v1/subscription_items": _line("subscription_item", "subscription"),
    "/v1/subscription_items/*/usage_records": _line("usage_record"),
    "/v1/subscription_schedules": _debt("subscription_schedule", (*_CUSTOMER, "from_subscription")),
    "/v1/invoices": Route(Operation("invoice", "money", "billed"), (*_CUSTOMER, "subscription")),
    "/v1/invoices/*/add_lines": _line("invoice_lines"),
    "/v1/invoiceitems": _line("invoice_item", *_CUSTOMER),
    "/v1/customers/*/balance_transactions": _debt("customer_balance_transaction", (), "adjusted"),
    "/v1/billing/credit_grants": Route(
        Operation("credit_grant", "money", "granted", flow="to customer"), _CUSTOMER, "amount.monetary"
    ),
    **_each(
        "billing/meter_events /v2/billing/meter_events /v2/billing/meter_event_stream",
        Route(_METER_EVENT, ("payload.stripe_customer_id",), guard="identifier"),
    ),
    # Moves money, guarded by the object's state.
    "/v1/charges/*/capture": Route(CAPTURE),
    "/v1/payment_intents/*/capture": Route(CAPTURE, amount="amount_to_capture"),
    "/v1/invoices/*/pay": Route(Operation("invoice_payment", "guarded", "paid", flow="from customer")),
    "/v1/invoices/*/finalize": Route(Operation("finalize", "guarded")),
    "/v1/subscriptions/*/resume": Route(
        Operation("resume", "guarded", "billed", flow="from customer", also_named="update")
    ),
    "/v1/payment_pages/*/confirm": Route(
        Operation("checkout_payment", "guarded", "paid", flow="from customer")
    ),
    "/v1/quotes/*/accept": Route(Operation("quote_acceptance", "guarded", flow="from customer")),
    "/v1/payouts/*/reverse": Route(Operation("payout_reversal", "guarded", "reversed", flow="from bank")),
    "/v2/money_management/payout_intents/*/confirm": Route(
        Operation("payout_confirmation", "guarded", flow="to bank")
    ),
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
        customers/*/bank_accounts customers/*/tax_ids tax_ids promotion_codes quotes tax_rates shipping_rates
        webhook_endpoints files entitlements/features products/*/features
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
