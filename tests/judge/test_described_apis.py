"""Mail, messages and tools: what is a duplicate, and what to do about it."""

import tomllib

import pytest
from msgspec.structs import replace

from retrytrap.config.schema import AuditSettings, Config
from retrytrap.formats.validation import conform
from retrytrap.model.http import json_response
from retrytrap.model.recording import Declared, Header, Outcome
from retrytrap.providers import Providers
from retrytrap.providers.mcp import tool_error
from retrytrap.replay import Replayer, ReplaySettings
from tests.support.judging import audit
from tests.support.recordings import get, lost, ok, post, recording, told

SILENCE = Outcome()


def findings(*steps, settings="", **fields):
    providers = Providers(conform(tomllib.loads(settings), Config).apis)
    return audit([recording(*steps, **fields)], providers, AuditSettings()).findings


def kinds(*steps, **options):
    return [finding.kind for finding in findings(*steps, **options)]


def resend(to="ann@example.com", subject="Refund", text="Done.", key=""):
    return post("/emails", {"to": to, "subject": subject, "text": text}, key, host="api.resend.com")


def sendgrid(key=""):
    body = {"personalizations": [{"to": [{"email": "ann@example.com"}]}], "subject": "Refund"}
    return post("/v3/mail/send", body, key, host="api.sendgrid.com")


def slack(text="Done.", **more):
    return post("/api/chat.postMessage", {"channel": "C1", "text": text, **more}, host="slack.com")


def history(*messages, query="", more=False):
    listed = [{"ts": ts, "text": text} for ts, text in messages]
    return get(f"/api/conversations.history?channel=C1{query}", "slack.com"), ok(
        {"messages": listed, "has_more": more}
    )


def hidden(body):
    return lost(ok(body), 502)


@pytest.mark.parametrize(
    ("retry", "expected"),
    [
        (resend(), ["duplicate"]),
        (resend(text="It is done."), ["duplicate"]),
        (resend(["Ann <ANN@example.com>"]), ["duplicate"]),
        (resend(subject="Your money"), ["review"]),
        (resend(["ann@example.com", "bob@example.com"]), ["review"]),
        (sendgrid(), ["review"]),
        (resend("bob@example.com"), []),
        (resend(["ann@example.com", "ops@example.com"], "Alert"), []),
    ],
)
def test_a_mail_that_follows_a_lost_one(retry, expected):
    assert kinds((resend(), hidden({"id": "a"})), (retry, ok({"id": "b"}))) == expected


@pytest.mark.parametrize(("subject", "expected"), [("Survey", []), ("Refund", ["review"])])
def test_two_mails_that_were_both_answered(subject, expected):
    assert kinds((resend(), ok({"id": "a"})), (resend(subject=subject), ok({"id": "b"}))) == expected


@pytest.mark.parametrize(("hours", "expected"), [(23, []), (25, ["possible"])])
def test_a_key_protects_only_for_as_long_as_it_is_kept(hours, expected):
    both = recording((resend(key="A"), SILENCE), (resend(key="A"), ok({"id": "b"})))
    both.exchanges[1].started += hours * 3600
    both.exchanges[1].outcome.ended += hours * 3600
    assert [finding.kind for finding in audit([both], Providers(), AuditSettings()).findings] == expected


def test_the_fix_fits_the_api():
    accepted = ok(None, 202)
    [keyless] = findings((sendgrid("A"), lost(accepted, 502)), (sendgrid("A"), accepted))
    assert (keyless.kind, keyless.cause) == (
        "duplicate",
        "one key was sent twice, and api.sendgrid.com ignores keys",
    )
    assert "at most once" in keyless.fix and "derive" not in keyless.fix
    refund = post("/v2/payments/captures/C/refund", {"amount": {"value": "75"}}, "A", host="api-m.paypal.com")
    [keyed] = findings((refund, hidden({"id": "a"})), (refund, ok({"id": "b"})))
    assert "had no PayPal-Request-Id" in keyed.cause and keyed.fix.endswith(
        "takes the key as PayPal-Request-Id"
    )


