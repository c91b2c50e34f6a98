import re
from dataclasses import replace

import msgspec
import pytest

from retrytrap.config.schema import Config
from retrytrap.history import History
from retrytrap.judge import causes, expectations_of, rules
from retrytrap.judge import judge as judge_history
from retrytrap.model.recording import Declared, Note, Outcome
from retrytrap.report import findings, remarks, search
from retrytrap.report.verdicts import report_of
from tests.support.judging import judge
from tests.support.recordings import get, listed, lost, made, ok, recording, refund

TABLES = (
    rules.OBSTACLES,
    rules.GAPS,
    rules.HARM,
    rules.CONDUCT,
    rules.OUTCOMES,
    rules.CLAIMS,
    rules.REPLAY,
    rules.TOLD,
)
NAMES = [name for table in TABLES for name in table]


def test_every_rule_has_one_row_and_its_words():
    assert sorted(NAMES) == sorted([*remarks.WORDS, *search.WORDS])


def test_the_tables_of_exceptions_name_real_rules():
    assert rules.WHEN_LEARNED.keys() | rules.FAILED_TRIALS.keys() <= set(NAMES) | {"effects-extra"}


def test_every_cause_and_fix_has_its_words():
    assert causes._CAUSES.keys() == findings.CAUSES.keys()
    assert {
        fix for fixes, _ in causes._CAUSES.values() for fix in re.findall(r"\S+", fixes)
    } <= findings.FIXES.keys()


def noted(kind, **fields):
    return Note(kind=kind, at=1.2, **fields)


REFUNDED, LOST = (refund("A"), ok(made("re_1"))), (refund("A"), lost(ok(made("re_1"))))
ABANDONED_READ = get("/v1/refunds"), Outcome(answer=ok(listed()).answer)
WAITED = "inconclusive unfinished: retrytrap stopped waiting after 10 s with no request, but"


@pytest.mark.parametrize(
    ("step", "note", "said"),
    [
        (
            LOST,
            noted("exit", status=-15, ended_by="timeout"),
            "inconclusive timeout: the agent ran out of time",
        ),
        (
            ABANDONED_READ,
            noted("stall", seconds=2),
            "warning stall: retrytrap stalled for 2.0 s while the agent gave",
        ),
        (
            REFUNDED,
            noted("handshake", text="api.stripe.com"),
            "warning handshake: a TLS handshake for api.stripe",
        ),
        (
            REFUNDED,
            noted("handshake", text="mail.test"),
            "inconclusive handshake: a TLS handshake for mail.test",
        ),
        (
            REFUNDED,
            noted("undelivered", text="{a}"),
            "inconclusive undelivered: a webhook was never accepted: {a}",
        ),
        (REFUNDED, noted("stopped-waiting", seconds=10, awaited=3), f"{WAITED} a retry of #3 might"),
        (REFUNDED, noted("stopped-waiting", seconds=10, awaited=0), f"{WAITED} a first request might"),
        (
            REFUNDED,
            noted("stopped-waiting", seconds=10, awaited=Declared(operation="email")),
            f"{WAITED} the email",
        ),
        # This is how earlier releases stored it.
        (REFUNDED, noted("stopped-waiting", seconds=10, text="the email"), f"{WAITED} the email might"),
    ],
)
def test_what_a_note_leads_to(step, note, said):
    stored = msgspec.msgpack.decode(msgspec.msgpack.encode(note), type=Note)
    [check] = judge([recording(step, notes=[stored])], Config()).checks
    assert f"{check.level} {check.code}: {check.title}".startswith(said)


def test_judging_changes_nothing_in_the_history():
    history = History([recording(LOST, (refund("B"), ok(made("re_2"))))], Config())
    expected = expectations_of(history, Config())
    first = report_of(judge_history(history, expected))
    accepting = report_of(judge_history(history, replace(expected, accepted=[first.findings[0].id])))
    assert (first.result, accepting.result) == ("fail", "pass")
    assert report_of(judge_history(history, expected)) == first
