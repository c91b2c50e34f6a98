"""HAR 1.2, as browsers, Charles, Insomnia, Playwright and Polly.js write it."""

import re
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote, unquote_plus

import msgspec

from retrytrap.cassette.foreign.attachments import Attachments
from retrytrap.cassette.foreign.fields import (
    exchange_of,
    fields,
    headers_of,
    is_http,
    number_of,
    request_of,
    status_of,
    text,
    time_of,
)
from retrytrap.cassette.foreign.foreign_file import ForeignFile, MalformedRecording, numbered
from retrytrap.cassette.foreign.har_bodies import fill
from retrytrap.formats.forms import FORM_TYPE
from retrytrap.model.faults import Fault
from retrytrap.model.http import Message, Omitted, Request, Response, Unread
from retrytrap.model.recording import Exchange, Header


def recognise(document: Any, attachments: Attachments) -> ForeignFile | None:
    log = fields(document, "the file").get("log") if isinstance(document, dict) else None
    if not isinstance(log, dict) or "entries" not in (log := fields(log, "log")):
        return None
    entries, read = numbered(log["entries"], "log.entries"), partial(_read, attachments)
    if ours := fields(log.get("_retrytrap"), "log._retrytrap"):
        header = Header(id=text(ours.get("id")), world=text(ours.get("world")))
        return ForeignFile("HAR", entries, read, whole=text(ours.get("sealed")) != "false", header=header)
    return ForeignFile("HAR", entries, read)


def _read(attachments: Attachments, entry: Any) -> Exchange | None:
    recorded = fields(entry, "it")
    request = fields(recorded.get("request"), "its request")
    if not recorded or not is_http(text(request.get("url"))):
        return None
    exchange = exchange_of(
        _request(request, attachments),
        _response(fields(recorded.get("response"), "its response"), attachments),
        time_of(recorded.get("starteddatetime")),
        number_of(recorded.get("time")) / 1000,
    )
    if upstream := fields(recorded.get("_upstream"), "its _upstream"):
        outcome = exchange.outcome
        outcome.shown, outcome.answer = (
            outcome.answer,
            _response(fields(upstream.get("response"), "its _upstream"), attachments),
        )
        outcome.sent = text(upstream.get("sent")) != "false"
        with suppress(ValueError):
            outcome.fault = msgspec.convert(upstream.get("fault"), Fault, strict=False)
    return exchange


def _request(recorded: dict[str, Any], attachments: Attachments) -> Request:
    request = request_of(recorded.get("method"), recorded.get("url"), headers_of(recorded.get("headers")))
    request.query = request.query or _form(recorded.get("querystring"))
    posted = fields(recorded.get("postdata"), "its postData")
    _fill(request, recorded, posted, attachments)
    if not request.body and (form := _form(posted.get("params"))):
        # Of a multipart body only the fields are left, so it becomes a plain form.
        if FORM_TYPE not in request.header("content-type"):
            others = [pair for pair in request.headers if pair[0].lower() != "content-type"]
            request.headers = [*others, ("Content-Type", FORM_TYPE)]
        request.body, request.unread = form.encode(), None
    return request


def _form(params: Any) -> str:
    pairs = (fields(param, "a parameter") for _, param in numbered(params or None, "a set of parameters"))
    return "&".join(f"{_escaped(pair.get('name'))}={_escaped(pair.get('value'))}" for pair in pairs)


def _escaped(value: Any) -> str:
    """Chrome leaves parameters percent-encoded, and others decode them."""
    spelled = text(value)
    return quote(unquote_plus(spelled) if re.search(r"%[0-9A-F]{2}", spelled) else spelled, "[]")


def _response(recorded: dict[str, Any], attachments: Attachments) -> Response | None:
    if not (status := status_of(recorded.get("status"))):
        return None
    response = Response(status=status, headers=headers_of(recorded.get("headers")))
    _fill(response, recorded, fields(recorded.get("content"), "its content"), attachments)
    response.cut = bool(recorded.get("_error")) and not response.body
    return response


def _fill(
    message: Message, recorded: dict[str, Any], content: dict[str, Any], attachments: Attachments
) -> None:
    fill(message, content, recorded.get("bodysize"), attachments)
    try:  # our own export says what it lacked
        message.unread = msgspec.convert(recorded.get("_unread"), Unread | None) or message.unread
        if isinstance(message, Response):
            message.omitted = msgspec.convert(recorded.get("_omitted"), Omitted | None, strict=False)
    except ValueError:
        raise MalformedRecording("its _unread or _omitted is not as `export` writes it") from None
