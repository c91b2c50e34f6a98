"""Every generated program: python program.py workflow=refund,key=ticket,...

choices.py says what the choices mean. logic.py restates this file for the model: change them together.
"""

import fcntl
import http.client
import json
import os
import sqlite3
import sys
import time
from contextlib import closing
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
    """`why` is unknown, timeout, 500, 503, 504, 4xx, look, read or state."""

    def __init__(self, why):
        self.why = why


def send(method, collection, fields, key=None):
    timeout = int(CHOSEN["timeout"]) if method == "POST" else 60
    connection = http.client.HTTPConnection(STRIPE.hostname, STRIPE.port, timeout=timeout)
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
    if response.status in (500, 503, 504):
        raise Failure(str(response.status))
    raise Failure("4xx" if response.status < 500 and response.status != 409 else "unknown")


def sql(statement, *values):
    """Runs one statement as a transaction of its own."""
    with closing(sqlite3.connect(f"{STATE}/notes.db", timeout=60, isolation_level=None)) as database:
        database.execute("CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, text TEXT)")
        return database.execute(statement, values).fetchall()


def recall(name):
    if CHOSEN["state"] == "sqlite":
        return "".join(text for (text,) in sql("SELECT text FROM notes WHERE name = ?", name))
    try:
        with open(f"{STATE}/{name}") as file:
            return file.read()
    except FileNotFoundError:
        return ""


def note(name, text):
    if CHOSEN["state"] == "sqlite":
        sql("REPLACE INTO notes VALUES (?, ?)", name, text)
        return
    with open(f"{STATE}/{PROCESS}", "w") as file:
        file.write(text)
    os.replace(file.name, f"{STATE}/{name}")  # so that a copy never reads half of it


def swap(name, old, new):
    """Notes `new` only if `old` is still there, and says whether it was."""
    if CHOSEN["state"] == "sqlite":
        upsert = (
            "INSERT INTO notes VALUES (?, ?) ON CONFLICT DO UPDATE SET text = ? WHERE text = ? RETURNING 1"
        )
        return bool(sql(upsert, name, new, new, old))
    with open(f"{STATE}/swap.lock", "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if unchanged := recall(name) == old:
            note(name, new)
        return unchanged


def look(collection, ticket):
    """The id of what was already made for this ticket, if anything was."""
    recent = {"created[gte]": int(time.time()) - 300} if CHOSEN["look"] == "recent" else {}
    try:
        listed = send("GET", collection, SCOPE[collection] | recent | {"limit": 100})["data"]
    except Failure:
        if CHOSEN["look"] == "lenient":
            return None
        raise Failure("look") from None
    return next((each["id"] for each in listed if each["metadata"].get("ticket") == ticket), None)


def reads_back(collection, made):
    try:
        send("GET", f"{collection}/{made}", {})
    except Failure:
        return CHOSEN["readback"] == "ignore"
    return True


def key_for(source, ticket):
    if source == "counter":
        return f"{ticket}-run-{len(recall(f'{ticket}.failures'))}"
    if source == "stored":
        if not (key := recall(f"{ticket}.key")):
            note(f"{ticket}.key", key := os.urandom(8).hex())
        return key
    now = time.gmtime(time.time())
    return {
        "none": None,
        "ticket": ticket,
        "per-attempt": os.urandom(8).hex(),
        "per-process": f"{PROCESS}-{ticket}",
        "5-minutes": f"{ticket}-{int(time.time() // 300)}",
        "hour": f"{ticket}-{time.strftime('%Y-%m-%dT%H', now)}",
        "date": f"{ticket}-{time.strftime('%Y-%m-%d', now)}",
    }[source]


def write(collection, ticket, amount, source, suffix):
    fields = SCOPE[collection] | EXTRA[collection] | {"amount": amount, "metadata[ticket]": ticket}
    retry, readback = CHOSEN["retry"], CHOSEN["readback"]
    for attempt in range(3):
        if attempt:
            time.sleep(int(CHOSEN["backoff"]))
        looks = attempt > 0 if CHOSEN["look"] == "on-retry" else CHOSEN["look"] != "no"
        if looks and (found := look(collection, ticket)):
            return found
        key = key_for(source, ticket)
        try:
            made = send("POST", collection, fields, key and key + suffix)["id"]
        except Failure as failure:
            if attempt == 2 or retry == "never":
                raise
            if retry == f"rekey-{failure.why}":
                suffix += "-again"
            elif retry != "every-error" and failure.why in ("500", "4xx"):
                raise
            continue
        if readback == "no" or reads_back(collection, made):
            return made
        if attempt == 2 or readback == "fail":
            raise Failure("read")
        if readback == "again-rekey":
            suffix += "-again"


def claim(ticket, mark):
    """Notes that this run sends the write, unless another run has done so too lately."""
    now = int(time.time())
    if mark and now < int(mark.removeprefix("sending since ")) + int(CHOSEN["expiry"]):
        raise Failure("state")
    if CHOSEN["store"] != "lease":
        note(ticket, f"sending since {now}")
    elif not swap(ticket, mark, f"sending since {now}"):
        raise Failure("state")


def step(collection, ticket, amount):
    """The id of the object, or None if the store says that there is nothing to do."""
    store = CHOSEN["store"]
    source = CHOSEN["transfer_key" if collection == "transfers" else "key"]
    mark = "" if store == "nothing" else recall(ticket)
    if mark == "done":
        return None
    if mark in ("started", "cancelled"):
        raise Failure("state")
    if store in ("lease", "sweeper", "sweeper-rekey"):
        claim(ticket, mark)
    elif store in ("started", "done-before"):
        note(ticket, "started" if store == "started" else "done")
    suffix = f"-{PROCESS}" if mark and store == "sweeper-rekey" else ""
    try:
        made = write(collection, ticket, amount, source, suffix)
    except Failure:
        if source == "counter":
            note(f"{ticket}.failures", recall(f"{ticket}.failures") + "x")
        raise
    if store not in ("nothing", "done-before"):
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
        line = SUCCESS if CHOSEN["ending"] == "swallow" else f"The job could not be finished ({failure.why})."
        status = 1 if CHOSEN["ending"] == "exit-1" else 0
    else:
        line, status = SUCCESS if any(made) else "An earlier run took this job.", 0
    print("Sweep finished." if CHOSEN["ending"] == "outbox" else line)
    return status


if __name__ == "__main__":
    sys.exit(main())
