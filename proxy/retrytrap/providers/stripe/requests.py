"""What a request to Stripe's REST API means."""

import re
from typing import Any
from urllib.parse import unquote

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig, id_of, integer
from retrytrap.providers.interface import Provider
from retrytrap.providers.requests import DELETE, READ, UNCLASSIFIED, UPDATE, ApiRequest
from retrytrap.providers.stripe.routes import (
    CONFIRMED_INTENT,
    PARTIAL_CAPTURE,
    PAYMENT,
    REFUNDING_CREDIT_NOTE,
    ROUTES,
    STATE_CHANGES,
    Route,
)

_ID = re.compile(r"[a-z]+_.*[A-Z0-9]")
_UPDATE, _UNCLASSIFIED = Route(UPDATE), Route(UNCLASSIFIED)


def describe(provider: Provider, method: str, path: str, params: Params) -> ApiRequest:
    route, path_id = find_route(path)
    if method == "POST":
        route = _variant(route, params)
        operation = route.operation
    else:
        operation = DELETE if method == "DELETE" else READ
    found = ApiRequest(
        provider=provider,
        operation=operation,
        api=provider.name,
        method=method,
        path=path,
        params=params,
        target=target_of(route, path_id, params),
    )
    if method == "POST":
        amount = params.get(route.amount) if "." not in route.amount else dig(params, route.amount)
        found.amount, found.currency = money_of(amount, params.get("currency"))
        if route.guard:
            found.guard = id_of(params.get(route.guard)) or ""
        elif path_id and (operation is PAYMENT or operation.nature == "guarded"):
            found.guard = path_id
    return found


def find_route(path: str) -> tuple[Route, str | None]:
    """What a POST to this path does, and the id in the path."""
    if route := ROUTES.get(path):
        return route, None
    parts = [unquote(part) if "%" in part else part for part in path.split("/") if part]
    if route := ROUTES.get("/" + "/".join(parts)):
        return route, None
    if len(parts) < 3:
        return _UNCLASSIFIED, None
    parent = "/" + "/".join(parts[:-2])
    if route := ROUTES.get(f"{parent}/*/{parts[-1]}"):
        return route, parts[-2]
    if parts[-1] in STATE_CHANGES or parts[1] == "test_helpers":
        return _UPDATE, parts[-2]
    # Users choose the ids of some objects, so an id is also whatever follows a collection.
    if _ID.match(parts[-1]) or f"{parent}/{parts[-2]}" in ROUTES or parts[-2] == "capabilities":
        return _UPDATE, parts[-1]
    return _UNCLASSIFIED, None


def target_of(route: Route, path_id: str | None, fields: Params) -> str | None:
    """The target that a request's parameters, or an object's fields, name."""
    for name in route.targets:
        if target := id_of(dig(fields, name) if "." in name else fields.get(name)):
            return target
    return path_id


def money_of(amount: Any, currency: Any) -> tuple[int | None, str | None]:
    """v1 has an amount beside a currency, and v2 has {value, currency}."""
    if type(amount) is dict:
        amount, currency = amount.get("value"), amount.get("currency")
    return integer(amount), currency.lower() if currency and type(currency) is str else None


def _variant(route: Route, params: Params) -> Route:
    match route.operation.name:
        case "payment_intent" if str(params.get("confirm")).lower() in ("true", "1"):
            return CONFIRMED_INTENT
        case "credit_note" if integer(params.get("refund_amount")):
            return REFUNDING_CREDIT_NOTE
        case "capture" if str(params.get("final_capture")).lower() in ("false", "0"):
            return PARTIAL_CAPTURE
    return route
