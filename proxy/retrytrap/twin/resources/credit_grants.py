"""Credit grants, which pay for metered usage when its invoice is finalized."""

from collections import Counter

from retrytrap.formats.json import dig
from retrytrap.twin.amounts import at_least, checked_currency
from retrytrap.twin.errors import ApiError, missing
from retrytrap.twin.events import emit, on
from retrytrap.twin.params import present
from retrytrap.twin.periods import NEVER
from retrytrap.twin.resources import totals
from retrytrap.twin.routing import route
from retrytrap.twin.world import Obj, Transaction

GRANT, ENTRY = "billing.credit_grant", "billing.credit_balance_transaction"


@route("POST /v1/billing/credit_grants")
def create(tx: Transaction) -> Obj:
    tx.get("customer", tx.need("customer"), "customer")
    if not (money := tx.params["amount"].get("monetary")):
        raise missing("amount[monetary]")
    money["currency"] = checked_currency(money["currency"], "amount[monetary][currency]")
    value = at_least(1, money["value"], "amount[monetary][value]")
    defaults = {"category": "paid", "effective_at": tx.billing_time, "priority": 50}
    grant = tx.new(GRANT, defaults | present(tx.params), updated=tx.billing_time, _left=0)
    _move(tx, grant, value, "credits_granted")
    emit(tx, f"{GRANT}.created", grant)
    return grant


def _currency(grant: Obj) -> str:
    return str(grant["amount"]["monetary"]["currency"])


def _money(value: int, currency: str) -> Obj:
    return {"monetary": {"currency": currency, "value": value}, "type": "monetary"}


def _move(tx: Transaction, grant: Obj, value: int, why: str, line: Obj | None = None) -> Obj:
    grant["_left"] += value
    side = "credit" if value > 0 else "debit"
    details: Obj = {"amount": _money(abs(value), _currency(grant)), "type": why}
    if line:
        details[why] = {"invoice": line["invoice"], "invoice_line_item": line["id"]}
    fields = {"credit_grant": grant["id"], "effective_at": tx.billing_time, "type": side, side: details}
    entry = tx.new(ENTRY, fields, _customer=grant["customer"])
    emit(tx, f"{ENTRY}.created", entry)
    return entry


def _is_over(tx: Transaction, grant: Obj) -> bool:
    return bool(grant["voided_at"] or (grant["expires_at"] or NEVER) <= tx.billing_time)


@route("POST /v1/billing/credit_grants/{id}/expire", "POST /v1/billing/credit_grants/{id}/void")
def end(tx: Transaction, grant: Obj) -> Obj:
    voids = tx.path.endswith("/void")
    if _is_over(tx, grant):
        raise ApiError("This credit grant has already expired or been voided.")
    if voids and grant["_left"] < grant["amount"]["monetary"]["value"]:
        raise ApiError("A credit grant that has been applied to an invoice cannot be voided.")
    grant["voided_at" if voids else "expires_at"] = tx.billing_time
    if grant["_left"]:
        _move(tx, grant, -grant["_left"], "credits_voided" if voids else "credits_expired")
    emit(tx, f"{GRANT}.updated", grant)
    return grant


def _usable(tx: Transaction, customer: str) -> list[Obj]:
    """In the order in which Stripe spends them."""
    grants = list(tx.select(GRANT, customer=customer))[::-1]
    usable = [g for g in grants if g["effective_at"] <= tx.billing_time and not _is_over(tx, g)]
    return sorted(usable, key=lambda g: (g["priority"], g["expires_at"] or NEVER, g["category"] == "paid"))


def spend(tx: Transaction, customer: str, lines: list[Obj]) -> None:
    metered = [line for line in lines if dig(line, "price.recurring.meter")]
    for line in metered:
        for grant in _usable(tx, customer):
            prices = [price["id"] for price in grant["applicability_config"]["scope"].get("prices") or ()]
            covers = _currency(grant) == line["currency"] and (not prices or line["price"]["id"] in prices)
            if covers and (amount := min(grant["_left"], totals.net(line))) > 0:
                entry = _move(tx, grant, -amount, "credits_applied", line)
                kind = "credit_balance_transaction"
                line["pretax_credit_amounts"].append({"amount": amount, kind: entry["id"], "type": kind})


@on("invoice.voided")
def _give_back(tx: Transaction, invoice: Obj) -> None:
    for line in tx.select("line_item", invoice=invoice["id"]):
        for credit in line["pretax_credit_amounts"]:
            if entry := tx.follow(credit.get("credit_balance_transaction")):
                grant = tx.linked(entry["credit_grant"])
                _move(tx, grant, credit["amount"], "credits_application_invoice_voided", line)


@route("GET /v1/billing/credit_balance_summary")
def summary(tx: Transaction) -> Obj:
    customer, only = (
        tx.get("customer", tx.need("customer"), "customer"),
        tx.params["filter"].get("credit_grant"),
    )
    left = Counter({_currency(grant): 0 for grant in tx.select(GRANT, customer=customer["id"])})
    for grant in _usable(tx, customer["id"]):
        left[_currency(grant)] += grant["_left"] if only in (None, grant["id"]) else 0
    balances = [
        dict.fromkeys(("available_balance", "ledger_balance"), _money(value, currency))
        for currency, value in left.items()
    ]
    shown = {"balances": balances, "customer": customer["id"], "customer_account": None, "livemode": False}
    return {"object": "billing.credit_balance_summary"} | shown
