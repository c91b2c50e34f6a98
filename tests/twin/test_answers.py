"""The shape of answers, API versions, and today's MCP server."""

import json
import random
import re
from collections import Counter
from contextlib import closing, suppress

import pytest
import stripe

from retrytrap.formats.forms import encode_form
from retrytrap.model.errors import InputError, Unsupported
from retrytrap.model.http import Request
from retrytrap.twin import Twin
from retrytrap.twin.kinds import KINDS
from retrytrap.twin.params import parameters_of, resolved
from retrytrap.twin.resources import all_routes
from retrytrap.twin.routing import dispatch
from retrytrap.twin.seed import apply_seed
from retrytrap.twin.world import PLATFORM, Transaction, World
from tests.support.recordings import get, post
from tests.twin.support import CATALOG, DAY, NOW, client

AUTH = [("Authorization", "Bearer sk_test_1")]


def test_an_event_has_the_shape_of_an_answer_and_no_secret_is_sent_back(twin, v1):
    account = v1.accounts.create({"type": "custom", "company": {"name": "Acme", "tax_id": "000000000"}})
    assert account.settings.payouts.schedule.to_dict().keys() >= {"interval", "delay_days"}
    assert "000000000" not in str(account)
    twin.take_events()
    charge = v1.charges.create({"amount": 900, "currency": "usd", "source": "tok_visa"})
    assert twin.take_events()[0]["data"] == {"object": charge.to_dict()}
    assert charge.billing_details.to_dict().keys() >= {"address", "email", "name", "phone"}


def test_what_a_test_does_to_an_object_does_not_reach_the_twin(twin):
    twin.get("ch_1")["billing_details"]["address"]["city"] = "Paris"
    assert twin.get("ch_1")["billing_details"]["address"]["city"] is None


@pytest.mark.parametrize(("version", "refunds"), [("2020-08-27", [400]), ("2025-03-31.basil", [])])
def test_a_partial_capture_makes_a_refund_before_basil(twin, version, refunds):
    v1 = client(twin, stripe_version=version)
    charge = v1.charges.create({"amount": 1000, "currency": "usd", "source": "tok_visa", "capture": False})
    captured = v1.charges.capture(charge.id, {"amount": 600})
    assert [refund.amount for refund in v1.refunds.list({"charge": charge.id})] == refunds
    assert (captured.amount_refunded, captured.refunded) == (sum(refunds), False)
    assert v1.refunds.create({"charge": charge.id}).amount == 600


@pytest.mark.parametrize("path", ["/v1/payment_intents", "/v1/setup_intents"])
def test_payment_method_types_is_refused_from_endive(twin, path):
    def code(version, name="payment_method_types"):
        body = f"{name}[]=card" + "&amount=900&currency=usd" * ("payment" in path)
        headers = [*AUTH, *[("Stripe-Version", version)] * bool(version)]
        return twin.handle(post(path, body, headers=headers)).json().get("error", {}).get("code")

    assert code("2026-09-30.endive") == "payment_method_types_no_longer_supported"
    assert [
        code("2026-08-26.dahlia"),
        code(""),
        code("2026-09-30.endive", "allowed_payment_method_types"),
    ] == [None] * 3


@pytest.mark.parametrize(
    "path", ["/v1/credit_notes/preview/lines", "/v1/invoices/upcoming_in_1/lines", "/v1/quotes"]
)
def test_a_route_that_is_not_modelled_is_never_read_as_an_id(twin, path):
    with pytest.raises(Unsupported):
        twin.handle(get(path, headers=AUTH))


