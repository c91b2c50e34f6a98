"""Payment programs on the official SDK: python shop_agent.py NAME."""

import contextlib
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import stripe

stripe.api_key, stripe.max_network_retries = os.environ["STRIPE_API_KEY"], 0
CARD = {"amount": 5000, "currency": "usd", "customer": "cus_1", "payment_method": "pm_1"}


def refund(key="refund"):
    stripe.Refund.create(charge="ch_1", amount=7500, idempotency_key=key)


def refund_or_credit():
    try:
        refund()
    except stripe.StripeError:
        stripe.Customer.create_balance_transaction("cus_1", amount=-7500, currency="usd")


def create_and_confirm():
    stripe.PaymentIntent.create(**CARD, metadata={"order": "1"}).confirm()


def capture(release=False):
    hold = stripe.PaymentIntent.create(**CARD, confirm=True, capture_method="manual")
    try:
        hold.capture()
    except stripe.StripeError:
        if release:
            hold.cancel()


def capture_or_release():
    capture(release=True)


def charge_or_take_back():
    paid = stripe.PaymentIntent.create(**CARD, confirm=True)
    try:
        stripe.Transfer.create(amount=4000, currency="usd", destination="acct_1")
    except stripe.StripeError:
        stripe.Refund.create(payment_intent=paid.id)


def replace_plan():
    for old in stripe.Subscription.list(customer="cus_1"):
        old.cancel()
    extra = {"price_data": {"currency": "usd", "product": "prod_1", "unit_amount": 100}}
    items = [{"price": "price_1"}]
    stripe.Subscription.create(
        customer="cus_1", default_payment_method="pm_1", items=items, add_invoice_items=[extra]
    )


def serve(work):
    class Endpoint(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            try:
                work()
                self.send_response(204)
            except stripe.StripeError:
                self.send_response(503)
            self.end_headers()

    HTTPServer(("127.0.0.1", int(os.environ["RETRYTRAP_WEBHOOK_PORT"])), Endpoint).serve_forever()


def keyed_handler():
    serve(refund)


def unkeyed_handler():
    serve(lambda: refund(None))


def slow_handler():
    def work():
        with contextlib.suppress(stripe.StripeError):
            return refund(None)
        time.sleep(2)
        return refund(None)

    serve(lambda: threading.Thread(target=work).start())


globals()[sys.argv[1]]()
