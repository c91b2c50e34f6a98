"""What a request means, whichever API it went to."""

from typing import Literal

from msgspec import Struct

from retrytrap.formats.forms import Params

# What it costs to repeat an operation.
Nature = Literal[
    "money",  # moves money, or adds a debt or a credit, on every call
    "guarded",  # moves money, but the object's state lets it happen once
    "effect",  # another effect that repeats, such as an email
    "stray",  # leaves a spare object behind
    "unclassified",  # nothing describes it
    "harmless",
]


class Operation(Struct, frozen=True, cache_hash=True):
    name: str
    nature: Nature
    verb: str = "made"  # as in "$75.00 refunded"
    recurs: bool = True  # an equal one, later, is normal: true of a payment and not of a refund


READ = Operation("read", "harmless")
MODEL = Operation("model", "harmless")
UPDATE = Operation("update", "harmless")
DELETE = Operation("delete", "harmless")
UNCLASSIFIED = Operation("unclassified", "unclassified")

STRIPE = "Stripe"


class ApiRequest(Struct, kw_only=True, gc=False):
    """A request, understood. For a call of Stripe's MCP tools, the REST request that it performs."""

    kind: Operation
    api: str  # STRIPE, or the host
    method: str
    path: str
    params: Params
    key: str = ""  # the idempotency key
    account: str = ""  # the connected account, if any. A credential is not an account
    target: str | None = None
    amount: int | None = None
    currency: str | None = None
    # A name that the upstream lets take effect once, whatever the key: the intent being confirmed.
    guard: str = ""
    id_field: str = ""  # where a described API's answer names what was made
    mcp: bool = False
    repeatable: bool = False  # the user says that it is harmless to repeat

    @property
    def operation(self) -> str:
        return self.kind.name

    @property
    def write(self) -> bool:
        return self.kind is not READ

    @property
    def is_handshake(self) -> bool:
        """Whether this is MCP's own talk, and no call of a tool."""
        return self.mcp and self.params.keys() == {"method"}

    @property
    def harmless(self) -> bool:
        return self.kind.nature == "harmless"

    @property
    def moves_money(self) -> bool:
        return self.kind.nature in ("money", "guarded")
