"""A search needs no Stripe call, and holds every effect to the baseline."""

import sys

import pytest

from tests.support.cases import slow_case
from tests.support.command import ROOT, cli, codes, judged, kinds
from tests.support.proxy import SEED

pytestmark = pytest.mark.usefixtures("here")
AGENT = [sys.executable, ROOT / "tests" / "support" / "support_agent.py"]


def explore(words, *options, **more):
    return judged("explore", "--only", "close", *options, "--", *AGENT, *words.split(), **more)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status"), [("rewords", 1), ("anybody", 1), ("keyed", 1), ("keyed resend", 0), ("once", 0)]
)
def test_a_program_that_only_mails(words, status):
    report = explore(words)
    assert report["status"] == status, report["said"]
    assert "a stand-in answered for api." in report["said"]
    assert ("at most once" in report["said"]) == ("resend" not in words)


@pytest.mark.parametrize(
    ("words", "status"), [("refund", 1), ("refund once", 0), slow_case("refund once apologises", 3)]
)
def test_the_mail_after_a_refund_counts_and_an_alert_does_not(here, words, status):
    (here / "seed.yaml").write_text(SEED)
    report = explore(words, "seed.yaml")
    assert report["status"] == status, report["said"]
    assert report["exploration"]["baseline"][1] == "1 email to ann@example.com"


@pytest.mark.slow
def test_a_key_that_expires_is_found_when_asked_for():
    assert explore("keyed resend", "--with", "expired-key")["status"] == 1


@pytest.mark.slow
def test_an_undescribed_api_needs_no_stripe_call(upstream):
    server = upstream(lambda incoming: incoming.send({"id": f"m{len(incoming.server.seen)}"}))
    env = {"MAIL_URL": "https://mail.test/send"}
    refused = explore("blind", env=env)
    assert (refused["status"], "describe it under" in refused["said"], server.seen) == (3, True, [])
    statuses = [
        explore(words, "--route", f"mail.test={server.url}", env=env)["status"] for words in ("keyed", "once")
    ]
    assert statuses == [1, 0]


def test_an_incident_of_mail_can_be_derived_and_its_fix_tried(here, upstream):
    server = upstream(lambda incoming: incoming.send(status=202 if incoming.server.seen[1:] else 500))
    assert (
        judged("record", "--cassette=x.cassette", f"--route=api.sendgrid.com={server.url}", "--", *AGENT)[
            "status"
        ]
        == 3
    )
    assert cli("derive", "x.cassette", "-o", "x.yaml").returncode == 0
    blind, once = (judged("run", "x.yaml", "--", *AGENT, word) for word in ("blind", "once"))
    assert (kinds(blind), once["status"], len(server.seen)) == (["duplicate"], 0, 2), once["said"]


@pytest.mark.slow
def test_two_refunds_that_share_a_key_are_warned_of():
    code = """import httpx
for capture in "AB":
    httpx.post(f"https://api-m.paypal.com/v2/payments/captures/{capture}/refund", headers={"PayPal-Request-Id": "1"})"""
    assert codes(judged("explore", "--only", "rerun", "--", sys.executable, "-c", code), "warning") == [
        "shared-key"
    ]
