"""HAR 1.2, as browsers, Charles, Insomnia and Polly.js write it."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote_plus

import msgspec

from retrytrap.cassette.foreign.parts import (
    Malformed,
    Source,
    body_of,
    exchange_of,
    fields,
    from_base64,
    headers_of,
    is_http,
    number_of,
    numbered,
    request_of,
    status_of,
    text,
)
from retrytrap.cassette.foreign.timeline import time_of
from retrytrap.model import Exchange, Fault, Header, Message, Request, Response

_FORM = "application/x-www-form-urlencoded"


def source(document: Any) -> Source | None:
    log = fields(document, "the file").get("log") if isinstance(document, dict) else None
    if not isinstance(log, dict) or "entries" not in (log := fields(log, "log")):
        return None
    entries = numbered(log["entries"], "log.entries")
    if ours := fields(log.get("_retrytrap"), "log._retrytrap"):
        header = Header(id=text(ours.get("id")), world=text(ours.get("world")))
        return Source("HAR", entries, _read, whole=text(ours.get("sealed")) != "false", header=header)
    return Source("HAR", entries, _read)


def _read(entry: Any) -> Exchange | None:
    parts = fields(entry, "it")
    request = fields(parts.get("request"), "its request")
    if not parts or not is_http(text(request.get("url"))):
        return None
    exchange = exchange_of(
        _request(request),
        _response(fields(parts.get("response"), "its response")),
        time_of(parts.get("starteddatetime")),
        number_of(parts.get("time")) / 1000,
    )
    if upstream := fields(parts.get("_upstream"), "its _upstream"):
        outcome = exchange.outcome
        outcome.shown, outcome.answer = (
            outcome.answer,
            _response(fields(upstream.get("response"), "its _upstream")),
        )
        outcome.sent = text(upstream.get("sent")) != "false"
        with suppress(ValueError):
            outcome.fault = msgspec.convert(upstream.get("fault"), Fault, strict=False)
    return exchange


def _request(parts: dict[str, Any]) -> Request:
    request = request_of(parts.get("method"), parts.get("url"), headers_of(parts.get("headers")))
    request.query = request.query or _form(parts.get("querystring"))
    posted = fields(parts.get("postdata"), "its postData")
    _fill(request, posted)
    if not request.body and (form := _form(posted.get("params"))):
        # Of a multipart body only the fields are left, so it becomes a plain form.
        if _FORM not in request.header("content-type"):
            others = [pair for pair in request.headers if pair[0].lower() != "content-type"]
            request.headers = [*others, ("Content-Type", _FORM)]
        request.body = form.encode()
    return request


def _form(params: Any) -> str:
    pairs = (fields(param, "a parameter") for _, param in numbered(params or None, "a set of parameters"))
    return "&".join(f"{_escaped(pair.get('name'))}={_escaped(pair.get('value'))}" for pair in pairs)


def _escaped(value: Any) -> str:
    """Chrome leaves parameters percent-encoded, and others decode them."""
    spelled = text(value)
    return quote(unquote_plus(spelled) if re.search(r"%[0-9A-F]{2}", spelled) else spelled, "[]")


def _response(parts: dict[str, Any]) -> Response | None:
    if not (status := status_of(parts.get("status"))):
        return None
    response = Response(status=status, headers=headers_of(parts.get("headers")))
    _fill(response, fields(parts.get("content"), "its content"))
    response.cut = bool(parts.get("_error")) and not response.body
    return response


def _fill(message: Message, content: dict[str, Any]) -> None:
    value, kind = content.get("text"), text(content.get("mimetype"))
    if value and kind and not message.header("content-type"):
        message.headers += headers_of({"Content-Type": kind})
    is_base64 = text(content.get("encoding") or content.get("_encoding")).lower() == "base64"
    is_hex = content.get("_isbinary") is True
    if (is_base64 or is_hex or message.header("content-encoding")) and (chunks := _chunks(value)):
        with suppress(ValueError, Malformed):
            message.body = b"".join(map(from_base64 if is_base64 else bytes.fromhex, chunks))
            return
    message.body = body_of(value, message.header("content-type"))
    if isinstance(value, str) and is_base64:
        message.body = from_base64(value)
    elif isinstance(value, str) and is_hex:
        with suppress(ValueError):
            message.body = bytes.fromhex(value)


def _chunks(value: Any) -> list[str]:
    """Polly.js stores a compressed body as a JSON list of its chunks, in base64 or, earlier, in hex."""
    if isinstance(value, str) and value.startswith('["'):
        with suppress(ValueError):
            chunks = json.loads(value)
            if all(isinstance(chunk, str) for chunk in chunks) and len(chunks[0]) >= 2:
                return list(chunks)
    return []
