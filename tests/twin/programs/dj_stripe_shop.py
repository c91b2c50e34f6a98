"""A Django site that bills through dj-stripe's ordinary methods, and then takes webhooks with dj-stripe's view."""

import json
import os
import uuid
from datetime import timedelta
from decimal import Decimal
from wsgiref.simple_server import make_server

import django
from django.conf import settings

ENDPOINT = uuid.UUID(int=1)
settings.configure(
    ALLOWED_HOSTS=["*"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": ":memory:",
        }
    },
    DJSTRIPE_FOREIGN_KEY_TO_FIELD="id",
    INSTALLED_APPS=["django.contrib.auth", "django.contrib.contenttypes", "djstripe"],
    LOGGING={
        "version": 1,
        "handlers": {"errors": {"class": "logging.StreamHandler"}},
        "loggers": {"django.request": {"handlers": ["errors"]}},
    },
    MIGRATION_MODULES={"auth": None, "contenttypes": None, "djstripe": None},  # tables alone are much quicker
    ROOT_URLCONF="djstripe.urls",
    SECRET_KEY="shop",
    STRIPE_LIVE_MODE=False,
    STRIPE_TEST_SECRET_KEY=os.environ["STRIPE_API_KEY"],
    USE_TZ=True,
)
django.setup()

from django.contrib.auth.models import User  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.core.wsgi import get_wsgi_application  # noqa: E402
from djstripe import models  # noqa: E402


def bill():
    customer, _ = models.Customer.get_or_create(User.objects.create(username="ada", email="ada@example.com"))
    customer.add_payment_method("pm_card_visa")
    customer.api_retrieve().sources.create(source="tok_visa")

    charge = customer.charge(Decimal("75.00"), currency="usd")
    charge.refund(Decimal("25.00"))
    customer.charge(Decimal("10.00"), currency="usd", capture=False).capture()

    subscription = customer.subscribe(price="basic")
    item = subscription.items.get()
    subscription = subscription.update(
        items=[{"id": item.id, "price": "pro"}], proration_behavior="always_invoice"
    )
    upcoming = customer.upcoming_invoice(subscription=subscription)
    subscription = subscription.extend(timedelta(days=7))
    customer.add_invoice_item(Decimal("5.00"), "usd", description="Setup", subscription=subscription)
    invoice = models.Invoice._api_create(customer=customer.id, pending_invoice_items_behavior="include")
    models.Invoice.sync_from_stripe_data(invoice).retry()
    customer.add_coupon("TENTH")
    customer.add_invoice_item(Decimal("20.00"), "usd", description="Training")
    terms = {"description": "Training", "pending_invoice_items_behavior": "include"}
    models.Invoice._api_create(customer=customer.id, **terms).pay()
    assert customer.send_invoice()
    subscription = subscription.cancel()
    print(json.dumps({"upcoming": upcoming.stripe_data["total"], "status": subscription.status}), flush=True)


def serve():
    endpoint = {"secret": os.environ["STRIPE_WEBHOOK_SECRET"], "enabled_events": ["*"], "livemode": False}
    models.WebhookEndpoint.objects.create(id="we_1", djstripe_uuid=ENDPOINT, **endpoint)
    site = get_wsgi_application()

    def at_the_endpoint(environ, start_response):
        return site(environ | {"PATH_INFO": f"/webhook/{ENDPOINT}/"}, start_response)

    make_server("127.0.0.1", int(os.environ["RETRYTRAP_WEBHOOK_PORT"]), at_the_endpoint).serve_forever()


call_command("migrate", run_syncdb=True, verbosity=0)
bill()
serve()