def test_a_mocks_fixed_id_clears_nothing():
    assert kinds((resend(), hidden({"id": "a"})), (resend(), ok({"id": "a"}))) == ["duplicate"]
    keyed = replace(slack(), headers=[("Idempotency-Key", "A")])
    assert kinds((keyed, hidden({"ts": "1.1"})), (keyed, ok({"ts": "1.1"}))) == ["duplicate"]


@pytest.mark.parametrize(("error", "expected"), [("internal_error", ["possible"]), ("not_in_channel", [])])
def test_a_failure_inside_a_200(error, expected):
    assert kinds((slack(), ok({"ok": False, "error": error})), (slack(), ok({"ts": "2.2"}))) == expected


def test_one_that_a_fault_shows_leaves_doubt():
    outcome = lost(ok({"ok": True, "ts": "1.1"}), 200)
    outcome.shown = json_response(200, {"ok": False, "error": "internal_error"})
    assert kinds((slack(), outcome), (slack(), ok({"ts": "2.2"}))) == ["duplicate"]


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (history(), []),
        (history(("-900", "Done.")), []),
        (history(("1.1", "Done.")), ["review"]),
        (history(("1.1", "Done!")), ["possible"]),
        (history(more=True), ["possible"]),
        (history(query="&latest=1"), ["possible"]),
        ((history()[0], ok({"ok": False, "error": "missing_scope", "messages": []})), ["possible"]),
    ],
)
def test_a_list_settles_an_unknown_outcome_only_if_it_can(read, expected):
    assert kinds((slack(), SILENCE), read, (slack(), ok({"ts": "3.3"}))) == expected


def test_a_list_that_would_not_show_the_write_proves_nothing():
    reply = slack(thread_ts="0.1")
    assert kinds((reply, SILENCE), history(), (reply, ok({"ts": "3.3"}))) == ["possible"]


def test_a_finding_keeps_its_id_when_we_describe_its_api():
    steps = (resend(), hidden({"id": "a"})), (resend(), ok({"id": "b"}))
    elsewhere = [(replace(request, host="mail.example.test"), outcome) for request, outcome in steps]
    assert findings(*steps)[0].id == findings(*elsewhere)[0].id


def test_the_users_description_wins_and_ours_fills_it_in():
    own = """[[apis]]
        host = "api.sendgrid.com"
        key = "header:Idempotency-Key"
        [[apis]]
        host = "slack.com"
        effects = [{operation = "pin", match = "POST /api/pins.add"}]"""
    accepted, pin = ok(None, 202), post("/api/pins.add", {}, "A", host="slack.com")
    assert kinds((sendgrid("A"), lost(accepted, 502)), (sendgrid("A"), accepted), settings=own) == []
    assert kinds((pin, hidden({})), (pin, ok({})), settings=own) == ["duplicate"]
    assert kinds((slack(), hidden({"ts": "1"})), (slack(), ok({"ts": "2"})), settings=own) == ["duplicate"]


BANK = """[[apis]]
    host = "bank.test"
    failed = 'answer.result == "no"'
    effects = [
        {operation = "refund", match = "POST /do", when = 'request.type == "refund"', amount = "lines.*.cents"},
        {operation = "order", match = "POST /graphql"},
        {operation = "order", match = "POST /mcp"},
        {operation = "credit", match = "tool credit_*", target = "user", amount = "cents"},
    ]"""


