"""Lists: filters, and pages with exclusive cursors."""

import operator
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from itertools import dropwhile, islice, takewhile
from typing import Any

from retrytrap.formats.forms import Params
from retrytrap.model.errors import Unsupported
from retrytrap.twin.errors import Invalid, exclusive
from retrytrap.twin.params import omit
from retrytrap.twin.shapes import has_field
from retrytrap.twin.world import Obj, Transaction, no_such

PAGING = "limit starting_after ending_before expand include"
RANGE = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}
CHECKED_REFERENCES = ("charge", "customer", "invoice", "payment_intent", "product", "subscription")
CLOCKED = ("customer", "invoice", "subscription", "subscription_schedule")

# Filters that do not simply name a field. "*" is any kind.
FILTERS: dict[tuple[str, str], Callable[[Obj, Any], bool]] = {
    ("*", "ids"): lambda obj, ids: obj["id"] in ids,
    ("billing.credit_balance_transaction", "customer"): lambda entry, id: entry["_customer"] == id,
    ("event", "type"): lambda event, pattern: fnmatchcase(event["type"], pattern),
    ("event", "types"): lambda event, types: event["type"] in types,
    ("invoiceitem", "created"): lambda item, created: matches(item["date"], created),
    ("invoiceitem", "pending"): lambda item, pending: (item["invoice"] is None) == pending,
    ("price", "lookup_keys"): lambda price, keys: price["lookup_key"] in keys,
    ("promotion_code", "code"): lambda promotion, code: promotion["code"].lower() == code.lower(),
    ("promotion_code", "coupon"): lambda promotion, coupon: promotion["coupon"]["id"] == coupon,
    ("subscription_schedule", "scheduled"): lambda schedule, scheduled: (
        not scheduled or schedule["status"] == "not_started"
    ),
    ("subscription", "status"): lambda subscription, status: (
        status in ("all", subscription["status"], "current" if subscription["_subscriber"] else "ended")
    ),
    ("subscription", "plan"): lambda subscription, plan: plan in subscription["_prices"],
    ("subscription", "price"): lambda subscription, price: price in subscription["_prices"],
}


def list_of(tx: Transaction, kind: str, params: Params | None = None, **equal: Any) -> Obj:
    """One page of the objects that pass the request's filters."""
    tests = []
    for name, wanted in omit(tx.params if params is None else params, PAGING).items():
        if wanted is None:
            continue
        if name in CHECKED_REFERENCES and not tx.find(name, wanted, deleted=True):
            raise no_such(name, wanted, name)
        if test := FILTERS.get((kind, name)) or FILTERS.get(("*", name)):
            tests.append((test, wanted))
        elif not has_field(kind, name):
            raise Unsupported(f"the filter {name}")
        elif isinstance(wanted, dict):
            tests.append((matches, {name: wanted}))
        else:
            equal[name] = wanted
    # Stripe leaves a test clock's objects out of a list that is not narrowed to them.
    if kind in CLOCKED and not any(name in equal for name in ("customer", "subscription", "test_clock")):
        equal["test_clock"] = None
    for cursor in ("starting_after", "ending_before"):
        if tx.params.get(cursor) and not tx.find(kind, tx.params[cursor], deleted=True):
            raise no_such(kind, tx.params[cursor], cursor)
    if tx.params.get("starting_after") or tx.params.get("ending_before"):
        # The cursor's own object may no longer pass the filters, so its place is found among all ids.
        ids = list(tx.world.tables[tx.account, kind])
        place = ids.index(tx.params.get("starting_after") or tx.params["ending_before"])
        beyond = set(ids[:place] if tx.params.get("starting_after") else ids[place + 1 :])
        tests.append((lambda obj, allowed: obj["id"] in allowed, beyond))
    rows = tx.select(kind, **equal)
    return _page(tx, (obj for obj in rows if all(test(obj, wanted) for test, wanted in tests)))


def page_of(tx: Transaction, rows: Iterable[Obj]) -> Obj:
    """One page of objects that the caller has chosen and ordered."""
    if after := tx.params.get("starting_after"):
        rows = islice(dropwhile(lambda obj: obj["id"] != after, rows), 1, None)
    if before := tx.params.get("ending_before"):
        rows = takewhile(lambda obj: obj["id"] != before, rows)
    return _page(tx, rows)


def _page(tx: Transaction, rows: Iterable[Obj]) -> Obj:
    limit = page_size(tx)
    if tx.params.get("ending_before"):
        if tx.params.get("starting_after"):
            raise exclusive("ending_before", "starting_after")
        found = list(rows)
        data = found[-limit:]
    else:
        found = list(islice(rows, limit + 1))
        data = found[:limit]
    return {"object": "list", "data": data, "has_more": len(found) > limit, "url": tx.path}


def page_size(tx: Transaction) -> int:
    limit = tx.params.get("limit")
    return 10 if limit is None else min(max(int(limit), 1), 100)


def matches(value: Any, wanted: Any) -> bool:
    """Whether a field equals a value, lies in a range, or has such fields."""
    if not isinstance(wanted, dict):
        return wanted is None or bool(value == wanted)
    if value is None:
        return False
    if isinstance(value, dict):
        return all(matches(value.get(name), inner) for name, inner in wanted.items())
    if not wanted.keys() <= RANGE.keys():
        raise Invalid("Invalid range")
    return all(bound is None or RANGE[name](value, bound) for name, bound in wanted.items())