def test_the_older_preview_and_the_older_spellings(twin):
    v1 = client(twin, stripe_version="2020-08-27")
    customer = v1.customers.create({"source": "tok_visa", "coupon": "TENTH"})
    subscription = v1.subscriptions.create({"customer": customer.id, "plan": "basic"})
    item = subscription["items"].data[0].id
    query = f"customer={customer.id}&subscription={subscription.id}"
    query += f"&subscription_items[0][id]={item}&subscription_items[0][quantity]=3"
    assert twin.handle(get(f"/v1/invoices/upcoming?{query}", headers=AUTH)).json()["total"] == 1800 + 2700
    with pytest.raises(stripe.InvalidRequestError, match="Nothing to invoice"):
        v1.invoices.create({"customer": customer.id})


def test_a_balance_is_read_without_its_transactions():
    world = World()
    apply_seed(world, {"charges": [{"amount": 1000}] * 50}, NOW)
    with closing(Transaction(world, NOW, method="GET", path="/v1/balance")) as tx:
        assert dispatch(tx, {})["pending"][0]["amount"] == 50 * (1000 - 59)
        assert len(tx.touched()) == 2


def test_a_model_finds_its_way_through_todays_tools(twin, tool):
    def use(name, **arguments):
        return json.loads(tool(name, **arguments)["content"][0]["text"])

    [account] = use("list_available_accounts_or_orgs")["accounts"]
    context = {"stripe_context": account["stripe_context"], "livemode": account["livemode"]}
    wishes = {
        ("create", "refund"): "PostRefunds",
        ("list all", "payment intents"): "GetPaymentIntents",
        ("cancel", "subscription"): "DeleteSubscriptionsSubscriptionExposedId",
    }
    for (intent, resource), operation in wishes.items():
        assert (
            use("stripe_api_search", intent=intent, resource=resource, **context)["data"][0]["id"]
            == operation
        )
    body = use("stripe_api_details", stripe_api_operation_id="PostRefunds", **context)["parameters"]["body"]
    assert body["amount"] == {"type": "integer", "required": False}
    assert twin.objects("refund") == []

    write = {"stripe_api_operation_id": "PostRefunds", "parameters": {"charge": "ch_1", "amount": 75}}
    assert use("stripe_api_write", **write, **context)["amount"] == 75
    assert tool("stripe_api_write", **write, stripe_context=f"{PLATFORM}/acct_1")["isError"]  # not its charge
    assert use("get_stripe_account_info", stripe_context=f"{PLATFORM}/acct_1")["id"] == "acct_1"
    assert tool("stripe_api_write", **write, livemode=True)["isError"]


BUSY = CATALOG | {
    "accounts": [{"id": "acct_1"}],
    "test_clocks": [{"id": "clock_1", "frozen_time": NOW}],
    "customers": [
        {"id": "cus_1", "source": "tok_visa", "email": "a@example.com"},
        {"id": "cus_2", "source": "tok_visa", "test_clock": "clock_1"},
    ],
    "meters": [
        {"id": "mtr_1", "display_name": "m", "event_name": "x", "default_aggregation": {"formula": "sum"}}
    ],
    "charges": [{"id": "ch_1", "amount": 5000}, {"id": "py_1", "amount": 5000, "status": "processing"}],
    "invoiceitems": [{"customer": "cus_1", "amount": 700}],
    "invoices": [{"id": "in_1", "customer": "cus_1"}],
    "subscriptions": [{"customer": name, "items": [{"price": "basic"}]} for name in ("cus_1", "cus_2")],
    "subscription_schedules": [{"customer": "cus_2", "phases": [{"items": [{"price": "pro"}]}]}],
    "checkout_sessions": [{"line_items": [{"price": "setup"}]}],
}
NUMBERS = [0, 1, 2, 30, 700, -5, NOW, NOW + DAY, NOW + 40 * DAY, 10**17]
WORDS = {
    "currency": ["usd", "eur"],
    "payment_method": ["pm_card_visa", "pm_usBankAccount", "pm_card_chargeCustomerFail"],
}
WORDS |= {"source": ["tok_visa", "btok_us"], "type": ["card", "sepa_debit", "ideal"]}


