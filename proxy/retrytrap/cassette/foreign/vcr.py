"""The VCR family: Ruby VCR, vcrpy, go-vcr, php-vcr and exvcr, in YAML or JSON.

Each holds a list of requests with their responses. They differ in the names of the parts.
"""

import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from retrytrap.cassette.foreign.parts import (
    Malformed,
    Source,
    body_of,
    exchange_of,
    fields,
    from_base64,
    headers_of,
    numbered,
    request_of,
    status_of,
    text,
)
from retrytrap.cassette.foreign.timeline import time_of
from retrytrap.codings import Undecodable, decompress
from retrytrap.forms import flatten
from retrytrap.model import Exchange, Request, Response

_FORM = "application/x-www-form-urlencoded"
# What Erlang's term_to_binary puts before a binary: a version, a tag, and then four bytes of length.
_ERLANG_BINARY = b"\x83m"


def source(document: Any) -> Source | None:
    if isinstance(document, dict):
        top = fields(document, "the file")
        if "http_interactions" in top:
            return Source("Ruby VCR", numbered(top["http_interactions"], "http_interactions"), _read)
        if "interactions" in top:
            entries = top["interactions"]
            name = "go-vcr" if "url" in _first(entries, "request") else "vcrpy"
            return Source(name, numbered(entries, "interactions"), _read)
    if request := _first(document, "request"):
        if "status_code" in _first(document, "response"):
            name = "exvcr"
        else:
            name = "php-vcr" if "url" in request else "Ruby VCR" if "uri" in request else "vcrpy"
        return Source(name, numbered(document, "the file"), _read)
    return None


def _first(entries: Any, part: str) -> dict[str, Any]:
    with suppress(Malformed):
        if isinstance(entries, list):
            return fields(fields(next(filter(None, entries), None), "").get(part), "")
    return {}


def _read(entry: Any) -> Exchange | None:
    if not entry:
        return None
    parts = fields(entry, "it")
    request = _request(fields(parts.get("request"), "its request"))
    response = _response(fields(parts.get("response"), "its response"))
    # The server's clock comes first, since test suites often freeze their own.
    started = time_of(response and response.header("date")) or time_of(parts.get("recorded_at"))
    return exchange_of(request, response, started)


def _request(parts: dict[str, Any]) -> Request:
    url, headers = parts.get("uri") or parts.get("url"), parts.get("headers")
    if not url and "protocol" in parts:  # vcrpy before 1.0, whose headers are a pickled set of pairs
        url = "{}://{}:{}{}".format(*(text(parts.get(key)) for key in ("protocol", "host", "port", "path")))
        headers = headers[0] if isinstance(headers, list) and headers else headers
    request = request_of(parts.get("method"), url, headers_of(headers))
    request.body = (
        _body(parts.get("body"), request.header("content-type"))
        or _body(parts.get("request_body") or None, request.header("content-type"))
        or _body(parts.get("post_fields") or None, _FORM)
        or _go_form(parts.get("form"))
    )
    return request


def _go_form(form: Any) -> bytes:
    if not isinstance(form, dict):
        return b""
    pairs = [(text(name), text(value)) for name in form for _, value in flatten([form[name]])]
    return urlencode(pairs).encode()


def _response(parts: dict[str, Any]) -> Response | None:
    if not parts or parts.get("type") == "error":  # exvcr records a timeout so
        return None
    status = parts.get("status_code") or parts.get("code") or parts.get("status")
    if isinstance(status, dict):
        status = fields(status, "its status").get("code")
    elif isinstance(status, list) and len(status) == 3:  # Erlang's status line
        status = status[1]
    if not (code := status_of(status)):
        return None
    response = Response(status=code, headers=headers_of(parts.get("headers")))
    response.body = _body(parts.get("body", parts.get("content")), "")
    if text(parts.get("binary")).lower() == "true":
        term = from_base64(response.body)
        response.body = term[6:] if term.startswith(_ERLANG_BINARY) else term
    elif re.fullmatch(rb"[A-Za-z0-9+/\r\n]++={0,2}\s*+", response.body):
        with suppress(Malformed, Undecodable):
            response.body = _unmarked_base64(response)
    return response


def _unmarked_base64(response: Response) -> bytes:
    """php-vcr and exvcr encode a binary body, and leave it to the headers to say so."""
    data = from_base64(response.body)
    if coding := response.header("content-encoding").lower():
        decompress([data], coding)
        return data
    is_binary = response.header("content-transfer-encoding") == "binary"
    return data if is_binary or "x-gzip" in response.header("content-type") else response.body


def _body(value: Any, content_type: str) -> bytes:
    if isinstance(value, dict):
        if value.keys() <= {"encoding", "string", "base64_string"}:
            encoded = value.get("base64_string")
            return from_base64(encoded) if encoded else body_of(value.get("string"), content_type)
        state = value.get("state")
        if isinstance(state, list) and state and isinstance(state[0], bytes):  # a pickled BytesIO
            return state[0]
    if isinstance(value, str) and value.startswith(("string:\u00a0", "encoding:\u00a0")):
        raise Malformed("a key in a body is followed by a no-break space")
    return body_of(value, content_type)
