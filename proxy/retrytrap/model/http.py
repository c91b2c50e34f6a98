"""Requests and responses. Cassettes store them, so fields are only ever added."""

from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec import Struct

MAX_BODY = 64 * 2**20
# A longer body takes too long to handle on the event loop in one go.
LONG_BODY = 2**17
MAX_DEPTH = 100
STATUS_PHRASES = {status.value: status.phrase for status in HTTPStatus}
# Stripe's SDKs obey the first, and the model vendors' the second.
NO_RETRY = (("Stripe-Should-Retry", "false"), ("X-Should-Retry", "false"))
# Order, letter case and repeats are kept as they were on the wire.
Headers = list[tuple[str, str]]


class Unread(Struct, frozen=True):
    """Why we lack a body that another tool's recording should hold. An answer is then `omitted` too."""

    cause: str  # follows "the body"
    advice: str


class Message(Struct, kw_only=True, omit_defaults=True, gc=False):
    headers: Headers = []
    body: bytes = b""
    unread: Unread | None = None

    def header(self, name: str) -> str:
        """The first value of the header whose lower-case name is given, or ""."""
        for key, value in self.headers:
            if len(key) == len(name) and key.lower() == name:
                return value
        return ""

    def json(self) -> Any:
        """The body as JSON, or None if it is not JSON."""
        try:
            return msgspec.json.decode(self.body)
        except (ValueError, RecursionError):
            return None


class Request(Message, kw_only=True):
    method: str
    host: str  # lower case, with no port and no trailing dot
    path: str  # still percent-encoded, as is the query
    query: str = ""
    scheme: str = "https"
    port: int | None = None  # None is the scheme's default

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    @property
    def effective_port(self) -> int:
        return self.port or (443 if self.scheme == "https" else 80)

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def url(self) -> str:
        return f"{self.scheme}://{self.authority}{self.target}"


class Omitted(Struct, gc=False):
    """Stands for a body that was too large to store, or could not be decoded and so not redacted."""

    length: int
    sha256: str


class Response(Message, kw_only=True):
    """Once stored, the body is decompressed, and Content-Encoding and Content-Length are gone."""

    status: int
    # Only for a streamed answer: (seconds since its head, size) of each piece of the body.
    chunks: list[tuple[float, int]] = []
    cut: bool = False  # the connection broke before the body ended
    omitted: Omitted | None = None


def normalise_host(host: str) -> str:
    return host.strip("[]").rstrip(".").lower()


def names_host(patterns: Collection[str], request: Request) -> bool:
    """Whether a pattern, with or without a port, names the request's host."""
    spellings = (request.host, request.authority, f"{request.host}:{request.effective_port}")
    return any(fnmatchcase(name, pattern) for pattern in patterns for name in spellings)


def json_response(status: int, body: object, headers: Sequence[tuple[str, str]] = ()) -> Response:
    content = msgspec.json.encode(body)
    return Response(status=status, headers=[("Content-Type", "application/json"), *headers], body=content)
