"""Payments that take several requests: a token or a PaymentIntent first, and then the money."""

import pytest

from tests.judge.steps import NO_ANSWER, PAY, charge, error, intent
from tests.judge.verdicts import verdict
from tests.support.recordings import get, lost, ok, post


def confirm(id, outcome):
    return post(f"/v1/payment_intents/{id}/confirm", "", f"confirm {id}"), outcome


def create(id):
    made = intent(id, "requires_confirmation", payment_method=f"pm_{id}")
    return post("/v1/payment_intents", f"{PAY}&payment_method=pm_card_visa", id), ok(made)


def card_charge(n, fingerprint):
    answer = ok(charge(f"ch_{n}", payment_method_details={"card": {"fingerprint": fingerprint}}))
    return post("/v1/charges", f"{PAY}&source=tok_{n}", f"k{n}"), lost(answer) if n == 1 else answer


CASES = {
    "an equal charge to another card, in doubt": ("review", [card_charge(1, "F1"), card_charge(2, "F2")]),
    "one intent is confirmed again": (
        "clean",
        [create("pi_1"), confirm("pi_1", lost(ok(intent("pi_1")))), confirm("pi_1", error(400))],
    ),
    "a second intent is made and confirmed": (
        "duplicate",
        [
            create("pi_1"),
            confirm("pi_1", lost(ok(intent("pi_1", payment_method="pm_pi_1")))),
            create("pi_2"),
            confirm("pi_2", ok(intent("pi_2", payment_method="pm_pi_2"))),
        ],
    ),
    "confirmation gets no answer": ("unknown", [create("pi_1"), confirm("pi_1", NO_ANSWER)]),
    "read shows that the confirmation worked": (
        "clean",
        [
            create("pi_1"),
            confirm("pi_1", NO_ANSWER),
            (get("/v1/payment_intents/pi_1"), ok(intent("pi_1"))),
        ],
    ),
}


@pytest.mark.parametrize(("expected", "steps"), CASES.values(), ids=CASES)
def test_the_verdict(expected, steps):
    assert sorted(verdict(*steps).split(" and ")) == expected.split(" and ")
