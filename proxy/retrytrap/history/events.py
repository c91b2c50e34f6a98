"""One exchange as a fact: what was asked, what the upstream did, and what the agent saw."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct

from retrytrap.formats.json import dig, id_of, outline_of
from retrytrap.model.faults import Fault
from retrytrap.model.http import Response
from retrytrap.model.recording import ID_FORM, Exchange, ModelSource, Problem, Recording, Site
from retrytrap.providers.answers import CommitState
from retrytrap.providers.interface import ApiRequest
from retrytrap.providers.mcp import holds_error, true_answer
from retrytrap.providers.plain_http import created_id

# The `upstream` of a recording of our own reads, which we make to settle unknown outcomes.
RECONCILE = "reconcile"


@dataclass(eq=False, slots=True)
class Source:
    """Where a run's facts came from."""

    path: str
    world: str  # only writes of one world can repeat each other
    recorded_world: str  # the same, but that of its recording if it is a replay
    upstream: str  # "twin", "live", "replay", RECONCILE or a URL
    command: list[str]
    foreign: str  # the format's name, if another tool wrote it
    is_sealed: bool
    is_replay: bool
    has_former_ids: bool = False  # it was recorded when findings' ids had an earlier form

    @property
    def has_twin_ids(self) -> bool:
        return self.recorded_world.startswith("twin")

    @property
    def is_twin(self) -> bool:
        return self.upstream == "twin"


def source_of(recording: Recording) -> Source:
    header = recording.header
    return Source(
        path=recording.path,
        # A replay repeats its recording's answers, and so must not be compared with it.
        world=f"replay {header.id}" if header.replay_of else header.world,
        recorded_world=header.world,
        upstream=header.upstream,
        command=header.command,
        foreign=recording.foreign,
        is_sealed=recording.sealed,
        is_replay=bool(header.replay_of),
        has_former_ids=header.id_form < ID_FORM and not recording.foreign,
    )


class Gist(NamedTuple):
    status: int
    names: str = ""  # the id of an object, or the code of an error
    items: int | None = None  # the length of a list
    hides: Literal["", "failure", "tool error"] = ""  # what it reports in spite of a good status


class Event(Struct, kw_only=True, gc=False):
    """An exchange with no header and no body, so that a verdict can keep the events that it cites."""

    source: Source
    seq: int
    started: float
    ended: float | None  # when the agent stopped waiting
    site: Site | None

    request: ApiRequest
    # These four are as on the wire, whereas `request` may be the REST call that an MCP tool stands for.
    method: str
    host: str
    path: str
    query: str
    digest: int  # equal for writes that differ only in order, encoding and key

    sent: bool
    answer: Gist | None
    replayed: bool  # the answer came from an earlier use of the key
    model: ModelSource
    stand_in: bool
    problem: Problem | None

    fault: Fault | None
    seen: Gist | None
    is_untouched: bool  # the agent got the upstream's own answer

    @property
    def failed(self) -> bool:
        """Whether the agent got no usable answer. A 404 is one, since it says that the thing is absent."""
        return not self.seen or self.seen.status >= 500 or self.seen.status == 429


def event_of(exchange: Exchange, api_request: ApiRequest, source: Source) -> Event:
    request, outcome, provider = exchange.request, exchange.outcome, api_request.provider
    answer = true_answer(exchange, api_request)
    return Event(
        source=source,
        seq=exchange.seq,
        started=exchange.started,
        ended=outcome.ended,
        site=exchange.site,
        request=api_request,
        method=request.method,
        host=request.authority,
        path=request.path,
        query=request.query,
        digest=provider.digest(request, api_request) if api_request.write else 0,
        sent=outcome.sent,
        answer=_answered(answer, api_request) if answer else None,
        replayed=bool(answer and provider.keys.is_replayed(answer)),
        model=outcome.model,
        stand_in=outcome.stand_in,
        problem=outcome.problem,
        fault=outcome.fault,
        seen=_seen(outcome.seen, api_request) if outcome.seen else None,
        is_untouched=outcome.delivered and not outcome.shown,
    )


def _answered(answer: Response, api_request: ApiRequest) -> Gist:
    status, document = answer.status, outline_of(answer)
    if status >= 400:
        return Gist(status, id_of(dig(document, "error.code")) or id_of(dig(document, "error.type")) or "")
    if status < 300 and _is_failure(answer, api_request):
        return Gist(status, id_of(dig(document, "error")) or "", hides="failure")
    items = len(listed) if isinstance(listed := dig(document, "data"), list) else None
    names = (items is None and created_id(document)) or ""
    if status < 300 and api_request.write:
        names = api_request.provider.made_by(api_request, answer, document, names)
    return Gist(status, names, items)


def _seen(seen: Response, api_request: ApiRequest) -> Gist:
    if seen.status < 300 and api_request.mcp and holds_error(seen):
        return Gist(seen.status, hides="tool error")
    is_failure = seen.status < 300 and api_request.match and _is_failure(seen, api_request)
    return Gist(seen.status, hides="failure" if is_failure else "")


def _is_failure(answer: Response, api_request: ApiRequest) -> bool:
    return api_request.write and api_request.provider.commit_state(answer) > CommitState.REPLAYED
