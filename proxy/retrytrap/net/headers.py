"""Headers between the wire and the model."""

from collections.abc import Iterable

from retrytrap.model import Headers, Response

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
_LINE_BREAKS = str.maketrans("\r\n\0", "   ")


def text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def from_wire(fields: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(text(name), text(value)) for name, value in fields]


def end_to_end(headers: Headers) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _HOP_BY_HOP]


def for_agent(response: Response, method: str, *, whole: bool) -> Headers:
    """The headers to send with a response. Recorded text cannot add a header, or misstate the length."""
    # The length of a body that is not there, or that we are only relaying, is the upstream's to state.
    keeps_length = method == "HEAD" or response.status == 304 or (not whole and not response.body)
    headers = []
    for name, value in response.headers:
        lower = name.lower()
        if lower in _HOP_BY_HOP or (lower == "content-length" and not keeps_length):
            continue
        if name.isascii() and name.isprintable() and name and ":" not in name and " " not in name:
            headers.append((name, value if value.isprintable() else value.translate(_LINE_BREAKS)))
    if whole and not keeps_length and response.status != 204:
        headers.append(("Content-Length", str(len(response.body))))
    return headers


def body_for_agent(response: Response, method: str) -> bytes:
    return b"" if method == "HEAD" or response.status in (204, 304) else response.body
