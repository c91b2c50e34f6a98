"""A scenario that is saved holds no secret, and still shows its bug."""

import sys
from pathlib import Path

from retrytrap.config.schema import Config
from retrytrap.scenario.load import from_data, load_scenario
from retrytrap.search.folder import save_scenario
from tests.redact.messages import CORE
from tests.support.command import cli

AGENT = Path(__file__).parents[2] / "scenarios" / "agents" / "blind_retry.py"
DECLINED, PRIVATE = "4000000000000002", "4000123456789017"


def test_a_seed_is_redacted_and_still_reproduces(here):
    cards = [
        {"card": {"number": n, "cvc": "987", "exp_month": 1, "exp_year": 2060}} for n in (DECLINED, PRIVATE)
    ]
    charge = {"id": "ch_test_200", "amount": 20000, "metadata": {"api_key": CORE}}
    faults = [
        {"match": "refund", "call": 1, "kind": "close", "when": "after-commit"},
        {
            "match": f"POST a.test/hooks/{CORE}",
            "params": {"token": CORE, "a": 1},
            "status": 500,
            "optional": True,
        },
    ]
    scenario = from_data(
        {
            "description": f"Uses {CORE}.",
            "env": {"CHARGE_ID": "ch_test_200"},
            "seed": {"charges": [charge], "payment_methods": cards},
            "faults": faults,
        }
    )
    path = save_scenario(here, "bug", scenario, Config())
    text, hook = path.read_text(), load_scenario(str(path), Config()).faults[1]
    assert [value for value in (CORE, PRIVATE, "987", DECLINED) if value in text] == [DECLINED]
    assert (hook.match, hook.params) == ("POST a.test/hooks/*", {"a": 1})
    ran = cli("run", path, "--", sys.executable, AGENT)
    assert (ran.returncode, "duplicate refund" in ran.stdout + ran.stderr) == (1, True), ran.stderr
