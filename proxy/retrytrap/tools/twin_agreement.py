"""Sends a recording of real Stripe to the twin or a stand-in, and compares the answers."""

import re
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any, NamedTuple
from urllib.parse import urlencode

from msgspec.structs import replace

from retrytrap.formats.forms import FORM_TYPE, form_pairs
from retrytrap.model.http import Request, Response
from retrytrap.model.recording import Exchange, Recording
from retrytrap.providers.stripe import STRIPE_API_HOST
from retrytrap.redact.placeholders import untagged
from retrytrap.twin.cards import CARDS

Send = Callable[[Request], Awaitable[Response]]

# These say something of the recorded account or its load, and nothing of the request.
_LEFT_OUT = (401, 403, 429)
_FLAGS = "active cancel_at_period_end captured deleted disputed paid refunded reversed used"
_COMPARED = {"object", "status", "currency", "total", "unit_amount", *_FLAGS.split()}
_ID = re.compile(r"[a-z]+_\w{8,}")
_YEAR = 365 * 24 * 3600
# Redaction leaves a card's last four digits, which is enough to tell the test cards apart.
_NUMBERS = {number[-4:]: number for number in ("4111111111111111", "4242424242424241", *reversed(CARDS))}


class Comparison(NamedTuple):
    exchange: Exchange
    difference: str  # "" if they agree
    lacking: list[str] | None  # Stripe's fields that our answer lacks. None unless both succeeded


async def compare_exchanges(recording: Recording, send: Send) -> AsyncIterator[Comparison]:
    ids: dict[str, str] = {}
    key_prefix = uuid.uuid4().hex[:12]
    for exchange in recording.exchanges:
        real = exchange.outcome.answer
        if exchange.request.host == STRIPE_API_HOST and real and real.status not in _LEFT_OUT:
            ours = await send(_resent(exchange, ids, key_prefix))
            _learn_ids(real.json(), ours.json(), ids)
            succeeded = real.status == ours.status == 200
            lacking = list(dict.fromkeys(_lacking(real.json(), ours.json(), ""))) if succeeded else None
            yield Comparison(exchange, _difference(real, ours), lacking)


def _resent(exchange: Exchange, ids: dict[str, str], key_prefix: str) -> Request:
    request = exchange.request
    years = int(time.time() - exchange.started) // _YEAR + 1 if exchange.started > 1e9 else 0

    def renamed(text: str) -> str:
        return _ID.sub(lambda id: ids.get(id[0], id[0]), text)

    def form(text: str) -> str:
        return urlencode(
            [(name, _usable(name, untagged(renamed(value)), years)) for name, value in form_pairs(text)]
        )

    headers = [("Content-Type", FORM_TYPE)]
    # A request that names no version got its account's, which the answer names.
    version = request.header("stripe-version") or (exchange.outcome.answer or request).header(
        "stripe-version"
    )
    if re.match(r"\d{4}-", version):
        headers.append(("Stripe-Version", version))
    if account := request.header("stripe-account"):
        headers.append(("Stripe-Account", renamed(account)))
    if re.fullmatch(r"[\w:.-]{1,200}", key := request.header("idempotency-key")):
        headers.append(("Idempotency-Key", key_prefix + key))
    body = form(request.body.decode(errors="replace")).encode()
    return replace(request, path=renamed(request.path), query=form(request.query), headers=headers, body=body)


def _usable(name: str, value: str, years: int) -> str:
    """Undoes what redaction and time have done to a card or a bank account."""
    if name.endswith("[account_number]") and re.fullmatch(r"X{8}\d{4}", value):
        return value.replace("X", "0")  # Stripe's test accounts start with zeros
    if name.endswith("[number]"):
        return _NUMBERS.get(value.replace(" ", "")[-4:], value)
    if name.endswith("[cvc]"):
        return value.replace("X", "1")
    return str(int(value) + years) if name.endswith("[exp_year]") and value.isdecimal() else value


def _learn_ids(real: Any, ours: Any, ids: dict[str, str]) -> None:
    if isinstance(real, dict) and isinstance(ours, dict):
        for name in sorted(real.keys() & ours.keys()):
            _learn_ids(real[name], ours[name], ids)
    elif isinstance(real, list) and isinstance(ours, list):
        for one, other in zip(real, ours, strict=False):
            _learn_ids(one, other, ids)
    # Ids have a capital or a digit, which words such as requires_action lack.
    elif (
        isinstance(real, str)
        and isinstance(ours, str)
        and _ID.fullmatch(real)
        and re.search("[A-Z0-9]", real)
    ):
        ids.setdefault(real, ours)


def _difference(real: Response, ours: Response) -> str:
    if real.status != ours.status:
        return f"HTTP {real.status} became {ours.status} {_error(ours).get('message', '')}".rstrip()
    expected, observed = _compared_fields(real), _compared_fields(ours)
    wrong = [name for name in expected if expected[name] != observed.get(name)]
    return ", ".join(f"{name} {expected[name]} became {observed.get(name)}" for name in wrong)


def _lacking(real: Any, ours: Any, path: str) -> Iterator[str]:
    """Each field, at any depth, that is missing, or is not the list or hash that Stripe sent."""
    if isinstance(real, dict | list) and type(real) is not type(ours):
        yield path.lstrip(".") or "all"
    elif isinstance(real, dict):
        for name, value in real.items():
            place = f"{path}.{name}"
            yield from _lacking(value, ours[name], place) if name in ours else [place.lstrip(".")]
    elif isinstance(real, list):
        for one, other in zip(real, ours, strict=False):
            yield from _lacking(one, other, f"{path}[]")


def _error(response: Response) -> dict[str, Any]:
    document = response.json()
    error = document.get("error") if isinstance(document, dict) else None
    return error if isinstance(error, dict) else {}


def _compared_fields(response: Response) -> dict[str, Any]:
    if error := _error(response):
        return {name: error.get(name) or None for name in ("type", "code", "param")}
    document = response.json()
    return {
        name: value
        for name, value in (document.items() if isinstance(document, dict) else ())
        if (name in _COMPARED or name.startswith("amount")) and not isinstance(value, dict | list)
    }
