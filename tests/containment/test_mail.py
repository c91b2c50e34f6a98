"""Mail over SMTP is a write like any other. tests/stand_in/test_sdks.py tries Django's."""

from pathlib import Path

import pytest

from retrytrap.cassette.reader import read_cassette
from tests.containment.ways_out import HERE, ways
from tests.support.command import ROOT, cli, judged, kinds

KEY = "shop-" + "k3y" * 8


@pytest.fixture(autouse=True)
def _only_mail(here, monkeypatch):
    monkeypatch.setenv("NO_REFUND", "1")
    (here / "twice.yaml").write_text("rerun: true")


def recipients(report):
    return sorted(
        each.request.json()["to"][0] for each in read_cassette(Path(report["cassettes"][0])).exchanges
    )


def test_it_is_taken_with_any_tls_and_login_redacted_and_replayed(in_world, here, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", KEY)
    agent = ways("secure_mail:smtp.example.com", "mail:localhost")
    report = in_world("run", "--runs=2", "--cassette=a.cassette", *agent)
    assert (report["status"], report["world"]) == (0, {}), report["said"]
    assert [each.partition("@")[0] for each in recipients(report)] == [
        "LOGIN",
        "PLAIN",
        "XOAUTH2",
        "ann",
        "starttls",
    ]
    stored = read_cassette(here / "a.cassette").exchanges[0].request.json()
    assert stored["subject"] == "Your réfund" and stored["text"].startswith("It is on its way.")
    assert not any(secret.encode() in (here / "a.cassette").read_bytes() for secret in (KEY, "hunter2"))
    replayed = in_world("replay", "a.cassette", *agent)
    assert (replayed["status"], replayed["world"], replayed["exchanges"]) == (0, {}, 5), replayed["said"]


def test_a_retry_after_the_250_was_lost_is_convicted_at_its_line(in_world):
    report = in_world("explore", "--only=close", *ways("mail_until_sure"))
    assert (report["status"], report["world"], kinds(report)) == (1, {}, ["duplicate"]), report["said"]
    assert "duplicate email to ann@example.com" in report["said"] and "line       ways.py:" in report["said"]
    cli("export", report["exploration"]["failures"][0]["cassette"], "-o", "mail.har")
    assert kinds(judged("audit", "mail.har")) == ["duplicate"]


@pytest.mark.slow
def test_a_retry_after_a_451_alone_passes_a_whole_search(in_world):
    report = in_world("explore", "--hold=1", *ways("mail_once"))
    assert (report["status"], report["world"]) == (0, {}), report["said"]
    tried = {trial["fault"]: trial["result"] for trial in report["exploration"]["trials"]}
    assert tried["451 before commit"] == tried["crash after commit"] == "safe"
    assert not any("502" in fault for fault in tried)


def test_nodemailer_is_convicted_of_mailing_again(in_world, need, monkeypatch):
    monkeypatch.setenv("NODE_PATH", need(ROOT / "tests/agent/clients/node_modules"))
    report = in_world("run", "twice.yaml", "--", need("node"), HERE / "ways.cjs", "mail", "starttls", "tls")
    assert (report["status"], report["world"], kinds(report)) == (1, {}, ["duplicate"] * 3), report["said"]
    assert "ways.cjs:14" in report["said"]
