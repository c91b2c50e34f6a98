from decimal import Decimal
from pathlib import Path

import pytest
import stripe
from django.core.management import call_command
from django.utils.timezone import now
from tendenci.apps import accountings
from tendenci.apps.invoices.models import Invoice
from tendenci.apps.site_settings.models import Setting


@pytest.mark.retrytrap_explore(skip=["rerun"])
def test_partial_refund(admin_user, settings, trial):
    """The refund form calls this method, and is shown again if that fails."""
    call_command("loaddata", Path(accountings.__file__).with_name("fixtures") / "initial_data.json")
    Setting.objects.create(scope="site", scope_category="global", name="merchantaccount", value="stripe")
    charge = stripe.Charge.create(
        amount=20000, currency="usd", source="tok_visa", api_key=settings.STRIPE_SECRET_KEY
    )
    invoice = Invoice.objects.create(
        owner=admin_user,
        total=200,
        subtotal=200,
        payments_credits=200,
        status_detail="tendered",
        due_date=now(),
        ship_date=now(),
    )
    invoice.payment_set.create(
        amount=200, refundable_amount=200, trans_id=charge.id, status_detail="approved"
    )
    trial.call(lambda: Invoice.objects.get().refund(Decimal(75), admin_user))
