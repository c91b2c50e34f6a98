"""Pome's events.jsonl: one line for each request to its twin, with the row that the request changed."""

import re
from typing import Any

from retrytrap.cassette.foreign.entries import (
    ForeignFile,
    MalformedRecording,
    body_of,
    exchange_of,
    fields,
    headers_of,
    request_of,
    status_of,
    text,
    time_of,
)
from retrytrap.formats.json import parse_json
from retrytrap.model.errors import InputError
from retrytrap.model.faults import Fault
from retrytrap.model.http import Response
from retrytrap.model.recording import Exchange
from retrytrap.providers.stripe import STRIPE_API_HOST

FORMAT = "Pome"

_OBJECTS = {
    "re": "refund",
    "ch": "charge",
    "pi": "payment_intent",
    "cus": "customer",
    "pm": "payment_method",
    "prod": "product",
    "price": "price",
}


def recognise(content: str, name: str) -> ForeignFile | None:
    first = re.match(r"\s*+(\{[^\n]{0,10000000}\})[^\S\n]*+(?:\n|$)", content)
    if not first or not re.search(r'"(?:ts|state_mutation|kind)"\s*:', first[1]):
        return None
    lines = [(number, line) for number, line in enumerate(content.split("\n"), 1) if line.strip()]
    event = parse_json(first[1], name, lines[0][0])
    if not event.keys() & {"ts", "state_mutation"} and "TwinHttpEvent" not in content:
        return None
    events, whole = [], True
    for number, line in lines:
        try:
            events.append((f"line {number}", parse_json(line, name, number)))
        except InputError:
            if number < lines[-1][0] or content.endswith("\n"):
                raise
            whole = False  # the writer was stopped within its last line
    return ForeignFile(FORMAT, events, _read, simulated=True, whole=whole)


def _read(entry: Any) -> Exchange | None:
    event = fields(entry, "it")
    if event.get("kind") not in (None, "TwinHttpEvent"):
        return None
    path = re.sub(r"^/s/[^/]+", "", text(event.get("path"))) or "/"
    if not event.get("path") or not path.startswith("/"):
        raise MalformedRecording("it has no path")
    twin = text(event.get("twin") or "stripe").lower()
    host = STRIPE_API_HOST if twin == "stripe" else f"{twin}.pome.invalid"
    request = request_of(
        event.get("method"), f"https://{host}{path}", headers_of(event.get("request_headers"))
    )
    request.body = body_of(event.get("request_body"), request.header("content-type"))
    status = status_of(event.get("status"))
    shown = _json_response(status, event.get("response_body")) if status else None
    exchange = exchange_of(request, shown, time_of(event.get("ts")))
    mutated = text(event.get("state_mutation")).lower()
    if status >= 400 and mutated == "true" and (row := _committed(event)) is not None:
        exchange.outcome.answer, exchange.outcome.shown = _json_response(200, row), shown
        exchange.outcome.fault = Fault(kind="status", when="after-commit", status=status)
    elif status >= 500 and mutated == "false":
        exchange.outcome.answer, exchange.outcome.shown, exchange.outcome.sent = None, shown, False
        exchange.outcome.fault = Fault(kind="status", when="before-commit", status=status)
    return exchange


def _committed(event: dict[str, Any]) -> dict[str, Any] | None:
    """The row that a request changed, as Stripe would have returned it. None if the row only records a decline."""
    row = fields(fields(event.get("state_delta"), "its state_delta").get("after"), "its state_delta.after")
    if row.get("status") == "failed" or (
        row.get("status") == "requires_payment_method" and any(row[key] for key in row if "error" in key)
    ):
        return None
    answer = {key.removesuffix("_id"): value for key, value in row.items()}
    kind = _OBJECTS.get(text(row.get("id")).partition("_")[0])
    return {"object": kind, **answer} if kind else answer


def _json_response(status: int, body: Any) -> Response:
    return Response(status=status, headers=[("Content-Type", "application/json")], body=body_of(body))
