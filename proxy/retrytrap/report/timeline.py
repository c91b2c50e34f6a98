"""A recording in order of time, for `show` and the HTML report. The text is not yet made safe."""

from collections.abc import Iterator
from dataclasses import dataclass
from heapq import merge

from retrytrap.formats.json import dig, id_of, outline_of, parsed
from retrytrap.history.events import Event, event_of, source_of
from retrytrap.history.lifecycle import UnendedWait
from retrytrap.model.money import format_money
from retrytrap.model.recording import Exchange, Note, Recording
from retrytrap.providers import Providers
from retrytrap.providers.mcp import true_answer
from retrytrap.report import steps
from retrytrap.report.remarks.obstacles import awaited_words
from retrytrap.report.steps import KeyLetters
from retrytrap.report.text import noun_for, on_target

_ENDINGS = {
    "timeout": "agent stopped: it ran out of time",
    "fault": "agent killed (injected crash)",
    "interrupt": "agent interrupted",
    "done": "agent stopped: the run was over",
}
_NOTES = {
    "handshake": "a client refused retrytrap's certificate for",
    "tunnel": "not recorded: a tunnel to",
    "websocket": "not recorded: a WebSocket to",
    "undelivered": "a webhook was never accepted:",
    "leftover": "an id from an earlier run:",
    "unfired": "a fault never fired:",
    "unready": "the services never got ready:",
    "fixed-port": "listens on the fixed port",
    "first-write": "sent the first",
    "one-copy": "got no second copy, since",
    "assertion": "the test failed:",
    "mocked": "not recorded: what went to the mock of",
    "never-idle": "the work was never done:",
}
_SERVICE_ENDINGS = {"fault": "went down after a fault, and was started again", "done": "stopped"}


@dataclass
class Summary:
    """One exchange, whole and in a few words."""

    exchange: Exchange
    event: Event
    key: str = ""  # its letter

    @classmethod
    def of(cls, recording: Recording, seq: int, providers: Providers, key: str = "") -> "Summary":
        exchange = recording.exchanges[seq - 1]
        return cls(
            exchange, event_of(exchange, providers.describe(exchange.request), source_of(recording)), key
        )

    @property
    def request(self) -> str:
        return steps.asked(self.event)

    @property
    def did(self) -> str:
        return steps.did(self.event)

    @property
    def saw(self) -> str:
        return steps.saw(self.event)

    @property
    def meaning(self) -> str:
        """Such as "refund $75.00 on ch_1". It is empty where the request says it all."""
        request, name = self.event.request, self.event.request.operation.name
        if request.operation.nature in ("harmless", "unclassified"):
            is_tool = request.mcp and request.path != self.event.path
            return f"{request.method} {request.path}" if is_tool else request.called
        currency = request.currency or id_of(dig(outline_of(true_answer(self.exchange, request)), "currency"))
        amount = "" if request.amount is None else f" {format_money(request.amount, currency)}"
        return f"{noun_for(name)}{amount}{on_target(name, request.target)}"


def timeline(recording: Recording, providers: Providers) -> Iterator[Summary | Note]:
    """Exchanges and events in order of time. Exchanges are read one at a time."""
    keys, source = KeyLetters(), source_of(recording)
    notes = sorted((note for note in recording.notes if note.kind != "object"), key=_time)
    events: Iterator[Exchange | Note] = merge(notes, recording.exchanges, key=_time)
    for event in events:
        if isinstance(event, Note):
            yield event
        else:
            api_request = providers.read(event)
            yield Summary(event, event_of(event, api_request, source), keys.of(api_request))


def _time(event: Exchange | Note) -> float:
    return event.at if isinstance(event, Note) else event.started


def describe_note(note: Note) -> tuple[str, str]:
    """A line, and the longer text under it, if any."""
    if note.kind == "launch":
        return ("agent started" if note.launch < 2 else f"agent started again (launch {note.launch})"), ""
    if note.kind == "exit":
        return _ENDINGS.get(note.ended_by, f"agent exited with status {note.status}"), note.text
    if note.kind == "service":
        ending = _SERVICE_ENDINGS.get(note.ended_by, f"exited with status {note.status}")
        return f"service {note.service} {ending}", note.text
    if note.kind == "stall":
        return f"retrytrap stalled for {note.seconds:.1f} s: {note.text}", ""
    if note.kind == "stopped-waiting":
        awaited = awaited_words(UnendedWait(note.seconds, note.text, note.awaited))
        return f"retrytrap stopped waiting, though this might still have come: {awaited}", ""
    if note.kind == "webhook":
        event = parsed(note.text)
        name = " ".join(filter(None, ("webhook", id_of(dig(event, "type")), id_of(dig(event, "id")))))
        return f"{name}: {f'the agent answered {note.status}' if note.status else 'no answer'}", note.text
    service = f"service {note.service} " * bool(note.service)
    return f"{service}{_NOTES.get(note.kind, f'{note.kind}:')} {note.text}", ""
