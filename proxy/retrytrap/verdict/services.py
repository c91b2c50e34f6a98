"""What a recording shows of the agent's services: whether they stayed up, and whether their work was done."""

import re
from collections.abc import Iterator, Sequence

from retrytrap.model.recording import Note
from retrytrap.model.results import Check
from retrytrap.verdict.expectations.receipt import without_colours

USE_FREE_PORT = "Give each run a port of its own: add --free-port PORT, and listen on $PORT."
_PORT_TAKEN = f"Another run may be using it. {USE_FREE_PORT}"
_IN_USE = re.compile(r"address (already )?in use|EADDRINUSE|port \S* ?is (already )?(in use|allocated)", re.I)
_SAY_WHEN_DONE = (
    "Say when the work is done: add --idle with a command that exits 0 once nothing is pending, or --settle with"
    " the seconds to wait after the last request."
)
_LAST_LINES = 8


def port_clash(notes: Sequence[Note]) -> str:
    """The line in which the agent or a service said that its port was taken."""
    lines = (line for note in notes if note.kind in ("exit", "service") for line in note.text.splitlines())
    return next((line.strip()[:300] for line in lines if _IN_USE.search(line)), "")


def set_up_checks(notes: Sequence[Note], *, has_traffic: bool) -> Iterator[Check]:
    """What kept the run from taking place."""
    services = [note for note in notes if note.kind == "service"]
    dead = [note for note in services if not note.ended_by]
    for note in dead:
        title = f"the service {note.service} {ending_of(note)}"
        if port_clash([note]):
            title, advice = f"{title}, because its port is in use", _PORT_TAKEN
        else:
            advice = "A service must stay in the foreground, and keep running until retrytrap stops it."
        yield Check(level="error", code="service", title=title, observed=last_lines(note), advice=advice)
    for note in (note for note in notes if note.kind == "unready" and not dead):
        lines = max(_LAST_LINES // max(len(services), 1), 2)
        yield Check(
            level="error",
            code="service",
            title=f"the services were not ready after {note.seconds:g} s: {note.text}",
            observed="\n".join(last_lines(each, lines) for each in services if each.text.strip()),
            advice="Add --ready with a command that exits 0 once they are ready, or give them longer with --timeout.",
        )
    if not dead and not has_traffic and (line := port_clash(notes)):
        title = "the agent could not listen, because its port is in use"
        yield Check(level="inconclusive", code="fixed-port", title=title, observed=line, advice=_PORT_TAKEN)


def unfinished_checks(notes: Sequence[Note]) -> Iterator[Check]:
    for note in notes:
        if note.kind == "stopped-waiting":
            yield Check(
                level="inconclusive",
                code="unfinished",
                title=f"retrytrap stopped waiting after {note.seconds:g} s with no request,"
                f" but {note.text} might still have come",
                advice=_SAY_WHEN_DONE,
            )
            return
        elif note.kind == "never-idle":
            yield Check(
                level="inconclusive",
                code="unfinished",
                title=f"the work was not done after {note.seconds:g} s: {note.text}",
                advice="Raise --timeout, or give an --idle COMMAND that exits 0 once nothing is pending.",
            )
            return


def ending_of(note: Note) -> str:
    status = note.status or 0
    return f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"


def last_lines(service: Note, count: int = _LAST_LINES) -> str:
    lines = [line for line in without_colours(service.text).splitlines() if line.strip()]
    return "\n".join(f"{service.service} | {line[:300]}" for line in lines[-count:])
