"""A year of an honest shop on the twin, with planted duplicates. Only this file knows which they are."""

import heapq
import itertools
import json
import random
from urllib.parse import urlencode

from retrytrap.model.http import Request
from retrytrap.twin import Twin

MINUTE, HOUR, DAY = 60, 3600, 24 * 3600
PRICES = {"usd": [999, 2500, 7500], "eur": [900, 4995], "jpy": [1200, 5000]}
PLANS = {"weekly": ("week", 500), "monthly": ("month", 2500)}
# An SDK's retry, a queue's, a person's, and one after the key has expired.
DELAYS = [1, 4, 30, 10 * MINUTE, 3 * HOUR, 25 * HOUR]


class Shop:
    def __init__(self, seed, orders, end):
        self.planted, self._random, self._numbers = [], random.Random(seed), itertools.count(1000)
        self._now, self._due = end - 365 * DAY, []
        start = self._now
        plans = [
            {"id": id, "product": "prod_1", "unit_amount": amount, "recurring": {"interval": interval}}
            for id, (interval, amount) in PLANS.items()
        ]
        self.twin = Twin(
            {"products": [{"id": "prod_1", "name": "Box"}], "prices": plans}, clock=lambda: start
        )
        self._sellers = [self._seller() for _ in range(2)]
        self._customers = [self._customer() for _ in range(orders // 6)]
        for _ in range(orders):
            self._later(self._random.randrange(330 * DAY), self._order, self._random.choice(self._customers))
        for customer in self._customers[:: len(PLANS) * 5]:
            self._later(self._random.randrange(200 * DAY), self._subscribe, customer)
        for week in range(4, 50):
            self._later(week * 7 * DAY, self._pay_out)
        while self._due:
            time, _, work, arguments = heapq.heappop(self._due)
            # Subscriptions renew only as time passes, which is slow.
            is_new_week = time // (7 * DAY) > self._now // (7 * DAY)
            (self.twin.pass_time if is_new_week else self.twin.advance)(time - self._now)
            self._now = time
            work(*arguments)
        self.twin.pass_time(end - self._now)

    def _later(self, seconds, work, *arguments):
        heapq.heappush(self._due, (self._now + seconds, next(self._numbers), work, arguments))

    def _post(self, path, params, key=""):
        headers = [("Authorization", "Bearer sk_test_1"), ("Idempotency-Key", key or self._token())]
        headers.append(("Content-Type", "application/x-www-form-urlencoded"))
        body = urlencode(params).encode()
        answer = self.twin.handle(
            Request(method="POST", host="api.stripe.com", path=f"/v1/{path}", headers=headers, body=body)
        )
        assert answer.status == 200, answer.body
        return json.loads(answer.body)["id"]

    def _token(self):
        return f"{self._random.getrandbits(64):x}"

    def _move(self, path, params, *, may_repeat=True):
        """Every attempt has a trace id of its own. Returns the first object, and whether there will be a second."""

        def attempt():
            return self._post(path, params | {"metadata[trace_id]": self._token()})

        first, repeats = attempt(), may_repeat and self._random.random() < 0.04
        if repeats:
            self._later(self._random.choice(DELAYS), lambda: self.planted.append({first, attempt()}))
        return first, repeats

    def _seller(self):
        return self._post("accounts", {"type": "custom", "capabilities[transfers][requested]": "true"})

    def _customer(self):
        return self._post(
            "customers", {"name": "Ada Buyer", "email": "ada@example.com", "source": "tok_bypassPending"}
        )

    def _subscribe(self, customer):
        self._post(
            "subscriptions", {"customer": customer, "items[0][price]": self._random.choice(list(PLANS))}
        )

    def _order(self, customer, currency=None, amount=None):
        roll, number = self._random.random, next(self._numbers)
        currency = currency or self._random.choice(list(PRICES))
        amount = amount or self._random.choice(PRICES[currency])
        params = {"amount": amount, "currency": currency, "customer": customer, "metadata[order_id]": number}
        charge, _ = self._move("charges", params | {"description": "For Ada Buyer, ada@example.com"})
        if roll() < 0.1:  # the same thing again, as a gift
            self._later(self._random.choice([20, 5 * MINUTE, DAY]), self._order, customer, currency, amount)
        if roll() < 0.25:  # in two equal parts, each on its own ticket
            for wait in (DAY, DAY + self._random.choice([2, HOUR, 9 * DAY])):
                self._later(wait, self._refund, charge, amount // 4)
        if currency == "usd" and roll() < 0.3:  # equal shares of one order
            for seller in self._sellers:
                share = {"amount": amount // 5, "currency": "usd", "metadata[order_id]": number}
                self._later(3 * DAY, self._move, "transfers", share | {"destination": seller})

    def _refund(self, charge, amount):
        self._move(
            "refunds", {"charge": charge, "amount": amount, "metadata[ticket_id]": f"T-{next(self._numbers)}"}
        )

    def _pay_out(self):
        self._move("payouts", {"amount": 100, "currency": "usd", "metadata[order_id]": next(self._numbers)})

    def objects(self):
        return [
            each for kind in ("charge", "refund", "transfer", "payout") for each in self.twin.objects(kind)
        ]
