"""What Stripe's reads show, what they are about, and which one would settle a write."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import quote, urlencode

from msgspec.structs import replace

from retrytrap.formats.forms import Params, flatten
from retrytrap.formats.json import dig, id_of, integer
from retrytrap.model.http import Request, Response
from retrytrap.providers.answers import Observation, ShownList, ShownObject, ShownTotal, Sought, WriteFacts
from retrytrap.providers.interface import ApiRequest, Subject, segments
from retrytrap.providers.operations import Operation
from retrytrap.providers.stripe import STRIPE_API_HOST
from retrytrap.providers.stripe.answers import BY_CUSTOMER
from retrytrap.providers.stripe.objects import (
    HOLDERS,
    SHAPES,
    Object,
    balance_name,
    card_of,
    cost_of,
    first_id,
    guarded_step_of,
    identity,
    is_held,
    objects_in,
    stands,
)
from retrytrap.providers.stripe.requests import money_of

_PAGING = {"limit", "expand", "starting_after"}
_ID = re.compile(r"[a-z]{2,10}_(?=\w*[A-Z0-9]|test_)\w+")
_DONE_BEFORE = re.compile(rb"charge_already_captured|Invoice is already paid")
_GUARDED = {"pi": "payment_intents", "ch": "charges", "in": "invoices"}  # by the prefix of an id
_FILTERS = ("email", "name", "lookup_key", "transfer_group")
# A clause of Search that asks for a value, such as email:'a@b.c' or metadata['order']:'7'.
_CLAUSE = re.compile(r"""(?<![^\s(])(\w+)(?:\[['"]([^\]]*)['"]\])?\s?[:~]\s?(['"])((?:\\.|(?!\3)[^\\])+)\3""")
_LONGEST_QUERY = 2000


def observe(api_request: ApiRequest, answer: Response) -> Iterator[Observation]:
    document, dated = answer.json(), api_request.keys.is_replayed(answer)
    if api_request.guard and answer.status == 400 and _DONE_BEFORE.search(answer.body):
        yield ShownObject(api_request.guard, dated=dated, done=api_request.operation.name)
    for found in objects_in(document, HOLDERS, oldest_first=True):
        kind = found["object"]
        # The objects that follow an event or a search result are inside it, and so may be out of date.
        dated = dated or kind in ("search_result", "event")
        if kind == "search_result":
            yield from _list(api_request.path.removesuffix("/search"), {}, found)
        elif kind == "list" and found is document:
            yield from _list(api_request.path, api_request.params, found)
        elif kind == "list":
            yield from _list(str(found.get("url")), {}, found)
        else:
            yield from _object(found, dated)


def _list(path: str, params: Params, page: Object) -> Iterator[ShownList]:
    path, target = path.rstrip("/"), None
    if nested := re.fullmatch(r"/v1/charges/([^/]+)/refunds", path):
        path, target = "/v1/refunds", nested[1]
    shape = next((shape for shape in SHAPES.values() if fnmatchcase(path, shape.collection)), None)
    if shape is None:
        return
    if "*" in shape.collection:
        target = path.split("/")[3]
    yield ShownList(
        shape.operation,
        target or first_id(params, shape.targets),
        lags=page["object"] == "search_result",
        filtered=not params.keys() <= {*_PAGING, *shape.targets},
        first_page="starting_after" not in params,
        last_page=page.get("has_more") is False,
        partial=shape is SHAPES["payment_intent"],
    )


def _object(found: Object, dated: bool) -> Iterator[Observation]:
    is_charge = found["object"] == "charge"
    if is_charge and not dated and (refunded := integer(found.get("amount_refunded"))) is not None:
        yield ShownTotal("refund", id_of(found), refunded)
    if not (id := identity(found)):
        return
    if found["object"] == "customer":
        yield ShownObject(balance_name(id, integer(found.get("balance"))), dated=dated, tells=False)
        # To read a balance counts as a look at the transactions that changed it.
        yield ShownList("customer_balance_transaction", id, filtered=True)
    shape = SHAPES.get(found["object"])
    target = first_id(found, shape.targets) if shape else None
    if not target and shape and shape.operation == "payment":
        target = card_of(found) or id_of(found.get("payment_method"))
    captured = found.get("amount_received") or found.get("amount_captured")
    amount, currency = money_of(captured or found.get("amount"), found.get("currency"))
    if found["object"] == "subscription" and found.get("status") != "trialing":
        amount = cost_of(dig(found, "items.data")) or None
    yield ShownObject(
        id,
        shape.operation if shape else None,
        target,
        stands(found),
        amount,
        currency,
        integer(found.get("created")),
        dated,
        secondary=id != found.get("id"),  # a PaymentIntent's charges include those that failed
        held=is_held(found),
        done=guarded_step_of(found),
    )


def sought(api_request: ApiRequest) -> Iterator[Sought]:
    path, query = api_request.path.removesuffix("/search"), str(api_request.params.get("query"))
    for alternative in query[:_LONGEST_QUERY].split(" OR "):
        fields = frozenset(
            (f"{name}[{key}]" if key else name, re.sub(r"\\(.)", r"\1", value).lower())
            for name, key, _, value in _CLAUSE.findall(alternative)
            if name != "status"  # no write states it
        )
        if fields:
            yield Sought(path, fields)


def subjects_of_read(request: Request, api_request: ApiRequest) -> list[Subject]:
    """A read is about the ids in it, or else about its filters, or else about its whole collection."""
    params = api_request.params
    ids: list[Subject] = [(name,) for name in _ids(request, params)]
    filters: list[Subject] = [(name, params[name]) for name in _FILTERS if params.get(name)]
    path = [word for word in segments(request.path) if word != "search"]
    return ids or filters or [(path[-1] if path else "",)]


def subjects_of_write(request: Request, api_request: ApiRequest, made: Object) -> list[Subject]:
    collections = {f"{made.get('object')}s".rpartition(".")[2], *segments(request.path), "events", ""}
    if api_request.moves_money:
        collections |= {"balance", "balance_transactions", "charges"}
    names = collections | _ids(request, api_request.params, *made.values())
    return [*((name,) for name in names), *((name, made[name]) for name in _FILTERS if made.get(name))]


def _ids(request: Request, params: Params, *more: Any) -> set[str]:
    """The ids in a request and in `more`. A list's cursor is left out, since the list is not about it."""
    params = {name: value for name, value in params.items() if not name.endswith(("_after", "_before"))}
    values = [*segments(request.path), *(value for _, value in flatten(params))]
    values += [value.get("id") if isinstance(value, dict) else value for value in more]
    return {value for value in values if isinstance(value, str) and _ID.fullmatch(value)}


def lookup(write: WriteFacts, operation: Operation) -> tuple[str, str] | None:
    if operation.nature == "guarded" and (collection := _GUARDED.get(write.guard.partition("_")[0])):
        return f"/v1/{collection}/{quote(write.guard, '')}", ""
    shape = next((shape for shape in SHAPES.values() if shape.operation == operation.name), None)
    if shape is None or operation.nature != "money":
        return None
    path, field, target = shape.collection, "".join(shape.targets[:1]), write.target or ""
    if operation.name == "payment" and write.guard:
        return f"/v1/payment_intents/{quote(write.guard, '')}", ""
    if operation.name == "refund":
        if target.startswith("in_"):
            return None
        field = "payment_intent" if target.startswith("pi_") else "charge"
    elif operation.name == "payment" and write.naming != BY_CUSTOMER:
        field = ""
    if "*" in path:
        path, field = path.replace("*", quote(target, "")), ""
    return path, urlencode(({field: target} if field and target else {}) | {"limit": "100"})


def first_page(path: str, query: str, account: str) -> Request:
    headers = [("Stripe-Account", account)] if account else []
    return Request(method="GET", host=STRIPE_API_HOST, path=path, query=query, headers=headers)


def next_page(first: Request, answer: Response) -> Request | None:
    page = answer.json()
    rows = dig(page, "data")
    if not (dig(page, "has_more") and isinstance(rows, list) and rows):
        return None
    return replace(first, query=f"{first.query}&starting_after={quote(id_of(rows[-1]) or '', '')}")
