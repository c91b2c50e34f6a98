"""The verdict table. A refund of 7500 on a charge of 20000; A and B are different keys."""

import pytest
from msgspec.structs import replace

from retrytrap.audit import AuditSettings, audit
from retrytrap.config.schema import Config
from retrytrap.model.findings import Money
from retrytrap.model.recording import Note, Outcome
from retrytrap.providers import Providers
from retrytrap.verdict.judge import judge
from tests.audit.wire import (
    NO_ANSWER,
    cassette,
    charge,
    closed,
    delivered,
    during,
    error,
    findings,
    hidden,
    intent,
    shows,
    tool,
    tool_result,
    verdict,
    verdict_of,
)
from tests.support.recordings import REFUND, again, get, lost, made, ok, post, refund, refused

A_LOST, A, B = hidden("A", "re_1"), delivered("A", "re_1"), delivered("B", "re_2")
A_AGAIN = refund("A"), again(made("re_1"))
A_500 = refund("A"), error(500, kind="api_error")
A_502 = refund("A"), refused()
ONE, TWO = "&metadata[ticket]=1", "&metadata[ticket]=2"
BY_INTENT = refund("B", "payment_intent=pi_test_200&amount=7500")
ALL = "charge=ch_test_200"
PAY = "amount=2000&currency=usd"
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


