from decimal import Decimal
from pathlib import Path

import pytest
import stripe
from django.core.management import call_command
from django.utils.timezone import now
from tendenci.apps import accountings
from tendenci.apps.invoices.models import Invoice
from tendenci.apps.site_settings.models import Setting


@pytest.fixture(scope="session")
def django_db_setup(django_db_setup, django_db_blocker):
    with django_db_blocker.unblock():
        call_command("update_settings")
        call_command("loaddata", Path(accountings.__file__).with_name("fixtures") / "initial_data.json")
        Setting.objects.filter(name="merchantaccount").update(value="stripe")
        Setting.objects.filter(name="allow_refunds").update(value="Yes")


@pytest.mark.retrytrap_explore(skip=["rerun"])
def test_partial_refund(admin_user, settings, trial):
    """The refund form calls this method, and is shown again if that fails."""
    charge = stripe.Charge.create(
        amount=20000, currency="usd", source="tok_visa", api_key=settings.STRIPE_SECRET_KEY
    )
    money = {"total": 200, "subtotal": 200, "payments_credits": 200}
    invoice = Invoice.objects.create(
        owner=admin_user, title="Dues", status_detail="tendered", due_date=now(), ship_date=now(), **money
    )
    invoice.payment_set.create(
        amount=200, refundable_amount=200, trans_id=charge.id, status_detail="approved"
    )
    trial.call(lambda: Invoice.objects.get().refund(Decimal(75), admin_user))
