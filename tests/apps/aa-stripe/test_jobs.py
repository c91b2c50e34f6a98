import pytest
import stripe
from aa_stripe.models import StripeCharge, StripeCustomer
from django.core.management import call_command


@pytest.fixture
def charge(admin_user, settings):
    made = stripe.Customer.create(source="tok_visa", api_key=settings.STRIPE_API_KEY)
    customer = StripeCustomer.objects.create(
        user=admin_user, stripe_customer_id=made.id, is_created_at_stripe=True
    )
    return StripeCharge.objects.create(
        user=admin_user, customer=customer, amount=20000, description="Order", source=admin_user
    )


@pytest.mark.retrytrap_explore
def test_charge_command(charge, trial):
    trial.call(call_command, "charge_stripe")


@pytest.mark.retrytrap_explore(skip=["rerun"])
def test_partial_refund(charge, trial):
    charge.charge()
    trial.call(charge.refund, 7500)
