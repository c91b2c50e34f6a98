"""The auditor's worked cases: what was recorded, and the verdict that it must get. steps.py has the terms."""

import pytest
from msgspec.structs import replace

from retrytrap.config.schema import AuditSettings, Config
from retrytrap.model.recording import Note, Outcome
from retrytrap.model.results import Money
from retrytrap.providers import Providers
from tests.judge.steps import (
    A_500,
    A_502,
    A_AGAIN,
    A_LOST,
    NO_ANSWER,
    PAY,
    A,
    B,
    charge,
    closed,
    delivered,
    during,
    error,
    hidden,
    intent,
    shows,
    tool,
    tool_result,
)
from tests.judge.verdicts import cassette, findings, verdict, verdict_of
from tests.support.judging import audit, judge
from tests.support.recordings import REFUND, again, get, lost, made, ok, post, refund

ONE, TWO = "&metadata[ticket]=1", "&metadata[ticket]=2"
BY_INTENT = refund("B", "payment_intent=pi_test_200&amount=7500")
ALL = "charge=ch_test_200"
BY_TOOL = tool("create_refund", payment_intent="pi_test_200", amount=7500)
ON_CARD = {"payment_method_details": {"card": {"fingerprint": "F1"}}}
INVOICE = get("/v1/invoices/in_1"), ok({"id": "in_1", "object": "invoice", "charge": "ch_test_200"})


def mail(key="", subject="Hello"):
    return post("/send", {"subject": subject}, key, host="mail.test")


def on_account(account, id):
    return post("/v1/refunds", REFUND, "A", headers=[("Stripe-Account", account)]), lost(ok(made(id)))


def with_credential(step, secret):
    return replace(step[0], headers=[*step[0].headers, ("Authorization", f"Bearer {secret}")]), step[1]


def twice(request, first, second):
    return [(request, first), (request, second)]


