"""--reconcile against an upstream that answers 429."""

import json
import time
from itertools import pairwise

import pytest

from tests.support.command import judged, kinds
from tests.support.recordings import FORM, listed, made

DATES = [("Date", "Thu, 01 Jan 2026 00:00:00 GMT"), ("Retry-After", "Thu, 01 Jan 2026 00:00:02 GMT")]


def refund(charge, status, answer):
    posted = {"mimeType": FORM, "text": f"charge={charge}&amount=7500"}
    return {
        "request": {"method": "POST", "url": "https://api.stripe.com/v1/refunds", "postData": posted},
        "response": {"status": status, "content": {"text": json.dumps(answer)}},
    }


@pytest.fixture
def reconciled(here, upstream):
    """Gives the report, and the seconds between the reads."""

    def run(refusals, headers, *more):
        entries = [refund("ch_test_200", 500, {}), refund("ch_test_200", 200, made("re_2")), *more]
        (here / "a.har").write_text(json.dumps({"log": {"entries": entries}}))
        times = []

        def respond(incoming):
            times.append(time.monotonic())
            incoming.send({}, 429, headers) if len(times) <= refusals else incoming.send(
                listed("re_2", "re_1")
            )

        report = judged("audit", "a.har", "--reconcile", "--upstream", upstream(respond).url)
        return report, [later - earlier for earlier, later in pairwise(times)]

    return run


@pytest.mark.parametrize(
    ("headers", "pauses"),
    [([], [0.5, 1]), ([("Retry-After", "2")], [2]), (DATES, [2]), ([("Retry-After", "nan")], [0.5])],
)
def test_a_429_is_waited_out(reconciled, headers, pauses):
    report, gaps = reconciled(len(pauses), headers)
    assert (kinds(report), report["checks"]) == (["duplicate"], [])
    assert all(gap >= pause for gap, pause in zip(gaps, pauses, strict=True))


def test_too_long_a_wait_ends_the_asking(reconciled):
    report, gaps = reconciled(99, [("Retry-After", "3600")], refund("ch_other", 500, {}))
    [check] = report["checks"]
    assert (report["status"], gaps, "Try again in 3600 s" in check["title"]) == (3, [], True)


@pytest.mark.slow
def test_the_tries_run_out(reconciled):
    report, gaps = reconciled(99, [("Retry-After", "0")], refund("ch_other", 500, {}))
    assert (report["status"], len(gaps), "still answered 429" in report["said"]) == (3, 5, True)
