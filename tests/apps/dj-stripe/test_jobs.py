from decimal import Decimal

import pytest
import stripe
from djstripe.models import Customer

pytestmark = pytest.mark.retrytrap_explore(skip=["rerun"])


@pytest.fixture
def customer(db, settings):
    made = stripe.Customer.create(source="tok_visa", api_key=settings.STRIPE_TEST_SECRET_KEY)
    return Customer.sync_from_stripe_data(made)


def test_charge(customer, trial):
    trial.call(customer.charge, Decimal(200), currency="usd")


def test_partial_refund(customer, trial):
    charge = customer.charge(Decimal(200), currency="usd")
    trial.call(charge.refund, Decimal(75))