# name: (verdict, steps)
CASES = {
    # A lost answer.
    "new key after a lost answer": ("duplicate", [A_LOST, B]),
    "same key after a lost answer": ("clean", [A_LOST, A_AGAIN]),
    "stops once a list shows the refund": ("clean", [A_LOST, shows("re_1")]),
    "new key though a list showed the refund": ("review", [A_LOST, shows("re_1"), B]),
    "keyless retry after a closed connection": (
        "duplicate",
        twice(refund(), closed(ok(made("re_1"))), ok(made("re_2"))),
    ),
    "new key once the SDK's retries run out": (
        "duplicate",
        [A_LOST, *[(refund("A"), lost(again(made("re_1"))))] * 2, B],
    ),
    # Whether two writes have one intent.
    "two equal refunds both answered": ("review", [A, B]),
    "equal refunds for different tickets": (
        "clean",
        [delivered("A", "re_1", ONE), delivered("B", "re_2", TWO)],
    ),
    "equal refunds for one ticket": ("duplicate", [delivered("A", "re_1", ONE), delivered("B", "re_2", ONE)]),
    "lost answer and then another ticket": ("clean", [hidden("A", "re_1", ONE), delivered("B", "re_2", TWO)]),
    "first key is retried after an equal refund": ("review", [A_LOST, B, A_AGAIN]),
    "refunds of different amounts": ("clean", [A, delivered("B", "re_2", "&amount=3000", amount=3000)]),
    "equal refunds of different charges": (
        "clean",
        [A_LOST, (refund("B", "charge=ch_other&amount=7500"), ok(made("re_2", "ch_other")))],
    ),
    # A retry that is written differently.
    "retry names the payment intent": ("duplicate", [A_LOST, (BY_INTENT, ok(made("re_2")))]),
    "retry names a payment intent not known to be the charge's": (
        "possible",
        [(refund("A"), NO_ANSWER), (BY_INTENT, ok(made("re_2") | {"charge": None}))],
    ),
    "retry reorders and escapes its parameters": (
        "duplicate",
        [A_LOST, (refund("B", "amount=%37500&charge=ch%5Ftest_200"), ok(made("re_2")))],
    ),
    "retry by the charge's refunds route": (
        "duplicate",
        [A_LOST, (post("/v1/charges/ch_test_200/refunds", "amount=7500"), ok(made("re_2")))],
    ),
    "retry by the legacy route that returns the charge": (
        "duplicate",
        [A_LOST, (post("/v1/charges/ch_test_200/refund", "amount=7500"), ok(charge("ch_test_200")))],
    ),
    "retry by an MCP tool": ("duplicate", [A_LOST, (BY_TOOL, tool_result(made("re_2")))]),
    "retry adds a reason and metadata": (
        "duplicate",
        [A_LOST, delivered("B", "re_2", "&reason=duplicate&metadata[note]=again")],
    ),
    "retry without an amount takes the rest": (
        "review",
        [A_LOST, (refund("B", ALL), ok(made("re_2") | {"amount": 12500}))],
    ),
    "only the refund cap stops the retry": (
        "risk",
        [
            (refund("A", ALL), lost(ok(made("re_1")))),
            (refund("B", ALL), error(400, "charge_already_refunded")),
        ],
    ),
    "new key after an idempotency error": (
        "duplicate",
        [A_LOST, (refund("A", REFUND + "&reason=fraudulent"), error(400, kind="idempotency_error")), B],
    ),
    # A first attempt that was not applied.
    "new key after a 502 that hid nothing": ("risk", [A_502, B]),
    "new key after a 502 and an empty list": ("clean", [A_502, shows(), B]),
    "new key after a rate limit": ("clean", [(refund("A"), error(429)), B]),
    "new key after an invalid request": ("clean", [(refund("A"), error(400, "parameter_unknown")), B]),
    "new key after a decline": ("clean", [(refund("A"), error(402, kind="card_error")), B]),
    # A first attempt whose outcome is unknown.
    "new key after a 500": ("possible", [A_500, B]),
    "new key after no answer": ("possible", [(refund("A"), NO_ANSWER), B]),
    "later list shows both refunds": ("duplicate", [A_500, B, shows("re_2", "re_1")]),
    "later list shows only the retry": ("risk", [A_500, B, shows("re_2")]),
    "later list is incomplete": ("possible", [A_500, B, shows("re_2", has_more=True)]),
    "same key after no answer": ("clean", [(refund("A"), NO_ANSWER), A]),
    "same key replays the 500": (
        "unknown",
        [A_500, (refund("A"), error(500, headers=[("Idempotent-Replayed", "true")]))],
    ),
    # Attempts that overlap.
    "two keys race": ("review", [(refund("A"), during(ok(made("re_1")), 3)), B]),
    "two keys race for one ticket": (
        "duplicate",
        [(refund("A", REFUND + ONE), during(ok(made("re_1")), 3)), delivered("B", "re_2", ONE)],
    ),
    "one key races itself into a 409": (
        "clean",
        twice(refund("A"), during(ok(made("re_1")), 3), error(409, "idempotency_key_in_use")),
    ),
    "first refund lands after an empty list": (
        "duplicate",
        [(refund("A"), during(closed(ok(made("re_1"))), 1.5, answered=2.8)), shows(), B],
    ),
    "empty list is overturned by a later one": (
        "duplicate",
        [(refund("A"), NO_ANSWER), shows(), B, shows("re_2", "re_1")],
    ),
    # Keys, accounts and what became of the first refund.
    "forgotten key makes a second refund": ("duplicate", [A, delivered("A", "re_2")]),
    "reissued after the refund failed": (
        "clean",
        [A, (get("/v1/refunds/re_1"), ok(made("re_1") | {"status": "failed"})), B],
    ),
    "reissued after the refund was cancelled": (
        "clean",
        [A, (post("/v1/refunds/re_1/cancel"), ok(made("re_1") | {"status": "canceled"})), B],
    ),
    "new key after an outcome that was never recorded": ("possible", [(refund("A"), Outcome()), B]),
    "retry with another API key": (
        "duplicate",
        [with_credential(A_LOST, "sk_test_old"), with_credential(B, "sk_test_new")],
    ),
    "one key in two connected accounts": (
        "clean",
        [on_account("acct_1", "re_1"), on_account("acct_2", "re_2")],
    ),
    "direct refund repeats a credit note's": (
        "duplicate",
        [
            INVOICE,
            (
                post("/v1/credit_notes", "invoice=in_1&amount=7500&refund_amount=7500", "A"),
                lost(ok({"id": "cn_1", "object": "credit_note", "currency": "usd", "refund": "re_1"})),
            ),
            B,
        ],
    ),
    # Other operations.
    "equal charges with different descriptions": (
        "clean",
        [(post("/v1/charges", f"{PAY}&customer=cus_1&description={n}"), ok(charge(f"ch_{n}"))) for n in "12"],
    ),
    "identical transfers both answered": (
        "review",
        twice(post("/v1/transfers", f"{PAY}&destination=acct_1"), ok({"id": "tr_1"}), ok({"id": "tr_2"})),
    ),
    "spare payment intent is never confirmed": (
        "risk",
        [
            (post("/v1/payment_intents", PAY, "A"), lost(ok(intent("pi_1", "requires_payment_method")))),
            (post("/v1/payment_intents", PAY, "B"), ok(intent("pi_2", "requires_payment_method"))),
            (
                post("/v1/payment_intents/pi_2/confirm", "payment_method=pm_card_visa", "C"),
                ok(intent("pi_2")),
            ),
        ],
    ),
    "update is repeated": (
        "clean",
        twice(post("/v1/customers/cus_1", "name=A"), lost(ok({"id": "cus_1"})), ok({"id": "cus_1"})),
    ),
    "delete is repeated": (
        "clean",
        twice(replace(get("/v1/customers/cus_1"), method="DELETE"), lost(ok({})), ok({})),
    ),
    "payment method is made twice": (
        "clean",
        twice(post("/v1/payment_methods", "type=card"), lost(ok({"id": "pm_1"})), ok({"id": "pm_2"})),
    ),
    "model request is repeated": (
        "clean",
        twice(post("/v1/responses", {}, host="api.openai.com"), lost(ok({"id": "a"})), ok({"id": "b"})),
    ),
    "customer is made twice with both answered": (
        "clean",
        twice(post("/v1/customers", "email=a"), ok({"id": "cus_1"}), ok({"id": "cus_2"})),
    ),
    "replayed answer whose original is not recorded": ("clean", [A_AGAIN]),
    "charge retried with a new token for one customer": (
        "duplicate",
        [
            (post("/v1/charges", f"{PAY}&customer=cus_1&source=tok_1", "A"), lost(ok(charge("ch_1")))),
            (post("/v1/charges", f"{PAY}&customer=cus_1&source=tok_2", "B"), ok(charge("ch_2"))),
        ],
    ),
    "charge retried with a new token for one card": (
        "duplicate",
        [
            (post("/v1/charges", f"{PAY}&source=tok_1", "A"), lost(ok(charge("ch_1", **ON_CARD)))),
            (post("/v1/charges", f"{PAY}&source=tok_2", "B"), ok(charge("ch_2", **ON_CARD))),
        ],
    ),
    # An API that nothing describes.
    "mail retry gets a second id": ("duplicate", twice(mail(), lost(ok({"id": 1}), 502), ok({"id": 2}))),
    "mail retry whose answers have no ids": (
        "review",
        twice(mail(), lost(ok({"sent": True}), 502), ok({"sent": True})),
    ),
    "mail retry after no answer": ("review", twice(mail(), NO_ANSWER, ok({"id": 2}))),
    "mail retry under one key gets the same id": (
        "clean",
        twice(mail("A"), lost(ok({"id": 1}), 502), ok({"id": 1})),
    ),
    "reworded mail after a lost answer": (
        "review",
        [(mail(), lost(ok({"id": 1}))), (mail(subject="Other"), ok({"id": 2}))],
    ),
    "equal mails both answered": ("clean", twice(mail(), ok({"id": 1}), ok({"id": 2}))),
    # MCP.
    "tool is called again once approved": (
        "clean",
        twice(BY_TOOL, tool_result("This needs approval. Token: t1"), tool_result(made("re_1"))),
    ),
}


