"""What the readers of all formats share to turn a recording's entries into exchanges.

Recorders spell each field in many ways, and often lose a body. A lost body is marked as unread, so that it is never
taken for an empty one.
"""

import base64
import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlsplit

from retrytrap.formats.compression import GZIP_MAGIC, decode
from retrytrap.formats.forms import encode_form, form_text, is_form_type
from retrytrap.formats.json import parse_date
from retrytrap.model.http import (
    MAX_BODY,
    Headers,
    Message,
    Omitted,
    Request,
    Response,
    Unread,
    normalise_host,
)
from retrytrap.model.recording import Exchange, Header, Outcome

MAX_FOREIGN = 512 * 2**20

_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https", "smtp": "smtp"}
_DEFAULT_PORTS = {"http": 80, "https": 443, "smtp": 25}
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PRINTABLE = bytes(range(0x21, 0x7F))

LEFT_OUT = Unread("was left out by the recorder", "Record it again, with bodies saved.")
DAMAGED = Unread("cannot be decoded", "Restore the file, or record it again without compression.")
CUT_SHORT = Unread("is cut short or damaged", "Restore the file, or record it again with bodies saved whole.")
TOO_LARGE = Unread(f"is larger than the limit of {MAX_BODY // 2**20} MiB", "Trim it in the recording.")

# The most bytes that an empty body can take once it is compressed or chunked.
_FRAMING = 32
# An empty gzip stream ends with a checksum and a size of zero.
_EMPTY_GZIP_END = bytes(8)


class MalformedRecording(Exception):
    """What is wrong with an entry. It never quotes the file, which is not yet redacted."""

    def __init__(self, reason: str, cure: str = "") -> None:
        super().__init__(reason)
        self.cure = cure


class SizeBudget:
    """Bounds what a small file can unpack to, or refer to."""

    def __init__(self) -> None:
        self._left = MAX_FOREIGN

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            reason = f"once unpacked, the recording is larger than the limit of {MAX_FOREIGN // 2**20} MiB"
            raise MalformedRecording(reason, "Split it or trim it.")


@dataclass(frozen=True)
class ForeignFile:
    """A file whose format has been recognised, and whose entries are still to be read."""

    format: str
    entries: Iterable[tuple[str, Any]]  # each has its location, for error messages
    read: Callable[[Any], Exchange | None]  # returns None for an entry that is not HTTP traffic
    # It was recorded against a simulator, so it shares no objects with other recordings.
    simulated: bool = False
    whole: bool = True
    header: Header | None = None


def numbered(entries: Any, what: str) -> Iterable[tuple[str, Any]]:
    if not isinstance(entries, list | None):
        raise MalformedRecording(f"{what} is not a list")
    return ((f"entry {number}", entry) for number, entry in enumerate(entries or [], 1))


def fields(value: Any, what: str) -> dict[str, Any]:
    """A mapping with lower-case keys, and without the colon of a Ruby symbol. An absent one is empty."""
    if not value:
        return {}
    if not isinstance(value, dict):
        raise MalformedRecording(f"{what} is not a mapping")
    return {text(key).strip().lstrip(":").lower(): item for key, item in value.items()}


def text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    spelled = form_text(value)
    return spelled if spelled.isascii() else spelled.encode(errors="replace").decode()


def headers_of(value: Any) -> Headers:
    """Reads headers from a mapping, or from a list of pairs, of `Name: value` lines or of HAR objects."""
    if not isinstance(value, dict | list) and value:
        raise MalformedRecording("its headers are neither a mapping nor a list")
    headers = []
    for name, values in value.items() if isinstance(value, dict) else map(_header, value or []):
        name = text(name).strip()
        if _TOKEN.fullmatch(name):  # HTTP/2's `:path` and the like are not headers
            for item in values if isinstance(values, list) else [values]:
                # Browsers join repeated headers with line feeds.
                headers += [(name, line.strip()) for line in re.split(r"[\r\n]+", text(item).strip())]
    return headers


