"""An audit of a million of an account's objects, beside parsing them with the standard library."""

import csv
import json
import random
import sys
from datetime import UTC, datetime

from tests.benchmarks.load import spent
from tests.benchmarks.table import RETRYTRAP, row

COUNT = 10**6
PARSERS = {
    "objects.jsonl": "import json, sys\nfor line in open(sys.argv[1]): json.loads(line)",
    "list.json": "import json, sys\njson.load(open(sys.argv[1]))",
    "itemized.csv": "import csv, sys\nfor row in csv.DictReader(open(sys.argv[1])): pass",
}


def objects():
    """Far smaller than Stripe's own, which makes parsing cheaper. One in 10,000 is made twice."""
    rng = random.Random(0)
    for n in range(COUNT):
        if n % 10_000 != 1:
            made = {"amount": rng.randrange(5, 200) * 100, "currency": "usd", "status": "succeeded"}
            made |= {"customer": f"cus_{rng.randrange(COUNT // 10):014}", "payment_intent": f"pi_{n:024}"}
            if n % 5 == 4:
                made |= {"object": "refund", "charge": f"ch_{n - 1:024}", "metadata": {"ticket_id": f"T-{n}"}}
            else:
                made |= {"object": "charge", "description": f"Order {n}", "metadata": {"order_id": str(n)}}
        id = f"{made['object'][:2]}_{n:024}"
        yield {"id": id, **made, "created": 1_765_000_000 + 30 * n, "balance_transaction": f"txn_{n:024}"}


def write_files():
    with (
        open("objects.jsonl", "w") as lines,
        open("list.json", "w") as page,
        open("itemized.csv", "w") as table,
    ):
        rows = csv.writer(table)
        names = "balance_transaction_id created_utc currency gross reporting_category source_id description customer_id"
        rows.writerow(
            f"{names} charge_id payment_intent_id payment_metadata[order_id] refund_metadata[ticket_id]".split()
        )
        page.write('{"object": "list", "has_more": false, "data": [')
        for n, it in enumerate(objects()):
            lines.write((text := json.dumps(it)) + "\n")
            page.write("," * bool(n) + text)
            created = f"{datetime.fromtimestamp(it['created'], UTC):%Y-%m-%d %H:%M:%S}"
            cells = [it["balance_transaction"], created, "usd", f"{it['amount'] / 100:.2f}"]
            cells += map(it.get, ("object", "id", "description", "customer", "charge", "payment_intent"))
            rows.writerow([*cells, *map(it["metadata"].get, ("order_id", "ticket_id"))])
        page.write("]}")


def account():
    write_files()
    for name, parser in PARSERS.items():
        _, cpu, memory = spent(RETRYTRAP, "audit", name, status=3)
        _, parsing, _ = spent(sys.executable, "-c", parser, name)
        row(f"auditing {COUNT:,} objects in {name}, CPU", cpu, parsing, "s", "parsing them", 5)
        row("the same, memory", memory, 500, "MB", "the limit", 1)
