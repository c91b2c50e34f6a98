"""Different values stay different, and a recording is no help in guessing one."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retrytrap import read_recording
from retrytrap.redact import Redactor
from retrytrap.redact.placeholders import hashed
from tests.redact.messages import another_machine, redacted
from tests.support.command import judged
from tests.support.recordings import ok, post, replayer_of, told

NAMES = ["account_number", "card_number", "tax_id", "ssn", "password", "pin", "api_key"]
PAYER = """
import json, sys, urllib.request as web
for account in sys.argv[1:]:
    body = json.dumps({"account_number": account, "amount": 7500}).encode()
    web.urlopen(web.Request("http://bank.test/payouts", body, {"Content-Type": "application/json"}))
"""


def clean(name, value):
    return Redactor().value({name: value})[name]


@given(st.sampled_from(NAMES), st.sets(st.integers(1000, 9999), min_size=2), st.sampled_from([str, int]))
def test_values_with_one_ending_stay_different(name, beginnings, kind):
    values = [kind(f"{beginning}4242") for beginning in beginnings]
    placeholders = [clean(name, value) for value in values]
    assert len({*placeholders, *values}) == 2 * len(values)
    assert placeholders == [clean(name, value) for value in values] == [clean(name, p) for p in placeholders]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("account_number", "40100"),
        ("ssn", 123456789),
        ("cvc", "987"),
        ("password", "hunter"),
        ("secret", "a1b2"),
    ],
)
def test_a_guess_cannot_be_checked_on_another_machine(name, value):
    here = clean(name, value)
    with another_machine():
        assert clean(name, value) != here


def test_a_replay_tells_two_payees_apart():
    one, other = (redacted(post("/pay", {"account_number": number})) for number in ("40100", "50200"))
    assert told(replayer_of((one, ok({"id": 1}))), other, one) == ["miss", 1]


def test_an_audit_tells_two_payees_apart_and_knows_one_again(here, upstream):
    server = upstream(lambda incoming: incoming.send({"id": f"po_{len(incoming.server.seen)}"}))
    (here / "retrytrap.toml").write_text(
        '[[apis]]\nhost = "bank.test"\n[[apis.effects]]\noperation = "payout"\n'
        'match = "POST /payouts"\ntarget = "account_number"\namount = "amount"\nid = "id"\n'
    )
    command = ["--route", f"bank.test={server.url}", "--", sys.executable, "-c", PAYER]
    report = judged("run", "--cassette", "paid.cassette", *command, "40100", "50200", "50200")
    assert len(report["findings"]) == 1, report["said"]
    first, second, third = (each.request.body for each in read_recording("paid.cassette").exchanges)
    assert first != second == third == redacted(post("/", {"account_number": "50200", "amount": 7500})).body


@pytest.mark.parametrize(
    ("name", "value", "stored_then"),
    [
        ("account_number", "40100", "XXXX0"),
        ("account_number", 9876543210, 733228333210),
        ("cvc", "987", "XXX"),
        ("password", "hunter", "REDACTED"),
        ("secret", "a1b2", hashed("a1b2")),
    ],
)
def test_a_recording_with_no_tags_replays(name, value, stored_then):
    played = replayer_of((post("/pay", {name: stored_then}), ok({"id": 1})))
    assert told(played, redacted(post("/pay", {name: value}))) == [1]
