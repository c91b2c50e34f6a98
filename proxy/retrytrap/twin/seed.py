"""Turns a scenario's seed into API requests, and runs them to fill the twin's world.

Because the steps are plain requests, the same seed can also be sent to any other Stripe.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from retrytrap.formats.forms import Params, encode_form, parse_form
from retrytrap.model.errors import Unsupported, did_you_mean
from retrytrap.twin import banks
from retrytrap.twin.errors import ApiError
from retrytrap.twin.kinds import KINDS
from retrytrap.twin.params import omit
from retrytrap.twin.resources import accounts, all_routes, balance, debits
from retrytrap.twin.routing import dispatch
from retrytrap.twin.world import PLATFORM, Obj, Transaction, World, remove

SeedPath = tuple[str | int, ...]

# In the order that they are made, since a row may name those before it.
TABLES = {
    "accounts": "account",
    "test_clocks": "test_helpers.test_clock",
    "customers": "customer",
    "payment_methods": "payment_method",
    "meters": "billing.meter",
    "products": "product",
    "prices": "price",
    "coupons": "coupon",
    "promotion_codes": "promotion_code",
    "tax_rates": "tax_rate",
    "payment_intents": "payment_intent",
    "charges": "charge",
    "refunds": "refund",
    "invoiceitems": "invoiceitem",
    "invoices": "invoice",
    "subscriptions": "subscription",
    "subscription_schedules": "subscription_schedule",
    "credit_grants": "billing.credit_grant",
    "payment_links": "payment_link",
    "checkout_sessions": "checkout.session",
    "transfers": "transfer",
    "payouts": "payout",
}
_DEFAULTS: dict[str, Params] = {
    "account": {"type": "custom", "capabilities": {"transfers": {"requested": True}}},
    "payment_method": {"type": "card", "card": {"token": "tok_visa"}},
    "product": {"name": "Product"},
    "invoice": {"pending_invoice_items_behavior": "include"},
    "checkout.session": {"mode": "payment", "success_url": "https://example.com/paid"},
    **{kind: {"currency": "usd"} for kind in ("price", "invoiceitem", "transfer", "payout")},
}
# For each kind, the fields of a row that are not sent on creation, but cause later requests.
_LATER = {
    "checkout.session": "status payment_method",
    "invoice": "status",
    "payment_method": "customer",
    "refund": "status",
    "test_helpers.test_clock": "advance_to",
}
# For each kind and status, the requests that take a new object to that status.
_STEPS: dict[str, dict[str, list[str]]] = {
    "invoice": {
        "draft": [],
        "open": ["/v1/invoices/{}/finalize"],
        "paid": ["/v1/invoices/{}/finalize", "/v1/invoices/{}/pay"],
        "void": ["/v1/invoices/{}/finalize", "/v1/invoices/{}/void"],
    },
    "checkout.session": {
        "open": [],
        "complete": ["/v1/payment_pages/{}/confirm"],
        "expired": ["/v1/checkout/sessions/{}/expire"],
    },
    "refund": {"succeeded": [], "pending": [], "failed": []},
}
# For each status of a payment, the way to pay that leads to it, and whether the payment is confirmed.
_PAYMENTS = {
    "succeeded": ("pm_card_visa", True),
    "processing": ("pm_usBankAccount_success", True),
    "requires_capture": ("pm_card_visa", True),
    "requires_action": ("pm_card_authenticationRequired", True),
    "failed": ("pm_card_visa_chargeDeclined", True),
    "requires_confirmation": ("pm_card_visa", False),
    "requires_payment_method": (None, False),
    "canceled": (None, False),
}

OPENING_BALANCE = {"usd": 100_000_000}


class SeedError(Exception):
    def __init__(self, path: SeedPath, message: str) -> None:
        super().__init__(message)
        self.path = path


@dataclass
class SeedStep:
    """One POST. Its path and parameters use the seed's ids."""

    place: SeedPath
    path: str
    params: Params = field(default_factory=dict)
    # For each kind, the id that the seed gives to the object made.
    ids: dict[str, str] = field(default_factory=dict)
    declines: bool = False
    created: int | None = None
    status: str = ""  # of a bank debit or its refund, which is otherwise settled at once
    unlisted: bool = False  # a refund that only stands for a charge's `amount_refunded`


