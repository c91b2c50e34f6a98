"""The Stripe objects that a recording shows."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from retrytrap.formats.json import id_of
from retrytrap.model.recording import Exchange, Recording
from retrytrap.providers.mcp.messages import as_rest
from retrytrap.providers.stripe.hosts import is_stripe

Object = dict[str, Any]


def objects_in(exchange: Exchange) -> Iterator[Object]:
    """Every object in an answer, listed and expanded ones included, each before those that it holds."""
    answer = as_rest(exchange.request, exchange.outcome.answer)
    pending = [answer.json()] if answer else []
    while pending:
        value = pending.pop()
        if _is_object(value):
            yield value
        if isinstance(value, dict | list):
            pending += reversed(list(value.values() if isinstance(value, dict) else value))


def answered_objects(recording: Recording) -> Iterator[Object]:
    """What the upstream really said, whatever the agent was shown."""
    for exchange in recording.exchanges:
        if is_stripe(exchange.request.host):
            yield from objects_in(exchange)


def final_objects(recording: Recording) -> dict[str, Object]:
    """The states that were journalled when the run ended, by id."""
    found = {}
    for note in recording.notes:
        if note.kind == "object":
            try:
                value = msgspec.json.decode(note.text)
            except (ValueError, RecursionError):
                continue
            if _is_object(value):
                found[value["id"]] = value
    return found


def intents_by_charge(objects: Iterable[Object]) -> dict[str, str]:
    """A charge and its PaymentIntent are two names for one payment."""
    intents = {}
    for found in objects:
        charge = id_of(
            found if found["object"] == "charge" else found.get("latest_charge", found.get("charge"))
        )
        intent = id_of(found if found["object"] == "payment_intent" else found.get("payment_intent"))
        if charge and intent:
            intents[charge] = intent
    return intents


def seeded_objects(seed: dict[str, Any]) -> Iterator[Object]:
    for collection, rows in seed.items():
        if isinstance(rows, list):
            yield from (
                row | {"object": collection.removesuffix("s")} for row in rows if isinstance(row, dict)
            )


def _is_object(value: Any) -> bool:
    return (
        isinstance(value, dict) and isinstance(value.get("id"), str) and isinstance(value.get("object"), str)
    )
