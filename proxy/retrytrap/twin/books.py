"""The twin's own account of the money that a request moved, against which the audit is checked.

It is read from how the objects changed, and not from the request, so a new handler cannot forget to report.
"""

from collections import Counter
from collections.abc import Iterator

from retrytrap.formats.json import dig
from retrytrap.model.money import OPPOSITE, Flow, Movement, Standing
from retrytrap.twin.world import Obj, Transaction

Line = tuple[Flow, Standing, int]


def movements_in(tx: Transaction) -> list[Movement]:
    """The money that a transaction moves. Call it before the commit, while the old objects are still stored."""
    changes = Counter[tuple[Flow, Standing, str]]()
    # Setting a customer's balance makes no balance transaction, so it is read from the customer. Any other change
    # makes one, which has the right currency, and then the customer is skipped so that it is not counted twice.
    itemised = tx.created("customer_balance_transaction")
    for now in (obj for obj in tx.touched() if not (itemised and obj["object"] == "customer")):
        currency = now.get("currency") or dig(now, "amount.monetary.currency") or "usd"
        for sign, obj in ((1, now), (-1, tx.stored(now))):
            for flow, standing, amount in _lines(obj) if obj else ():
                changes[flow, standing, currency] += sign * amount
    return [
        Movement(flow if amount > 0 else OPPOSITE[flow], abs(amount), currency, standing)
        for (flow, standing, currency), amount in changes.items()
        # A hold that ends, by capture or release, moves nothing of itself.
        if amount > 0 or (amount and standing != "held")
    ]


def _lines(obj: Obj) -> Iterator[Line]:
    """What an object has moved so far. A transfer's mirror in the seller's account is left out."""
    match obj["object"]:
        case "charge" if obj["status"] != "failed" and not obj["source_transfer"]:
            if obj["captured"]:
                yield "from customer", "settled", obj["amount_captured"]
            elif not obj["refunded"]:
                yield "from customer", "held", obj["amount"]
        case "refund" if obj["balance_transaction"] and not obj["source_transfer_reversal"]:
            yield "to customer", "settled", obj["amount"]
        case "customer":
            yield "to customer", "settled", -(obj["balance"] or 0)
        case "customer_balance_transaction" if obj["type"] not in (
            "applied_to_invoice",
            "unapplied_from_invoice",
        ):
            yield "to customer", "settled", -obj["amount"]
        case "billing.credit_grant":
            yield "to customer", "settled", obj["amount"]["monetary"]["value"]
        case "transfer":
            yield "to seller", "settled", obj["amount"]
        case "transfer_reversal":
            yield "from seller", "settled", obj["amount"]
        case "fee_refund":
            yield "to seller", "settled", obj["amount"]
        case "payout" if obj["status"] != "canceled":
            yield "to bank", "settled", obj["amount"]