def rpc(method, path="/mcp", **params):
    return post(path, {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, host="bank.test")


def result(value):
    return {"jsonrpc": "2.0", "id": 1, "result": value}


@pytest.mark.parametrize(
    ("write", "expected"),
    [
        (
            post("/do", {"type": "refund", "lines": [{"cents": 5}, {"cents": "7"}]}, host="bank.test"),
            [("refund", 12)],
        ),
        (post("/do", {"type": "quote"}, host="bank.test"), [("unclassified", None)]),
        (post("/graphql", {"query": "mutation { buy }"}, host="bank.test"), [("order", None)]),
        (post("/graphql", {"query": "{ orders }"}, host="bank.test"), []),
        (rpc("tools/list"), []),
        (rpc("tools/call", "/v2", name="credit_user", arguments={"user": 7, "cents": 9}), [("credit", 9)]),
    ],
)
def test_what_a_description_can_match(write, expected):
    found = findings((write, hidden(result({}))), (write, ok(result({}) | {"id": 2})), settings=BANK)
    assert [(each.operation, each.excess and each.excess.amount) for each in found] == expected


def test_a_description_can_say_what_failure_looks_like():
    write = post("/do", {"type": "refund", "lines": [{"cents": 5}]}, host="bank.test")
    assert kinds((write, ok({"id": "a", "result": "no"})), (write, ok({"id": "b"})), settings=BANK) == []


def tools(**hints):
    listed = [{"name": name, "annotations": annotations} for name, annotations in hints.items()]
    return rpc("tools/list"), ok(result({"tools": listed}))


def said(text):
    return result({"content": [{"type": "text", "text": text}]})


@pytest.mark.parametrize("listed_late", [False, True])
@pytest.mark.parametrize(
    ("hints", "answers", "arguments", "expected"),
    [
        ({"readOnlyHint": True}, ('{"id": "a"}', '{"id": "b"}'), {}, []),
        ({"idempotentHint": True}, ("done", "done"), {}, []),
        ({"idempotentHint": True}, ('{"id": "a"}', '{"id": "b"}'), {}, ["duplicate"]),
        ({"readOnlyHint": False}, ("sent", "sent"), {}, ["duplicate"]),
        ({"destructiveHint": False}, ('{"id": "T7"}', '{"id": "T7"}'), {"ticket": "T7"}, ["duplicate"]),
        ({"readOnlyHint": False}, ('{"id": "a"}', '{"id": "a"}'), {}, ["review"]),
        ({"readOnlyHint": False}, ('{"id": "a"}', '{"id": "a"}'), {"idempotency_key": "A"}, []),
        ({"readOnlyHint": False}, ("sent", "sent"), {"idempotency_key": "A"}, ["review"]),
        ({}, ("sent", "sent"), {}, ["review"]),
    ],
)
def test_a_tool_is_judged_by_its_annotations(hints, answers, arguments, expected, listed_late):
    call = rpc("tools/call", name="act", arguments=arguments)
    steps = [(call, hidden(said(answers[0]))), (call, ok(said(answers[1])))]
    steps.insert(2 * listed_late, tools(act=hints))
    assert kinds(*steps) == expected


def test_a_step_shows_an_error_inside_a_tools_200():
    call = rpc("tools/call", name="act", arguments={})
    failed = replace(hidden(said("ok")), shown=tool_error(call, "Your card was declined."))
    [found] = findings(tools(act={"readOnlyHint": False}), (call, failed), (call, ok(said("ok"))))
    assert [step.saw.partition(" (")[0] for step in found.steps] == ["200 with a tool error", "200"]


def test_a_tool_is_idempotent_only_for_equal_arguments():
    first, second = (rpc("tools/call", name="act", arguments={"note": note}) for note in "ab")
    assert kinds(
        tools(act={"idempotentHint": True}), (first, hidden(said("ok"))), (second, ok(said("ok")))
    ) == ["review"]


@pytest.mark.parametrize(
    ("host", "second"), [("api.resend.com", "a"), ("api.postmarkapp.com", "miss"), ("x.test", "miss")]
)
def test_a_replay_honours_a_key_only_where_the_api_does(host, second):
    path = "/email" if "postmark" in host else "/emails"
    plain, keyed = (post(path, {"to": "a@example.com"}, key, host=host) for key in ("", "A"))
    replayer = Replayer(recording((plain, ok({"id": "a"}))), Providers(), ReplaySettings())
    assert told(replayer, keyed, keyed) == ["a", second]


def test_a_replay_takes_any_key_in_a_mutation():
    def refund(key):
        query = f'mutation {{ refundCreate(input: {{orderId: "1"}}) @idempotent(key: "{key}") {{ id }} }}'
        return post("/admin/api/2026-04/graphql.json", {"query": query}, host="a.myshopify.com")

    replayer = Replayer(recording((refund("k1"), ok({"id": "a"}))), Providers(), ReplaySettings())
    assert told(replayer, refund("k2"), refund("k2"), refund("k3")) == ["a", "a", "miss"]


def test_to_list_the_tools_is_not_to_look_for_the_effect():
    call = rpc("tools/call", name="act", arguments={})
    [found] = findings((call, hidden(said("ok"))), tools(act={"readOnlyHint": False}), (call, ok(said("ok"))))
    assert found.cause == "the retry had no protection, and nothing checked whether the first call had worked"


@pytest.mark.parametrize(("subject", "expected"), [("B", ["review"]), ("Alert", [])])
def test_one_item_of_a_lost_batch_is_sent_again(subject, expected):
    mails = [{"to": "ann@example.com", "subject": "A"}, {"to": "bob@example.com", "subject": "B"}]
    batch = post("/emails/batch", mails, host="api.resend.com"), hidden({"data": [{"id": "a"}, {"id": "b"}]})
    assert kinds(batch, (resend("bob@example.com", subject), ok({"id": "c"}))) == expected


def sms(to, text="Your refund is on its way."):
    return post("/2010-04-01/Accounts/AC1/Messages.json", {"To": to, "Body": text}, host="api.twilio.com")


def comment(repo):
    return post(f"/repos/{repo}/issues/1/comments", {"body": "Done."}, host="api.github.com")


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (sms("+14155550100"), sms("+1 (415) 555-0100")),
        (comment("a/b"), comment("A/B")),
        (slack(channel="#help"), slack()),
    ],
)
def test_a_target_is_one_however_it_is_spelt(first, second):
    answers = ({"id": id, "sid": id, "ts": id, "channel": "C1"} for id in "12")
    assert kinds((first, hidden(next(answers))), (second, ok(next(answers)))) == ["duplicate"]