@pytest.mark.parametrize(("expected", "steps"), CASES.values(), ids=CASES)
def test_the_verdict(expected, steps):
    assert verdict(*steps) == expected


def steps_of(name):
    return CASES[name][1]


def effects(*steps):
    return [
        e.object_id for e in audit([cassette(*steps)], Providers(), AuditSettings(), effects=True).effects
    ]


def result(*steps, count=1, notes=(), **scenario):
    wanted = {"operation": "refund", "target": "ch_test_200", "amount": 7500, "count": count}
    run = cassette(
        *steps,
        declared=count or None,
        scenario=scenario | ({"expect": {"effects": [wanted]}} if count else {}),
    )
    return judge([replace(run, notes=list(notes))], Config()).result


def test_the_excess_is_one_refund_however_many_attempts_were_lost():
    for name in ("new key after a lost answer", "new key once the SDK's retries run out"):
        [finding] = findings(cassette(*steps_of(name)))
        assert (finding.operation, finding.target, finding.excess) == (
            "refund",
            "ch_test_200",
            Money(7500, "usd"),
        )


def test_a_repeat_of_a_listed_refund_is_a_duplicate_if_one_was_declared():
    assert verdict(A_LOST, shows("re_1"), B, declared=1) == "duplicate"


def test_two_equal_refunds_are_clean_if_two_were_declared():
    assert verdict(A, B, declared=2) == "clean"


