"""The API's objects, lists and events, as JSON."""

import re
from pathlib import Path
from sys import intern
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from retrytrap.formats.files import open_text
from retrytrap.formats.json import dig, id_of, objects_of, values_in
from retrytrap.model.account import (
    BANK,
    BILL,
    DESCRIPTION,
    IN_EVENT,
    IN_LIST,
    IN_PARENT,
    LAST_TIME,
    MOVED,
    NO_KEY,
    UNDONE,
    WAITING,
    AccountHistory,
    MoneyObject,
)
from retrytrap.model.errors import InputError

OPERATIONS = {
    "refund": "refund",
    "charge": "payment",
    "payment_intent": "payment",
    "transfer": "transfer",
    "payout": "payout",
}
# Any other status has moved money, or will unless it fails.
STATES = {
    **dict.fromkeys(("failed", "canceled", "cancelled", "blocked", "expired"), UNDONE),
    **dict.fromkeys(("incomplete", "uncaptured", "requires_action", "requires_capture"), WAITING),
    **dict.fromkeys(("requires_confirmation", "requires_payment_method"), WAITING),
}
# Only these events name the request that made their object.
BIRTHS = (
    *("refund.created", "transfer.created", "payout.created"),
    *("charge.succeeded", "charge.pending", "payment_intent.succeeded"),
)
_LISTS = ("list", "search_result")
_KINDS = (*OPERATIONS, *_LISTS, "event", "balance_transaction")
_MENTION = re.compile(rf'"object"\s*:\s*"(?:{"|".join(_KINDS)})"')


class _Fields(Struct, gc=False):
    id: str
    amount: Annotated[int, Meta(ge=0, le=2**62)]
    currency: Annotated[str, Meta(min_length=3, max_length=3)]
    created: Annotated[int, Meta(ge=0, le=LAST_TIME)]
    status: str | None = None
    metadata: dict[str, Any] | list[None] | None = None  # PHP writes an empty one as a list
    description: str | None = None
    amount_captured: int | None = None
    amount_received: int | None = None
    amount_refunded: int | None = None
    amount_reversed: int | None = None
    # Most of these are an id, or the whole object if it was expanded.
    charge: Any = None
    payment_intent: Any = None
    reason: Any = None
    customer: Any = None
    payment_method: Any = None
    source: Any = None
    destination: Any = None
    reversed_by: Any = None
    captured: Any = None
    transfer_group: Any = None
    invoice: Any = None
    source_transaction: Any = None
    automatic: Any = None
    source_transfer: Any = None
    source_transfer_reversal: Any = None
    balance_transaction: Any = None
    refunds: Any = None
    charges: Any = None
    latest_charge: Any = None
    livemode: Any = None
    payment_method_details: Any = None
    receipt_email: Any = None


def is_document(path: Path, head: str) -> bool:
    """Whether the file's first value is Stripe's, as opposed to a recording that has such a value somewhere."""
    if not (head.lstrip().startswith(("{", "[")) and _MENTION.search(head)):
        return False
    with open_text(path) as file:
        first = next(iter(objects_of(next(values_in(file, str(path)), None))), {})
    # A very long list begins with only one of its members.
    is_list = bool(dig(first, "data.0.object")) or list(first) in (["has_more"], ["url"])
    return is_list or "object" in first or _moves_money(first)


