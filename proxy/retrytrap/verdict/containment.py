"""What a run refused to connect to, and what it let pass unseen."""

import shlex
from collections.abc import Iterator, Sequence

from retrytrap.model.recording import Note, Recording
from retrytrap.model.results import Check, CheckCode
from retrytrap.providers import DEFAULT_PROVIDER
from retrytrap.verdict.no_traffic import explain_no_traffic

_PROTOCOLS = {
    "smtp": "mail",
    "smtps": "mail",
    "http": "HTTP",
    "grpc": "gRPC",
    "websocket": "a WebSocket",
    "udp": "a datagram",
}
_ALLOW = "If it does no harm to repeat what the agent sends there, add --allow-connect {place}."
_STATE = "If this is the agent's database, start it with --service, or give `explore` a --reset command."
_LOCAL = ("localhost:", "127.", "[::1]:", "0.0.0.0:", "/", "@")


def refusals(recording: Recording) -> Iterator[Check]:
    for note in _of_kind(recording.notes, "blocked"):
        title = f"{_what(note)} was refused, since retrytrap cannot see what it does"
        is_allowable = not DEFAULT_PROVIDER.owns(note.text.partition(":")[0])
        advice = _ALLOW.format(place=shlex.quote(note.text)) * is_allowable
        if note.protocol == "program":
            title = f"the program {note.text} was stopped, since retrytrap cannot see what it sends"
            advice = (
                f'If it does no harm to repeat that, add allow_programs = ["{note.text}"] to retrytrap.toml.'
            )
        elif note.protocol == "tls":
            title = f"a client refused retrytrap's certificate for {note.text}"
            advice = f"{explain_no_traffic(recording.header.command, handshake_failed=True)} {advice}"
        elif is_local(note):
            advice = f"{_STATE} {advice}"
        code: CheckCode = "handshake" if note.protocol == "tls" else "refused"
        yield Check(level="inconclusive", code=code, title=title + _where(note), advice=advice.strip())


def unseen(notes: Sequence[Note]) -> Iterator[Check]:
    titles = [
        f"not seen, and so not judged: {_what(note)}{_where(note)}" for note in _of_kind(notes, "tunnel")
    ]
    titles += [
        f"not seen, and so not judged: a WebSocket to {note.text}" for note in _of_kind(notes, "websocket")
    ]
    titles += [
        f"only the Python and Node shims guarded the agent's connections, and not the kernel: {note.text}"
        for note in _of_kind(notes, "weak-guard")
    ]
    titles += [
        "not seen, and so not judged: whatever the agent sent round the proxy"
        for _ in _of_kind(notes, "unguarded")
    ]
    return (Check(level="note", code="unrecorded", title=title) for title in titles)


def is_local(note: Note) -> bool:
    return note.text.startswith(_LOCAL)


def _of_kind(notes: Sequence[Note], kind: str) -> list[Note]:
    return list({note.text: note for note in notes if note.kind == kind}.values())


def _what(note: Note) -> str:
    return f"{_PROTOCOLS.get(note.protocol, 'a connection')} to {note.text}"


def _where(note: Note) -> str:
    return f" ({note.line})" if note.line else ""
