"""What a request to Stripe's REST API means."""

import re
from typing import Any
from urllib.parse import unquote

from retrytrap.formats.forms import Params
from retrytrap.formats.json import dig, id_of, integer
from retrytrap.providers.interface import Provider
from retrytrap.providers.requests import (
    DELETE,
    READ,
    UNCLASSIFIED,
    UNCLASSIFIED_UPDATE,
    UPDATE,
    ApiRequest,
    Operation,
)
from retrytrap.providers.stripe import harmless
from retrytrap.providers.stripe.routes import PAYMENT, ROUTES, Route
from retrytrap.providers.stripe.variants import variant

_ID = re.compile(r"[a-z]+_.*[A-Z0-9]")
_UPDATE, _UNCLASSIFIED = Route(UPDATE), Route(UNCLASSIFIED)
_UNCLASSIFIED_DELETE = Operation("delete", "unclassified")


def describe(provider: Provider, method: str, path: str, params: Params) -> ApiRequest:
    route, path_id = find_route(path)
    if method == "DELETE":
        listed = harmless.is_listed(_plain(path), harmless.DELETES)
        route = route._replace(operation=DELETE if listed else _UNCLASSIFIED_DELETE)
    writes = method in ("POST", "DELETE")
    if writes:
        route = variant(route, _plain(path), params)
    operation = route.operation if writes else READ
    found = ApiRequest(
        provider=provider,
        operation=operation,
        api=provider.name,
        method=method,
        path=path,
        params=params,
        target=target_of(route, path_id, params),
    )
    if writes:
        amount = params.get(route.amount) if "." not in route.amount else dig(params, route.amount)
        found.amount, found.currency = money_of(amount, params.get("currency"))
        if route.guard:
            found.guard = id_of(params.get(route.guard)) or ""
        elif path_id and (operation is PAYMENT or operation.nature == "guarded"):
            found.guard = path_id
    return found


def find_route(path: str) -> tuple[Route, str | None]:
    """What a POST to this path does, and the id in the path."""
    if route := ROUTES.get(path) or ROUTES.get(path := _plain(path)):
        return route, None
    parts = path.split("/")[1:]
    if len(parts) < 3:
        return _UNCLASSIFIED, None
    parent = "/" + "/".join(parts[:-2])
    if route := ROUTES.get(f"{parent}/*/{parts[-1]}"):
        return route, parts[-2]
    # Users choose the ids of some objects, so an id is also whatever follows a collection.
    is_object = _ID.match(parts[-1]) or f"{parent}/{parts[-2]}" in ROUTES or parts[-2] == "capabilities"
    path_id = parts[-1 if is_object else -2]
    if harmless.is_listed(path, harmless.UPDATES):
        return _UPDATE, path_id
    return (
        (Route(UNCLASSIFIED_UPDATE), path_id)
        if is_object or "test_helpers" in parts
        else (_UNCLASSIFIED, None)
    )


def _plain(path: str) -> str:
    if "%" in path or "//" in path or path.endswith("/"):
        return "/" + "/".join(unquote(part).replace("/", "%2F") for part in path.split("/") if part)
    return path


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
