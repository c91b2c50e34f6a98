"""Stripe's Search, which lags behind writes and so cannot confirm one."""

import operator
import re
from typing import Any, NamedTuple

from retrytrap.formats.forms import form_text
from retrytrap.twin.errors import Invalid
from retrytrap.twin.listing import page_size
from retrytrap.twin.world import Obj, Transaction

# A run's clock stands still, so a program that polls is taken to have waited.
LAG_SECONDS = 60
LAG_SEARCHES = 3
MAX_CLAUSES = 10

CARD_FIELDS = " ".join(
    f"payment_method_details.card.{name}"
    for name in ("brand", "exp_month", "exp_year", "fingerprint", "last4")
)
FIELDS = {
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
    clauses, joiner = _parse(kind, tx.params["query"])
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


def _parse(kind: str, query: str) -> tuple[list[Clause], str]:
    clauses: list[Clause] = []
    joiners, position = set(), 0
    while position < len(query):
        match = re.compile(_CLAUSE, re.IGNORECASE).match(query, position)
        if not match or len(clauses) == MAX_CLAUSES:
            raise Invalid("We were unable to parse your search query.", param="query")
        negated, key, name, relation, value, joiner = match.groups()
        if name and name not in FIELDS[kind].split():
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
