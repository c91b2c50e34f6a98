"""An example of testing code in the same process. Copy it beside your own, and run pytest."""

from dataclasses import dataclass

import pytest
import stripe


class PaymentUnconfirmed(Exception):
    pass


@dataclass
class Receipt:
    id: str
    amount: int


def process_payment(client, order, amount, sleep):
    """Charges once, with one retry."""
    payment = {"amount": amount, "currency": "usd", "source": "tok_visa"}
    for retries_left in (1, 0):
        try:
            charge = client.v1.charges.create(payment, {"idempotency_key": f"order-{order}"})
            return Receipt(charge.id, charge.amount)
        except (stripe.APIConnectionError, stripe.APIError) as error:
            if not retries_left:
                raise PaymentUnconfirmed(order) from error
            sleep(0.5)


@pytest.mark.retrytrap("charge-receipt")
def test_the_receipt_is_the_real_charge(trap):
    receipt = process_payment(trap.stripe(), "5001", 2000, sleep=pytest.fail)
    [charge] = trap.objects("charge")
    assert receipt == Receipt(charge["id"], charge["amount"])


def test_a_lost_answer_charges_once(trap):
    trap.arm("payment", kind="close", when="after-commit")
    receipt = process_payment(trap.stripe(), "5001", 2000, sleep=lambda seconds: None)
    assert [charge["id"] for charge in trap.objects("charge")] == [receipt.id]


def test_under_502_it_tries_twice_and_gives_no_receipt(trap):
    trap.arm("payment", status=502, attempt="always")
    waits = []
    with pytest.raises(PaymentUnconfirmed):
        process_payment(trap.stripe(), "5001", 2000, sleep=waits.append)
    assert [exchange.outcome.seen.status for exchange in trap.exchanges] == [502, 502]
    assert (waits, trap.objects("charge")) == ([0.5], [])