def steps(seed: Mapping[str, Any]) -> Iterator[SeedStep]:
    for name in seed.keys() - {*TABLES, "balance"}:
        raise SeedError(
            (name,), f"the seed has no table {name!r}. {did_you_mean(name, [*TABLES, 'balance'])}"
        )
    tables = {name: _rows(seed, name) for name in TABLES}
    for name, kind in TABLES.items():
        for index, row in enumerate(tables[name]):
            place = (name, index)
            if kind in ("payment_intent", "charge"):
                yield from _payment(place, row, tables)
            else:
                yield from _plain(place, kind, row)
    for index, row in enumerate(tables["test_clocks"]):
        if time := whole_number(row, "advance_to", place := ("test_clocks", index)):
            path = f"/v1/test_helpers/test_clocks/{_id_of(place, row, 'advance_to')}/advance"
            yield SeedStep((*place, "advance_to"), path, {"frozen_time": time})


def _rows(seed: Mapping[str, Any], name: str) -> list[Params]:
    rows = seed.get(name) or []
    if not isinstance(rows, list):
        raise SeedError((name,), "expected a list of rows")
    for index, row in enumerate(rows):
        if not isinstance(row, dict):
            raise SeedError((name, index), "expected a row, such as {id: ch_test_200, amount: 20000}")
        if (
            not isinstance(row.get("id") or "", str)
            or not str(row.get("id")).replace("-", "_").isidentifier()
        ):
            raise SeedError((name, index, "id"), "an id is made of letters, digits and underscores")
    return [_as_sent(row) for row in rows]


def _as_sent(row: Params) -> Params:
    """The row as a form would carry it, so that 20000 and "20000" are one value."""
    sent = {key: value for key, value in parse_form(encode_form(row)).items() if value != ""}
    return sent | ({"status": str(sent["status"]).lower()} if "status" in sent else {})


def whole_number(row: Params, name: str, place: SeedPath) -> int | None:
    text = row.get(name)
    if text is not None and not (isinstance(text, str) and text.isdecimal() and len(text) < 13):
        raise SeedError((*place, name), "expected a whole number")
    return None if text is None else int(text)


def _id_of(place: SeedPath, row: Params, field: str) -> str:
    if not row.get("id"):
        raise SeedError(place, f"a row with `{field}` needs an `id`")
    return str(row["id"])


def _plain(place: SeedPath, kind: str, row: Params) -> Iterator[SeedStep]:
    id, path, later = row.get("id"), KINDS[kind].path.rpartition("/")[0], _LATER.get(kind, "")
    defaults = {"currency": "usd"} if "amount_off" in row else _DEFAULTS.get(kind, {})
    if kind == "payment_method" and row.get("type", "card") != "card":
        defaults = {}
    params, status = defaults | omit(row, f"id created {later}"), str(row.get("status", ""))
    created = whole_number(row, "created", place)
    yield SeedStep(place, path, params, {kind: id} if id else {}, created=created, status=status)
    if later == "customer" and later in row:
        yield SeedStep(
            place, f"{path}/{_id_of(place, row, 'customer')}/attach", {"customer": row["customer"]}
        )
    elif status and (ways := _STEPS.get(kind)):
        if status not in ways:
            choices = ", ".join(ways)
            raise SeedError((*place, "status"), f"this status cannot be seeded. Choose from: {choices}.")
        paying = {"payment_method": row.get("payment_method", "pm_card_visa")} if status == "complete" else {}
        for step in ways[status]:
            yield SeedStep(place, step.format(_id_of(place, row, "status")), paying)


def _payment(place: SeedPath, row: Params, tables: dict[str, list[Params]]) -> Iterator[SeedStep]:
    """A charge and its PaymentIntent are made by one request, at the charge's row if it has one."""

    def paired(intent: Params, charge: Params) -> bool:
        links = (
            (charge.get("payment_intent"), intent.get("id")),
            (intent.get("latest_charge"), charge.get("id")),
        )
        return any(one and one == other for one, other in links)

    if place[0] == "charges":
        intent, charge = next((i for i in tables["payment_intents"] if paired(i, row)), {}), row
        status = charge.get("status", "succeeded")
        status = "requires_capture" if status == "succeeded" and charge.get("captured") == "false" else status
    elif any(paired(row, charge) for charge in tables["charges"]):
        return
    else:
        intent, charge, status = row, {}, row.get("status", "succeeded")
    if str(status) not in _PAYMENTS:
        raise SeedError(
            (*place, "status"), f"this status cannot be seeded. {did_you_mean(str(status), _PAYMENTS)}"
        )
    card, confirmed = _PAYMENTS[status]
    given = omit(intent | charge, "id status created latest_charge payment_intent captured amount_refunded")
    params = {"currency": "usd", **({"payment_method": card} if card else {}), **given}
    if card:
        params |= _way_to_pay(str(params["payment_method"]), tables, confirmed) | {"confirm": confirmed}
        params["capture_method"] = "manual" if status == "requires_capture" else "automatic"
    names = {
        "payment_intent": intent.get("id") or charge.get("payment_intent"),
        "charge": charge.get("id") or intent.get("latest_charge"),
    }
    ids = {kind: str(id) for kind, id in names.items() if id}
    created = whole_number(row, "created", place)
    yield SeedStep(place, "/v1/payment_intents", params, ids, status == "failed", created, status)
    refunded = whole_number(charge, "amount_refunded", place) or 0
    if (status == "canceled" or refunded) and not row.get("id"):
        raise SeedError(place, "this row needs an `id`")
    if status == "canceled":
        yield SeedStep(place, f"/v1/payment_intents/{row['id']}/cancel")
    rows = [r for r in tables["refunds"] if (r.get("charge") or r.get("payment_intent")) in ids.values()]
    if (rest := refunded - sum(whole_number(r, "amount", place) or refunded for r in rows)) > 0:
        yield SeedStep(
            (*place, "amount_refunded"), "/v1/refunds", {"charge": row["id"], "amount": rest}, unlisted=True
        )


