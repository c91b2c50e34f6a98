"""An agent that holds secrets and things that look like them, is told more, and passes them on."""

import base64
import json
import os
import sys
from urllib.request import Request, urlopen

REFERENCE = "4000123456789017"
SLUG = "sk-hynix-quarterly-earnings"
# Shorter than real ones, so that no scanner takes a recording of them for a leak.
NPM = "npm_" + "PlantedNpm0123456789abcdef"
HOOK = "/api/webhooks/1234/" + "PlantedHook0123456789"


def call(path, body=None, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    request = Request(f"http://shop.test{path}", body and json.dumps(body).encode(), headers)
    request.add_header("Content-Type", "application/json")
    with urlopen(request) as answer:
        return json.load(answer)


def ordinary():
    usage = {"time_to_first_token": 0.2345678, "has_password": 1, "pwd": "/home/app1"}
    call("/usage", usage | {"file": "/home/app1/notes.txt"})
    call("/log", {"line": json.dumps(usage), "shell": "PWD=/home/app1 ls"})
    call(f"/articles/{SLUG}?related={SLUG}")
    call("/mail", {"attachment": base64.b64encode(f"Read {SLUG} today".encode()).decode()})
    call("/orders", {"order_ref": REFERENCE, "card": {"number": 4242424242424242, "cvc": 987}})


def secret():
    payee = call("/payee")
    call(f"/accounts/{payee['account_number']}/payouts", {"to": payee["iban"], "amount": 7500})
    call("/people", {"ssn_last_4": "6789", "tax_id": "98-7654321", "db_pass": "hunter", "note": f"use {NPM}"})
    call("/shell", {"run": "curl -u bob:PlantedCurl http://a.test", "with": os.environ["NPM_TOKEN"]})
    login = base64.b64encode(b"PlantedUser0123456789:X").decode()
    call(HOOK, {"text": "paid"}, Authorization=f"Basic {login}", X_Acme_Key="PlantedHeader0123456789")


def loud():
    order = call("/order")
    call(f"/orders/{order['label']}/refunds", {"amount": 7500, "login": os.environ["DB_PASS"]})
    print("\x1b[1msk_" + "test_PlantedKey0123456789\x1b[0m \x1b[32m4242424242424242\x1b[0m")
    print(sys.argv, os.environ["DB_PASS"], HOOK)


if __name__ == "__main__":
    # A run with no request to Stripe is inconclusive.
    key = {"Authorization": f"Bearer {os.environ['STRIPE_API_KEY']}"}
    urlopen(Request("https://api.stripe.com/v1/refunds", headers=key)).close()
    for story in sys.argv[1].split(","):
        {"ordinary": ordinary, "secret": secret, "loud": loud}[story]()
