"""Writes that nothing describes are not harmless by default."""

import pytest
from msgspec.structs import replace

from retrytrap.config.schema import Config
from retrytrap.model.http import Response
from retrytrap.model.recording import Note, Outcome
from retrytrap.report.content import summary
from tests.judge.steps import NO_ANSWER, tool, tool_result
from tests.judge.verdicts import cassette, findings, verdict, verdict_of
from tests.support.judging import judge
from tests.support.recordings import get, lost, ok, post, refused


def mail(key="", to="ann", text="Hello"):
    return post("/v1/mails", {"to": to, "text": text}, key, host="mail.test")


def put(body):
    return replace(post("/tickets/7", body, host="desk.test"), method="PUT")


def mutation(key, name="refundCreate"):
    query = f'mutation {{ {name}(order: 1) @idempotent(key: "{key}") {{ refund {{ id }} }} }}'
    return post("/graphql", {"query": query}, host="shop.test")


def refunded(id):
    return ok({"data": {"refundCreate": {"refund": {"id": id}}}})


def accepted(*headers):
    return Outcome(answer=Response(status=202, headers=list(headers)), delivered=True)


def look(path, body):
    return get(path, "mail.test"), ok(body)


LOST, SECOND = (mail(), lost(ok({"id": 1}), 502)), (mail(), ok({"id": 2}))
COMMENT, STATUS = put({"comment": "Refunded"}), put({"status": "solved"})
SOLVED = ok({"id": 7, "status": "solved"})
ORDER = replace(tool("create_order", total=5), host="mcp.shop.test")

CASES = {
    "a mail to somebody else": ("clean", [LOST, (mail(to="bob"), ok({"id": 2}))]),
    "one key, and answers that show nothing": (
        "review",
        [(mail("A"), lost(accepted(), 502)), (mail("A"), accepted())],
    ),
    "one key, and no first answer": ("review", [(mail("A"), NO_ANSWER), (mail("A"), ok({"id": 2}))]),
    "one key, and a first that was never sent": ("clean", [(mail("A"), refused()), (mail("A"), accepted())]),
    "one key, and two ids in headers": (
        "duplicate",
        [
            (mail("A"), lost(accepted(("X-Message-Id", "a")), 502)),
            (mail("A"), accepted(("X-Message-Id", "b"))),
        ],
    ),
    "a PUT appends": (
        "duplicate",
        [
            (COMMENT, lost(ok({"id": 7, "audit": {"id": 1}}), 502)),
            (COMMENT, ok({"id": 7, "audit": {"id": 2}})),
        ],
    ),
    "a PUT may append": ("review", [(COMMENT, lost(ok({"id": 7}), 502)), (COMMENT, ok({"id": 7}))]),
    "a PUT leaves one state": ("clean", [(STATUS, lost(SOLVED, 502)), (STATUS, SOLVED)]),
    "a mutation takes a new key": (
        "duplicate",
        [(mutation("a"), lost(refunded(1), 502)), (mutation("b"), refunded(2))],
    ),
    "a mutation keeps its key": (
        "clean",
        [(mutation("a"), lost(refunded(1), 502)), (mutation("a"), refunded(1))],
    ),
    "another mutation": (
        "clean",
        [(mutation("a"), lost(refunded(1), 502)), (mutation("b", "tagsAdd"), refunded(2))],
    ),
    "a 200 that reports an internal error": (
        "review",
        [(mail(), ok({"ok": False, "error": "internal_error"})), SECOND],
    ),
    "a 200 that reports a refusal": ("clean", [(mail(), ok({"ok": False, "error": "no_such_user"})), SECOND]),
    "a 200 whose errors speak of a time-out": (
        "review",
        [(mail(), ok({"errors": [{"message": "timeout"}]})), SECOND],
    ),
    "asked again while it awaits approval": (
        "review",
        [(mail(), ok({"id": 1, "status": "pending_approval"})), SECOND],
    ),
    "a version is not an id": ("duplicate", [LOST, look("/health", {"version": 1}), SECOND]),
    "a short id of something else": ("duplicate", [LOST, look("/v1/users/me", {"id": 1}), SECOND]),
    "sent again though a list showed the first": ("review", [LOST, look("/v1/mails", [{"id": 1}]), SECOND]),
    "a health check is no look": ("risk", [(mail(), refused()), look("/health", {"up": True}), SECOND]),
    "an empty list is one": ("clean", [(mail(), refused()), look("/outbox", {"items": []}), SECOND]),
    "an order that links to its approval exists": (
        "duplicate",
        [
            (ORDER, replace(tool_result({"id": "a", "approval_url": "x"}), delivered=False)),
            (ORDER, tool_result({"id": "b", "approval_url": "y"})),
        ],
    ),
}


@pytest.mark.parametrize(("expected", "steps"), CASES.values(), ids=CASES)
def test_the_verdict(expected, steps):
    assert verdict(*steps) == expected


def notes(*rows):
    return [Note(kind=kind, at=at, text=text) for kind, at, text in rows]


@pytest.mark.parametrize(
    ("expected", "scenario", "said"),
    [
        ("clean", {}, notes(("launch", 0, ""))),
        ("review", {"rerun": True}, notes(("launch", 0, ""), ("exit", 1.7, ""), ("launch", 1.8, ""))),
        ("clean", {"rerun": True}, notes(("launch", 0, ""), ("exit", 2.7, ""), ("launch", 2.8, ""))),
        ("review", {"copies": 2}, notes(("launch", 0, ""), ("launch", 0.1, ""))),
        ("review", {}, notes(("webhook", 0, "evt_1"), ("webhook", 1.8, "evt_1"))),
        ("clean", {}, notes(("webhook", 0, "evt_1"), ("webhook", 0.5, "evt_1"), ("webhook", 1.8, "evt_2"))),
    ],
    ids=["one run", "rerun", "both before the rerun", "copies", "redelivery", "another event"],
)
def test_a_reworded_write_is_to_review_if_the_work_was_given_again(expected, scenario, said):
    run = cassette((mail(), ok({"id": 1})), (mail(text="Hi"), ok({"id": 2})), scenario=scenario)
    assert verdict_of(replace(run, notes=said)) == expected


def test_a_key_is_not_the_fix_where_keys_may_be_ignored():
    [finding] = findings(cassette(LOST, SECOND))
    assert "a key helps only if mail.test is known to honour keys" in finding.fix


def test_a_pass_names_the_hosts_that_it_could_not_classify():
    report = judge([cassette(SECOND, (STATUS, SOLVED))], Config())
    assert report.result == "pass"
    assert "2 unclassified writes to mail.test, desk.test" in dict(summary(report).rows)["coverage"]
