"""Whole runs on the twin, in which money takes more than one route."""

import sys

import pytest
from msgspec.structs import replace

from retrytrap import read_recording, run_scenario
from retrytrap.config.schema import Config
from retrytrap.model.money import Movement
from retrytrap.model.recording import Note
from tests.judge.verdicts import cassette
from tests.support.command import ROOT, cli
from tests.support.judging import judge
from tests.support.recordings import get, ok, post

pytestmark = pytest.mark.usefixtures("here")

SEED = """seed:
  accounts: [{id: acct_1}]
  customers: [{id: cus_1}]
  payment_methods: [{id: pm_1, customer: cus_1}]
  products: [{id: prod_1}]
  prices: [{id: price_1, product: prod_1, unit_amount: 9900, recurring: {interval: month}}]
  charges: [{id: ch_1, amount: 20000, customer: cus_1}]
"""
LOST = "faults: [{match: refund, kind: close, when: after-commit}]\n"
NO_CAPTURE = "faults: [{match: capture, attempt: always, status: 502}]\n"
PAID = "expect: {effects: [{operation: payment, amount: 5000}]}\n"
MAY_GIVE_UP = PAID.replace("]}", "], may_give_up: true}")
EVENT = "webhook: {events: [charge.succeeded], seed_events: true}\n"


def program(name):
    return [sys.executable, str(ROOT / "tests" / "support" / "shop_agent.py"), name]


def run(here, name, scenario=""):
    (here / "s.yaml").write_text(SEED + scenario)
    return run_scenario("s.yaml", program(name))


@pytest.mark.parametrize(
    ("name", "scenario", "result", "said"),
    [
        ("create_and_confirm", "copies: 2", "inconclusive", ["review"]),
        ("capture", PAID, "pass", []),
        ("capture", NO_CAPTURE + PAID, "fail", ["effects-missing"]),
        ("capture_or_release", NO_CAPTURE + MAY_GIVE_UP, "pass", ["effects-missing"]),
        (
            "charge_or_take_back",
            "faults: [{match: transfer, status: 400}]\n" + MAY_GIVE_UP,
            "pass",
            ["effects-missing"],
        ),
        ("unkeyed_handler", EVENT.replace("}", ", delivery: twice}"), "fail", ["duplicate"]),
        (
            "keyed_handler",
            EVENT + "faults: [{match: refund, attempt: always, status: 502}]",
            "pass",
            ["undelivered"],
        ),
        ("slow_handler", EVENT + LOST, "fail", ["duplicate"]),
    ],
)
def test_the_result(here, name, scenario, result, said):
    report = run(here, name, scenario)
    codes = [check.code for check in report.checks if check.code != "stall"]
    assert (report.result, [finding.kind for finding in report.findings] + codes) == (result, said)


def test_a_plan_that_is_bought_twice_costs_what_its_invoice_took(here):
    [finding] = run(here, "replace_plan", "rerun: true").findings
    assert (finding.kind, finding.excess.amount) == ("duplicate", 10000)


def test_derive_leaves_out_the_suspect_effect(here):
    report = run(here, "refund_or_credit", LOST)
    assert report.result == "inconclusive"
    books = [exchange.outcome.books for exchange in read_recording(report.cassettes[0]).exchanges]
    assert books == [[Movement("to customer", 7500, "usd")]] * 2
    cli("derive", *report.cassettes, "-o", "derived.yaml")
    results = [run_scenario("derived.yaml", program(name)).result for name in ("refund_or_credit", "refund")]
    assert results == ["fail", "pass"]


def test_money_that_only_the_twin_counted_is_never_a_pass():
    moved = replace(ok({"id": "cus_1"}), books=[Movement("to customer", 500, "usd")])
    report = judge([cassette((post("/v1/customers/cus_1", "name=Ann"), moved), upstream="twin")], Config())
    [check] = report.checks
    assert (report.result, check.code, check.steps[0].seq) == ("inconclusive", "books", 1)
    assert check.observed == "$5.00 to the customer, by the twin's books"


def test_an_agent_that_our_certificate_kept_from_stripe_is_not_failed():
    scenario = {"expect": {"effects": [{"operation": "refund"}]}}
    notes = [Note(kind="handshake", at=2, text="api.stripe.com"), Note(kind="exit", at=3, status=1)]
    other_host = cassette((get("/config", "other.test"), ok({})), scenario=scenario)
    assert judge([replace(other_host, notes=notes)], Config()).result == "inconclusive"
