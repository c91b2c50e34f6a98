"""One write: what the upstream did with it, and what the agent was told."""

import math
from enum import IntEnum
from typing import Any

import msgspec
from msgspec import Struct

from retrytrap.formats.json import dig, id_of
from retrytrap.model.http import Response
from retrytrap.model.recording import Exchange, Outcome
from retrytrap.providers.mcp import messages as mcp
from retrytrap.providers.plain_http import KEY_PARAMS, created_id
from retrytrap.providers.requests import STRIPE, ApiRequest
from retrytrap.providers.stripe.objects import Object, card_of, identity, stands
from retrytrap.providers.stripe.requests import money_of

NEVER = math.inf

_NOT_OF_THE_INTENT = frozenset(("expand", *KEY_PARAMS))
_sorted_json = msgspec.json.Encoder(order="sorted").encode


class Fate(IntEnum):
    APPLIED = 1
    REPLAYED = 2  # the answer to an earlier request under the same key
    DECLINED = 3  # it ran, and did nothing: so neither did an earlier attempt under its key
    NOT_APPLIED = 4
    UNKNOWN = 5
    CLASHED = 6  # another request under its key was still running
    MISSED = 7  # a replay had no answer for it


class Told(IntEnum):
    SUCCESS = 1
    REFUSAL = 2
    LATER = 3  # a refusal that says nothing of earlier attempts, such as 429
    DOUBT = 4


class Named:
    """How a target is named, as bits. Two targets are known to differ only if they are named in one way."""

    CHARGE = 1
    INTENT = 2
    INVOICE = 4
    CUSTOMER = 8
    CARD = 16
    FULLY = 31


class Attempt(Struct, array_like=True, kw_only=True, gc=False):
    source: int  # which recording, and where in it
    position: int
    started: float
    ended: float  # when the agent stopped waiting
    fate: Fate
    told: Told
    key: str
    guard: str
    request: int  # a digest: equal for requests that differ only in order and encoding
    asked: int | None
    amount: int | None  # as asked, or else as answered
    currency: str | None
    target: str | None  # the name to print
    names: list[str]  # every id of the target
    named: int = Named.FULLY
    declared_id: str = ""
    made: str = ""
    created: int | None = None  # by the upstream's clock
    by_charge: bool = False  # a payment that has no PaymentIntent
    # Set by the ledger.
    book: int = 0
    place: int = 0  # equal for equal targets, however they were named

    @property
    def is_plain(self) -> bool:
        """Whether the agent was told the truth, and it was a plain yes or no."""
        if self.fate in (Fate.APPLIED, Fate.REPLAYED):
            return self.told is Told.SUCCESS
        return self.fate is not Fate.UNKNOWN and self.told is not Told.DOUBT


def attempt_of(
    exchange: Exchange,
    call: ApiRequest,
    answer: Response | None,
    document: Any,
    source: int = 0,
    position: int = 0,
) -> Attempt:
    """`answer` is the true one, and `document` its JSON."""
    outcome = exchange.outcome
    fate = _fate(outcome, call, answer)
    attempt = Attempt(
        source=source,
        position=position,
        started=exchange.started,
        ended=outcome.ended or exchange.started,
        fate=fate,
        told=_told(outcome, call, answer, fate),
        key=call.key,
        guard=call.guard,
        request=_digest(exchange, call),
        asked=call.amount,
        amount=call.amount,
        currency=call.currency,
        target=call.target,
        names=[call.target] if call.target else [],
    )
    found = document if type(document) is dict and fate <= Fate.REPLAYED else {}
    if call.api == STRIPE:
        _read_stripe(attempt, call, found)
    elif found:
        attempt.made = (id_of(dig(found, call.id_field)) if call.id_field else created_id(found)) or ""
    if attempt.made and attempt.made != call.guard and attempt.made in call.path.split("/"):
        attempt.made = ""  # the answer is the thing that was acted on
    return attempt


def declared_id(call: ApiRequest, fields: list[str]) -> str:
    values = []
    for field in fields:
        name = field.removeprefix("metadata.").removeprefix("metadata[").removesuffix("]")
        metadata = call.params.get("metadata")
        value = metadata.get(name) if type(metadata) is dict else None
        if text := id_of(value if value or call.api == STRIPE else dig(call.params, name)):
            values.append(f"{name}={text}")
    return ", ".join(values)


