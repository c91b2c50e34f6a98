from dataclasses import replace

import pytest

from retrytrap.config.schema import Config
from retrytrap.history import History
from retrytrap.judge import expectations_of, judge
from retrytrap.judge.replayed import Recorded
from retrytrap.judge.rules import REPLAY
from retrytrap.model.recording import Header, Note
from retrytrap.providers import Providers
from retrytrap.replay import Replayer, ReplaySettings
from retrytrap.report.remarks import check_of
from tests.support.recordings import again, get, listed, lost, made, ok, recording, refund, refused

LIST = get("/v1/refunds")
ONE = [(refund("A"), ok(made("re_1")))]
BLIND = [(refund("A"), lost(ok(made("re_1")))), (refund("B"), ok(made("re_2")))]
SAFE = [BLIND[0], (refund("A"), again(made("re_1")))]


def exits(*statuses, text=""):
    return [
        Note(kind="exit", at=9, launch=n, status=status, text=text) for n, status in enumerate(statuses, 1)
    ]


def remarks(steps, requests, before=(), now=(), **fields):
    recorded = recording(*steps, notes=list(before), **fields)
    replayer = Replayer(recorded, Providers(), ReplaySettings())
    played = [(request, replayer.play(request).outcome) for request in requests]
    replayed = recording(
        *played, notes=list(now), header=Header(id="new", world="twin", replay_of="recorded")
    )
    history, unused = History([replayed], Config()), replayer.unused()
    expected = replace(
        expectations_of(history, Config()), recorded=Recorded(History([recorded], Config()), unused)
    )
    return [remark for remark in judge(history, expected).remarks if remark.rule in REPLAY]


def checks(*args):
    return list(map(check_of, remarks(*args)))


def levels(*args, **fields):
    found = remarks(*args, **fields)
    unsent = {each.rule: each.level for each in found if each.rule == "differs/unsent"}
    return unsent | {each.code: each.level for each in found if each.code != "differs"}


def test_the_same_run_gives_nothing_to_say():
    assert checks(BLIND, [refund("X"), refund("Y")], exits(0, text="ok"), exits(0, text="ok")) == []


@pytest.mark.parametrize(
    ("steps", "requests", "expected"),
    [
        (BLIND, [refund("X"), refund("X")], {"cured": "note"}),
        (BLIND, [refund("X")], {"cured": "note"}),
        (BLIND, [], {"unused-writes": "fail"}),
        (BLIND, [refund("X"), LIST], {"unused-writes": "note"}),
        (SAFE, [refund("X")], {"differs/unsent": "note"}),
        ([*ONE, BLIND[1]], [refund("X"), refund("X")], {"unused-writes": "fail"}),
        (
            [*BLIND, (refund("C"), ok(made("re_3")))],
            [refund("X")] * 2,
            {"cured": "note", "unused-writes": "fail"},
        ),
        ([(refund("A"), refused()), BLIND[1]], [refund("X")], {"unused-writes": "fail"}),
        ([(refund("A"), refused())], [], {"unused-writes": "fail"}),
        ([*ONE, (LIST, ok(listed("re_1")))], [refund("X")], {"differs/unsent": "note"}),
        (ONE, [refund()], {"key-dropped": "warning"}),
    ],
)
def test_what_is_left_unused(steps, requests, expected):
    assert levels(steps, requests) == expected


@pytest.mark.parametrize(
    ("steps", "before", "now", "level"),
    [
        (ONE, exits(0), exits(1), "fail"),
        (BLIND[:1], exits(0), exits(1), "fail"),
        (ONE, exits(1), exits(1), None),
        (ONE, exits(1), exits(0), None),
        (ONE, exits(0, 1), exits(1, 0), None),
        (ONE, exits(0), [Note(kind="exit", at=1, status=-9, ended_by="fault"), *exits(0)], None),
        (ONE, [], exits(1), "fail"),
        (BLIND[:1], [], exits(1), "warning"),
        ([], exits(0), exits(1), None),
    ],
)
def test_the_exit_is_judged_against_the_recorded_one(steps, before, now, level):
    assert levels(steps, [refund("X")], before, now).get("exit") == level


def test_the_first_line_of_output_that_differs_is_shown():
    [check] = checks(ONE, [refund("X")], exits(0, text="a\nb"), exits(0, text="a\nc"))
    assert (check.level, check.expected, check.observed) == ("note", "b", "c")


def test_a_recording_that_was_cut_short_cannot_give_a_pass():
    assert levels(ONE, [refund("X")], sealed=False) == {"unsealed": "inconclusive"}
