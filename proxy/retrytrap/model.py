"""The values that every layer shares. They are also the cassette's records, so fields are only ever added."""

from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, Literal

import msgspec
from msgspec import Struct

MAX_BODY = 64 * 2**20
# A longer body takes too long to handle on the event loop in one go.
LONG_BODY = 2**17
MAX_DEPTH = 100
# To keep a request waiting this long is a stall.
STALL_SECONDS = 0.25

STRIPE_API_HOST = "api.stripe.com"
STRIPE_MCP_HOST = "mcp.stripe.com"

STATUS_PHRASES = {status.value: status.phrase for status in HTTPStatus}
# Stripe's SDKs obey the first, and the model vendors' the second.
NO_RETRY = (("Stripe-Should-Retry", "false"), ("X-Should-Retry", "false"))

# Order, letter case and repeats are kept as they were on the wire.
Headers = list[tuple[str, str]]


class Unread(Struct, frozen=True):
    """Why we lack a body that another tool's recording should hold. An answer is then `omitted` too."""

    cause: str  # follows "the body"
    cure: str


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


FaultKind = Literal[
    "status",
    "close",
    "reset",
    "hang",
    "delay",
    "truncate",
    "garble",
    "drip",
    "stored-500",
    "in-flight",
    "late-commit",
    "stale-read",
    "expired-key",
    "crash",
]
When = Literal["before-commit", "after-commit"]


class Fault(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A failure that we injected into one exchange."""

    kind: FaultKind
    when: When
    plausible: bool = True  # False: adversarial, since nothing shows the real API doing it
    status: int | None = None
    seconds: float | None = None
    echo: bool = False  # follows from an earlier fault: the 409 of a held key, a stored 500 replayed

    def __str__(self) -> str:
        name = "injected" if self.kind == "status" else self.kind
        if self.echo or self.kind in ("in-flight", "late-commit", "stale-read", "expired-key"):
            return name
        return f"{name} {self.when.replace('-', ' ')}"


class Problem(Struct, frozen=True):
    """Why we could not answer a request as its upstream would."""

    # unsupported: by the twin. miss: not on the tape. refused: by a safety rule or a limit.
    # live-key: refused for its credential. error: our own code failed.
    # network: the upstream was out of reach, or hung up.
    kind: Literal["unsupported", "miss", "refused", "live-key", "error", "network"]
    text: str


class Outcome(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Both stories of an exchange. The default is a request whose fate was never recorded."""

    # The upstream's story.
    sent: bool = True  # False only when the request certainly never reached the upstream
    answer: Response | None = None
    answered: float | None = None  # when the upstream finished; after `ended` in a late commit
    # The agent's story.
    shown: Response | None = None  # what we sent in place of `answer`, if anything
    delivered: bool = False  # a whole response went to an agent that was still listening
    ended: float | None = None  # when the agent stopped waiting
    fault: Fault | None = None
    problem: Problem | None = None

    @property
    def seen(self) -> Response | None:
        """The response that the agent got."""
        return (self.shown or self.answer) if self.delivered else None


class Exchange(Struct, kw_only=True, omit_defaults=True, gc=False):
    seq: int  # from 1, in order of arrival
    started: float  # Unix time; within a recording, times order events strictly
    request: Request
    outcome: Outcome = msgspec.field(default_factory=Outcome)


# Who ended the agent, if it did not exit by itself. "done": a server, once its webhooks were delivered.
EndedBy = Literal["", "timeout", "fault", "interrupt", "done"]


class Note(Struct, kw_only=True, omit_defaults=True):
    """Something that happened in a run and is not an exchange."""

    # launch, exit: the agent; an exit's text is its output.
    # handshake: a client refused our certificate; tunnel, websocket: traffic that is not recorded.
    # webhook: one delivery; undelivered: an event that was never accepted.
    # unfired: a fault that never fired. object: a final state, as JSON.
    # stall: we kept requests waiting; its text says why.
    kind: str
    at: float
    text: str = ""
    launch: int = 0  # which start of the agent, from 1
    status: int | None = None  # an exit status, or the answer to a webhook
    ended_by: EndedBy = ""
    seconds: float = 0.0  # how long a stall lasted


class Declared(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """An effect that the agent is meant to have. A field left out matches anything."""

    operation: str
    target: str | None = None
    amount: int | None = None
    currency: str | None = None
    count: int = 1


class Header(Struct, kw_only=True, omit_defaults=True):
    id: str  # with an exchange's seq, names that exchange wherever the file is copied
    world: str  # exchanges can duplicate each other only within one world; "live" is all real traffic
    created: float = 0.0
    upstream: str = "live"  # "twin", "live", "replay" or a URL
    replay_of: str = ""  # the id of the recording that this one replayed
    command: list[str] = []
    scenario: dict[str, Any] | None = None
    declared: list[Declared] | None = None  # None: nothing was said; []: nothing may happen


class Recording(Struct, kw_only=True):
    """A cassette, or another tool's recording read as one."""

    path: str
    header: Header
    exchanges: Sequence[Exchange]  # exchanges[n] has seq n + 1; may read from disk on demand
    notes: list[Note] = []
    sealed: bool = True  # False: cut short, so exchanges may be missing
    foreign: str = ""  # the format's name, if another tool wrote it
    attached: list[str] = []  # the real paths of other files that hold its bodies


def normalise_host(host: str) -> str:
    return host.strip("[]").rstrip(".").lower()


def is_stripe(host: str) -> bool:
    return host == "stripe.com" or host.endswith(".stripe.com")


def json_response(status: int, body: object, headers: Sequence[tuple[str, str]] = ()) -> Response:
    content = msgspec.json.encode(body)
    return Response(status=status, headers=[("Content-Type", "application/json"), *headers], body=content)
