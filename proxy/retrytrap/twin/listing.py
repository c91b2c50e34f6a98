"""Lists and searches: their filters and pages. As on Stripe, a search lags behind writes, and so cannot confirm one."""

import operator
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from itertools import dropwhile, islice, takewhile
from typing import Any, NamedTuple

from retrytrap.formats.forms import form_text
from retrytrap.model.errors import Unsupported
from retrytrap.twin.errors import Invalid, exclusive
from retrytrap.twin.params import omit, present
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

# A program that polls is taken to have waited, since its time may be real.
LAG_SECONDS = 60
LAG_SEARCHES = 3
MAX_CLAUSES = 10

CARD_FIELDS = " ".join(
    f"payment_method_details.card.{name}"
    for name in ("brand", "exp_month", "exp_year", "fingerprint", "last4")
)
SEARCH_FIELDS = {
    "charge": "amount billing_details.address.postal_code created currency customer disputed refunded status "
    + CARD_FIELDS,
    "customer": "created email name phone",
    "invoice": "created currency customer number receipt_number status subscription total",
    "payment_intent": "amount created currency customer status",
    "price": "active currency lookup_key product type",
    "product": "active description name shippable url",
    "subscription": "canceled_at created status",
}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CLAUSE = (
    rf"\s*(-?)(?:metadata\[({_QUOTED})\]|([\w.]+))\s*([<>]=?|[:~=])\s*({_QUOTED}|[\w.-]+)\s*(AND\b|OR\b)?"
)


def list_of(tx: Transaction, kind: str, **equal: Any) -> Obj:
    """One page of the objects that pass the request's filters."""
    tests = []
    for name, wanted in present(omit(tx.params, PAGING)).items():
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
    if cursor_id := tx.params.get("starting_after") or tx.params.get("ending_before"):
        # The cursor's own object may no longer pass the filters, so its place is found among all ids.
        ids = list(tx.world.tables[tx.account, kind])
        place = ids.index(cursor_id)
        beyond = ids[:place] if tx.params.get("starting_after") else ids[place + 1 :]
        tests.append((FILTERS["*", "ids"], set(beyond)))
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


class Clause(NamedTuple):
    negated: bool
    path: list[str]
    relation: str
    wanted: str | None

    def holds(self, obj: Obj) -> bool:
        value: Any = obj
        for name in self.path:
            value = value.get(name) if isinstance(value, dict) else None
        if self.path == ["refunded"] and not value:
            value = False if obj["amount_refunded"] else None  # false means partly refunded
        return self._compare(value) != self.negated

    def _compare(self, value: Any) -> bool:
        if self.wanted is None or value is None:
            return self.wanted is None and value is None
        if self.relation in COMPARISONS:
            return isinstance(value, int) and COMPARISONS[self.relation](value, int(self.wanted))
        text, wanted = form_text(value).lower(), self.wanted.lower()
        if self.path[0] in ("name", "description") and f" {wanted} " in f" {text} ":
            return True  # an exact match on text is a match of whole words
        return wanted in text if self.relation == "~" else wanted == text


def search(kind: str, tx: Transaction) -> Obj:
    clauses, joiner = _parse_query(kind, tx.params["query"])
    searches = tx.count("searches")
    combine = any if joiner == "OR" else all
    found = [
        obj
        for obj in tx.select(kind)
        if _indexed(obj, tx.now, searches) and combine(clause.holds(obj) for clause in clauses)
    ]
    page = tx.params.get("page") or "0"
    if not re.fullmatch(r"[0-9]{1,9}", page):
        raise Invalid("Invalid page: use the next_page of an earlier search.", param="page")
    start, end = int(page), int(page) + page_size(tx)
    more = len(found) > end
    result = {"object": "search_result", "data": found[start:end], "has_more": more, "url": tx.path}
    if "total_count" in (tx.params.get("expand") or ()):
        result["total_count"] = len(found)
    return result | {"next_page": str(end) if more else None}


def _indexed(obj: Obj, now: int, searches: int) -> bool:
    if "_added_at" not in obj:
        return True
    time, searches_then = obj["_added_at"]
    return bool(now - time >= LAG_SECONDS or searches - searches_then > LAG_SEARCHES)


def _parse_query(kind: str, query: str) -> tuple[list[Clause], str]:
    clauses: list[Clause] = []
    joiners, position = set(), 0
    while position < len(query):
        match = re.compile(_CLAUSE, re.IGNORECASE).match(query, position)
        if not match or len(clauses) == MAX_CLAUSES:
            raise Invalid("We were unable to parse your search query.", param="query")
        negated, key, name, relation, value, joiner = match.groups()
        if name and name not in SEARCH_FIELDS[kind].split():
            raise Invalid(
                f"Field `{name}` is an unsupported search field for resource `{kind}s`.", param="query"
            )
        wanted = None if value.lower() == "null" else _unquoted(value)
        if relation in COMPARISONS and not re.fullmatch(r"-?[0-9]{1,18}", wanted or ""):
            raise Invalid(f"The operator {relation} needs a number.", param="query")
        path = name.split(".") if name else ["metadata", _unquoted(key)]
        clauses.append(Clause(bool(negated), path, relation, wanted))
        position = match.end()
        if position < len(query):
            joiners.add((joiner or "AND").upper())
    if len(joiners) > 1:
        raise Invalid("A search query cannot mix AND with OR.", param="query")
    return clauses, min(joiners, default="AND")


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text[0] in "'\"" else text