def _fate(outcome: Outcome, call: ApiRequest, answer: Response | None) -> Fate:
    if outcome.problem and outcome.problem.kind == "miss":
        return Fate.MISSED
    if not outcome.sent:
        return Fate.NOT_APPLIED
    if answer is None or answer.status >= 500 or answer.status == 408:
        return Fate.UNKNOWN
    replayed = answer.header("idempotent-replayed").lower() == "true"
    if answer.status < 300 or (answer.status in (302, 303) and call.api != STRIPE):
        return Fate.REPLAYED if replayed else Fate.APPLIED
    if b"idempotency_key_in_use" in answer.body:
        return Fate.CLASHED
    ran = replayed or answer.status == 402 or answer.header("stripe-should-retry") == "false"
    return Fate.DECLINED if ran and b"idempotency_error" not in answer.body else Fate.NOT_APPLIED


def _told(outcome: Outcome, call: ApiRequest, answer: Response | None, fate: Fate) -> Told:
    if not outcome.delivered or (outcome.fault and outcome.fault.kind == "garble"):
        return Told.DOUBT
    seen = answer
    if outcome.shown:
        seen = mcp.unwrap(outcome.shown) if call.mcp else outcome.shown
    if outcome.problem and outcome.problem.kind != "network" and not outcome.sent:
        return Told.LATER  # our own refusal, which says that nothing was sent
    # A tool error has no status, so the fault's stands in.
    status = (outcome.fault and outcome.shown and outcome.fault.status) or (seen.status if seen else 500)
    if status < 400:
        return Told.SUCCESS
    if status >= 500 or status in (408, 409) or fate in (Fate.APPLIED, Fate.REPLAYED):
        return Told.DOUBT
    if status in (401, 403, 429) or (seen and b"idempotency_error" in seen.body):
        return Told.LATER
    return Told.REFUSAL


def _digest(exchange: Exchange, call: ApiRequest) -> int:
    params = call.params
    if not _NOT_OF_THE_INTENT.isdisjoint(params):
        params = {name: value for name, value in params.items() if name not in _NOT_OF_THE_INTENT}
    request = exchange.request
    # A body that is not made of parameters counts as it is.
    body = b"" if call.api == STRIPE or _is_parsed(exchange) else request.body
    try:
        return hash((call.method, call.path, request.port, _sorted_json(params), body))
    except (ValueError, RecursionError):
        return hash((call.method, call.path, request.body))


def _is_parsed(exchange: Exchange) -> bool:
    request = exchange.request
    return "form" in request.header("content-type").lower() or isinstance(request.json(), dict)


def _read_stripe(attempt: Attempt, call: ApiRequest, found: Object) -> None:
    operation = call.kind.name
    if operation == "refund":
        found = _name_the_payment(attempt, call, found)
    elif operation == "payment":
        attempt.by_charge = call.path.startswith("/v1/charges")
        name_the_payer(attempt, call, found)
    if not found:
        return
    attempt.made = identity(found)
    amount, currency = money_of(found.get("amount"), found.get("currency"))
    attempt.currency = attempt.currency or currency
    if attempt.amount is None:
        attempt.amount = amount
    if type(created := found.get("created")) is int and 0 < created < 2**40:
        attempt.created = created
    if call.kind.nature == "money" and not stands(found):
        attempt.fate = Fate.DECLINED


def _name_the_payment(attempt: Attempt, call: ApiRequest, found: Object) -> Object:
    """Returns the refund itself, which some routes answer within another object."""
    charge, intent = id_of(found.get("charge")), id_of(found.get("payment_intent"))
    if found.get("object") == "charge":
        charge = id_of(found)
        found = dig(found, "refunds.data.0") or {"currency": found.get("currency")}
    elif found.get("object") == "credit_note":
        refund = found.get("refund") or dig(found, "refunds.0.refund") or found.get("id")
        found = refund if type(refund) is dict else {"id": refund, "currency": found.get("currency")}
        charge, intent = id_of(found.get("charge")), id_of(found.get("payment_intent"))
    invoice = id_of(call.params.get("invoice"))
    intent = intent or id_of(call.params.get("payment_intent"))
    if not charge and call.target not in (intent, invoice):
        charge = call.target
    attempt.names = [name for name in (invoice, charge, intent) if name]
    attempt.target = charge or call.target
    attempt.named = Named.CHARGE * bool(charge) + Named.INTENT * bool(intent) + Named.INVOICE * bool(invoice)
    return found if type(found) is dict else {}


def name_the_payer(attempt: Attempt, call: ApiRequest, found: Object) -> None:
    """The customer if there is one, and else the card."""
    given = None if call.guard else call.target
    customer = id_of(call.params.get("customer")) or id_of(found.get("customer"))
    if customer:
        attempt.target, attempt.names, attempt.named = customer, [customer], Named.CUSTOMER
        return
    method = given or id_of(call.params.get("payment_method"))
    card = card_of(found) if found else ""
    attempt.names = [name for name in (id_of(found.get("payment_method")), method, card) if name]
    attempt.target, attempt.named = method, Named.CARD if card else 0
