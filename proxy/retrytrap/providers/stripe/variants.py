"""Routes that are another operation when a certain parameter is present."""

import re
from typing import Any

from retrytrap.formats.forms import Params
from retrytrap.formats.json import integer
from retrytrap.providers.requests import Operation
from retrytrap.providers.stripe.routes import PAYER, PAYMENT, REFUND, Route

BALANCE_UPDATE = Operation("balance_update", "money", "adjusted", flow="from customer", also_named="update")
# Adds an item or starts a new period on every call.
BILLING_UPDATE = Operation(
    "billing_update", "money", "billed", flow="from customer", itemised=True, also_named="update"
)
# Sets a price, a quantity, discounts or an end. The same again changes nothing, but adding to what was read does.
PLAN_CHANGE = Operation("plan_change", "effect", itemised=True, also_named="update")
FINAL_INVOICE = Operation("final_invoice", "guarded", "billed", flow="from customer", also_named="delete")
OPERATIONS = (BALANCE_UPDATE, BILLING_UPDATE, PLAN_CHANGE, FINAL_INVOICE)

_CONFIRMED_INTENT = Route(PAYMENT, PAYER)
_REFUNDING_CREDIT_NOTE = Route(REFUND, ("invoice",), "refund_amount")
_PARTIAL_CAPTURE = Route(
    Operation("capture", "money", "captured", recurs=False, flow="from customer"), amount="amount_to_capture"
)
_CUSTOMER = re.compile(r"/v1/customers/[^/]+")
_SUBSCRIPTION = re.compile(r"/v1/(?:customers/[^/]+/)?subscription(?:s|_items|_schedules)/[^/]+")
_PLAN = frozenset(
    ("cancel_at", "discounts", "items", "phases", "price", "price_data", "plan", "quantity", "trial_end")
)
_SIZE = frozenset(("amount", "quantity", "unit_amount", "unit_amount_decimal"))


def variant(route: Route, path: str, params: Params) -> Route:
    match route.operation.name:
        case "payment_intent" if is_true(params.get("confirm")):
            return _CONFIRMED_INTENT
        case "credit_note" if integer(params.get("refund_amount")):
            return _REFUNDING_CREDIT_NOTE
        case "capture" if str(params.get("final_capture")).lower() in ("false", "0"):
            return _PARTIAL_CAPTURE
        case "update" if "balance" in params and _CUSTOMER.fullmatch(path):
            return Route(BALANCE_UPDATE)
        case "update" if _SUBSCRIPTION.fullmatch(path):
            if _bills(params):
                return Route(BILLING_UPDATE)
            return route if _PLAN.isdisjoint(params) else Route(PLAN_CHANGE)
        case "update" if path.startswith("/v1/invoiceitems/") and not _SIZE.isdisjoint(params):
            return Route(PLAN_CHANGE)
        case "delete" if _SUBSCRIPTION.fullmatch(path) and _prorates(path, params):
            return Route(FINAL_INVOICE)
    return route


def is_true(value: Any) -> bool:
    return str(value).lower() in ("true", "1")


def rows(value: Any) -> list[Params]:
    """The members of a list parameter, which a form may have numbered."""
    members = list(value.values()) if isinstance(value, dict) else value
    return [row for row in members if isinstance(row, dict)] if isinstance(members, list) else []


def _bills(params: Params) -> bool:
    anchor = params.get("billing_cycle_anchor")
    return (
        any(terms.get("add_invoice_items") for terms in (params, *rows(params.get("phases"))))
        or any(not item.get("id") for item in rows(params.get("items")))
        or "now" in (anchor.get("type") if isinstance(anchor, dict) else anchor, params.get("trial_end"))
    )


def _prorates(path: str, params: Params) -> bool:
    if "/subscription_items/" in path:
        return params.get("proration_behavior") != "none"
    return is_true(params.get("invoice_now")) or is_true(params.get("prorate"))
