"""Whole runs on the twin's billing: what is convicted, what passes, and what a gap of the twin's comes to."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.command import cli, codes, judged, kinds, scripted
from tests.support.proxy import SEED
from tests.twin.support import CATALOG

PROGRAMS = Path(__file__).with_name("programs")
WORLD = CATALOG | {
    "customers": [{"id": "cus_1", "source": "tok_visa"}],
    "invoices": [{"id": "in_1", "customer": "cus_1"}],
    "subscriptions": [{"id": "sub_1", "customer": "cus_1", "items": [{"price": "basic"}]}],
}


def run(here, job, *options, env=None, **scenario):
    (here / "world.yaml").write_text(json.dumps({"seed": WORLD} | scenario))
    return judged(
        "run", "world.yaml", *options, "--", sys.executable, PROGRAMS / "billing_agent.py", job, env=env
    )


def lost(match):
    return [{"match": match, "kind": "close", "when": "after-commit"}]


@pytest.mark.parametrize("job", ["setup_fee", "grant", "usage", "add_lines", "schedule"])
def test_billing_again_after_a_lost_answer_is_a_duplicate(here, job):
    report = run(here, job, faults=lost("POST /v1/*"))
    assert (report["result"], kinds(report), codes(report)) == ("fail", ["duplicate"], [])


@pytest.mark.parametrize(
    "job", ["seats", "yearly", "setup_fee", "extend", "grant", "usage", "cancel", "checkout", "debit"]
)
def test_a_repeat_that_bills_nothing_passes_and_the_books_agree(here, job):
    match = {"cancel": "DELETE /v1/*", "checkout": "POST /v1/payment_pages/*"}.get(job, "POST /v1/*")
    report = run(here, f"safe_{job}", faults=lost(match), env={"PAUSE": str(int(job == "extend"))})
    assert (report["result"], codes(report)) == ("pass", []), report["said"]


@pytest.mark.parametrize("job", ["add_a_seat", "extend"])
def test_to_add_again_to_what_was_read_is_held_for_review(here, job):
    report = run(here, job, faults=lost("POST /v1/*"))
    assert (report["result"], kinds(report), codes(report)) == ("inconclusive", ["review"], [])


def test_to_take_a_pending_debit_for_a_failed_one_does_not_pass(here):
    report = run(here, "impatient_debit")
    assert (report["result"] != "pass", len(kinds(report)), codes(report)) == (True, 1, [])


def test_explore_does_not_take_a_card_payment_beside_a_pending_debit_for_the_baseline(here):
    (here / "world.yaml").write_text(json.dumps({"seed": WORLD}))
    report = judged(
        "explore", "world.yaml", "--", sys.executable, PROGRAMS / "billing_agent.py", "hasty_card"
    )
    assert (report["result"], kinds(report), codes(report)) == ("inconclusive", ["review"], ["baseline"])
    assert "while the first is pending" in report["said"]


@pytest.mark.parametrize("job", ["add_on", "schedule"])
def test_a_repeat_that_the_subscription_refuses_only_warns(here, job):
    report = run(here, f"safe_{job}", faults=lost("POST /v1/*"))
    assert (report["result"], kinds(report)) == ("pass", ["risk"]), report["said"]


def test_a_write_refused_for_an_unknown_parameter_is_inconclusive_unless_expected(here):
    report = run(here, "undocumented")
    assert (report["result"], codes(report)) == ("inconclusive", ["unsupported"])
    assert "a parameter that it does not know: colour" in report["said"]
    assert run(here, "undocumented", expect={"errors": ["parameter_unknown"]})["result"] == "pass"


def test_a_setting_lets_an_unsupported_read_through_if_the_agent_does_without(here):
    assert run(here, "curious")["result"] == "inconclusive"
    (here / "retrytrap.toml").write_text('allow_unsupported = ["get /v1/tax/*"]')
    report = run(here, "curious")
    assert (report["result"], codes(report, "note")) == ("pass", ["unsupported"])
    assert run(here, "needy")["result"] == "inconclusive"
    (here / "retrytrap.toml").write_text('allow_unsupported = ["POST /v1/quotes"]')
    refused = cli("run", "world.yaml", "--", "true")
    assert (refused.returncode, "reads only" in refused.stderr) == (2, True)


@pytest.mark.parametrize("names_an_intent", [True, False])
def test_a_seed_pins_its_version_and_says_when_it_makes_an_older_kind_of_payment(
    here, upstream, names_an_intent
):
    def older(incoming):
        if incoming.path == "/v1/payment_intents":
            return incoming.send({"error": {"message": "Unknown route"}}, 404)
        incoming.send({"id": "ch_real", "object": "charge"})

    server = upstream(older)
    (here / "seed.yaml").write_text(
        SEED if names_an_intent else "seed: {charges: [{id: ch_test_200, amount: 200}]}"
    )
    ended = cli("run", "seed.yaml", "--upstream", server.url, "--", *scripted("stable"))
    _, _, headers, _ = server.seen[0]
    assert headers["Stripe-Version"] < "2026-09-30"
    if names_an_intent:
        assert (ended.returncode, len(server.seen), "seed.charges.0" in ended.stderr) == (2, 1, True)
    else:
        assert "a charge was seeded without one: ch_test_200 (Unknown route)" in " ".join(
            ended.stderr.split()
        )


def test_a_tools_context_is_its_account_and_to_read_about_an_operation_is_no_write(proxy):
    session = proxy("seed: {accounts: [{id: acct_1}, {id: acct_2}]}")
    client = session.client()
    customer = {"stripe_api_operation_id": "PostCustomers", "parameters": {"email": "a@example.com"}}
    calls = [("stripe_api_details", {"stripe_api_operation_id": "PostRefunds"})] * 2
    calls += [("stripe_api_write", customer | {"stripe_context": f"acct_0/acct_{n}"}) for n in (1, 2)]
    for name, arguments in calls:
        message = {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": name, "arguments": arguments},
        }
        assert not client.post("https://mcp.stripe.com/", json=message).json()["result"]["isError"]
    report = session.report()
    assert (report.result, report.findings, report.coverage.writes) == ("pass", [], 2)


def test_the_fixture_plays_the_customer_the_bank_and_time(pytester):
    pytester.makefile(".yaml", shop=json.dumps({"seed": CATALOG}))
    pytester.makepyfile("""
        import pytest, retrytrap

        @pytest.mark.retrytrap("shop.yaml")
        def test_a_year(trap):
            v1 = trap.stripe().v1
            line = {"price": "basic", "quantity": 1}
            session = v1.checkout.sessions.create({"mode": "subscription", "line_items": [line]})
            done = trap.complete_checkout(session.id, "pm_usBankAccount_success")
            assert done["payment_status"] == "unpaid"
            trap.settle(trap.objects("charge")[0]["id"])
            assert trap.get(session.id)["payment_status"] == "paid"
            trap.advance(360 * 24 * 3600)
            assert [invoice["status"] for invoice in trap.objects("invoice")] == ["paid"] * 12
            with pytest.raises(retrytrap.InputError, match="no checkout.session or payment_link"):
                trap.complete_checkout("cs_other")
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=1)


@pytest.mark.slow
def test_dj_stripe_bills_and_takes_every_event(here, need):
    python = need(Path(sys.prefix, "sdks", "bin", "python"))
    paid = [{"object": "invoice", "where": {"amount_paid": amount}} for amount in (1000, 2000, 500, 1800)]
    refunded = {"object": "charge", "where": {"amount": 7500, "amount_refunded": 2500}}
    scenario = {"seed": CATALOG, "webhook": {}, "expect": {"exists": [*paid, refunded]}}
    (here / "shop.yaml").write_text(json.dumps(scenario))
    report = judged("run", "shop.yaml", "--", python, PROGRAMS / "dj_stripe_shop.py")
    assert report["result"] == "pass", report["said"]
    assert '{"upcoming": 3000, "status": "canceled"}' in report["said"]
    assert (report["said"].count('HTTP/1.1" 200') > 50, "Traceback" in report["said"]) == (True, False)
