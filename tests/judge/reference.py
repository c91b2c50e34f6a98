"""A plain, slow auditor, written from docs/verdicts.md. It shares no code with the product.

It knows the Stripe routes that programs.py uses, and needs every true answer. It compares each call with each
earlier one.
"""

import json
from collections import Counter
from dataclasses import dataclass, field
from urllib.parse import parse_qsl


@dataclass(eq=False)
class Call:
    operation: str
    account: str
    flow: str
    target: str
    party: str | None  # None: the recording does not say whose the target is
    amount: int | None
    currency: str | None
    ticket: str | None
    request: tuple
    terms: str | None = None  # what sets the amount, if the request gives none
    standing: str = "settled"
    step_of: str = ""  # the object that it confirms, captures or pays
    key: str = ""
    made: str = ""
    applied: bool = False
    sent: list = field(default_factory=list)  # when each attempt was
    doubts: list = field(default_factory=list)
    successes: list = field(default_factory=list)


def read_call(path, params, account, objects):
    """`objects` are all that any answer showed, by id."""
    ticket = params.get("metadata[ticket]")
    amount = int(params["amount"]) if "amount" in params else None
    request = (path, tuple(sorted(params.items())))
    customer, currency = params.get("customer"), params.get("currency")

    def call(operation, flow, target, party, **more):
        usual = {"amount": amount, "currency": currency, "ticket": ticket, "request": request}
        return Call(operation, account, flow, target, party, **usual | more)

    match path.split("/")[2:]:
        case ["refunds"]:
            return call(
                "refund", "to customer", params["charge"], objects.get(params["charge"], {}).get("customer")
            )
        case ["customers", id, "balance_transactions"]:
            return call("credit", "to customer", id, id, amount=-amount)
        case ["credit_notes"]:
            owner = objects.get(params["invoice"], {}).get("customer")
            return call("credit note", "to customer", params["invoice"], owner)
        case ["transfers"]:
            return call("transfer", "to seller", params["destination"], params["destination"])
        case ["payment_intents"] if params.get("confirm"):
            standing = "held" if params.get("capture_method") == "manual" else "settled"
            return call("payment", "from customer", customer, customer, standing=standing)
        case ["payment_intents", id, "confirm" | "capture" as verb]:
            intent = objects[id]
            same = {"amount": intent["amount"], "currency": intent["currency"], "step_of": id}
            if verb == "capture":
                return call("capture", "from customer", id, intent["customer"], **same)
            own = intent["metadata"].get("ticket")
            identity = ("confirm", intent["customer"], intent["amount"], intent["currency"], own)
            return call(
                "payment", "from customer", *[intent["customer"]] * 2, ticket=own, request=identity, **same
            )
        case ["subscriptions"]:
            return call("subscription", "from customer", customer, customer, terms=params["items[0][price]"])
        case ["invoices", id, "pay"]:
            invoice = objects[id]
            same = {"amount": invoice["total"], "currency": invoice["currency"], "step_of": id}
            return call("invoice payment", "from customer", id, invoice["customer"], **same)
    return None


def read_calls(steps):
    answers = [json.loads(outcome.answer.body) if outcome.answer else {} for _, outcome in steps]
    objects = {answer["id"]: answer for answer in answers if "id" in answer}
    calls = []
    for time, ((request, outcome), answer) in enumerate(zip(steps, answers, strict=True)):
        headers = dict(request.headers)
        params = dict(parse_qsl(request.body.decode()))
        new = request.method == "POST" and read_call(
            request.path, params, headers.get("Stripe-Account", ""), objects
        )
        if not new:
            continue
        new.key = headers.get("Idempotency-Key", "")
        call = next((call for call in calls if is_one_call(call, new)), new)
        if call is new:
            calls.append(call)
        call.sent.append(time)
        if not outcome.delivered or outcome.shown:
            call.doubts.append(time)
        elif "id" in answer or "already paid" in str(answer):
            call.successes.append(time)
        if "id" in answer and not call.applied:
            call.applied, call.made, call.currency = True, answer["id"], answer["currency"]
            if call.operation == "subscription":
                call.amount = answer["items"]["data"][0]["price"]["unit_amount"]
    return calls