class RandomRequests:
    """Requests of the right types, which name the twin's own objects, so that they get past validation."""

    def __init__(self, seed):
        self.random, self.twin = random.Random(seed), Twin(BUSY, clock=lambda: NOW)

    def id(self, name):
        word = name.removeprefix("default_").removeprefix("from_").removesuffix("s")
        kinds = [kind for kind in KINDS if kind.endswith(word)] or ["subscription_item", "line_item"]
        tables = self.twin._world.tables
        return self.random.choice(
            [id for kind in kinds for id in tables.get((PLATFORM, kind), ())] or ["x", "1.5"]
        )

    def value(self, expected, name, depth=0):
        choose, expected = self.random.choice, resolved(expected)
        if self.random.random() < 0.04:
            return ""
        if isinstance(expected, list):
            return [self.value(expected[0], name, depth) for _ in range(choose([1, 1, 2]))]
        if isinstance(expected, dict):
            names = [key for key in expected if key not in ("!", "=")]
            likely = [
                key for key in ("customer", "price", "items", "amount") if key in names and choose([0, 1, 1])
            ]
            chosen = [
                *expected.get("!", ()),
                *likely,
                *self.random.sample(names, min(len(names), choose([0, 1, 2]))),
            ]
            return {key: self.value(expected[key], key, depth + 1) for key in chosen if depth < 4}
        word = choose(expected.split("|"))
        values = {
            "<int>": NUMBERS,
            "<bool>": [True, False],
            "<float>": [0, 12.5, 100],
            "<map>": [{"value": "3"}],
        }
        return choose(values.get(word) or ([word] if word[0] != "<" else WORDS.get(name) or [self.id(name)]))

    def send(self, route):
        method, pattern = route.split()
        paths = {kind.path: name for name, kind in KINDS.items()} | {
            "/v1/payment_pages/{session}": "checkout.session"
        }
        path = re.sub(
            r"\{\w+\}", lambda place: self.id(paths.get(pattern[: place.end()], place[0][1:-1])), pattern
        )
        form = encode_form(self.value(parameters_of(route), "") or {})
        query, body = ("", form.encode()) if method == "POST" else (form, b"")
        request = Request(
            method=method, host="api.stripe.com", path=path, query=query, body=body, headers=AUTH
        )
        try:
            return self.twin.handle(request).status
        except Unsupported:
            return 501
        except Exception as crash:
            crash.add_note(f"{method} {path} {form}")
            raise

    def run(self, requests):
        routes = sorted(all_routes())
        routes += [
            route for route in routes if re.match("POST.*(subscr|invoice|checkout|pages|clock)", route)
        ] * 4
        statuses = Counter(self.send(self.random.choice(routes)) for _ in range(requests))
        with suppress(InputError):  # such as a renewal that is too large to charge
            self.twin.pass_time(70 * DAY)
        return statuses


@pytest.mark.parametrize("seed", range(4))
def test_well_formed_nonsense_gets_an_answer_and_the_books_balance(seed):
    requests = RandomRequests(seed)
    statuses, twin = requests.run(400), requests.twin
    assert statuses.keys() <= {200, 400, 402, 403, 404, 501}
    assert statuses[200] > 60, statuses

    charges = {charge["id"]: charge for charge in twin.objects("charge")}
    for invoice in twin.objects("invoice"):
        if invoice["status"] == "paid" and invoice["amount_paid"]:
            assert charges[invoice["charge"]]["amount_captured"] == invoice["amount_paid"]
    paid = Counter(charge["invoice"] for charge in charges.values() if charge["paid"] and charge["invoice"])
    assert set(paid.values()) == {1}
    entries = twin.handle(get("/v1/balance_transactions?limit=100", headers=AUTH)).json()
    balance = twin.handle(get("/v1/balance", headers=AUTH)).json()
    held = sum(part["amount"] for part in balance["available"] + balance["pending"])
    assert entries["has_more"] or held == sum(entry["net"] for entry in entries["data"])