def _way_to_pay(method: str, tables: dict[str, list[Params]], confirmed: bool) -> Params:
    """Parameters that name the type of the payment method, so that no account's settings can ask for a redirect."""
    kind = next((row.get("type") for row in tables["payment_methods"] if row.get("id") == method), None)
    if number := banks.predefined(method):
        kind = banks.kind_of(number)
    if kind in (None, "card"):
        return {"payment_method_types": ["card"]}
    mandate = {"mandate_data": {"customer_acceptance": {"type": "offline"}}} if confirmed else {}
    return {"payment_method_types": [kind], **mandate}


def apply_seed(world: World, seed: Mapping[str, Any], now: int) -> list[str]:
    """Fills a world, and returns the ids of the events that this caused."""
    all_routes()  # every world begins here, so this registers the resources before anything is dispatched
    with closing(Transaction(world, now, seeded_ids={})) as tx:
        opening = Counter(_opening_balance(seed))
        if world.tables:  # it was opened with no seed
            opening.subtract(OPENING_BALANCE)
        else:
            accounts.open_platform(tx)
        for currency, amount in (each for each in opening.items() if each[1]):
            source = {"id": None, "object": "topup", "currency": currency, "_account": PLATFORM}
            balance.post(tx, source | {"description": "Opening balance"}, "topup", amount)
        tx.commit()
    return [event for step in steps(seed) for event in _apply_step(world, step, now)]


def _opening_balance(seed: Mapping[str, Any]) -> dict[str, int]:
    if (given := seed.get("balance")) is None:
        return OPENING_BALANCE
    if not isinstance(given, dict):
        raise SeedError(("balance",), "expected amounts by currency, such as {usd: 50000}")
    row = parse_form(encode_form(given))
    return {name.lower(): amount for name in row if (amount := whole_number(row, name, ("balance",)))}


def _apply_step(world: World, step: SeedStep, now: int) -> list[str]:
    with closing(Transaction(world, step.created or now, path=step.path, seeded_ids=dict(step.ids))) as tx:
        try:
            made = dispatch(tx, parse_form(encode_form(step.params)))
            if step.unlisted:
                remove(tx.linked(made["id"]))
            _have_the_bank_answer(tx, step, made)
        except ApiError as error:
            if not (step.declines and error.commits):
                param = str(error.error.get("param") or "").partition("[")[0]
                raise SeedError((*step.place, *[param] * (param in step.params)), str(error)) from None
        except Unsupported as gap:
            raise SeedError(step.place, f"the twin does not model {gap}") from None
        tx.commit()
        return tx.events


def _have_the_bank_answer(tx: Transaction, step: SeedStep, made: Obj) -> None:
    stays_pending, fails = step.status in ("pending", "processing"), step.status == "failed"
    for obj in tx.created("charge", "refund"):
        if not stays_pending and debits.will_settle(tx, obj):
            debits.settle(tx, obj, fails=fails)
    needs_debit = stays_pending or (fails and made["object"] == "refund")
    if needs_debit and tx.linked(made["id"])["status"] != step.status:
        raise SeedError((*step.place, "status"), "only a bank debit or its refund can be given this status")


def check_seed(seed: Mapping[str, Any]) -> None:
    """Raises SeedError for a seed that Stripe would refuse."""
    if seed:
        apply_seed(World(), seed, 1_700_000_000)