@pytest.mark.parametrize(
    ("text", "also_declared", "expected"),
    [
        ("Your refund is on its way.", [], ["review"]),
        ("Mail failed.", [], []),
        ("Your refund is on its way.", ["sms"], []),
    ],
)
def test_the_text_of_a_declared_mail_goes_out_another_way(text, also_declared, expected):
    header = Header(
        id="r", world="twin", declared=[Declared(operation=name) for name in ("email", *also_declared)]
    )
    mail = resend(text="Your refund is on its way."), hidden({"id": "a"})
    assert kinds(mail, (sms("+1", text), ok({"sid": "b"})), header=header) == expected


def test_a_batch_is_the_same_in_any_order():
    mails = [{"to": "ann@example.com"}, {"to": "bob@example.com"}]
    one, other = (post("/emails/batch", each, host="api.resend.com") for each in (mails, mails[::-1]))
    assert kinds((one, ok({"data": [{"id": "a"}]})), (other, ok({"data": [{"id": "b"}]}))) == ["review"]


@pytest.mark.parametrize(("code", "expected"), [("TIMEOUT", ["possible"]), ("THROTTLED", [])])
def test_a_time_out_inside_a_200_is_no_refusal(code, expected):
    query = 'mutation { refundCreate(input: {orderId: "1"}) { refund { id } } }'
    refund = post("/admin/api/2025-01/graphql.json", {"query": query}, host="a.myshopify.com")
    failed, done = (
        {"errors": [{"extensions": {"code": code}}]},
        {"data": {"refundCreate": {"refund": {"id": "r"}}}},
    )
    assert kinds((refund, ok(failed)), (refund, ok(done))) == expected