class Documents:
    """Adds what it is given to an account."""

    def __init__(self, account: AccountHistory) -> None:
        self._account = account
        self._ended: set[str] = set()
        self._unended: dict[str, str] = {}

    @property
    def cut_short(self) -> list[str]:
        """The files that have a page of a list whose last page no file has."""
        return list(dict.fromkeys(file for kind, file in self._unended.items() if kind not in self._ended))

    def read(self, path: Path) -> None:
        name, kind, has_more = str(path), None, None
        with open_text(path) as file:
            for value in values_in(file, name):
                for document in value if type(value) is list else (value,):
                    if type(document) is not dict:
                        continue
                    self.take(document, name)
                    if "has_more" in document and "data" in document:
                        self._note_page(dig(document, "data.0.object"), document["has_more"], name)
                    else:  # a very long list comes in pieces
                        kind, has_more = document.get("object", kind), document.get("has_more", has_more)
        self._note_page(kind, has_more, name)

    def _note_page(self, kind: object, has_more: object, name: str) -> None:
        if has_more:
            self._unended.setdefault(str(kind), name)
        elif has_more is not None:
            self._ended.add(str(kind))

    def take(self, found: dict[str, Any], name: str, connected: str = "", witness: int = IN_LIST) -> None:
        kind = found.get("object")
        if type(kind) is str and kind in OPERATIONS:
            self._add(found, name, connected, witness)
        elif kind == "event":
            for subject in objects_of(dig(found, "data.object")):
                self.take(subject, name, id_of(found.get("account")) or connected, IN_EVENT)
                made = self._account.objects.get(_id(subject))
                if made and found.get("type") in BIRTHS and dig(found, "request.id"):
                    key = dig(found, "request.idempotency_key")
                    made.key = hash(str(key)) if key else NO_KEY
        elif kind == "balance_transaction":
            if type(source := found.get("source")) is dict:
                self.take(source, name, connected, IN_PARENT)
        elif _moves_money(found):
            raise InputError(
                f"{name}: {found['id']:.80} lacks Stripe's own value for `object`. Export it unchanged."
            )
        elif kind in _LISTS or kind is None:
            for item in objects_of(found.get("data")):
                self.take(item, name, connected, witness)

    def _add(self, found: dict[str, Any], name: str, connected: str, witness: int) -> None:
        kind = found["object"]
        try:
            fields = msgspec.convert(found, _Fields, strict=False)
        except msgspec.ValidationError as error:
            raise InputError(
                f"{name}: the {kind} {id_of(found.get('id')) or 'with no id':.80} is not as Stripe writes it: {error}."
                " Export it again, unchanged."
            ) from None
        labels = fields.metadata if isinstance(fields.metadata, dict) else {}
        if fields.description:
            labels[DESCRIPTION] = fields.description
        state, returned, card = STATES.get((fields.status or "").lower(), MOVED), 0, ""
        if kind == "refund":
            party = id_of(fields.charge) or id_of(fields.payment_intent)
            state = UNDONE if fields.reason == "expired_uncaptured_charge" else state
        else:
            if OPERATIONS[kind] == "payment":
                card = _card(fields)
                party = id_of(fields.customer) or card or id_of(fields.payment_method or fields.source)
            else:
                party = id_of(fields.destination) or BANK
            returned = fields.amount_refunded or fields.amount_reversed or 0
            returned = fields.amount if fields.reversed_by else returned
            state = WAITING if state == MOVED and fields.captured is False else state
            if group := fields.transfer_group:
                labels["[transfer_group]"] = group
            if bill := fields.invoice or fields.source_transaction:
                labels[BILL] = id_of(bill)
            for inner in fields.refunds, fields.charges, fields.latest_charge:
                if type(inner) is dict:
                    self.take(inner, name, connected, IN_PARENT)
            if kind == "payment_intent":
                if state != MOVED:
                    return  # the state of its last attempt is the charge's to say
                witness = IN_PARENT
        # Stripe makes these by itself, or as the other side of an object that is already counted.
        if fields.automatic or fields.source_transfer or fields.source_transfer_reversal:
            state = UNDONE
        if fields.livemode is not None:
            self._account.modes.add(bool(fields.livemode))
        self._account.add(
            MoneyObject(
                id=_id(found) if kind == "payment_intent" else fields.id,
                operation=OPERATIONS[kind],
                created=fields.created,
                amount=fields.amount_captured or fields.amount_received or fields.amount,
                currency=intern(fields.currency.lower()),
                party=intern(party or ""),
                card=card,
                labels=encode_labels(labels),
                state=state,
                witness=witness,
                returned=returned,
                account=connected,
            ),
            id_of(fields.balance_transaction),
        )


def _moves_money(found: dict[str, Any]) -> bool:
    return "amount" in found and str(found.get("id")).startswith(("re_", "ch_", "tr_", "po_"))


def encode_labels(labels: dict[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(labels) if labels else b""
    except UnicodeEncodeError:  # half of an emoji
        return encode_labels({ascii(name): ascii(value) for name, value in labels.items()})


def _id(found: dict[str, Any]) -> str:
    """A PaymentIntent is known by its charge, so that the two count once."""
    is_intent = found.get("object") == "payment_intent"
    charge = is_intent and (id_of(found.get("latest_charge")) or id_of(dig(found, "charges.data.0")))
    return charge or str(found.get("id"))


def _card(fields: _Fields) -> str:
    """A retry may make a new customer or payment method, but the card keeps its fingerprint."""
    details = fields.payment_method_details
    means = details.get(str(details.get("type", "card"))) if type(details) is dict else fields.source
    return guest((type(means) is dict and means.get("fingerprint")) or fields.receipt_email)


def guest(mark: object) -> str:
    """Stands for a card's fingerprint or an email address, neither of which is kept."""
    return intern(f"({hash(str(mark).lower()):x})") if mark else ""
