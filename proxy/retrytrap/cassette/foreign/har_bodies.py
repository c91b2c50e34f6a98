"""A HAR's `content` or `postData` as bytes, whatever its marks say."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from retrytrap.cassette.foreign.attachments import Attachments
from retrytrap.cassette.foreign.fields import body_of, from_base64, headers_of, mark_plain, number_of, text
from retrytrap.cassette.foreign.unread_bodies import (
    CUT_SHORT,
    DAMAGED,
    LEFT_OUT,
    UnreadableBody,
    holds_content,
    is_cut_json,
    marking_unread,
    stated_length,
)
from retrytrap.formats.compression import GZIP_MAGIC, decode
from retrytrap.model.http import Message, Response

_GZIP_IN_BASE64 = "H4sI"
_NO_TYPE = ("", "x-unknown")


def fill(message: Message, content: dict[str, Any], wire_size: Any, attachments: Attachments) -> None:
    """`wire_size` is the entry's `bodySize`."""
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
        # Browsers store a body decompressed. Of a binary one, only the name or the size can show it.
        is_stored_plain = name or (size == len(message.body) and not _is_textual(message))
        if (
            is_stored_plain
            and not message.body.startswith(GZIP_MAGIC)
            and _plain(message, message.body) is None
        ):
            mark_plain(message)


def _had_body(message: Message, content: dict[str, Any], wire_size: Any) -> bool:
    """Content-Length is weighed later, as for every format."""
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
    # With no size at all, a type shows it. Playwright then leaves a request's text empty.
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
    """A hook of Polly.js may decode a body, and leave its marks as they were."""
    kind = message.header("content-type").lower()
    # `true` and `1234` are base64 too, but not of any JSON.
    if value.lstrip().startswith(("{", "[", '"', "<")) or ("json" in kind and _is_json(body_of(value))):
        return True
    is_prose = (bool(kind) and "json" not in kind) or " " in value.strip()
    return is_prose and _is_textual(message) and not _looks_encoded(value)


def _looks_encoded(value: str) -> bool:
    """A word such as `Forbidden` is too short to be taken for base64 that has lost its padding."""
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
    # Other codings have no signature, so what may be their damaged chunks is not taken for words.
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
    return body == b"null" or Message(body=body).json() is not None


def _is_textual(message: Message) -> bool:
    kind = message.header("content-type").lower()
    return not kind or bool(re.search(r"^text/|json|xml|script|urlencoded", kind))
