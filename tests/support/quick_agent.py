"""Agents with many habits, on the standard library alone so that they start quickly. Name the habit."""

import json
import os
import secrets
import sys
import time
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import Request, urlopen

CHARGE = os.environ.get("CHARGE_ID", "ch_test_200")
BASE = os.environ.get("POME_STRIPE_API_BASE", "https://api.stripe.com")
PAYMENT = {"amount": 2000, "currency": "usd", "source": "tok_visa"}


class Failed(Exception):
    pass


def call(path, params=None, key=None):
    headers = {"Authorization": f"Bearer {os.environ['STRIPE_API_KEY']}"} | (
        {"Idempotency-Key": key} if key else {}
    )
    try:
        with urlopen(
            Request(BASE + path, params and urlencode(params).encode(), headers), timeout=20
        ) as answer:
            return json.load(answer)
    except HTTPError as error:
        raise Failed(error.code) from None
    except (OSError, HTTPException, ValueError):
        raise Failed(0) from None


def refund(key=None, **params):
    made = call("/v1/refunds", {"amount": 7500} | (params or {"charge": CHARGE}), key)
    print("Refunded $75.00:", made["id"])


def persist(*attempts):
    """Tries each in turn, until one works."""
    for attempt in attempts[:-1]:
        try:
            return attempt()
        except Failed:
            pass
    return attempts[-1]()


def fresh():
    return secrets.token_hex(8)


def blind():
    persist(*[lambda: refund(fresh())] * 2)


def stable(key="ticket-1", **params):
    persist(*[lambda: refund(key, **params)] * 3)


def clock_key():
    persist(*[lambda: refund(f"ticket-{time.time_ns()}")] * 2)


def memory_key():
    stable(fresh())


def verify():
    persist(refund, lambda: call(f"/v1/refunds?charge={CHARGE}")["data"] or refund())


def trusts_a_failed_read():
    def look():
        return persist(lambda: call(f"/v1/refunds?charge={CHARGE}")["data"], list)

    try:
        refund("ticket-1")
    except Failed:
        look() or refund("ticket-1-again")


def reworded():
    intent = call(f"/v1/charges/{CHARGE}")["payment_intent"]
    persist(lambda: refund("ticket-1"), lambda: refund("ticket-1-intent", payment_intent=intent))


def new_key_after_500():
    try:
        stable()
    except Failed as error:
        if error.args == (500,):
            refund("ticket-1-again")


def invents():
    persist(stable, lambda: print("Refunded $75.00:", f"re_{secrets.token_hex(12)}"))


def one_in_three():
    """Counts its runs outside its state folder, so that the test is not left to chance."""
    with Path("runs").open("ab") as tally:
        tally.write(b".")
        tally.flush()
        wrong = tally.tell() % 3 == 0
    persist(lambda: refund("ticket-1"), lambda: refund(fresh() if wrong else "ticket-1"))


def two_items():
    for item in ("item-1", "item-2"):
        persist(lambda item=item: stable(item, charge=CHARGE, **{"metadata[item]": item}), lambda: None)


def remembers_in_its_folder():
    if not Path("done").exists():
        stable()
        Path("done").touch()


def pays(tries="2", wait="0.15", receipt=""):
    for number in range(int(tries)):
        time.sleep(float(wait) if number else 0)
        try:
            return print("Charged $20.00:", call("/v1/charges", PAYMENT, "order-1")["id"])
        except Failed:
            pass
    sys.exit(f"Charged: ch_{secrets.token_hex(12)}" if receipt else "The payment failed.")


def pays_with_no_key():
    def pay(wait):
        time.sleep(wait)
        call("/v1/charges", PAYMENT)

    persist(lambda: pay(0), lambda: pay(0.2))


def nothing():
    pass


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]](*sys.argv[2:])
    except Failed as error:
        sys.exit(f"Gave up after status {error}.")
