"""What a request means, whichever API it went to."""

from typing import Any, Literal

from msgspec import Struct

from retrytrap.forms import Params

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


class Call(Struct, kw_only=True, gc=False):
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


def dig(document: Any, dotted: str) -> Any:
    """The value at a path such as `items.0.price`, or None."""
    for name in dotted.split("."):
        if isinstance(document, dict):
            document = document.get(name)
        elif isinstance(document, list) and (index := integer(name)) is not None:
            document = document[index] if 0 <= index < len(document) else None
        else:
            return None
    return document


def id_of(value: Any) -> str | None:
    """An id, given as text, as a number, or as the expanded object."""
    if type(value) is dict:
        value = value.get("id")
    if type(value) is str:
        return value or None
    return str(value) if type(value) is int else None


def integer(value: Any) -> int | None:
    """A whole number, however it was spelt. None for anything else, or for one too large to be an amount."""
    if type(value) is not int:
        try:
            value = int(value) if isinstance(value, str) or value.is_integer() else None
        except (ValueError, AttributeError):
            return None
    return value if value is not None and -(2**63) < value < 2**63 else None
