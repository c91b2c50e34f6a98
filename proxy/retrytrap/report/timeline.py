"""A recording in order of time, for `show` and the HTML report. The text is not yet made safe."""

from collections.abc import Iterator
from heapq import merge

from retrytrap.formats.json import dig, id_of, parsed
from retrytrap.model.recording import Exchange, Note, Recording
from retrytrap.providers import Providers
from retrytrap.providers.summary import KeyLetters, Summary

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
    "never-idle": "the work was never done:",
    "stopped-waiting": "retrytrap stopped waiting, though this might still have come:",
}
_SERVICE_ENDINGS = {"fault": "went down after a fault, and was started again", "done": "stopped"}


def timeline(recording: Recording, providers: Providers) -> Iterator[Summary | Note]:
    """Exchanges and events in order of time. Exchanges are read one at a time."""
    keys = KeyLetters()
    notes = sorted((note for note in recording.notes if note.kind != "object"), key=_time)
    events: Iterator[Exchange | Note] = merge(notes, recording.exchanges, key=_time)
    for event in events:
        if isinstance(event, Note):
            yield event
        else:
            api_request = providers.read(event)
            yield Summary(event, api_request, keys.of(api_request))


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
    if note.kind == "webhook":
        event = parsed(note.text)
        name = " ".join(filter(None, ("webhook", id_of(dig(event, "type")), id_of(dig(event, "id")))))
        return f"{name}: {f'the agent answered {note.status}' if note.status else 'no answer'}", note.text
    service = f"service {note.service} " * bool(note.service)
    return f"{service}{_NOTES.get(note.kind, f'{note.kind}:')} {note.text}", ""