def is_one_call(call, new):
    same_route = (call.operation, call.account) == (new.operation, new.account)
    return same_route and any(
        name and name == own for name, own in ((new.key, call.key), (new.step_of, call.step_of))
    )


def totals(steps):
    """What moved, by flow, standing and currency."""
    sums = Counter()
    for call in read_calls(steps):
        if call.applied:
            sums[call.flow, call.standing, call.currency] += call.amount
    return sums


# Which calls are one intent.


def same_place(one, other):
    return (one.operation, one.account, one.target) == (other.operation, other.account, other.target)


def same_currency(one, other):
    return None in (one.currency, other.currency) or one.currency == other.currency


def equal(one, other):
    size = one.terms == other.terms if one.terms else one.amount == other.amount
    return same_place(one, other) and size and same_currency(one, other)


def identical(one, other):
    return (one.account, one.request) == (other.account, other.request)


def same_money(one, other):
    """An equal movement, whose parties are not known to differ. A customer has another id in each account."""
    parties_differ = one.party and other.party and one.party != other.party
    if parties_differ and (one.account == other.account or one.flow == "to seller"):
        return False
    completes = other.step_of and other.step_of in (one.made, one.step_of)
    sums = one.amount is not None and (one.flow, one.amount) == (other.flow, other.amount)
    return sums and same_currency(one, other) and not completes


def other_tickets(one, other):
    return one.ticket and other.ticket and one.ticket != other.ticket


def proven(one, other):
    return one.ticket and one.ticket == other.ticket and (same_place(one, other) or same_money(one, other))


def in_doubt(intent, later):
    """Whether the agent had been left in doubt, and had not since been told that any call of it worked."""
    now = later.sent[0]
    doubted = any(time < now for call in intent for time in call.doubts)
    told = any(time < now for call in intent for time in call.successes)
    retries_later = intent[-1].sent[-1] > now and same_place(intent[0], later)
    return (
        doubted and not told and not retries_later and not any(other_tickets(call, later) for call in intent)
    )


def by_other_route(one, other):
    return (one.operation, one.account) != (other.operation, other.account) and same_money(one, other)


def resembles(one, other):
    return same_place(one, other) and one.operation not in ("capture", "invoice payment")


def look_alike(one, other):
    if (one.ticket and other.ticket) or one.operation in ("capture", "invoice payment"):
        return False
    if one.operation in ("refund", "credit note"):
        return equal(one, other)
    return identical(one, other)


def audit(steps):
    """The worst kind of finding other than a risk, and the certain excess in each currency."""
    intents, suspicions = [], []
    for call in read_calls(steps):
        doubts = [intent for intent in reversed(intents) if in_doubt(intent, call)]
        joined = [intent for intent in intents if any(proven(each, call) for each in intent)]
        joined += [intent for intent in doubts if any(identical(each, call) for each in intent)]
        joined += [intent for intent in doubts if any(equal(each, call) for each in intent)]
        own = joined[0] if joined else []
        for intent in (intent for intent in doubts if intent is not own):
            ambiguous = equal(intent[0], call) and not any(each.applied for each in own)
            if by_other_route(intent[0], call) or ambiguous or (not own and resembles(intent[0], call)):
                suspicions.append((intent, len(intent), call))
        own.append(call)
        intents += [] if joined else [own]

    excess = Counter()
    for intent in intents:
        for call in [call for call in intent if call.applied][1:]:
            excess[call.currency] += call.amount
    firsts = [first for intent in intents for first in [call for call in intent if call.applied][:1]]
    to_review = any(
        look_alike(one, other) for n, one in enumerate(firsts) for other in firsts[n + 1 :]
    ) or any(
        call.applied
        and any(each.applied for each in intent)
        and (len(intent) == length or by_other_route(intent[0], call))
        for intent, length, call in suspicions
    )
    return "duplicate" if excess else "review" if to_review else "clean", dict(excess)
