"""Reads the cassettes of Ruby VCR, vcrpy, go-vcr, php-vcr and exvcr, in YAML or JSON.

Each holds a list of requests with their responses. They differ in the names of the fields, and in how a body is stored.
"""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from retrytrap.cassette.foreign.entries import (
    LEFT_OUT,
    ForeignFile,
    MalformedRecording,
    UnreadableBody,
    body_of,
    exchange_of,
    fields,
    from_base64,
    headers_of,
    holds_content,
    mark_plain,
    marking_unread,
    number_of,
    numbered,
    request_of,
    stated_length,
    status_of,
    text,
    time_of,
)
from retrytrap.formats.compression import GZIP_MAGIC, Undecodable, decompress
from retrytrap.formats.forms import FORM_TYPE, flatten
from retrytrap.model.http import Message, Request, Response, Unread
from retrytrap.model.recording import Exchange

# What Erlang's term_to_binary puts before a binary: a version, a tag, and then four bytes of length.
_ERLANG_BINARY = b"\x83m"
_WRAPPED = {"string", "base64_string"}
_KNOWN = {"body", "content", "request_body", "parsed_body", "post_fields", "form"}
_SOUNDS_LIKE_A_BODY = re.compile(
    r"(?:body|content|payload)(?![-_]?(?:length|size|type|encoding))"
    r"|json|string|text|base64|bytes|blob|chunks|file|raw|^\$ref$|(?<!meta)data",
    re.IGNORECASE,
)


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
    kind = request.header("content-type")
    with marking_unread(request):
        request.body = (
            _parsed(request, recorded.get("parsed_body"))
            or _body(request, recorded.get("body"), kind)
            or _body(request, recorded.get("request_body") or None, kind)
            or _body(request, recorded.get("post_fields") or None, FORM_TYPE)
            or _flat_form(recorded.get("form"))
            or _body(request, recorded.get("content"), kind)
        )
        _check_empty(request, recorded)
    return request


def _response(recorded: dict[str, Any]) -> Response | None:
    if not recorded or recorded.get("type") == "error":  # this is how exvcr records a timeout
        return None
    status = recorded.get("status_code") or recorded.get("code") or recorded.get("status")
    if isinstance(status, dict):
        status = fields(status, "its status").get("code")
    elif isinstance(status, list) and len(status) == 3:  # Erlang's status line
        status = status[1]
    if not (code := status_of(status)):
        return None
    response = Response(status=code, headers=headers_of(recorded.get("headers")))
    with marking_unread(response):
        response.body = _parsed(response, recorded.get("parsed_body")) or _answer(response, recorded)
        _check_empty(response, recorded)
    return response


def _answer(response: Response, recorded: dict[str, Any]) -> bytes:
    body = _body(response, recorded.get("body"), "") or _body(response, recorded.get("content"), "")
    if text(recorded.get("binary")).lower() == "true":
        term = from_base64(body)
        return term[6:] if term.startswith(_ERLANG_BINARY) else term
    if re.fullmatch(rb"[A-Za-z0-9+/\r\n]++={0,2}\s*+", body):
        with suppress(UnreadableBody, Undecodable):
            return _unmarked_base64(response, body)
    return body


def _unmarked_base64(response: Response, body: bytes) -> bytes:
    """Decodes a body if its headers say that it is binary. php-vcr and exvcr store those in base64, with no mark."""
    data = from_base64(body)
    if coding := response.header("content-encoding").lower():
        if not data.startswith(GZIP_MAGIC):
            decompress([data], coding)
        return data
    is_binary = response.header("content-transfer-encoding") == "binary"
    return data if is_binary or "x-gzip" in response.header("content-type") else body


def _parsed(message: Message, value: Any) -> bytes:
    """Reads `parsed_body`, under which serializers such as pydantic-ai's keep a body as data."""
    if value is None:
        return b""
    mark_plain(message)
    kind = message.header("content-type").lower()
    if isinstance(value, str) and "json" in kind:
        value = json.dumps(value, ensure_ascii=False)
    elif FORM_TYPE in kind and isinstance(value, dict) and all(map(_is_flat_list, value.values())):
        return _flat_form(value)  # as parse_qs gives it
    return body_of(value, kind)


def _is_flat_list(value: Any) -> bool:
    return isinstance(value, list) and not any(isinstance(item, dict | list) for item in value)


def _flat_form(form: Any) -> bytes:
    if not isinstance(form, dict):
        return b""
    pairs = [(text(name), text(value)) for name in form for _, value in flatten([form[name]])]
    return urlencode(pairs).encode()


def _body(message: Message, value: Any, content_type: str) -> bytes:
    if isinstance(value, dict):
        keys = value.keys() - {"encoding"}
        # Any other mapping in a request is the data that was sent.
        may_wrap = isinstance(message, Response) or "encoding" in value
        if keys <= _WRAPPED or (may_wrap and keys & _WRAPPED):
            encoded = value.get("base64_string")
            body = from_base64(encoded) if encoded else body_of(value.get("string"), content_type)
            return body or _refuse_unknown(value)
        state = value.get("state")
        if isinstance(state, list) and state and isinstance(state[0], bytes):  # a pickled BytesIO
            return state[0]
        if may_wrap and len(keys) == 1 and _SOUNDS_LIKE_A_BODY.search(key := keys.pop()):
            message.unread = _under(key)  # the mapping may be the data itself, so it is kept too
    if isinstance(value, str) and value.startswith(("string:\u00a0", "encoding:\u00a0")):
        raise MalformedRecording("a key in a body is followed by a no-break space")
    return body_of(value, content_type)


def _check_empty(message: Message, recorded: dict[str, Any]) -> None:
    """Raises UnreadableBody if an empty body seems to have been lost. `mark_unread_bodies` checks Content-Length."""
    if message.body or stated_length(message) == 0:
        return
    _refuse_unknown({key: value for key, value in recorded.items() if key not in _KNOWN})
    is_typed = isinstance(message, Response) and message.header("content-type")
    if holds_content(message, number_of(recorded.get("content_length"))) or (
        is_typed and _KNOWN.isdisjoint(recorded)
    ):
        raise UnreadableBody(LEFT_OUT)


def _refuse_unknown(recorded: dict[str, Any]) -> bytes:
    for key, value in recorded.items():
        if value and isinstance(value, str | bytes | dict | list) and _SOUNDS_LIKE_A_BODY.search(key):
            raise UnreadableBody(_under(key))
    return b""


def _under(key: str) -> Unread:
    cure = "Save the cassette with the recorder's own serializer, or move the text to `body`."
    return Unread(f"is under the key {key!r}, which retrytrap does not know", cure)
