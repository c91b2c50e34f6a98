"""Money is compared by who got it, whatever route moved it."""

import pytest
from msgspec.structs import replace

from retrytrap.model.recording import Note
from retrytrap.model.results import Money
from tests.judge.steps import A_LOST, NO_ANSWER, PAY, A, B, charge, delivered, error, hidden, intent, shows
from tests.judge.verdicts import cassette, findings, verdict, verdict_of
from tests.support.recordings import REFUND, again, get, lost, made, ok, post, refund, refused

TICKET = "&metadata[ticket]=1"
PENDING = error(403, "approval_required")


def back(payment):
    return refund("R", f"payment_intent={payment}"), ok(
        made("re_1", payment.replace("pi", "ch")) | {"amount": 2000}
    )


def credit(extra="", amount=-7500, key="C"):
    body = f"amount={amount}&currency=usd{extra}"
    return post("/v1/customers/cus_1/balance_transactions", body, key), ok(
        {"id": f"cbtxn_{key}", "currency": "usd"}
    )


def owner(customer):
    return get("/v1/charges/ch_test_200"), ok(charge("ch_test_200", customer=customer))


def pay(n, customer="cus_1", extra="", told=ok, headers=(), **fields):
    request = post(
        "/v1/payment_intents", f"{PAY}&confirm=true&customer={customer}{extra}", f"k{n}", headers=headers
    )
    return request, told(intent(f"pi_{n}", customer=customer, **fields))


def hid(body):
    return lost(ok(body), 502)


def new_customer(id, email):
    return post("/v1/customers", f"email={email}"), ok({"id": id, "object": "customer", "email": email})


def transfer(n, to="acct_1", currency="usd", extra="", told=ok):
    return post("/v1/transfers", f"amount=2000&currency={currency}&destination={to}{extra}", f"k{n}"), told(
        {"id": f"tr_{n}"}
    )


def subscription(n, status="active", **fields):
    items = {"data": [{"quantity": 2, "price": {"unit_amount": 4950, "currency": "usd"}}]}
    return {"id": f"sub_{n}", "object": "subscription", "status": status, "items": items} | fields


def subscribe(n, told=ok, price="price_1"):
    return post("/v1/subscriptions", f"customer=cus_1&items[0][price]={price}", f"k{n}"), told(
        subscription(n)
    )


def cancelled(**fields):
    request = replace(get("/v1/subscriptions/sub_1"), method="DELETE")
    return request, ok(subscription(1, "canceled", ended_at=10, **fields))


def balance(value, told=ok, write=True):
    request = post("/v1/customers/cus_1", f"balance={value}") if write else get("/v1/customers/cus_1")
    return request, told({"id": "cus_1", "object": "customer", "balance": value})


def item(n, price, told=ok, extra=""):
    return post("/v1/invoiceitems", f"customer=cus_1&price={price}{extra}"), told(
        {"id": f"ii_{n}", "amount": 900}
    )


def in_account(name, value, step):
    return replace(step[0], headers=[*step[0].headers, (name, value)]), step[1]


def draft(id):
    return {"id": id, "object": "invoice", "status": "draft", "total": 0}


DRAFT = post("/v1/invoices", "customer=cus_1")
CAPTURE, PAY_INVOICE = post("/v1/payment_intents/pi_1/capture"), post("/v1/invoices/in_1/pay")
HOLD = {"extra": "&capture_method=manual", "status": "requires_capture"}
RELEASE = post("/v1/payment_intents/pi_1/cancel"), ok(intent("pi_1", "canceled"))
BILL = post("/v1/subscriptions/sub_1A", "add_invoice_items[0][price]=price_1")
SLOW_REFUND = refund("A"), ok(made("re_1") | {"status": "pending"})

