import datetime

import pytest
from cartridge.shop.models import Product
from django.urls import reverse

PERSON = {
    "first_name": "Ann",
    "last_name": "Buyer",
    "street": "1 Main St",
    "city": "Springfield",
    "state": "IL",
    "postcode": "62701",
    "country": "US",
    "phone": "5550100",
    "email": "buyer@example.com",
}
FORM = {
    **{f"{part}_detail_{name}": value for part in ("billing", "shipping") for name, value in PERSON.items()},
    "card_name": "Ann Buyer",
    "card_type": "Visa",
    "card_number": "4242424242424242",
    "card_expiry_month": "12",
    "card_expiry_year": str(datetime.date.today().year + 2),
    "card_ccv": "123",
    "step": 1,
}


@pytest.mark.retrytrap_explore
def test_checkout(db, client, trial):
    """After an error the shop shows the form again, with the same cart."""
    product = Product.objects.create(title="Lamp", available=True)
    product.variations.create(sku="lamp", unit_price=200, default=True)
    client.post(product.get_absolute_url(), {"quantity": 1})

    def press_pay():
        answer = client.post(reverse("shop_checkout"), FORM)
        assert answer.status_code == 302, answer.context["form"].errors

    trial.call(press_pay)
