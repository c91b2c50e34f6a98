"""What an audit found, as data. Rendering is elsewhere."""

import re
from typing import Literal

from msgspec import Struct, field

from retrytrap.model.movements import Movement

FindingKind = Literal["duplicate", "review", "possible", "risk", "unknown"]
RetriedBy = Literal["", "sdk", "code", "model", "restart", "copy", "redelivery"]
# Operations whose target is whom they are sent to.
ADDRESSED = ("email", "sms", "message")
_NOUNS = {"invoice_lines": "invoice line update", "unclassified": "unclassified write"}


class Money(Struct, frozen=True):
    amount: int  # in the currency's smallest unit
    currency: str


class Step(Struct, kw_only=True):
    """One exchange, as evidence."""

    file: str
    seq: int
    request: str  # "POST /v1/refunds"; with the host if it is not Stripe's API
    key: str  # "A", "B", ... within the finding; "" if the request had none
    upstream: str  # "Stripe", or the host
    did: str  # "200 re_1"
    saw: str  # "402 (injected after commit)"
    site: str = ""  # "agent.py:12": the innermost line of the user's own code, if a shim told us
    callers: list[str] = []  # the user's lines that led to it


class Finding(Struct, kw_only=True):
    id: str  # stable, for the accept file
    kind: FindingKind
    operation: str
    target: str | None
    excess: Money | None  # certain
    excess_at_most: Money | None
    excess_count: int  # how many effects are certainly too many
    applied: int  # how many of the calls certainly took effect
    applied_at_most: int
    headline: str  # "duplicate refund on ch_test_200: $150.00 refunded, $75.00 intended"
    basis: str
    steps: list[Step]
    cause: str
    fix: str
    difference: list[str] = []  # how the attempts' parameters differ
    plausible: bool | None = None  # of the fault behind it; None if there was no fault of ours
    accepted: bool = False
    returned: Money | None = None  # how much of the excess the program then sent back
    only_warns: bool = False  # a risk with no luck in it, which fails no run
    retried_by: RetriedBy = ""
    tool: str = ""  # the model's tool whose call made the request


class Effect(Struct, kw_only=True, gc=False):
    """Something that a write did, counted once however often it was asked for."""

    operation: str
    target: str | None
    aliases: tuple[str, ...] = ()  # every id known for the target, such as a charge and its PaymentIntent
    amount: int | None
    currency: str | None
    object_id: str | None
    moves_money: bool  # or adds a debt or a credit
    certain: bool = True  # False: the outcome is unknown
    seq: int
    gives_back: int | None = None  # the seq of the effect, in the same recording, whose money it returns
    known: bool = True  # False: the agent never learned that it had taken effect
    releases: bool = False  # it ends a hold or a debt
    honours_keys: bool = True  # its API is known to, and it is not an MCP tool's call with no key


class Disagreement(Struct, kw_only=True):
    """A call of which the audit and the twin's books say different things."""

    steps: list[Step]
    counted: list[Movement]
    booked: list[Movement]


class Total(Struct, kw_only=True):
    currency: str
    excess: int
    excess_at_most: int


class Coverage(Struct, kw_only=True):
    files: int = 0
    exchanges: int = 0
    writes: int = 0
    unclassified: int = 0  # writes to APIs that nothing describes
    unclassified_hosts: list[str] = []
    stand_in_hosts: list[str] = []  # which our own stand-in answered for
    telemetry_hosts: list[str] = []  # whose traffic was not judged
    unknown_outcomes: int = 0
    foreign: list[str] = []  # formats of other tools, which are weaker evidence


class ModelCalls(Struct):
    """Requests to a language model, by who answered."""

    live: int = 0
    recorded: int = 0
    scripted: int = 0

    def __add__(self, other: "ModelCalls") -> "ModelCalls":
        return ModelCalls(
            self.live + other.live, self.recorded + other.recorded, self.scripted + other.scripted
        )


class Question(Struct, frozen=True):
    """A list that would settle an unknown outcome."""

    world: str
    account: str
    path: str
    query: str


class Audit(Struct, kw_only=True):
    findings: list[Finding] = []
    totals: list[Total] = []
    coverage: Coverage
    effects: list[Effect] = []  # filled only on request
    questions: list[Question] = []
    disagreements: list[Disagreement] = []
    model_calls: ModelCalls = field(default_factory=ModelCalls)


def noun_for(operation: str, count: int = 1) -> str:
    """An operation's name as it reads in a sentence, such as "plan changes"."""
    noun = _NOUNS.get(operation) or operation.replace("_", " ")
    if count == 1 or noun == "sms":
        return noun
    if re.search("[^aeiou]y$", noun):
        return f"{noun[:-1]}ies"
    return f"{noun}es" if noun.endswith(("s", "x", "ch", "sh")) else f"{noun}s"


def on_target(operation: str, target: str | None) -> str:
    """The words that follow an operation, such as " on ch_1"."""
    return f" {'to' if operation in ADDRESSED else 'on'} {target}" if target else ""
