"""Marks each body that was there and that we do not have, so that it is never taken for an empty one."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from retrytrap.formats.compression import GZIP_MAGIC, decode
from retrytrap.model.http import MAX_BODY, Message, Omitted, Response, Unread
from retrytrap.model.recording import Exchange

LEFT_OUT = Unread("was left out by the recorder", "Record it again, with bodies saved.")
DAMAGED = Unread("cannot be decoded", "Restore the file, or record it again without compression.")
CUT_SHORT = Unread("is cut short or damaged", "Restore the file, or record it again with bodies saved whole.")
TOO_LARGE = Unread(f"is larger than the limit of {MAX_BODY // 2**20} MiB", "Trim it in the recording.")

# What compression or chunking makes of an empty body, at most.
_FRAMING = 32
# An empty gzip stream ends with a checksum and a size of zero.
_EMPTY_GZIP_END = bytes(8)


class UnreadableBody(Exception):
    """Raised within `marking_unread` by whatever fails to read a body."""

    def __init__(self, why: Unread) -> None:
        self.why = why


@contextmanager
def marking_unread(message: Message) -> Iterator[None]:
    try:
        yield
    except UnreadableBody as error:
        message.unread = error.why


def stated_length(message: Message) -> int | None:
    with suppress(ValueError):
        return length if (length := int(message.header("content-length"))) >= 0 else None
    return None


def holds_content(message: Message, length: float) -> bool:
    """Whether so many bytes on the wire are more than an empty body."""
    framed = message.header("content-encoding") or message.header("transfer-encoding")
    return length > (_FRAMING if framed else 0)


def is_cut_json(message: Message) -> bool:
    kind = message.header("content-type").lower()
    if not message.body.startswith((b"{", b"[")) or (kind and "json" not in kind):
        return False
    try:
        json.JSONDecoder(strict=False).raw_decode(message.body.decode(errors="replace"))
    except (ValueError, RecursionError) as error:
        return isinstance(error, json.JSONDecodeError)
    return False


def mark_unread_bodies(exchange: Exchange) -> None:
    """Decompresses the exchange's bodies, marks the lost ones, and clears the marks of those that never were."""
    request, outcome = exchange.request, exchange.outcome
    _decode(request)
    if request.method in ("GET", "HEAD", "OPTIONS") and not request.body:
        request.unread = None  # a length may be left over from before a redirect
    for response in filter(None, (outcome.answer, outcome.shown)):
        length = len(response.body) or stated_length(response) or 0
        _decode(response)
        if not response.body and _needs_no_body(request.method, response):
            response.unread = response.omitted = None
        elif response.unread and not response.omitted:
            response.omitted = Omitted(length, "")  # so that a replay refuses it


def _needs_no_body(method: str, response: Response) -> bool:
    status = response.status
    bodiless = status < 200 or status in (204, 205) or 300 <= status < 400
    return bodiless or method in ("HEAD", "OPTIONS", "CONNECT") or response.cut


def _decode(message: Message) -> None:
    # Only a response says that it could not be decoded.
    plain = decode(Response(status=200, headers=message.headers, body=message.body))
    message.unread = message.unread or _why_unread(message, plain)
    if not plain.omitted:
        message.headers, message.body = plain.headers, plain.body


def _why_unread(stored: Message, plain: Response) -> Unread | None:
    body, length = stored.body, stated_length(stored) or 0
    if not body:
        return LEFT_OUT if holds_content(stored, length) else None
    if plain.omitted:
        return TOO_LARGE if len(body) > MAX_BODY else DAMAGED
    if not plain.body and body.startswith(GZIP_MAGIC) and not body.endswith(_EMPTY_GZIP_END):
        return CUT_SHORT
    # Filters change a body and keep its stated length, so a shortfall alone proves nothing.
    return CUT_SHORT if (plain.body != body or length > len(body)) and is_cut_json(plain) else None
