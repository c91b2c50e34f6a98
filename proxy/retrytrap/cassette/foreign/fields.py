"""The fields of an exchange, from the many ways in which recorders spell them."""

import base64
import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlsplit

from retrytrap.cassette.foreign.foreign_file import (
    MalformedRecording,
)
from retrytrap.cassette.foreign.unread_bodies import DAMAGED, UnreadableBody
from retrytrap.formats.compression import GZIP_MAGIC
from retrytrap.formats.dates import parse_date
from retrytrap.formats.forms import encode_form, form_text, is_form_type
from retrytrap.model.http import Headers, Message, Request, Response, normalise_host
from retrytrap.model.recording import Exchange, Outcome

_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https", "smtp": "smtp"}
_DEFAULT_PORTS = {"http": 80, "https": 443, "smtp": 25}
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_PRINTABLE = bytes(range(0x21, 0x7F))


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
    """From a mapping to values or lists of them, or a list of pairs, `Name: value` lines or HAR objects."""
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
    """From bytes, text, or the data that the recorder parsed them into."""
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
    """For a body that the recorder decompressed, and left under the header that it came with."""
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
    """From 200, "200" or "200 OK". 0 means that no answer came."""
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
    """A recorder inside the client knows only what the client saw, so that is taken for the answer."""
    if response and response.body.startswith(GZIP_MAGIC) and not response.header("content-encoding"):
        kind = response.header("content-type")
        if not kind or "json" in kind or kind.startswith("text/"):
            response.headers.append(("Content-Encoding", "gzip"))
    delivered = response is not None and not response.cut
    outcome = Outcome(answer=response, delivered=delivered, ended=started + seconds)
    return Exchange(seq=0, started=started, request=request, outcome=outcome)
