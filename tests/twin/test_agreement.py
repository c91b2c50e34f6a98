"""The twin against recordings of real Stripe. Run with -s for the figures."""

import asyncio
import csv
import re
import time

from msgspec.structs import replace

from retrytrap import read_recording
from retrytrap.model.errors import Unsupported
from retrytrap.model.http import Response
from retrytrap.tools.twin_agreement import compare_calls
from retrytrap.twin import Twin

CORE = re.compile(
    r"/v1/(payment_methods|tokens|customers|payment_intents|setup_intents|charges|refunds|balance|balance_transactions|events)\b"
)


async def compared(path):
    twin = Twin(clock=time.time)

    async def send(request):
        try:
            return twin.handle(
                replace(request, headers=[("Authorization", "Bearer sk_test_1"), *request.headers])
            )
        except Unsupported:
            return Response(status=501)

    return [found async for found in compare_calls(read_recording(path), send)]


def test_calls_agree(shared):
    with (shared / "recordings" / "MANIFEST.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["self_contained"] == "yes"]
    recent = [
        row["file"]
        for row in rows
        if row["stripe_version"] >= "2019" and not row["file"].startswith("converted")
    ]
    sessions = [asyncio.run(compared(shared / "recordings" / name)) for name in recent]
    core = [
        session for session in sessions if all(CORE.match(found.exchange.request.path) for found in session)
    ]
    for name, group, least in ("core", core, 0.98), ("all", sessions, 0.90):
        calls = [found for session in group for found in session]
        agreed = sum(not found.difference for found in calls)
        print(f"{name}: {agreed} of {len(calls)} calls agree, in {len(group)} sessions")
        assert agreed / len(calls) >= least, [found.difference for found in calls if found.difference]
