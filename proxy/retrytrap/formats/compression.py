"""Undoes Content-Encoding, within a bound that a compression bomb cannot pass."""

import hashlib
import zlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec.structs import replace

from retrytrap.model.http import LONG_BODY, MAX_BODY, Message, Omitted, Request, Response

AnyMessage = TypeVar("AnyMessage", Request, Response)

GZIP_MAGIC = b"\x1f\x8b"
MAX_CODINGS = 5

_FRAMING = frozenset({"content-encoding", "content-length", "transfer-encoding"})


class Undecodable(Exception):
    """The body is damaged, too large, or in a coding that we do not know."""


def decode(message: AnyMessage) -> AnyMessage:
    """The message with a plain body, and without the headers that described its transfer.

    A body that cannot be made plain cannot be redacted either, so only its length and hash are kept.
    """
    codings = _codings(message)
    message = replace(message, headers=[pair for pair in message.headers if pair[0].lower() not in _FRAMING])
    if len(message.body) > MAX_BODY or len(codings) > MAX_CODINGS:
        return _omit(message)
    if not codings or not message.body:
        return message
    chunks = message.chunks if isinstance(message, Response) else []
    pieces = _split(message.body, [size for _, size in chunks])
    for coding in reversed(codings):
        try:
            pieces = decompress(pieces, coding)
        except Undecodable:
            # Recorders often store the plain body under the header that it came with.
            if not _is_text(b"".join(pieces)):
                return _omit(message)
    if isinstance(message, Response) and chunks:
        message.chunks = [(at, len(piece)) for (at, _), piece in zip(chunks, pieces, strict=True) if piece]
    message.body = b"".join(pieces)
    return message


def is_long(message: Message) -> bool:
    """Whether the body is long, or may be once it is decompressed."""
    body = message.body
    if not body or len(body) > LONG_BODY:
        return bool(body)
    try:
        for coding in reversed(_codings(message)):
            [body] = decompress([body], coding, LONG_BODY)
        if body.startswith(GZIP_MAGIC):
            decompress([body], "gzip", LONG_BODY)
    except Undecodable:
        return True
    return False


def decompress(pieces: Sequence[bytes], coding: str, limit: int = MAX_BODY) -> list[bytes]:
    """Returns the plain bytes that each piece of a stream adds. A stream that is cut short is not an error."""
    feed, step = _decoder(coding, b"".join(pieces[:2])[:2])
    plain, total = [], 0
    for piece in pieces:
        output = []
        for start in range(0, len(piece), step):
            try:
                output.append(feed(piece[start : start + step]))
            except MemoryError:
                raise
            except Exception as error:  # each library raises its own type
                raise Undecodable from error
            total += len(output[-1])
            if total > limit:
                raise Undecodable
        plain.append(b"".join(output))
    if not total and _is_text(b"".join(pieces)):
        raise Undecodable  # short text can pass for the start of a stream
    return plain


def _decoder(coding: str, head: bytes) -> tuple[Callable[[bytes], bytes], int]:
    """Returns a function that decompresses, and how many bytes to feed it at a time.

    The steps are small, so that the output of one cannot go far past the limit.
    """
    if coding in ("gzip", "x-gzip"):
        return _ConcatenatedStreams(lambda: zlib.decompressobj(zlib.MAX_WBITS | 32)), 16384
    if coding == "deflate":
        # Servers send it both with zlib's wrapper and bare.
        wrapped = head[:1] != b"" and head[0] & 0x0F == 8 and int.from_bytes(head) % 31 == 0
        bits = zlib.MAX_WBITS if wrapped else -zlib.MAX_WBITS
        return _ConcatenatedStreams(lambda: zlib.decompressobj(bits)), 16384
    if coding == "br":
        import brotli

        return brotli.Decompressor().process, 32
    if coding == "zstd":
        import zstandard

        return _ConcatenatedStreams(zstandard.ZstdDecompressor().decompressobj), 1024
    raise Undecodable


class _ConcatenatedStreams:
    """Reads streams that follow one another, as gzip's members and zstd's frames may."""

    def __init__(self, begin: Callable[[], Any]) -> None:
        self._begin = begin
        self._member = begin()

    def __call__(self, data: bytes) -> bytes:
        output = []
        while data:
            if self._member.eof:
                if not data.strip(b"\0\r\n"):
                    break  # padding
                self._member = self._begin()
            output.append(self._member.decompress(data))
            data = self._member.unused_data if self._member.eof else b""
        return b"".join(output)


def _codings(message: Message) -> list[str]:
    listed = [value for name, value in message.headers if name.lower() == "content-encoding"]
    return [coding for coding in " ".join(listed).lower().replace(",", " ").split() if coding != "identity"]


def _split(body: bytes, sizes: list[int]) -> list[bytes]:
    pieces, start = [], 0
    for size in sizes[:-1]:
        pieces.append(body[start : start + size])
        start += size
    return [*pieces, body[start:]]


def _is_text(body: bytes) -> bool:
    try:
        body.decode()
    except UnicodeDecodeError:
        return False
    return not any(byte < 9 or 13 < byte < 27 for byte in body[:256])


def _omit(message: AnyMessage) -> AnyMessage:
    omitted = Omitted(len(message.body), hashlib.sha256(message.body).hexdigest())
    if isinstance(message, Response):
        return replace(message, body=b"", chunks=[], omitted=omitted)
    # A request has no `omitted` field. This substitute body still lets a replay tell one upload from another.
    return replace(message, body=f"omitted_length={omitted.length}&omitted_sha256={omitted.sha256}".encode())