def _header(item: Any) -> tuple[Any, Any]:
    if isinstance(item, list) and len(item) == 2:
        return item[0], item[1]
    if isinstance(item, str):
        name, _, value = item.partition(":")
        return name, value
    header = fields(item, "a header")
    return header.get("name"), header.get("value")


def body_of(value: Any, content_type: str = "") -> bytes:
    """Reads a body from bytes, from text, or from the data that the recorder parsed it into."""
    if value is None or isinstance(value, bytes):
        return value or b""
    if isinstance(value, dict) and is_form_type(content_type):
        return encode_form(json.loads(body_of(value))).encode()
    if not isinstance(value, str):
        value = json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=text)
    return str(value).encode(errors="replace")


def from_base64(value: Any) -> bytes:
    letters = "".join(text(value).split()).rstrip("=").replace("-", "+").replace("_", "/")
    try:
        return base64.b64decode(letters + "=" * (-len(letters) % 4), validate=True)
    except ValueError:
        raise UnreadableBody(DAMAGED) from None


def mark_plain(message: Message) -> None:
    """Drops Content-Encoding from a message whose body the recorder has already decompressed."""
    message.headers = [pair for pair in message.headers if pair[0].lower() != "content-encoding"]


def is_http(url: str) -> bool:
    """False for `data:`, `blob:` and the like, which never reach a network."""
    scheme = re.match(r"([a-z][a-z-]*):(?!\d)", url.strip().lower())
    return not scheme or scheme[1] in _SCHEMES


def method_of(value: Any) -> str:
    name = text(value).strip().lstrip(":").upper()
    if not re.fullmatch(r"[A-Z][A-Z0-9_-]*", name):
        raise MalformedRecording("its request's method is missing, or is not a word such as POST")
    return name


def request_of(method: Any, url: Any, headers: Headers) -> Request:
    name = method_of(method)
    try:
        split = urlsplit(text(url).strip())
        scheme, host, port = _SCHEMES[split.scheme], normalise_host(split.hostname or ""), split.port
    except (ValueError, KeyError):
        host = ""
    if not host:
        raise MalformedRecording("its request has no whole http or https URL")
    return Request(
        method=name,
        scheme=scheme,
        host=host,
        port=None if port == _DEFAULT_PORTS[scheme] else port,
        path=quote(split.path, _PRINTABLE) or "/",
        query=quote(split.query, _PRINTABLE),
        headers=headers,
    )


def status_of(value: Any) -> int:
    """Reads a status from 200, "200" or "200 OK". Returns 0 if no answer came."""
    match = re.match(r"(?:HTTP/\S+ )?([1-9]\d\d|0|-\d+|$)(?!\d)", text(value).strip())
    if not match:
        raise MalformedRecording("its status is not an HTTP status code")
    return int(match[1]) if len(match[1]) == 3 and match[1].isdigit() else 0


def number_of(value: Any) -> float:
    """A time or a duration; 0 if it is absent or impossible."""
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < float(value) < 1e11:
            return float(value)
    return 0.0


def time_of(value: Any) -> float:
    """Unix time from a date; 0 if it is absent or impossible."""
    return number_of(parse_date(text(value).strip()))


def exchange_of(
    request: Request, response: Response | None, started: float = 0.0, seconds: float = 0.0
) -> Exchange:
    """Builds an exchange. Other recorders know only what the client saw, so that is taken as the upstream's answer."""
    if response and response.body.startswith(GZIP_MAGIC) and not response.header("content-encoding"):
        kind = response.header("content-type")
        if not kind or "json" in kind or kind.startswith("text/"):
            response.headers.append(("Content-Encoding", "gzip"))
    delivered = response is not None and not response.cut
    outcome = Outcome(answer=response, delivered=delivered, ended=started + seconds)
    return Exchange(seq=0, started=started, request=request, outcome=outcome)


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
    """Whether this many bytes on the wire are too many for an empty body."""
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
    # The message is decoded as a response, because only a response has `omitted` to report a failure.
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
    # A recorder's filters can shorten a body and keep its Content-Length, so a short body alone proves nothing.
    return CUT_SHORT if (plain.body != body or length > len(body)) and is_cut_json(plain) else None