CASES = [
    (1, "duplicate", [A_LOST, B]),
    (2, "clean", [A_LOST, A_AGAIN]),
    (3, "clean", [A_LOST, shows("re_1")]),
    (4, "review", [A_LOST, shows("re_1"), B]),
    (5, "duplicate", twice(refund(), closed(ok(made("re_1"))), ok(made("re_2")))),
    (6, "duplicate", [A_LOST, *[(refund("A"), lost(again(made("re_1"))))] * 2, B]),
    (7, "review", [A, B]),
    (8, "clean", [delivered("A", "re_1", ONE), delivered("B", "re_2", TWO)]),
    (9, "duplicate", [delivered("A", "re_1", ONE), delivered("B", "re_2", ONE)]),
    (10, "clean", [hidden("A", "re_1", ONE), delivered("B", "re_2", TWO)]),
    (11, "review", [A_LOST, B, A_AGAIN]),
    (12, "clean", [A, delivered("B", "re_2", "&amount=3000", amount=3000)]),
    (13, "clean", [A_LOST, (refund("B", "charge=ch_other&amount=7500"), ok(made("re_2", "ch_other")))]),
    (14, "duplicate", [A_LOST, (BY_INTENT, ok(made("re_2")))]),
    (15, "possible", [(refund("A"), NO_ANSWER), (BY_INTENT, ok(made("re_2") | {"charge": None}))]),
    (16, "duplicate", [A_LOST, (refund("B", "amount=%37500&charge=ch%5Ftest_200"), ok(made("re_2")))]),
    (16, "duplicate", [A_LOST, (post("/v1/charges/ch_test_200/refunds", "amount=7500"), ok(made("re_2")))]),
    (
        16,
        "duplicate",
        [A_LOST, (post("/v1/charges/ch_test_200/refund", "amount=7500"), ok(charge("ch_test_200")))],
    ),
    (16, "duplicate", [A_LOST, (BY_TOOL, tool_result(made("re_2")))]),
    (17, "duplicate", [A_LOST, delivered("B", "re_2", "&reason=duplicate&metadata[note]=again")]),
    (18, "review", [A_LOST, (refund("B", ALL), ok(made("re_2") | {"amount": 12500}))]),
    (
        19,
        "risk",
        [
            (refund("A", ALL), lost(ok(made("re_1")))),
            (refund("B", ALL), error(400, "charge_already_refunded")),
        ],
    ),
    (
        20,
        "duplicate",
        [A_LOST, (refund("A", REFUND + "&reason=fraudulent"), error(400, kind="idempotency_error")), B],
    ),
    (21, "risk", [A_502, B]),
    (22, "clean", [A_502, shows(), B]),
    (23, "clean", [(refund("A"), error(429)), B]),
    (23, "clean", [(refund("A"), error(400, "parameter_unknown")), B]),
    (23, "clean", [(refund("A"), error(402, kind="card_error")), B]),
    (24, "possible", [A_500, B]),
    (24, "possible", [(refund("A"), NO_ANSWER), B]),
    (25, "duplicate", [A_500, B, shows("re_2", "re_1")]),
    (26, "risk", [A_500, B, shows("re_2")]),
    (27, "possible", [A_500, B, shows("re_2", has_more=True)]),
    (28, "clean", [(refund("A"), NO_ANSWER), A]),
    (29, "unknown", [A_500, (refund("A"), error(500, headers=[("Idempotent-Replayed", "true")]))]),
    (30, "review", [(refund("A"), during(ok(made("re_1")), 3)), B]),
    (
        30,
        "duplicate",
        [(refund("A", REFUND + ONE), during(ok(made("re_1")), 3)), delivered("B", "re_2", ONE)],
    ),
    (31, "clean", twice(refund("A"), during(ok(made("re_1")), 3), error(409, "idempotency_key_in_use"))),
    (32, "duplicate", [(refund("A"), during(closed(ok(made("re_1"))), 1.5, answered=2.8)), shows(), B]),
    (32, "duplicate", [(refund("A"), NO_ANSWER), shows(), B, shows("re_2", "re_1")]),
    (33, "duplicate", [A, delivered("A", "re_2")]),
    (34, "clean", [A, (get("/v1/refunds/re_1"), ok(made("re_1") | {"status": "failed"})), B]),
    (34, "clean", [A, (post("/v1/refunds/re_1/cancel"), ok(made("re_1") | {"status": "canceled"})), B]),
    (38, "possible", [(refund("A"), Outcome()), B]),
    (41, "duplicate", [with_credential(A_LOST, "sk_test_old"), with_credential(B, "sk_test_new")]),
    (42, "clean", [on_account("acct_1", "re_1"), on_account("acct_2", "re_2")]),
    (
        43,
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
    (
        44,
        "clean",
        [(post("/v1/charges", f"{PAY}&customer=cus_1&description={n}"), ok(charge(f"ch_{n}"))) for n in "12"],
    ),
    (
        44,
        "review",
        twice(post("/v1/transfers", f"{PAY}&destination=acct_1"), ok({"id": "tr_1"}), ok({"id": "tr_2"})),
    ),
    (
        45,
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
    (
        46,
        "clean",
        twice(post("/v1/customers/cus_1", "name=A"), lost(ok({"id": "cus_1"})), ok({"id": "cus_1"})),
    ),
    (46, "clean", twice(replace(get("/v1/customers/cus_1"), method="DELETE"), lost(ok({})), ok({}))),
    (
        46,
        "clean",
        twice(post("/v1/payment_methods", "type=card"), lost(ok({"id": "pm_1"})), ok({"id": "pm_2"})),
    ),
    (
        46,
        "clean",
        twice(post("/v1/responses", {}, host="api.openai.com"), lost(ok({"id": "a"})), ok({"id": "b"})),
    ),
    (46, "clean", twice(post("/v1/customers", "email=a"), ok({"id": "cus_1"}), ok({"id": "cus_2"}))),
    (47, "clean", [A_AGAIN]),
    (
        48,
        "duplicate",
        [
            (post("/v1/charges", f"{PAY}&customer=cus_1&source=tok_1", "A"), lost(ok(charge("ch_1")))),
            (post("/v1/charges", f"{PAY}&customer=cus_1&source=tok_2", "B"), ok(charge("ch_2"))),
        ],
    ),
    (
        48,
        "duplicate",
        [
            (post("/v1/charges", f"{PAY}&source=tok_1", "A"), lost(ok(charge("ch_1", **ON_CARD)))),
            (post("/v1/charges", f"{PAY}&source=tok_2", "B"), ok(charge("ch_2", **ON_CARD))),
        ],
    ),
    (49, "duplicate", twice(mail(), lost(ok({"id": 1}), 502), ok({"id": 2}))),
    (49, "review", twice(mail(), lost(ok({"sent": True}), 502), ok({"sent": True}))),
    (49, "review", twice(mail(), NO_ANSWER, ok({"id": 2}))),
    (49, "clean", twice(mail("A"), lost(ok({"id": 1}), 502), ok({"id": 1}))),
    (50, "clean", [(mail(), lost(ok({"id": 1}))), (mail(subject="Other"), ok({"id": 2}))]),
    (50, "clean", twice(mail(), ok({"id": 1}), ok({"id": 2}))),
    (51, "clean", twice(BY_TOOL, tool_result("This needs approval. Token: t1"), tool_result(made("re_1")))),
]


@pytest.mark.parametrize(("number", "expected", "steps"), CASES, ids=[str(case[0]) for case in CASES])
def test_case(number, expected, steps):
    assert verdict(*steps) == expected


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


def test_1_and_6_have_one_excess():
    for _, _, steps in (CASES[0], CASES[5]):
        [finding] = findings(cassette(*steps))
        assert (finding.operation, finding.target, finding.excess) == (
            "refund",
            "ch_test_200",
            Money(7500, "usd"),
        )


def test_4_is_a_duplicate_if_one_was_declared():
    assert verdict(A_LOST, shows("re_1"), B, declared=1) == "duplicate"


def test_7_is_clean_if_two_were_declared():
    assert verdict(A, B, declared=2) == "clean"


def test_17_shows_the_difference():
    [finding] = findings(cassette(A_LOST, delivered("B", "re_2", "&reason=duplicate")))
    assert finding.difference == ["reason: (absent) -> duplicate"]


def test_18_fails_if_7500_was_declared():
    assert result(A_LOST, (refund("B", ALL), ok(made("re_2") | {"amount": 12500}))) == "fail"


@pytest.mark.parametrize(("steps", "bounds"), [([A_500, B], (1, 2)), ([A_500], (0, 1))])
def test_24_and_29_give_bounds(steps, bounds):
    [finding] = findings(cassette(*steps))
    assert (finding.applied, finding.applied_at_most) == bounds
    assert finding.excess.amount == 0


def test_35_one_key_for_two_declared_refunds_fails():
    assert result(A, A_AGAIN, count=2) == "fail"


def test_36_a_retry_in_the_next_cassette():
    for declared in (None, 1):
        assert (
            verdict_of(cassette(B, id="two", at=9, declared=declared), cassette(A_LOST, declared=declared))
            == "duplicate"
        )


def test_37_a_restart_is_to_review_but_fails_as_a_rerun():
    starts = [Note(kind="launch", at=0.5), Note(kind="launch", at=1.8)]
    assert result(A, B, count=0, notes=starts) == "inconclusive"
    assert result(A, B, count=0, notes=starts, rerun=True) == "fail"


def test_39_twin_runs_are_different_worlds():
    assert (
        verdict_of(cassette(A_LOST, world="twin 1"), cassette(B, id="two", world="twin 2", at=9)) == "clean"
    )


def test_40_a_copy_or_a_replay_counts_once():
    first, replayed = (
        cassette(A_LOST, B),
        cassette(hidden("C", "re_1"), delivered("D", "re_2"), id="r", replay_of="one", at=9),
    )
    found = audit([first, cassette(A_LOST, B), replayed], Providers(), AuditSettings())
    assert (len(found.findings), found.coverage.exchanges, found.totals[0].excess) == (1, 2, 7500)


def test_44_is_clean_outside_the_window():
    pay = post("/v1/charges", f"{PAY}&customer=cus_1")
    assert (
        verdict_of(
            cassette((pay, lost(ok(charge("ch_1"))))), cassette((pay, ok(charge("ch_2"))), id="two", at=9000)
        )
        == "clean"
    )
    assert verdict_of(cassette(A_LOST), cassette(B, id="two", at=10**7)) == "duplicate"


def test_47_and_51_count_effects():
    assert effects(A_AGAIN) == []
    assert effects(A_AGAIN, A) == effects((refund("A"), NO_ANSWER), A_AGAIN) == ["re_1"]
    assert effects(*CASES[-1][2]) == ["re_1"]


def test_50_is_counted_as_unclassified():
    assert audit([cassette((mail(), ok({})))], Providers(), AuditSettings()).coverage.unclassified == 1


@pytest.mark.parametrize("notes", [[], [Note(kind="handshake", at=1, text="api.stripe.com")]])
def test_52_silence_never_passes(notes):
    assert result(count=0, notes=notes) == "inconclusive"
    assert result(count=1, notes=notes) == "fail"