CASES = {
    # Another route.
    "credit after a lost refund": ("review", [A_LOST, credit()]),
    "credit for the same ticket": ("duplicate", [hidden("A", "re_1", TICKET), credit(TICKET)]),
    "credit before the refund's own retry": (
        "review",
        [A_LOST, credit(), (refund("A"), again(made("re_1")))],
    ),
    "credit for another customer": ("clean", [owner("cus_2"), A_LOST, credit()]),
    "smaller credit for the same ticket": ("clean", [hidden("A", "re_1", TICKET), credit(TICKET, -1000)]),
    "a debit is no refund": ("clean", [A_LOST, credit(amount=7500)]),
    "credit after a true refusal": ("clean", [(refund("A"), error(400, "charge_disputed")), credit()]),
    "credit, and then the refund after all": ("review and risk", [(refund("A"), refused()), credit(), B]),
    "credit note that only records the refund": (
        "clean",
        [A_LOST, (post("/v1/credit_notes", "invoice=in_1&amount=7500&refund=re_1"), ok({"id": "cn_1"}))],
    ),
    "direct charge after a lost one": (
        "review",
        [pay(1, told=hid), pay(2, "cus_9", headers=[("Stripe-Account", "a")])],
    ),
    "another customer pays the same": ("clean", [pay(1, told=hid), pay(2, "cus_2")]),
    "the retry makes its customer anew": (
        "review",
        [new_customer("cus_1", "a@b"), pay(1, told=hid), new_customer("cus_2", "a@b"), pay(2, "cus_2")],
    ),
    "a context names the same account": (
        "duplicate",
        [in_account("Stripe-Context", "acct_P/acct_C", A_LOST), in_account("Stripe-Account", "acct_C", B)],
    ),
    "a transfer after a lost destination charge": (
        "review",
        [pay(1, told=hid, transfer_data={"destination": "acct_1"}), transfer(2)],
    ),
    "a balance is set after a lost refund": ("review", [A_LOST, balance(-7500)]),
    "paid again though a list showed the first": (
        "review",
        [pay(1, told=hid), (get("/v1/payment_intents/pi_1"), pay(1)[1]), pay(2, extra="&description=again")],
    ),
    "another card while the first is processing": (
        "review",
        [pay(1, status="processing"), pay(2, extra="&payment_method=pm_2")],
    ),
    "credit while the refund is pending": ("review", [SLOW_REFUND, credit()]),
    "credit for the same ticket while it is pending": (
        "duplicate",
        [(refund("A", REFUND + TICKET), SLOW_REFUND[1]), credit(TICKET)],
    ),
    "another customer's credit while it is pending": ("clean", [owner("cus_2"), SLOW_REFUND, credit()]),
    "smaller credit while it is pending": ("clean", [SLOW_REFUND, credit(amount=-1000)]),
    "credit once the pending refund has failed": (
        "clean",
        [SLOW_REFUND, (get("/v1/refunds/re_1"), ok(made("re_1") | {"status": "failed"})), credit()],
    ),
    "two customers' debits are pending": (
        "clean",
        [pay(1, status="processing"), pay(2, "cus_2", status="processing")],
    ),
    # What is undone.
    "a credit is taken back": ("clean", [credit(TICKET), credit(TICKET, 7500, "D")]),
    "a credit is swapped for a refund": (
        "clean",
        [credit(TICKET), credit(TICKET, 7500, "D"), (refund("B", REFUND + TICKET), B[1])],
    ),
    "paid, refunded, and paid again": ("clean", [pay(1, extra=TICKET), back("pi_1"), pay(2, extra=TICKET)]),
    "a line of a voided invoice is billed again": (
        "clean",
        [
            item(1, "price_A", extra=f"{TICKET}&invoice=in_1"),
            (post("/v1/invoices/in_1/void"), ok({"id": "in_1", "object": "invoice", "status": "void"})),
            item(2, "price_A", extra=f"{TICKET}&invoice=in_2"),
        ],
    ),
    "a paid subscription is cancelled": ("review", [subscribe(1), cancelled(), subscribe(2)]),
    "a subscription is cancelled in its trial": (
        "clean",
        [subscribe(1), cancelled(trial_end=99), subscribe(2)],
    ),
    "a hold is released before the next": ("clean", [pay(1, told=hid, **HOLD), RELEASE, pay(2, **HOLD)]),
    "a second hold stands": ("duplicate", [pay(1, told=hid, **HOLD), pay(2, **HOLD)]),
    # What is equal.
    "dollars and then yen": ("review", [transfer(1, told=hid), transfer(2, currency="jpy")]),
    "one order pays two sellers": ("clean", [transfer(1, extra=TICKET), transfer(2, "acct_2", extra=TICKET)]),
    "one order pays one seller twice": ("duplicate", [transfer(1, extra=TICKET), transfer(2, extra=TICKET)]),
    "another price at the same cost": ("review", [item(1, "price_A", hid), item(2, "price_B")]),
    "one order has two lines": (
        "clean",
        [item(1, "price_A", extra=TICKET), item(2, "price_B", extra=TICKET)],
    ),
    "another plan": ("review", [subscribe(1, hid), subscribe(2, price="price_2")]),
    # Updates that bill.
    "invoice items are added again": (
        "duplicate",
        [(BILL, hid({"id": "sub_1A"})), (BILL, ok({"id": "sub_1A"}))],
    ),
    "a balance is rewritten from a read": (
        "duplicate",
        [balance(0, write=False), balance(-1000, hid), balance(-1000, write=False), balance(-2000)],
    ),
    "one balance is set twice": ("clean", [balance(0, write=False), balance(-1000, hid), balance(-1000)]),
    "a read shows that the balance was set": (
        "clean",
        [(balance(-5)[0], NO_ANSWER), balance(-5, write=False)],
    ),
    # Outcomes that stay open.
    "a capture gets no answer": ("unknown", [(CAPTURE, NO_ANSWER)]),
    "a read shows the capture": (
        "clean",
        [(CAPTURE, NO_ANSWER), (get("/v1/payment_intents/pi_1"), ok(intent("pi_1")))],
    ),
    "an invoice's payment gets a 500": ("unknown", [(PAY_INVOICE, error(500))]),
    "its retry finds it paid": (
        "clean",
        [
            (PAY_INVOICE, error(500)),
            (PAY_INVOICE, ok({"error": {"message": "Invoice is already paid"}}, 400)),
        ],
    ),
    "approval is asked for twice": ("possible", [(refund("A"), PENDING), (refund("B"), PENDING)]),
    "an empty list does not end the wait for approval": ("possible", [(refund("A"), PENDING), shows(), B]),
    "new key after a 424": ("possible", [(refund("A"), error(424)), B]),
}


