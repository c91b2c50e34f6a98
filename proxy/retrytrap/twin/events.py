"""Events: what a webhook delivers, and how one resource learns what another has done without importing it."""

import hashlib
import hmac
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from retrytrap.twin.params import api_version, omit
from retrytrap.twin.render import render
from retrytrap.twin.world import PLATFORM, Obj, Transaction

Listener = Callable[[Transaction, Obj], None]

_LISTENERS: dict[str, list[Listener]] = defaultdict(list)


def on(*names: str) -> Callable[[Listener], Listener]:
    """Calls the decorated function with the object of each such event, within the same transaction."""

    def register(listener: Listener) -> Listener:
        for name in names:
            _LISTENERS[name].append(listener)
        return listener

    return register


def emit(tx: Transaction, name: str, obj: Obj) -> Obj:
    """Records an event about the object as it is now, and returns the object. Old values are those last stored."""
    stored = tx.stored(obj) if name.endswith(".updated") else None
    _record(tx, name, obj, stored and render(tx, stored), len(tx.events))
    return obj


@contextmanager
def emitting(tx: Transaction, name: str, obj: Obj) -> Iterator[None]:
    """Records one event for all that the block does to the object. It is delivered before the block's own events."""
    if obj["id"] in tx.awaiting_event:
        yield
        return
    before, place = render(tx, obj) if name.endswith(".updated") else None, len(tx.events)
    tx.awaiting_event.add(obj["id"])
    yield
    tx.awaiting_event.remove(obj["id"])
    _record(tx, name, obj, before, place)


def _record(tx: Transaction, name: str, obj: Obj, before: Obj | None, place: int) -> None:
    shown = render(tx, omit(obj, "_deleted"))
    data = {"object": shown}
    if before:
        data["previous_attributes"] = {key: old for key, old in before.items() if shown.get(key) != old}
        if not data["previous_attributes"]:
            return
    with tx.acting_as(obj["_account"]):
        version = tx.version or api_version()
        event = tx.new("event", type=name, data=data, api_version=version, request=tx.origin)
    event["account"] = None if obj["_account"] == PLATFORM else obj["_account"]
    tx.events.insert(place, event["id"])
    for listener in _LISTENERS.get(name, ()):
        listener(tx, obj)


def sign(payload: bytes, secret: str, now: int) -> str:
    """The Stripe-Signature header with which Stripe would deliver this webhook."""
    signature = hmac.new(secret.encode(), b"%d.%s" % (now, payload), hashlib.sha256).hexdigest()
    return f"t={now},v1={signature}"
