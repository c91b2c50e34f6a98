"""Fills the twin's world from a scenario's seed, by running the requests that `seed` makes of it."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from retrytrap.formats.forms import encode_form, parse_form
from retrytrap.model.errors import Unsupported
from retrytrap.twin.errors import ApiError
from retrytrap.twin.resources import accounts, balance, debits
from retrytrap.twin.routing import dispatch
from retrytrap.twin.seed import (
    SeedError,
    SeedStep,
    steps,
    whole_number,
)
from retrytrap.twin.world import PLATFORM, Obj, Transaction, World, remove

OPENING_BALANCE = {"usd": 100_000_000}


def apply_seed(world: World, seed: Mapping[str, Any], now: int) -> list[str]:
    """Fills an empty world, and returns the ids of the events that this caused."""
    with closing(Transaction(world, now, seeded_ids={})) as tx:
        accounts.open_platform(tx)
        for currency, amount in _opening_balance(seed).items():
            source = {"id": None, "object": "topup", "currency": currency, "_account": PLATFORM}
            balance.post(tx, source | {"description": "Opening balance"}, "topup", amount)
        tx.commit()
    return [event for step in steps(seed) for event in _apply_step(world, step, now)]


def _opening_balance(seed: Mapping[str, Any]) -> dict[str, int]:
    if (given := seed.get("balance")) is None:
        return OPENING_BALANCE
    if not isinstance(given, dict):
        raise SeedError(("balance",), "expected amounts by currency, such as {usd: 50000}")
    row = parse_form(encode_form(given))
    return {name.lower(): amount for name in row if (amount := whole_number(row, name, ("balance",)))}


def _apply_step(world: World, step: SeedStep, now: int) -> list[str]:
    with closing(Transaction(world, step.created or now, path=step.path, seeded_ids=dict(step.ids))) as tx:
        try:
            made = dispatch(tx, parse_form(encode_form(step.params)))
            if step.unlisted:
                remove(tx.linked(made["id"]))
            _have_the_bank_answer(tx, step, made)
        except ApiError as error:
            if not (step.declines and error.commits):
                param = str(error.error.get("param") or "").partition("[")[0]
                raise SeedError((*step.place, *[param] * (param in step.params)), str(error)) from None
        except Unsupported as gap:
            raise SeedError(step.place, f"the twin does not model {gap}") from None
        tx.commit()
        return tx.events


def _have_the_bank_answer(tx: Transaction, step: SeedStep, made: Obj) -> None:
    stays_pending, fails = step.status in ("pending", "processing"), step.status == "failed"
    for obj in tx.created("charge", "refund"):
        if not stays_pending and debits.will_settle(tx, obj):
            debits.settle(tx, obj, fails=fails)
    needs_debit = stays_pending or (fails and made["object"] == "refund")
    if needs_debit and tx.linked(made["id"])["status"] != step.status:
        raise SeedError((*step.place, "status"), "only a bank debit or its refund can be given this status")


def check_seed(seed: Mapping[str, Any]) -> None:
    """Raises SeedError for a seed that Stripe would refuse."""
    if seed:
        apply_seed(World(), seed, 1_700_000_000)
