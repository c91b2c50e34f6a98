"""Reads HAR 1.2, as browsers, Charles, Insomnia, Playwright and Polly.js write it.

Most of the work is in the bodies, because the fields that give a body's size and encoding are often wrong.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import quote, unquote_plus

import msgspec

from retrytrap.cassette.foreign.attachments import Attachments
from retrytrap.cassette.foreign.entries import (
    CUT_SHORT,
    DAMAGED,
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
    is_cut_json,
    is_http,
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
from retrytrap.formats.compression import GZIP_MAGIC, decode
from retrytrap.formats.forms import FORM_TYPE
from retrytrap.formats.json import parsed
from retrytrap.model.faults import Fault
from retrytrap.model.http import Message, Omitted, Request, Response, Unread
from retrytrap.model.recording import Exchange, Header, Site

_GZIP_IN_BASE64 = "H4sI"
_NO_TYPE = ("", "x-unknown")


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
        outcome.shown = outcome.answer
        outcome.answer = _response(fields(upstream.get("response"), "its _upstream"), attachments)
        outcome.sent = text(upstream.get("sent")) != "false"
        with suppress(ValueError):
            outcome.fault = msgspec.convert(upstream.get("fault"), Fault, strict=False)
    if site := recorded.get("_site"):
        with suppress(ValueError):
            exchange.site = msgspec.convert(site, Site, strict=False)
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
    """Percent-encodes a parameter exactly once. Chrome stores parameters encoded, and other tools decoded."""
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
    _fill_body(message, content, recorded.get("bodysize"), attachments)
    try:  # a HAR that retrytrap exported says which bodies were missing
        message.unread = msgspec.convert(recorded.get("_unread"), Unread | None) or message.unread
        if isinstance(message, Response):
            message.omitted = msgspec.convert(recorded.get("_omitted"), Omitted | None, strict=False)
    except ValueError:
        raise MalformedRecording("its _unread or _omitted is not as `export` writes it") from None


def _fill_body(message: Message, content: dict[str, Any], wire_size: Any, attachments: Attachments) -> None:
    """Sets the body from a HAR's `content` or `postData`, or marks it unread. `wire_size` is the entry's `bodySize`."""
    value, name = content.get("text"), text(content.get("_file") or content.get("_sha1"))
    left_out = not name and value in (None, "") and _had_body(message, content, wire_size)
    kind = text(content.get("mimetype"))
    if (value or name or left_out) and kind not in _NO_TYPE and not message.header("content-type"):
        message.headers += headers_of({"Content-Type": kind})
    with marking_unread(message):
        if left_out:
            raise UnreadableBody(LEFT_OUT)
        if name and not value:
            message.body = attachments.read(name)
        elif isinstance(value, str):
            message.body = _from_text(message, value, content)
        else:
            message.body = body_of(value, message.header("content-type"))
        size = number_of(content.get("size"))
        if size > len(message.body) and (not message.body or is_cut_json(message)):
            raise UnreadableBody(CUT_SHORT)
        # Browsers store a body decompressed, and keep its Content-Encoding. For a binary body, the only signs of that
        # are a separate file, or a stated size that equals the stored one.
        is_stored_plain = name or (size == len(message.body) and not _is_textual(message))
        if (
            is_stored_plain
            and not message.body.startswith(GZIP_MAGIC)
            and _plain(message, message.body) is None
        ):
            mark_plain(message)


def _had_body(message: Message, content: dict[str, Any], wire_size: Any) -> bool:
    """Whether a body that is absent had existed. Content-Length is checked later, in `mark_unread_bodies`."""
    if number_of(content.get("size")):
        return True
    is_sized = text(content.get("size")) == "0"
    # Some browsers count the headers in bodySize.
    if stated_length(message) is not None or (is_sized and "text" in content):
        return False
    if number_of(wire_size):
        return holds_content(message, number_of(wire_size))
    if is_sized or text(wire_size) == "0":
        return False
    # No size is given, so a content type is the only sign of a body. Playwright writes a request whose body it left
    # out with empty text and a size of -1.
    is_absent = content.get("text") is None or (text(wire_size) == "-1" and not isinstance(message, Response))
    return is_absent and (text(content.get("mimetype")) or message.header("content-type")) not in _NO_TYPE


def _from_text(message: Message, value: str, content: dict[str, Any]) -> bytes:
    is_base64 = text(content.get("encoding") or content.get("_encoding")).lower() == "base64"
    is_hex = content.get("_isbinary") is True
    if message.header("content-encoding"):
        is_base64 = is_base64 or value.removeprefix('["').startswith(_GZIP_IN_BASE64)
    elif not (is_base64 or is_hex):
        return body_of(value)
    to_bytes = from_base64 if is_base64 else _from_hex
    if (joined := _joined(message, value, to_bytes)) is not None:
        return joined
    if is_hex and not is_base64:
        with suppress(UnreadableBody):
            return _from_hex(value)
    if not (is_base64 or is_hex):
        return body_of(value)
    if not _is_decoded(message, value):
        return to_bytes(value)
    mark_plain(message)
    return body_of(value)


def _is_decoded(message: Message, value: str) -> bool:
    """Whether a body that is marked as encoded is really plain, as it is once a hook of Polly.js has decoded it."""
    kind = message.header("content-type").lower()
    # `true` and `1234` are also valid base64, but they do not decode to JSON, so they are taken as they are.
    if value.lstrip().startswith(("{", "[", '"', "<")) or ("json" in kind and _is_json(body_of(value))):
        return True
    is_prose = (bool(kind) and "json" not in kind) or " " in value.strip()
    return is_prose and _is_textual(message) and not _looks_encoded(value)


def _looks_encoded(value: str) -> bool:
    """Whether the text looks like base64. Without padding it must be long, or `Forbidden` would pass."""
    letters = re.sub(r"\s*\n\s*", "", value.strip())
    return bool(re.match(r"[A-Za-z0-9+/_-]{24}", letters)) or (
        len(letters) % 4 == 0 and bool(re.fullmatch(r"[A-Za-z0-9+/_-]*={0,2}", letters))
    )


def _joined(message: Message, value: str, to_bytes: Callable[[str], bytes]) -> bytes | None:
    """Polly.js stores a compressed body as a JSON list of its chunks, in base64 or, earlier, in hex.

    None if this is no such list. It may be a decoded body that is itself a list of words.
    """
    if not (first := re.match(r'\[\s*"(\w{0,4})', value)):
        return None
    try:
        chunks = msgspec.json.decode(body_of(value), type=list[str])
        body = b"".join(map(to_bytes, chunks))
    except (ValueError, UnreadableBody):
        if first[1] in (_GZIP_IN_BASE64, GZIP_MAGIC.hex()):
            raise UnreadableBody(DAMAGED) from None
        return None
    if body.startswith(GZIP_MAGIC) or "json" not in message.header("content-type").lower():
        return body
    if _is_json(_plain(message, body) or b""):
        return body
    # Only gzip can be recognised by its first bytes. Under another coding, a list that looks like base64 is taken for
    # damaged chunks, and not for a list of words.
    is_signed = message.header("content-encoding").lower() in ("", "gzip")
    return None if is_signed or not all(map(_looks_encoded, chunks)) else body


def _from_hex(value: str) -> bytes:
    try:
        return bytes.fromhex(value)
    except ValueError:
        raise UnreadableBody(DAMAGED) from None


def _plain(message: Message, body: bytes) -> bytes | None:
    decoded = decode(Response(status=200, headers=message.headers, body=body))
    return None if decoded.omitted else decoded.body


def _is_json(body: bytes) -> bool:
    return body == b"null" or parsed(body) is not None


def _is_textual(message: Message) -> bool:
    kind = message.header("content-type").lower()
    return not kind or bool(re.search(r"^text/|json|xml|script|urlencoded", kind))
