"""Cases beyond the table: chains of retries, settling by other reads, and other classes of write."""

import pytest

from retrytrap.audit import AuditSettings, audit
from retrytrap.audit.accept import read_accepted
from retrytrap.audit.streaming import StreamingAuditor
from retrytrap.model.errors import InputError
from retrytrap.model.recording import Header
from retrytrap.providers import ApiSpec, Providers
from retrytrap.providers.described import EffectSpec
from tests.audit.test_cases import A_500, A_502, A_AGAIN, A_LOST, PAY, A, B
from tests.audit.wire import (
    NO_ANSWER,
    cassette,
    charge,
    delivered,
    error,
    findings,
    hidden,
    intent,
    shows,
    verdict,
)
from tests.support.recordings import get, listed, lost, made, ok, post, refund, refused

C = delivered("C", "re_3")


def tally(refunded):
    return get("/v1/charges/ch_test_200"), ok(charge("ch_test_200", amount_refunded=refunded))


def confirm(id, outcome):
    return post(f"/v1/payment_intents/{id}/confirm", "", f"confirm {id}"), outcome


def create(id):
    made = intent(id, "requires_confirmation", payment_method=f"pm_{id}")
    return post("/v1/payment_intents", f"{PAY}&payment_method=pm_card_visa", id), ok(made)


def card_charge(n, fingerprint):
    answer = ok(charge(f"ch_{n}", payment_method_details={"card": {"fingerprint": fingerprint}}))
    return post("/v1/charges", f"{PAY}&source=tok_{n}", f"k{n}"), lost(answer) if n == 1 else answer


SEARCH = get("/v1/charges/search?query=x"), ok({"object": "search_result", "data": [], "has_more": False})
PAY_CUSTOMER = post("/v1/charges", f"{PAY}&customer=cus_1")
OLD = made("re_0") | {"created": 1000}


@pytest.mark.parametrize(
    ("expected", "steps"),
    [
        ("duplicate", [A_LOST, (refund("B"), refused()), C]),
        ("duplicate", [A_LOST, (refund("B"), error(429)), C]),
        ("duplicate", [A_502, hidden("B", "re_2"), C]),
        ("duplicate and review", [A_LOST, B, C]),
        ("duplicate", [A_LOST, delivered("X", "re_9", "&amount=100", amount=100), B]),
        ("duplicate", [shows(), A_LOST, B]),
        ("clean", [A_502, tally(0), B]),
        ("review", [A_LOST, tally(7500), B]),
        ("risk", [A_500, B, tally(7500)]),
        ("possible", [A_500, B, tally(15000)]),
        ("duplicate", [tally(0), A_500, B, tally(15000)]),
        ("clean", [A_500, shows("re_1")]),
        ("clean", [A_500, shows()]),
        ("risk", [shows("re_0"), A_500, B, shows("re_2", "re_0")]),
        ("risk", [A_500, delivered("B", "re_2", created=9000), (shows()[0], ok(listed() | {"data": [OLD]}))]),
        ("unknown", [A_500, (get("/v1/refunds?charge=ch_other"), ok(listed()))]),
        ("unknown", [A_500, (get("/v1/refunds?charge=ch_test_200&starting_after=re_7"), ok(listed()))]),
        ("unknown", [(PAY_CUSTOMER, NO_ANSWER), SEARCH]),
        ("risk", [(PAY_CUSTOMER, refused()), SEARCH, (PAY_CUSTOMER, ok(charge("ch_1")))]),
        ("clean", [card_charge(1, "F1"), card_charge(2, "F2")]),
        ("clean", [create("pi_1"), confirm("pi_1", lost(ok(intent("pi_1")))), confirm("pi_1", error(400))]),
        (
            "duplicate",
            [
                create("pi_1"),
                confirm("pi_1", lost(ok(intent("pi_1", payment_method="pm_pi_1")))),
                create("pi_2"),
                confirm("pi_2", ok(intent("pi_2", payment_method="pm_pi_2"))),
            ],
        ),
        ("unknown", [create("pi_1"), confirm("pi_1", NO_ANSWER)]),
        (
            "clean",
            [
                create("pi_1"),
                confirm("pi_1", NO_ANSWER),
                (get("/v1/payment_intents/pi_1"), ok(intent("pi_1"))),
            ],
        ),
    ],
)
def test_case(expected, steps):
    assert sorted(verdict(*steps).split(" and ")) == expected.split(" and ")


@pytest.mark.parametrize(
    ("expected", "declared", "steps"),
    [
        ("clean", 2, [A_502, B]),
        ("risk", 2, [A_502, B, C]),
        ("risk", 1, [A_502, B]),
        ("clean", 2, [A_LOST, B]),
        ("duplicate", 2, [A_LOST, B, C]),
        ("possible", 1, [A_500, B]),
        ("duplicate", 1, [A, B]),
    ],
)
def test_case_with_declared_refunds(expected, declared, steps):
    assert verdict(*steps, declared=declared) == expected