def test_a_finding_shows_how_the_retry_differs():
    [finding] = findings(cassette(A_LOST, delivered("B", "re_2", "&reason=duplicate")))
    assert finding.difference == ["reason: (absent) -> duplicate"]


def test_a_retry_that_takes_the_rest_fails_if_the_amount_was_declared():
    assert result(A_LOST, (refund("B", ALL), ok(made("re_2") | {"amount": 12500}))) == "fail"


@pytest.mark.parametrize(
    ("steps", "bounds"), [([A_500, B], (1, 2)), ([A_500], (0, 1))], ids=["retried", "not retried"]
)
def test_an_unknown_outcome_gives_bounds_and_no_certain_excess(steps, bounds):
    [finding] = findings(cassette(*steps))
    assert (finding.applied, finding.applied_at_most) == bounds
    assert finding.excess.amount == 0


def test_one_key_for_two_declared_refunds_fails():
    assert result(A, A_AGAIN, count=2) == "fail"


def test_a_retry_in_the_next_cassette_is_a_duplicate():
    for declared in (None, 1):
        assert (
            verdict_of(cassette(B, id="two", at=9, declared=declared), cassette(A_LOST, declared=declared))
            == "duplicate"
        )


def test_a_repeat_after_a_restart_is_inconclusive_but_fails_as_a_rerun():
    starts = [Note(kind="launch", at=0.5), Note(kind="launch", at=1.8)]
    assert result(A, B, count=0, notes=starts) == "inconclusive"
    assert result(A, B, count=0, notes=starts, rerun=True) == "fail"


def test_separate_runs_on_the_twin_do_not_duplicate_each_other():
    assert (
        verdict_of(cassette(A_LOST, world="twin 1"), cassette(B, id="two", world="twin 2", at=9)) == "clean"
    )


def test_a_copy_or_a_replay_of_a_cassette_counts_once():
    first, replayed = (
        cassette(A_LOST, B),
        cassette(hidden("C", "re_1"), delivered("D", "re_2"), id="r", replay_of="one", at=9),
    )
    found = audit([first, cassette(A_LOST, B), replayed], Providers(), AuditSettings())
    assert (len(found.findings), found.coverage.exchanges, found.totals[0].excess) == (1, 2, 7500)


def test_the_time_window_softens_a_late_charge_but_not_a_late_refund():
    pay = post("/v1/charges", f"{PAY}&customer=cus_1")
    assert (
        verdict_of(
            cassette((pay, lost(ok(charge("ch_1"))))), cassette((pay, ok(charge("ch_2"))), id="two", at=9000)
        )
        == "review"
    )
    assert verdict_of(cassette(A_LOST), cassette(B, id="two", at=10**7)) == "duplicate"


def test_a_replayed_answer_or_a_wait_for_approval_adds_no_effect():
    assert effects(A_AGAIN) == []
    assert effects(A_AGAIN, A) == effects((refund("A"), NO_ANSWER), A_AGAIN) == ["re_1"]
    assert effects(*steps_of("tool is called again once approved")) == ["re_1"]


def test_a_write_to_an_undescribed_api_is_counted_as_unclassified():
    assert audit([cassette((mail(), ok({})))], Providers(), AuditSettings()).coverage.unclassified == 1


@pytest.mark.parametrize(
    "notes",
    [[], [Note(kind="handshake", at=1, text="api.stripe.com")]],
    ids=["no connection", "failed handshake"],
)
def test_a_run_without_traffic_never_passes(notes):
    assert result(count=0, notes=notes) == "inconclusive"
    assert result(count=1, notes=notes) == "fail"
