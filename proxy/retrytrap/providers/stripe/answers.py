"""What Stripe's answer to a write says, and which ids turn out to name one payment or one card."""

from collections.abc import Iterator
from typing import Any

from retrytrap.formats.json import dig, id_of, integer
from retrytrap.providers.answers import FULLY_NAMED, CommitState, Listed, Owned, WriteFacts
from retrytrap.providers.interface import ApiRequest, Memory
from retrytrap.providers.operations import Operation
from retrytrap.providers.stripe.movements import read_movements
from retrytrap.providers.stripe.objects import (
    HOLDERS,
    Object,
    card_of,
    identity,
    objects_in,
    owner_of,
    stands,
    synonyms,
)
from retrytrap.providers.stripe.requests import money_of

# The ways in which a target can be named.
BY_CHARGE, BY_INTENT, BY_INVOICE, BY_CUSTOMER, BY_CARD = 1, 2, 4, 8, 16
_WELL_NAMED = {FULLY_NAMED, BY_CHARGE | BY_INTENT, BY_CUSTOMER}
_FINISHED = ("succeeded", "canceled", "paid", "void")
_INHERITED = (
    "amount",
    "amount_remaining",
    "currency",
    "customer",
    "payment_method",
    "capture_method",
    "description",
    "metadata",
)
_CHANGES_A_BALANCE = ("customer_balance_transaction", "credit_note", "invoice", "subscription")


def read_answer(write: WriteFacts, api_request: ApiRequest, made: Object, memory: Memory) -> None:
    operation, found = api_request.operation, made
    if operation.name == "refund":
        found = _name_the_payment(write, api_request, found)
    elif operation.name == "payment":
        _name_the_payer(write, api_request, found)
        if api_request.path.startswith("/v1/charges"):
            write.listed = Listed.IN_FULL_LISTS  # it has no PaymentIntent
    elif operation.name == "payout" and write.names:
        write.listed = Listed.IN_NONE  # we do not read a listed payout's destination
    if found:
        _read_object(write, operation, found)
    acted_on = made or memory.get(write.guard) or {}
    if write.guard and acted_on:
        _inherit(write, api_request, acted_on)
    read_movements(write, api_request, acted_on, memory)
    write.half_named = write.naming not in _WELL_NAMED


def aliases(api_request: ApiRequest, document: Any, memory: Memory) -> Iterator[list[str] | Owned]:
    for found in objects_in(document, HOLDERS, oldest_first=True):
        yield from synonyms(found)
        if not (id := identity(found)):
            continue
        is_answer = found is document and api_request.write
        if owner := owner_of(found):
            yield Owned(id, owner)
        elif is_answer and api_request.operation.name == "customer":
            # A customer that a retry creates again is the same person under a new id.
            yield Owned(id, f"person {found.get('name')} {found.get('description')} {found.get('metadata')}")
        if not (is_answer and "balance" in api_request.params):
            _remember(found, id, memory)
        if found is document and not is_answer and found["object"] in ("charge", "payment_intent"):
            memory[f"amount {id_of(found)}"] = found.get("amount")
        if is_answer and found["object"] == "payment_intent":
            # A test value such as pm_card_visa becomes a new payment method each time.
            given = (id_of(found.get("payment_method")), id_of(api_request.params.get("payment_method")))
            yield [name for name in given if name]


def _remember(found: Object, id: str, memory: Memory) -> None:
    """Notes what a later write may rely on without stating it: an unfinished object's terms, and a balance."""
    kind, customer = found["object"], id_of(found.get("customer"))
    if kind in ("payment_intent", "invoice"):
        if found.get("status") in _FINISHED:
            memory.pop(id, None)
        else:
            memory[id] = {name: found[name] for name in _INHERITED if found.get(name)}
    if kind == "customer":
        memory[f"balance {id}"] = integer(found.get("balance"))
    elif customer and kind in _CHANGES_A_BALANCE:
        memory.pop(f"balance {customer}", None)


def _inherit(write: WriteFacts, api_request: ApiRequest, found: Object) -> None:
    """A step, such as a confirm, has its object's customer, amount and metadata."""
    if write.amount is None:
        write.amount, write.currency = money_of(found.get("amount"), found.get("currency"))
    name, metadata = api_request.operation.name, found.get("metadata")
    if name in ("payment", "invoice_payment") and type(metadata) is dict:
        write.inherited = metadata
    if name == "payment":
        _name_the_payer(write, api_request, found)
        if (customer := id_of(found.get("customer"))) or write.inherited:
            labels = sorted(map(str, (write.inherited or {}).items()))
            write.request = hash(
                (customer, write.amount, write.currency, str(found.get("description")), *labels)
            )


def _read_object(write: WriteFacts, operation: Operation, found: Object) -> None:
    write.made, write.in_progress = identity(found), found.get("status") in ("pending", "processing")
    amount, currency = money_of(found.get("amount"), found.get("currency"))
    write.currency = write.currency or currency
    if write.amount is None:
        write.amount = amount
    if type(created := found.get("created")) is int and 0 < created < 2**40:
        write.created = created
    if operation.nature == "money" and not stands(found):
        write.state = CommitState.DECLINED


def _name_the_payment(write: WriteFacts, api_request: ApiRequest, found: Object) -> Object:
    """Names a refund's target. Returns the refund object, which some routes wrap in a charge or a credit note."""
    charge, intent = id_of(found.get("charge")), id_of(found.get("payment_intent"))
    if found.get("object") == "charge":
        charge = id_of(found)
        found = dig(found, "refunds.data.0") or {"currency": found.get("currency")}
    elif found.get("object") == "credit_note":
        refund = found.get("refund") or dig(found, "refunds.0.refund") or found.get("id")
        found = refund if type(refund) is dict else {"id": refund, "currency": found.get("currency")}
        charge, intent = id_of(found.get("charge")), id_of(found.get("payment_intent"))
    invoice = id_of(api_request.params.get("invoice"))
    intent = intent or id_of(api_request.params.get("payment_intent"))
    if not charge and api_request.target not in (intent, invoice):
        charge = api_request.target
    write.names = [name for name in (invoice, charge, intent) if name]
    write.target = charge or api_request.target
    write.naming = BY_CHARGE * bool(charge) + BY_INTENT * bool(intent) + BY_INVOICE * bool(invoice)
    return found if type(found) is dict else {}


def _name_the_payer(write: WriteFacts, api_request: ApiRequest, found: Object) -> None:
    """A payment's target is its customer if it has one, and otherwise its card."""
    given = None if api_request.guard else api_request.target
    customer = id_of(api_request.params.get("customer")) or id_of(found.get("customer"))
    if customer:
        write.target, write.names, write.naming = customer, [customer], BY_CUSTOMER
        return
    method = given or id_of(api_request.params.get("payment_method"))
    card = card_of(found) if found else ""
    write.names = [name for name in (id_of(found.get("payment_method")), method, card) if name]
    write.target, write.naming = method, BY_CARD if card else 0
