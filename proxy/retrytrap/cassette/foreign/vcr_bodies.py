"""A body as bytes, from the many places in which the VCR family keeps one."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from retrytrap.cassette.foreign.fields import body_of, from_base64, mark_plain, number_of, text
from retrytrap.cassette.foreign.foreign_file import MalformedRecording
from retrytrap.cassette.foreign.unread_bodies import (
    LEFT_OUT,
    UnreadableBody,
    holds_content,
    marking_unread,
    stated_length,
)
from retrytrap.formats.compression import GZIP_MAGIC, Undecodable, decompress
from retrytrap.formats.forms import FORM_TYPE, flatten
from retrytrap.model.http import Message, Request, Response, Unread

# What Erlang's term_to_binary puts before a binary: a version, a tag, and then four bytes of length.
_ERLANG_BINARY = b"\x83m"
_WRAPPED = {"string", "base64_string"}
_KNOWN = {"body", "content", "request_body", "parsed_body", "post_fields", "form"}
_SOUNDS_LIKE_A_BODY = re.compile(
    r"(?:body|content|payload)(?![-_]?(?:length|size|type|encoding))"
    r"|json|string|text|base64|bytes|blob|chunks|file|raw|^\$ref$|(?<!meta)data",
    re.IGNORECASE,
)


def fill_request(request: Request, recorded: dict[str, Any]) -> None:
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


def fill_response(response: Response, recorded: dict[str, Any]) -> None:
    with marking_unread(response):
        response.body = _parsed(response, recorded.get("parsed_body")) or _answer(response, recorded)
        _check_empty(response, recorded)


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
    """php-vcr and exvcr encode a binary body, and leave it to the headers to say so."""
    data = from_base64(body)
    if coding := response.header("content-encoding").lower():
        if not data.startswith(GZIP_MAGIC):
            decompress([data], coding)
        return data
    is_binary = response.header("content-transfer-encoding") == "binary"
    return data if is_binary or "x-gzip" in response.header("content-type") else body


def _parsed(message: Message, value: Any) -> bytes:
    """Serializers such as pydantic-ai's keep a body as data, under `parsed_body`."""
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
            message.unread = _under(key)  # it may yet be the data itself, which is therefore kept
    if isinstance(value, str) and value.startswith(("string:\u00a0", "encoding:\u00a0")):
        raise MalformedRecording("a key in a body is followed by a no-break space")
    return body_of(value, content_type)


def _check_empty(message: Message, recorded: dict[str, Any]) -> None:
    """Content-Length is weighed later, as for every format."""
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
