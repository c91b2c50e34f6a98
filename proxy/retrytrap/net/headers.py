"""Converts headers between the bytes on the wire and the model's text."""

from collections.abc import Iterable
from typing import Any

from retrytrap.model.http import Headers, Response

_HOP_BY_HOP = frozenset(
    {
        "connection",
        "keep-alive",
        "proxy-authorization",
        "proxy-connection",
        "te",
        "trailer",
        "transfer-encoding",
        "upgrade",
    }
)
_LINE_BREAKS = bytes.maketrans(b"\r\n\0", b"   ")

# aiohttp's own limits are 8 kB and 128 headers, which real traffic exceeds.
HEADER_LIMITS: dict[str, Any] = {"max_line_size": 2**16, "max_field_size": 2**16, "max_headers": 4096}


def text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


class _Latin1(tuple[str, str]):
    """A header that was not UTF-8, and must go on as the bytes that it came in."""


def from_wire(fields: Iterable[tuple[bytes, bytes]]) -> Headers:
    headers = []
    for name, value in fields:
        try:
            headers.append((name.decode(), value.decode()))
        except UnicodeDecodeError:
            headers.append(_Latin1((name.decode("latin-1"), value.decode("latin-1"))))
    return headers


def to_wire(header: tuple[str, str]) -> tuple[bytes, bytes]:
    """The header as bytes. Line breaks become spaces, so that recorded text cannot add a header."""
    encoding = "latin-1" if isinstance(header, _Latin1) else "utf-8"
    return header[0].encode(encoding), header[1].encode(encoding).translate(_LINE_BREAKS)


def end_to_end(headers: Headers) -> Headers:
    """The headers, less those that are about one connection: the usual ones, and any that Connection names."""
    named = ",".join([value for name, value in headers if name.lower() == "connection"])
    dropped = _HOP_BY_HOP.union(named.lower().replace(",", " ").split())
    return [header for header in headers if header[0].lower() not in dropped]


def for_agent(response: Response, method: str, *, whole: bool) -> Headers:
    """The headers to send with a response. Content-Length is worked out again, since a recorded one may be wrong."""
    # The length of a body that is not there, or that we are only relaying, is the upstream's to state.
    keeps_length = method == "HEAD" or response.status == 304 or (not whole and not response.body)
    headers = [header for header in end_to_end(response.headers) if _may_send(header[0], keeps_length)]
    if whole and not keeps_length and response.status != 204:
        headers.append(("Content-Length", str(len(response.body))))
    return headers


def _may_send(name: str, keeps_length: bool) -> bool:
    if name.lower() == "content-length":
        return keeps_length
    return bool(name) and name.isascii() and name.isprintable() and ":" not in name and " " not in name


def body_for_agent(response: Response, method: str) -> bytes:
    return b"" if method == "HEAD" or response.status in (204, 304) else response.body
