"""The VCR family: Ruby VCR, vcrpy, go-vcr, php-vcr and exvcr, in YAML or JSON.

Each holds a list of requests with their responses. They differ in the names of the fields.
"""

from contextlib import suppress
from typing import Any

from retrytrap.cassette.foreign.fields import (
    exchange_of,
    fields,
    headers_of,
    request_of,
    status_of,
    text,
    time_of,
)
from retrytrap.cassette.foreign.foreign_file import ForeignFile, MalformedRecording, numbered
from retrytrap.cassette.foreign.vcr_bodies import fill_request, fill_response
from retrytrap.model.http import Request, Response
from retrytrap.model.recording import Exchange


def recognise(document: Any) -> ForeignFile | None:
    if isinstance(document, dict):
        top = fields(document, "the file")
        if "http_interactions" in top:
            return ForeignFile("Ruby VCR", numbered(top["http_interactions"], "http_interactions"), _read)
        if "interactions" in top:
            entries = top["interactions"]
            name = "go-vcr" if "url" in _first(entries, "request") else "vcrpy"
            return ForeignFile(name, numbered(entries, "interactions"), _read)
    if request := _first(document, "request"):
        if "status_code" in _first(document, "response"):
            name = "exvcr"
        else:
            name = "php-vcr" if "url" in request else "Ruby VCR" if "uri" in request else "vcrpy"
        return ForeignFile(name, numbered(document, "the file"), _read)
    return None


def _first(entries: Any, key: str) -> dict[str, Any]:
    with suppress(MalformedRecording):
        if isinstance(entries, list):
            return fields(fields(next(filter(None, entries), None), "").get(key), "")
    return {}


def _read(entry: Any) -> Exchange | None:
    if not entry:
        return None
    recorded = fields(entry, "it")
    request = _request(fields(recorded.get("request"), "its request"))
    response = _response(fields(recorded.get("response"), "its response"))
    # The server's clock comes first, since test suites often freeze their own.
    started = time_of(response and response.header("date")) or time_of(recorded.get("recorded_at"))
    return exchange_of(request, response, started)


def _request(recorded: dict[str, Any]) -> Request:
    url, headers = recorded.get("uri") or recorded.get("url"), recorded.get("headers")
    if not url and "protocol" in recorded:  # vcrpy before 1.0, whose headers are a pickled set of pairs
        url = "{}://{}:{}{}".format(
            *(text(recorded.get(key)) for key in ("protocol", "host", "port", "path"))
        )
        headers = headers[0] if isinstance(headers, list) and headers else headers
    request = request_of(recorded.get("method"), url, headers_of(headers))
    fill_request(request, recorded)
    return request


def _response(recorded: dict[str, Any]) -> Response | None:
    if not recorded or recorded.get("type") == "error":  # exvcr records a timeout so
        return None
    status = recorded.get("status_code") or recorded.get("code") or recorded.get("status")
    if isinstance(status, dict):
        status = fields(status, "its status").get("code")
    elif isinstance(status, list) and len(status) == 3:  # Erlang's status line
        status = status[1]
    if not (code := status_of(status)):
        return None
    response = Response(status=code, headers=headers_of(recorded.get("headers")))
    fill_response(response, recorded)
    return response
