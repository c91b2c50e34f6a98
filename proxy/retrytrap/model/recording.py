"""What a cassette holds. Released cassettes must go on opening, so fields are only ever added."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct

from retrytrap.model.faults import Fault
from retrytrap.model.http import Request, Response
from retrytrap.model.money import Movement

# To keep a request waiting this long is a stall.
STALL_SECONDS = 0.25


ProblemKind = Literal[
    "unsupported",  # by the twin or a stand-in
    "miss",  # not in the recording
    "refused",  # by a safety rule or a limit
    "live-key",  # refused for its credential
    "error",  # our own code failed
    "network",  # the upstream was out of reach, or hung up
]


class Problem(Struct, frozen=True):
    """Why we could not answer a request as its upstream would."""

    kind: ProblemKind
    text: str


# Who answered for a language model, under --model.
ModelSource = Literal[
    "",
    "recorded",
    "repeated",  # the scripted model made a failed tool call again
    "assumed",  # it gave the recorded answer to results that the recorded model never saw
    "gave-up",
]
SCRIPTED: tuple[ModelSource, ...] = ("repeated", "assumed", "gave-up")


class Outcome(Struct, kw_only=True, omit_defaults=True, gc=False):
    """Both sides of an exchange. The default is a request of which nothing more was recorded."""

    # The upstream's side.
    sent: bool = True  # False only when the request certainly never reached the upstream
    answer: Response | None = None
    answered: float | None = None  # when the upstream finished; after `ended` in a late commit
    books: list[Movement] | None = None  # what the twin says that a write moved. None from other upstreams
    stand_in: bool = False  # our own stand-in answered, and nothing left this process
    model: ModelSource = ""
    loose: tuple[str, ...] = ()  # what was set aside to match a model request with a recorded one
    # The agent's side.
    shown: Response | None = None  # what we sent in place of `answer`, if anything
    delivered: bool = False  # a whole response went to an agent that was still listening
    ended: float | None = None  # when the agent stopped waiting
    fault: Fault | None = None
    problem: Problem | None = None

    @property
    def seen(self) -> Response | None:
        """The response that the agent got."""
        return (self.shown or self.answer) if self.delivered else None


class Site(Struct, frozen=True, omit_defaults=True, gc=False):
    """Where in the user's own code a request was made, as a shim reported it."""

    line: str  # "agent.py:12"
    invocation: int = 0  # from 1; equal for requests that a library made before it returned to that line
    callers: tuple[str, ...] = ()  # the user's lines that led to it, innermost first
    code: str = ""  # a digest of the text of all these lines


class Exchange(Struct, kw_only=True, omit_defaults=True, gc=False):
    seq: int  # from 1, in order of arrival
    started: float  # Unix time; within a recording, times order events strictly
    request: Request
    outcome: Outcome = msgspec.field(default_factory=Outcome)
    site: Site | None = None


# Operations whose target is whom they are sent to.
ADDRESSED = ("email", "sms", "message")
HOLD = "hold"  # declares a payment that is authorised, and not captured


class Declared(Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """An effect that the agent is meant to have. A field left out matches anything."""

    operation: str
    target: str | None = None
    amount: int | None = None
    currency: str | None = None
    count: int = 1
    best_effort_at: str | None = None  # a search notes the host here, if the setting `best_effort` names it


# A request that may yet come: the retry of the exchange with this seq, any first request (0), or an effect.
Awaited = int | Declared
# Who ended the agent, if it did not exit by itself. "done": a server, once the run was over.
EndedBy = Literal["", "timeout", "fault", "interrupt", "done"]


if TYPE_CHECKING:
    NoteKind = Literal[
        "launch",
        "exit",  # its text is the agent's output
        "handshake",  # a client refused our certificate
        "blocked",  # a connection or a program that we refused. Protocol "tls": the client refused us
        "tunnel",  # a connection that is not recorded
        "websocket",  # likewise
        "weak-guard",  # only the shims guarded the agent; its text says why
        "unguarded",  # nothing did
        "webhook",  # one delivery
        "undelivered",  # an event that was never accepted
        "unfired",  # a fault that never fired
        "object",  # a final state, as JSON
        "leftover",  # an id in the output that only an earlier run's twin can have given
        "leftover-file",  # the agent read a file as an earlier run had left it
        "shared-file",  # it read and changed a file that another run changed too
        "assertion",  # the test failed once its job had finished
        "mocked",  # the test has replaced this part of an SDK or an HTTP client
        "stored",  # it had kept state by the time that it was run again
        "own-clock",  # a program or a library of the agent's that does not follow the run's clock
        "no-shim",  # the program that sent the first write follows it in nothing
        "never-resumed",  # a killed service's write was not taken up again, and nothing said that no work is left
        "stall",  # we kept requests waiting; its text says why
        "service",  # one has ended; its text is its output. "fault": it was then started again
        "unready",  # the services never got ready; its text says how we know
        "fixed-port",  # a service listens on a port that we did not give it
        "first-write",  # a service sent its first write of this operation
        "one-copy",  # a service that was to race had no second copy; its text says why
        "never-idle",  # --idle never said that the work was done
        "stopped-waiting",  # while `awaited` might yet come. Older cassettes have that in words, as the text
    ]
else:
    NoteKind = str  # a cassette may hold kinds that this release does not know


class Note(Struct, kw_only=True, omit_defaults=True):
    """Something that happened in a run and is not an exchange."""

    kind: NoteKind
    at: float
    text: str = ""
    launch: int = 0  # which start of the agent, from 1
    service: str = ""  # its name
    status: int | None = None  # an exit status, or the answer to a webhook
    ended_by: EndedBy = ""
    seconds: float = 0.0  # how long a stall lasted, or we waited
    protocol: str = ""  # of a connection, if we know it
    line: str = ""  # of the user's code that made it, or that failed
    awaited: Awaited | None = None


ID_FORM = 2  # that of a new recording


class Header(Struct, kw_only=True, omit_defaults=True):
    id: str  # with an exchange's seq, names that exchange wherever the file is copied
    world: str  # exchanges can duplicate each other only within one world; "live" is all real traffic
    created: float = 0.0
    upstream: str = "live"  # "twin", "live", "replay" or a URL
    replay_of: str = ""  # the id of the recording that this one replayed
    command: list[str] = []
    scenario: dict[str, Any] | None = None
    declared: list[Declared] | None = None  # None: nothing was said; []: nothing may happen
    id_form: int = 1  # of its findings' ids, which stay as they were when it was recorded


class Recording(Struct, kw_only=True):
    """A cassette, or another tool's recording read as one."""

    path: str
    header: Header
    exchanges: Sequence[Exchange]  # exchanges[n] has seq n + 1; may read from disk on demand
    notes: list[Note] = []
    sealed: bool = True  # False: cut short, so exchanges may be missing
    foreign: str = ""  # the format's name, if another tool wrote it
    body_files: list[str] = []  # the real paths of other files that hold its bodies