@pytest.mark.parametrize(("expected", "steps"), CASES.values(), ids=CASES)
def test_the_verdict(expected, steps):
    assert sorted(verdict(*steps).split(" and ")) == expected.split(" and ")


def test_a_second_subscription_costs_its_first_invoice():
    [finding] = findings(cassette(subscribe(1, hid), subscribe(2)))
    assert finding.excess == Money(9900, "usd")


def test_a_duplicate_that_is_refunded_is_still_one_and_says_so():
    [finding] = findings(cassette(pay(1, told=hid), pay(2), back("pi_2")))
    assert (finding.kind, finding.returned) == ("duplicate", Money(2000, "usd"))
    assert finding.headline.endswith("$20.00 was then sent back")


@pytest.mark.parametrize(
    "steps",
    [
        [(DRAFT, hid(draft("in_1"))), (DRAFT, ok(draft("in_2")))],
        [A_LOST, (refund("B"), error(400, "charge_already_refunded"))],
        [
            (get("/v1/charges/ch_test_200"), ok(charge("ch_test_200", amount=7500))),
            (refund("A"), refused()),
            B,
        ],
    ],
    ids=["a spare draft", "nothing is left", "the whole amount by number"],
)
def test_a_retry_that_needed_no_luck_only_warns(steps):
    assert [(finding.kind, finding.only_warns) for finding in findings(cassette(*steps))] == [("risk", True)]


@pytest.mark.parametrize(
    ("expected", "steps"),
    [
        ("review", [A, delivered("B", "re_2", "&amount=6000", amount=6000)]),
        ("review", [A, credit()]),
        ("duplicate", [pay(1, extra=TICKET), pay(2, extra=TICKET)]),
        ("clean", [pay(1, extra=TICKET), pay(2, extra="&metadata[ticket]=2")]),
    ],
    ids=["another amount", "another route", "the same ticket", "the next ticket"],
)
def test_what_a_rerun_adds(expected, steps):
    notes = [Note(kind=kind, at=at) for kind, at in (("launch", 0), ("exit", 1.7), ("launch", 1.8))]
    assert verdict_of(replace(cassette(*steps, scenario={"rerun": True}), notes=notes)) == expected


@pytest.mark.parametrize(("body", "only_warns"), [(REFUND, False), ("charge=ch_test_200", True)])
def test_only_a_partial_refund_needs_luck(body, only_warns):
    [finding] = findings(cassette((refund("A", body), refused()), (refund("B", body), ok(made("re_1")))))
    assert (finding.kind, finding.only_warns) == ("risk", only_warns)


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([A_LOST, B], "derive one key"),
        ([A_LOST, delivered("B", "re_2", "&reason=duplicate")], "the very same parameters"),
        ([A_LOST, credit()], "only after a definite refusal"),
        ([pay(1, told=lambda body: lost(ok(body))), pay(2)], "confirm only that one"),
        (CASES["a balance is rewritten from a read"][1], "balance transaction"),
        (CASES["approval is asked for twice"][1], "wait for the decision"),
        (CASES["another plan"][1], "repeat exactly that"),
    ],
)
def test_the_fix_suits_the_cause(steps, words):
    [finding] = findings(cassette(*steps))
    assert words in finding.fix
