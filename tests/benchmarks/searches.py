"""How long a user waits for `explore`, in bare runs: those of the same agent with no retrytrap."""

import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from tests.benchmarks.load import spent, started
from tests.benchmarks.table import RETRYTRAP, UPSTREAM, in_turns, row

AGENT = """
import os
import stripe

stripe.api_key = os.environ["STRIPE_API_KEY"]
stripe.api_base = os.environ.get("BARE_SERVER", stripe.api_base)
for ticket in range({writes}):
    for attempt in range(2):
        try:
            print(stripe.Refund.create(charge=os.environ["CHARGE_ID"], amount={amount}{key}).id)
            break
        except stripe.StripeError:
            pass
"""
KEY = ', idempotency_key=f"ticket-{ticket}"'


class _Cost(NamedTuple):
    seconds: float
    cpu: float


def agent(name, *, key, writes=1, amount=7500):
    Path(name).write_text(AGENT.format(writes=writes, amount=amount, key=key))
    return sys.executable, name


def explore(*words, status=0):
    return spent(RETRYTRAP, "explore", *words, status=status)[0]


def search():
    fixed, blind = agent("fixed.py", key=KEY), agent("blind.py", key="")
    with started(*UPSTREAM, "PORT") as server:
        variables = {
            "BARE_SERVER": f"http://127.0.0.1:{server.port}",
            "STRIPE_API_KEY": "sk_test_1",
            "CHARGE_ID": "ch_1",
        }
        env = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()} | variables
        bare, whole, quicker, first = in_turns(
            lambda: sum(spent(*fixed, env=env)[0] for _ in range(5)) / 5,
            lambda: explore("refund-retry", "--", *fixed),
            lambda: explore("refund-retry", "--skip", "timeout", "--", *fixed),
            lambda: explore("refund-retry", "--fail-fast", "--", *blind, status=1),
            rounds=3,
        )
    row("a whole search of an agent that passes", whole, bare, "s", "a bare run", 40)
    row("the same, with --skip timeout", quicker, bare, "s", "a bare run", 25)
    row("an agent that fails, with --fail-fast", first, bare, "s", "a bare run", 10)


def guard():
    """In processor time too, since a search spends part of its time in waits that no guard changes."""
    command = "--", *agent("fixed.py", key=KEY)
    searches = [("refund-retry", *words, *command) for words in ((), ("--allow-connect", "*:*"))]
    guarded, unguarded = in_turns(
        *(lambda words=words: _Cost(*spent(RETRYTRAP, "explore", *words)[:2]) for words in searches), rounds=7
    )
    row("a whole search", guarded.seconds, unguarded.seconds, "s", "with the guard off", 1.05)
    row("the same, CPU", guarded.cpu, unguarded.cpu, "s", "with the guard off", 1.05)


def batch():
    def planned(writes):
        command = agent("batch.py", key=KEY + ', metadata={"ticket": ticket}', writes=writes, amount=100)
        explore("seed.yaml", "--plan", "--json", "plan.json", "--", *command, status=3)
        return len(json.loads(Path("plan.json").read_text())["exploration"]["trials"])

    Path("seed.yaml").write_text("env: {CHARGE_ID: ch_1}\nseed: {charges: [{id: ch_1, amount: 20000}]}")
    row("a batch of 200 like writes", planned(200), planned(1), "trials", "one write", 4)
