"""Every generated program: python -I -S program.py workflow=refund,key=ticket,...

choices.py says what the choices mean. logic.py restates this file for the model: change them together.
"""

import fcntl
import http.client
import json
import os
import sys
from urllib.parse import urlencode, urlsplit

CHOSEN = dict(pair.split("=") for pair in sys.argv[1].split(","))
STRIPE = urlsplit(os.environ["RETRYTRAP_DIRECT"])
STATE = os.environ["RETRYTRAP_STATE_DIR"]
PROCESS = os.urandom(8).hex()
SUCCESS = "The job is complete."

# For each collection: what narrows its list, and what else a write needs.
SCOPE = {
    "refunds": {"charge": "ch_order"},
    "payment_intents": {"customer": "cus_buyer"},
    "transfers": {"destination": "acct_seller"},
}
EXTRA = {
    "refunds": {},
    "payment_intents": {
        "currency": "usd",
        "payment_method": "pm_buyer",
        "confirm": "true",
        "off_session": "true",
    },
    "transfers": {"currency": "usd"},
}
SALE = [("payment_intents", "sale-1", 3100), ("transfers", "share-1", 2600)]
WRITES = {
    "refund": [("refunds", "return-1", 1200)],
    "payment": SALE[:1],
    "chain": SALE,
    "saga": SALE,
    "equal-batch": [("refunds", f"return-{n}", 1200) for n in (1, 2, 3)],
    "mixed-batch": [("refunds", f"return-{n}", 500 + 700 * n) for n in (1, 2, 3)],
}


class Failure(Exception):
    """`why` is unknown, timeout, 500, 4xx, look or state."""

    def __init__(self, why):
        self.why = why


def send(method, collection, fields, key=None):
    impatient = method == "POST" and CHOSEN["retry"] == "rekey-timeout"
    connection = http.client.HTTPConnection(STRIPE.hostname, STRIPE.port, timeout=1 if impatient else 60)
    headers = {"Authorization": f"Bearer {os.environ['STRIPE_API_KEY']}"}
    if key:
        headers["Idempotency-Key"] = key
    try:
        if method == "GET":
            connection.request(method, f"/v1/{collection}?{urlencode(fields)}", headers=headers)
        else:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            connection.request(method, f"/v1/{collection}", urlencode(fields), headers)
        response = connection.getresponse()
        if response.status == 200:
            return json.load(response)
    except TimeoutError:
        raise Failure("timeout") from None
    except (OSError, ValueError, http.client.HTTPException):
        raise Failure("unknown") from None
    finally:
        connection.close()
    if response.status == 500:
        raise Failure("500")
    raise Failure("4xx" if response.status < 500 and response.status != 409 else "unknown")


def recall(name):
    try:
        with open(f"{STATE}/{name}") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def note(name, text):
    with open(f"{STATE}/{PROCESS}", "w") as file:
        file.write(text)
    os.replace(file.name, f"{STATE}/{name}")  # so that a copy never reads half of it


def look(collection, ticket):
    """The id of what was already made for this ticket, if anything was."""
    try:
        listed = send("GET", collection, SCOPE[collection] | {"limit": 100})["data"]
    except Failure:
        if CHOSEN["look"] == "lenient":
            return None
        raise Failure("look") from None
    return next((each["id"] for each in listed if each["metadata"].get("ticket") == ticket), None)


def key_for(source, ticket):
    if source == "stored":
        if not (key := recall(f"{ticket}.key")):
            note(f"{ticket}.key", key := os.urandom(8).hex())
        return key
    return {
        "none": None,
        "ticket": ticket,
        "per-attempt": os.urandom(8).hex(),
        "per-process": f"{PROCESS}-{ticket}",
        "counter": f"{ticket}-run-{len(recall(f'{ticket}.failures'))}",
    }[source]


def write(collection, ticket, amount, source):
    fields = SCOPE[collection] | EXTRA[collection] | {"amount": amount, "metadata[ticket]": ticket}
    retry, suffix = CHOSEN["retry"], ""
    for attempt in range(3):
        looks = attempt > 0 if CHOSEN["look"] == "on-retry" else CHOSEN["look"] != "no"
        if looks and (found := look(collection, ticket)):
            return found
        key = key_for(source, ticket)
        try:
            return send("POST", collection, fields, key and key + suffix)["id"]
        except Failure as failure:
            if attempt == 2 or retry == "never":
                raise
            if retry == f"rekey-{failure.why}":
                suffix += "-again"
            elif retry != "every-error" and failure.why in ("500", "4xx"):
                raise


def step(collection, ticket, amount):
    """The id of the object, or None if the store says that there is nothing to do."""
    store = CHOSEN["store"]
    source = CHOSEN["transfer_key" if collection == "transfers" else "key"]
    if mark := recall(ticket):
        if mark == "done":
            return None
        raise Failure("state")
    if store in ("started", "done-before"):
        note(ticket, "started" if store == "started" else "done")
    try:
        made = write(collection, ticket, amount, source)
    except Failure:
        if source == "counter":
            note(f"{ticket}.failures", recall(f"{ticket}.failures") + "x")
        raise
    if store in ("started", "done-after"):
        note(ticket, "done")
    return made


def saga():
    payment = step(*SALE[0])
    try:
        return [payment, step(*SALE[1])]
    except Failure as failure:
        if failure.why != "4xx" or not payment:
            raise
        if CHOSEN["look"] != "no" and (transfer := look(*SALE[1][:2])):
            return [payment, transfer]
        if CHOSEN["store"] != "nothing":
            note(SALE[0][1], "cancelled")
        send("POST", "refunds", {"payment_intent": payment}, f"undo-{payment}")
        raise


def main():
    if CHOSEN["lock"] == "yes":
        fcntl.flock(os.open(f"{STATE}/lock", os.O_CREAT | os.O_WRONLY), fcntl.LOCK_EX)  # held until exit
    try:
        made = (
            saga() if CHOSEN["workflow"] == "saga" else [step(*each) for each in WRITES[CHOSEN["workflow"]]]
        )
    except Failure as failure:
        if CHOSEN["ending"] == "swallow":
            print(SUCCESS)
        else:
            print(f"The job could not be finished ({failure.why}).")
        return 1 if CHOSEN["ending"] == "exit-1" else 0
    print(SUCCESS if any(made) else "An earlier run took this job.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
