"""Writes HAR 1.2. Its `response` is what the agent saw, and `_upstream` the true answer where that differs."""

import base64
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, TextIO

import msgspec

from retrytrap.formats.forms import form_pairs
from retrytrap.model.http import STATUS_PHRASES, Message, Response
from retrytrap.model.recording import Exchange, Recording

_LATEST = 1e11  # an edited text cassette may hold a time too late for a four-digit year


def write_har(recording: Recording, out: TextIO) -> None:
    creator = _dump({"name": "retrytrap", "version": version("retrytrap")})
    header = _dump({"id": recording.header.id, "world": recording.header.world, "sealed": recording.sealed})
    out.write(f'{{"log": {{"version": "1.2", "creator": {creator}, "_retrytrap": {header}, "entries": [')
    for index, exchange in enumerate(recording.exchanges):
        out.write(f"{',' * bool(index)}\n{_dump(_entry(exchange))}")
    out.write("\n]}}\n")


def _dump(data: Any) -> str:
    return msgspec.json.format(msgspec.json.encode(data), indent=1).decode()


def _entry(exchange: Exchange) -> dict[str, Any]:
    request, outcome = exchange.request, exchange.outcome
    waited = round(max((outcome.ended or exchange.started) - exchange.started, 0) * 1000, 3)
    entry = {
        "startedDateTime": datetime.fromtimestamp(min(max(exchange.started, 0), _LATEST), UTC).isoformat(),
        "time": waited,
        "request": _common(request)
        | {"method": request.method, "url": request.url, "queryString": _pairs(form_pairs(request.query))}
        | ({"postData": _content(request, "_encoding")} if request.body else {}),
        "response": _response(outcome.seen),
        "cache": {},
        "timings": {"send": 0, "wait": waited, "receive": 0},
    }
    if outcome.seen is not outcome.answer or not outcome.sent:
        answer = outcome.answer and _response(outcome.answer)
        entry["_upstream"] = {"sent": outcome.sent, "response": answer, "fault": outcome.fault}
    return entry | ({"_site": exchange.site} if exchange.site else {})


def _response(response: Response | None) -> dict[str, Any]:
    response = response or Response(status=0)
    return _common(response) | {
        "status": response.status,
        "statusText": STATUS_PHRASES.get(response.status, ""),
        "content": {"size": len(response.body), **_content(response, "encoding")},
        "redirectURL": response.header("location"),
    }


def _common(message: Message) -> dict[str, Any]:
    sizes = {"headersSize": -1, "bodySize": len(message.body)}
    lacking = {"_unread": message.unread, "_omitted": isinstance(message, Response) and message.omitted}
    marks = {name: mark for name, mark in lacking.items() if mark}
    return {"httpVersion": "HTTP/1.1", "cookies": [], "headers": _pairs(message.headers), **sizes, **marks}


def _pairs(pairs: list[tuple[str, str]]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in pairs]


def _content(message: Message, marker: str) -> dict[str, str]:
    kind = {"mimeType": message.header("content-type")}
    try:
        return kind | {"text": message.body.decode()}
    except UnicodeDecodeError:
        return kind | {"text": base64.b64encode(message.body).decode(), marker: "base64"}
