"""Effects on a `best_effort` host may be lost or repeated, and money may not."""

import json
import sys

import pytest

from retrytrap import audit_files, read_recording
from retrytrap.config.load import load_config
from tests.support.cases import slow_case
from tests.support.command import ROOT, cli, codes, judged
from tests.support.judging import judge
from tests.support.proxy import SEED
from tests.support.recordings import lost, ok, post, recording

REPEATED, LOST = "best-effort-repeated", "best-effort-lost"
DECLARED = "expect: {effects: [{operation: refund, amount: 7500}, {operation: message}]}\n"


def agent(habits):
    return ["--", sys.executable, ROOT / "tests" / "support" / "chat_agent.py", *habits.split()]


@pytest.fixture
def settings(here):
    (here / "seed.yaml").write_text(SEED)
    (here / "declared.yaml").write_text(f"{SEED}\n{DECLARED}")
    (path := here / "retrytrap.toml").write_text('best_effort = ["slack.com"]')
    return path


@pytest.mark.parametrize(
    ("habit", "options", "warning"),
    [
        ("blind", "seed.yaml --only=rerun", REPEATED),
        ("swallows", "seed.yaml --only=429 --require-progress", LOST),
        slow_case("swallows", "declared.yaml --only=crash --shard=2/2 --require-progress", LOST),
        slow_case("blind", "declared.yaml --only=503", REPEATED),
        slow_case("twice", "seed.yaml --only=rerun", REPEATED),
    ],
)
def test_a_search_only_warns_and_its_trials_agree_with_run_and_audit(here, settings, habit, options, warning):
    command = agent(f"sound {habit}")
    search = judged("explore", *options.split(), *command)
    assert search["status"] == 0 and warning in codes(search, "warning"), search["said"]
    for cassette in filter(None, (trial["cassette"] for trial in search["exploration"]["trials"])):
        (here / "trial.yaml").write_text(json.dumps(read_recording(cassette).header.scenario))
        run, audit = judged("run", "trial.yaml", *command), audit_files(cassette)
        assert (run["status"], audit.exit_status) == (0, 0), run["said"]
        assert (warning in codes(run, "warning")) == (warning in [check.code for check in audit.checks])

    settings.write_text('best_effort = ["api.resend.com"]')
    strict = judged("explore", *options.split(), *command)
    assert strict["status"] in (1, 3) and "`best_effort`" in strict["said"], strict["said"]


def test_a_flawed_refund_still_fails(settings):
    search = judged("explore", "seed.yaml", "--only=rerun", *agent("flawed blind"))
    assert (search["status"], [each["operation"] for each in search["findings"]]) == (1, ["refund"])


def test_a_run_and_a_replay_only_warn(here, settings):
    run = judged("run", "declared.yaml", "--cassette=twice.cassette", *agent("sound twice"))
    assert (run["status"], codes(run, "warning")) == (0, [REPEATED]), run["said"]
    assert "no duplicates but best-effort ones" in run["said"]
    again = judged("replay", "twice.cassette", *agent("sound twice"))
    assert (again["status"], codes(again, "warning")) == (0, [REPEATED]), again["said"]

    judged("run", "seed.yaml", "--cassette=once.cassette", *agent("sound blind"))
    silent = judged("replay", "once.cassette", *agent("sound silent"))
    assert (silent["status"], codes(silent, "warning")) == (0, [LOST]), silent["said"]
    unsent = judged("run", "declared.yaml", *agent("sound silent"))
    assert (unsent["status"], codes(unsent, "warning")) == (0, [LOST]), unsent["said"]


@pytest.mark.parametrize(
    "host",
    ["api.stripe.com", "api.stripe.com:443", "*.stripe.com", "*", "api-m.paypal.com", "*.squareup.com"],
)
def test_money_cannot_be_named(settings, host):
    settings.write_text(f'best_effort = ["slack.com", "{host}"]')
    ended = cli("run", "seed.yaml", "--", "true")
    assert ended.returncode == 2 and "money cannot be best effort" in ended.stderr


BANK = """
[[apis]]
host = "bank.example"
effects = [
  {operation = "payout", match = "POST /payouts", amount = "cents"},
  {operation = "letter", match = "POST /letters"},
]
"""


@pytest.mark.parametrize(
    ("pattern", "host", "path", "body", "status"),
    [
        ("bank.example", "bank.example", "/letters", {"to": "ann"}, 0),
        ("bank.example", "bank.example", "/payouts", {"cents": 5}, 1),
        ("bank.example", "bank.example", "/undescribed", {"to": "ann"}, 1),
        ("*.Chat.example", "eu.chat.example", "/send", {"to": "ann"}, 0),
        ("chat.example:443", "chat.example", "/send", {"to": "ann"}, 0),
        ("chat.example:8443", "chat.example", "/send", {"to": "ann"}, 1),
        ("chat.example", "eu.chat.example", "/send", {"to": "ann"}, 1),
        ("chat.example", "chat.example", "/tip", {"tip": {"amountCents": 5}}, 1),
    ],
)
def test_what_a_listed_host_excuses(settings, pattern, host, path, body, status):
    settings.write_text(f'best_effort = ["{pattern}"]{BANK}')
    request = post(path, body, host=host)
    tape = recording((request, lost(ok({"id": "a1"}), 502)), (request, ok({"id": "a2"})))
    report = judge([tape], load_config(settings))
    assert (report.exit_status, [each.code for each in report.checks]) == (
        status,
        [] if status else [REPEATED],
    )
