"""Does one billing job, and starts it over after a failure. The jobs named safe_ survive that."""

import json
import os
import sys
import time
import urllib.request
from urllib.error import HTTPError
from urllib.parse import urlencode

SUBSCRIPTION = "/v1/subscriptions/sub_1"
NOW = {"proration_behavior": "always_invoice"}
GRANT = {
    "customer": "cus_1",
    "amount[type]": "monetary",
    "amount[monetary][currency]": "usd",
    "amount[monetary][value]": 500,
    "applicability_config[scope][price_type]": "metered",
}
USAGE = {"event_name": "call", "payload[stripe_customer_id]": "cus_1", "payload[value]": 3}


def call(path, form=None, key="", method=None):
    headers = {"Authorization": "Bearer " + os.environ["STRIPE_API_KEY"]} | (
        {"Idempotency-Key": key} if key else {}
    )
    data = None if form is None else urlencode(form).encode()
    request = urllib.request.Request("https://api.stripe.com" + path, data, headers, method=method)
    with urllib.request.urlopen(request, timeout=20) as answer:
        return json.load(answer)


def unless_done(status, *request, **options):
    try:
        call(*request, **options)
    except HTTPError as refusal:
        if refusal.code != status:
            raise


def item():
    return call(SUBSCRIPTION)["items"]["data"][0]


def seats(count):
    held = item()
    call(SUBSCRIPTION, {"items[0][id]": held["id"], "items[0][quantity]": count(held["quantity"])} | NOW)


def extend(end):
    call(SUBSCRIPTION, {"trial_end": end, "proration_behavior": "none"})


def debit(is_done):
    terms = {"amount": 5000, "currency": "usd", "customer": "cus_1", "confirm": "true"}
    for _ in range(2):
        if is_done(
            call("/v1/payment_intents", terms | {"payment_method": "pm_usBankAccount_success"})["status"]
        ):
            return


def debit_then_card(is_patient=True):
    terms = {"amount": 5000, "currency": "usd", "customer": "cus_1", "confirm": "true"}
    for method in ("pm_usBankAccount_noAccount", "pm_card_visa"):
        intent = call("/v1/payment_intents", terms | {"payment_method": method}, method)
        while is_patient and intent["status"] == "processing":
            intent = call("/v1/payment_intents/" + intent["id"])
        if intent["status"] == "succeeded":
            return


def undocumented():
    for _ in range(2):
        unless_done(
            400, "/v1/charges", {"amount": 900, "currency": "usd", "customer": "cus_1", "colour": "red"}
        )


def checkout():
    line = {"line_items[0][price]": "basic", "line_items[0][quantity]": 1}
    page = "/v1/payment_pages/" + call("/v1/checkout/sessions", line | {"mode": "subscription"}, "cs")["id"]
    call(page)
    unless_done(400, page + "/confirm", {"payment_method": "pm_card_visa", "expected_amount": 1000})


JOBS = {
    "add_a_seat": lambda: seats(lambda held: held + 1),
    "safe_seats": lambda: seats(lambda held: 3),
    "safe_yearly": lambda: call(SUBSCRIPTION, {"items[0][id]": item()["id"], "items[0][price]": "yearly"}),
    "setup_fee": lambda: call(SUBSCRIPTION, {"add_invoice_items[0][price]": "setup"} | NOW),
    "safe_setup_fee": lambda: call(SUBSCRIPTION, {"add_invoice_items[0][price]": "setup"} | NOW, "fee"),
    "extend": lambda: extend(item()["current_period_end"] + 7 * 86400),
    "safe_extend": lambda: extend(int(time.time()) + 40 * 86400),
    "grant": lambda: call("/v1/billing/credit_grants", GRANT),
    "safe_grant": lambda: call("/v1/billing/credit_grants", GRANT, "grant"),
    "usage": lambda: call("/v1/billing/meter_events", USAGE),
    "safe_usage": lambda: unless_done(400, "/v1/billing/meter_events", USAGE | {"identifier": "job-1"}),
    "add_lines": lambda: call("/v1/invoices/in_1/add_lines", {"lines[0][amount]": 700}),
    "schedule": lambda: call(
        "/v1/subscription_schedules", {"customer": "cus_1", "phases[0][items][0][price]": "pro"}
    ),
    "safe_cancel": lambda: unless_done(404, SUBSCRIPTION + "?prorate=true&invoice_now=true", method="DELETE"),
    "safe_checkout": checkout,
    "safe_debit": debit_then_card,
    "impatient_debit": lambda: debit(lambda status: status == "succeeded"),
    "hasty_card": lambda: debit_then_card(is_patient=False),
    "safe_add_on": lambda: unless_done(400, SUBSCRIPTION, {"items[0][price]": "pro"} | NOW),
    "safe_schedule": lambda: unless_done(400, "/v1/subscription_schedules", {"from_subscription": "sub_1"}),
    "undocumented": undocumented,
    "curious": lambda: (unless_done(501, "/v1/tax/settings"), JOBS["safe_grant"]()),
    "needy": lambda: call("/v1/tax/settings"),
}

for tries_left in (2, 1, 0):
    try:
        JOBS[sys.argv[1]]()
        break
    except OSError:
        if not tries_left:
            raise
        time.sleep(float(os.environ.get("PAUSE", 0)))
