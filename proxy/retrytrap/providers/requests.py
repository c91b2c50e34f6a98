"""What a request means, whichever API it went to."""

import re
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from retrytrap.formats.forms import Params
from retrytrap.model.http import Request
from retrytrap.model.money import Flow
from retrytrap.providers.idempotency import KeyRules

if TYPE_CHECKING:
    from retrytrap.providers.described.description import Match
    from retrytrap.providers.graphql import Query
    from retrytrap.providers.interface import Provider

# What it costs to repeat an operation.
Nature = Literal[
    "money",  # moves money, or adds a debt or a credit, on every call
    "guarded",  # moves money, but the object's state lets it happen once
    "effect",  # another effect that repeats, such as an email
    "stray",  # leaves a spare object behind
    "unclassified",  # nothing describes it
    "harmless",
]
# What an MCP server says of a tool: that it only reads, that equal arguments act once, or that each call acts.
ToolHint = Literal["", "reads", "idempotent", "acts"]
MOVES_MONEY: tuple[Nature, ...] = ("money", "guarded")


class Operation(Struct, frozen=True, cache_hash=True):
    name: str
    nature: Nature
    verb: str = "made"  # as in "$75.00 refunded"
    recurs: bool = True  # an equal one, later, is normal: true of a payment and not of a refund
    shows_others: bool = True  # its answer may show the effect of another write
    flow: Flow | None = None  # which way a positive amount goes
    itemised: bool = False  # one intent may take several, as an order has several lines
    also_named: str = ""  # a wider name by which a scenario may select it
    id_name: str = ""  # stands for `name` in the ids of findings, which accept files hold
    names_its_effect: bool = True  # the id in its answer is of what it made, so equal ids mean one effect
    keys: KeyRules | None = None  # if they are not the provider's

    def is_named(self, name: str) -> bool:
        return name in (self.name, self.also_named)


_VERSION = re.compile(r"v\d+(?:[a-z]+\d*)?|api|rest")

READ = Operation("read", "harmless")
MODEL = Operation("model", "harmless", shows_others=False)
TELEMETRY = Operation("telemetry", "harmless", shows_others=False)
SIGN_IN = Operation("token", "harmless", shows_others=False)
UPDATE = Operation("update", "harmless")
DELETE = Operation("delete", "harmless")
UNCLASSIFIED = Operation("unclassified", "unclassified", shows_others=False)
# An update that is not known to be harmless: a PUT can append.
UNCLASSIFIED_UPDATE = Operation("update", "unclassified", itemised=True)


class ApiRequest(Struct, kw_only=True, gc=False):
    """A request, understood. For an MCP tool that stands for a REST request, that request."""

    provider: "Provider"
    operation: Operation
    api: str  # the provider's name, or else the host
    method: str
    path: str
    params: Params
    key: str = ""  # the idempotency key
    account: str = ""  # the connected account, if any. A credential is not an account
    target: str | None = None
    amount: int | None = None
    currency: str | None = None
    # A name that the upstream lets take effect once, whatever the key: the payment being confirmed.
    guard: str = ""
    mcp: bool = False
    graphql: "Query | None" = None
    called: str = ""  # "tool send_mail", "mutation refundCreate" or "query order"
    arguments: Params | None = None  # of that tool or field
    hint: ToolHint = ""
    match: "Match | None" = None  # what describes it
    repeatable: bool = False  # the user says that it is harmless to repeat

    @property
    def write(self) -> bool:
        return self.operation is not READ and self.operation is not TELEMETRY

    @property
    def keys(self) -> KeyRules:
        return self.operation.keys or self.provider.keys

    @property
    def is_handshake(self) -> bool:
        """Whether this is MCP's own talk, and no call of a tool."""
        return self.mcp and self.params.keys() == {"method"}

    @property
    def harmless(self) -> bool:
        return self.operation.nature == "harmless"

    @property
    def moves_money(self) -> bool:
        return self.operation.nature in MOVES_MONEY


def metadata_of(api_request: ApiRequest) -> Params:
    metadata = api_request.params.get("metadata")
    return metadata if type(metadata) is dict else {}


def segments(request: Request) -> list[str]:
    return words_of(request.path)


def words_of(path: str) -> list[str]:
    """Less the API's version."""
    return [word for word in path.split("/") if word and not _VERSION.fullmatch(word)]
