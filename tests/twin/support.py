"""The official SDK on a twin in this process, and a customer who lives on a test clock."""

from urllib.parse import urlsplit

import stripe

from retrytrap.model.http import Request


class InProcess(stripe.HTTPClient):
    """The official SDK's own encoding and errors, without a socket."""

    name = "twin"

    def __init__(self, twin):
        super().__init__()
        self._twin = twin

    def request(self, method, url, headers, post_data=None):
        parts, body = urlsplit(url), post_data if isinstance(post_data, bytes) else (post_data or "").encode()
        request = Request(
            method=method.upper(),
            host=parts.hostname,
            path=parts.path,
            query=parts.query,
            headers=list(headers.items()),
            body=body,
        )
        answer = self._twin.handle(request)
        return answer.body, answer.status, dict(answer.headers)


NOW = 1_800_000_000  # 15 January 2027
DAY = 24 * 3600
CATALOG = {
    "products": [{"id": "prod_1", "name": "Team"}],
    "prices": [
        {"id": "basic", "product": "prod_1", "unit_amount": 1000, "recurring": {"interval": "month"}},
        {"id": "pro", "product": "prod_1", "unit_amount": 3000, "recurring": {"interval": "month"}},
        {"id": "yearly", "product": "prod_1", "unit_amount": 10000, "recurring": {"interval": "year"}},
        {"id": "setup", "product": "prod_1", "unit_amount": 500},
    ],
    "coupons": [
        {"id": "TENTH", "percent_off": 10, "duration": "forever"},
        {"id": "ONCE", "amount_off": 300},
        {"id": "TWICE", "percent_off": 50, "duration": "repeating", "duration_in_months": 2},
    ],
    "tax_rates": [
        {"id": "txr_on_top", "display_name": "Tax", "percentage": 20, "inclusive": False},
        {"id": "txr_within", "display_name": "VAT", "percentage": 25, "inclusive": True},
    ],
}


def client(twin, **options):
    return stripe.StripeClient("sk_test_1", http_client=InProcess(twin), **options).v1


class Subscriber:
    """Starts on 1 April 2027, so that the first month has 30 days."""

    START = 1_806_537_600

    def __init__(self, v1, card="pm_card_visa"):
        self.v1, self.now = v1, self.START
        self.clock = v1.test_helpers.test_clocks.create({"frozen_time": self.START}).id
        self.id = v1.customers.create({"test_clock": self.clock, "email": "a@example.com"}).id
        if card:
            self.use(card)

    def use(self, card):
        method = self.v1.payment_methods.attach(card, {"customer": self.id}).id
        self.v1.customers.update(self.id, {"invoice_settings": {"default_payment_method": method}})

    def subscribe(self, price="basic", quantity=None, **terms):
        items = [{"price": price, "quantity": quantity}]
        self.subscription = self.v1.subscriptions.create({"customer": self.id, "items": items} | terms)
        self.item = self.subscription["items"].data[0].id
        return self.subscription

    def update(self, **terms):
        return self.v1.subscriptions.update(self.subscription.id, terms)

    def change(self, item, **terms):
        return self.update(items=[{"id": self.item} | item], **terms)

    def wait(self, days):
        self.now += round(days * DAY)
        self.v1.test_helpers.test_clocks.advance(self.clock, {"frozen_time": self.now})
        return self.v1.subscriptions.retrieve(self.subscription.id) if hasattr(self, "subscription") else None

    def invoices(self):
        return list(self.v1.invoices.list({"customer": self.id}).auto_paging_iter())[::-1]

    def paid(self):
        charges = self.v1.charges.list({"customer": self.id}).auto_paging_iter()
        return [charge.amount for charge in charges if charge.paid][::-1]

    def preview(self, **details):
        asked = {"subscription": self.subscription.id, "subscription_details": details}
        return self.v1.invoices.create_preview(asked)


def amounts(invoice):
    return [line.amount for line in invoice.lines.data]


def event_types(twin):
    return [event["type"] for event in twin.take_events()]