@pytest.mark.parametrize(
    ("path", "body", "operation"),
    [
        ("/v1/transfers", f"{PAY}&destination=acct_1", "transfer"),
        ("/v1/transfers/tr_1/reversals", "amount=2000", "reversal"),
        ("/v1/payouts", PAY, "payout"),
        ("/v1/topups", PAY, "topup"),
        ("/v1/application_fees/fee_1/refunds", "amount=2000", "fee_refund"),
        ("/v1/credit_notes", "invoice=in_1&amount=2000", "credit_note"),
        ("/v1/invoiceitems", f"{PAY}&customer=cus_1", "invoice_item"),
        ("/v1/subscriptions", "customer=cus_1&items[0][price]=price_1", "subscription"),
        ("/v1/customers/cus_1/balance_transactions", PAY, "customer_balance_transaction"),
        ("/v1/invoices/in_1/send", "", "send_invoice"),
        (
            "/v2/money_management/outbound_payments",
            {"amount": {"value": 2000, "currency": "usd"}},
            "outbound_payment",
        ),
    ],
)
def test_every_class_of_write(path, body, operation):
    steps = (post(path, body, "A"), lost(ok({"id": "x_1"}))), (post(path, body, "B"), ok({"id": "x_2"}))
    assert [(found.kind, found.operation) for found in findings(cassette(*steps))] == [
        ("duplicate", operation)
    ]


@pytest.mark.parametrize(
    ("currency", "text"), [("jpy", "¥15,000"), ("usd", "$150.00"), ("kwd", "15.000 KWD")]
)
def test_amounts_have_their_currencys_decimals(currency, text):
    [finding] = findings(
        cassette(hidden("A", "re_1", currency=currency), delivered("B", "re_2", currency=currency))
    )
    assert f"{text} refunded" in finding.headline


def test_a_described_api_is_judged_like_stripe():
    effect = EffectSpec(
        operation="credit",
        match="POST /users/{user}/credits",
        target="{user}",
        amount="sum",
        major_units=True,
        id="credit.no",
    )
    providers = Providers([ApiSpec(host="bank.test", effects=[effect])])
    first, second = (
        post("/users/7/credits", {"sum": "75.00", "memo": memo}, host="bank.test") for memo in "ab"
    )
    steps = (first, lost(ok({"credit": {"no": "c1"}}), 504)), (second, ok({"credit": {"no": "c2"}}))
    [finding] = findings(cassette(*steps), providers=providers)
    assert (finding.kind, finding.target, finding.excess.amount) == ("duplicate", "7", 7500)
    read = get("/users/7", "bank.test"), ok({"credits": ["c1"]})
    assert [found.kind for found in findings(cassette(steps[0], read, steps[1]), providers=providers)] == [
        "review"
    ]


def test_an_id_is_stable_until_the_finding_gets_worse():
    def ids(*steps, **fields):
        return [finding.id for finding in findings(cassette(*steps, **fields))]

    assert ids(A, B) == ids(shows(), A, B, id="other", at=50) != ids(A, B, C)


def test_a_later_attempt_of_the_first_call_does_not_make_it_a_race():
    [finding] = findings(cassette(A, B, A_AGAIN, declared=1))
    assert "was told that the first had worked" in finding.cause


def test_the_accept_file(tmp_path):
    path = tmp_path / "accepted.txt"
    path.write_bytes(b"\xef\xbb\xbf# reviewed\r\nC9BF1618441E  two items\r\n\r\n")
    assert read_accepted(path) == {"c9bf1618441e"}
    path.write_text("c9bf1618441e\nrefund\n")
    with pytest.raises(InputError, match=r"accepted\.txt:2: "):
        read_accepted(path)


def test_the_live_auditor_speaks_once_at_the_duplicate():
    live = StreamingAuditor(Header(id="x", world="live"), Providers(), AuditSettings())
    others = [
        (refund(f"k{n}", f"charge=ch_{n}&amount=1"), ok(made(f"re_x{n}", f"ch_{n}"))) for n in range(3000)
    ]
    said = [
        len(live.add(exchange, Providers().describe(exchange.request)))
        for exchange in cassette(A_LOST, *others, B, C).exchanges
    ]
    assert (said[-2], sum(said)) == (1, 1)


@pytest.mark.parametrize("step", [delivered, hidden])
def test_thousands_of_writes_to_one_target_make_one_finding(step):
    [finding] = audit(
        [cassette(*(step(f"k{n}", f"re_{n}") for n in range(5000)))], Providers(), AuditSettings()
    ).findings
    assert (finding.applied, len(finding.steps)) == (5000, 100)
