"""A recording as text. The timeline has no time, path, key or padding in it, so that two of them diff well."""

import re
import shlex
from collections.abc import Callable
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TextIO

from retrytrap.model.errors import InputError, did_you_mean
from retrytrap.model.http import normalise_host
from retrytrap.model.recording import Exchange, Note, Recording
from retrytrap.providers import Providers
from retrytrap.report.messages import exchange_sections
from retrytrap.report.screen import Screen
from retrytrap.report.text import clip, count, safe, safe_lines
from retrytrap.report.timeline import Summary, describe_note, timeline

Filter = Callable[[Summary], bool]


def show(
    recording: Recording,
    stream: TextIO,
    *,
    providers: Providers,
    exchange: int | None = None,
    host: str | None = None,
    method: str | None = None,
    path: str | None = None,
    operation: str | None = None,
    status: int | str | None = None,
    faults_only: bool = False,
    full: bool = False,
) -> None:
    """Prints the timeline, less what the filters leave out, or one exchange in full."""
    screen = Screen(stream)
    if exchange is not None:
        _print_summary(_find(recording, providers, exchange), screen, full=True)
        return
    filters = _filters(providers, host, method, path, operation, status, faults_only)
    _print_header(recording, screen)
    shown = 0
    for event in timeline(recording, providers):
        if isinstance(event, Note):
            if not filters:
                _print_note(event, screen, full)
        elif all(wanted(event) for wanted in filters):
            _print_summary(event, screen, full)
            shown += 1
    total = count(len(recording.exchanges), "exchange")
    screen.line()
    screen.line(f"{shown:,} of {total}" if filters else total)
    if not recording.sealed:
        screen.line(screen.paint("The recording was cut short, so exchanges may be missing.", "warning"))


def _find(recording: Recording, providers: Providers, seq: int) -> Summary:
    total = len(recording.exchanges)
    if not 1 <= seq <= total:
        hint = f"Choose from 1 to {total}." if total else "It holds none."
        raise InputError(f"{recording.path}: there is no exchange #{seq}. {hint}")
    return Summary.of(recording, seq, providers)


def _filters(
    providers: Providers,
    host: str | None,
    method: str | None,
    path: str | None,
    operation: str | None,
    status: int | str | None,
    faults_only: bool,
) -> list[Filter]:
    filters: list[Filter] = []
    if host:
        pattern = normalise_host(host.strip())
        filters.append(lambda summary: _on_host(summary.exchange, pattern))
    if method:
        filters.append(lambda summary: summary.exchange.request.method.upper() == method.strip().upper())
    if path:
        glob = path if "*" in path else f"*{path}*"
        filters.append(lambda summary: fnmatchcase(summary.exchange.request.path, glob))
    if operation:
        name = operation.strip().lower()
        if name not in providers.operations:
            hint = did_you_mean(name, providers.operations)
            raise InputError(f"--operation: there is no operation {operation!r}. {hint}")
        filters.append(lambda summary: summary.event.request.operation.is_named(name))
    if status is not None and status != "":
        filters.append(_status_filter(str(status)))
    if faults_only:
        filters.append(lambda summary: summary.exchange.outcome.fault is not None)
    return filters


def _on_host(exchange: Exchange, pattern: str) -> bool:
    request = exchange.request
    return fnmatchcase(request.host, pattern) or f"{request.host}:{request.effective_port}" == pattern


def _status_filter(status: str) -> Filter:
    pattern = status.strip().lower().replace("x", "?")
    if not re.fullmatch(r"[1-9][0-9?]{2}", pattern):
        raise InputError(f"--status: {status!r} is not a status. Write one such as 402, or 5xx for a class.")

    def on_either_side(summary: Summary) -> bool:
        responses = (summary.event.answer, summary.event.seen)
        return any(response and fnmatchcase(str(response.status), pattern) for response in responses)

    return on_either_side


def _print_header(recording: Recording, screen: Screen) -> None:
    header = recording.header
    rows = [
        ("format", recording.foreign),
        ("upstream", "" if recording.foreign else header.upstream),
        ("scenario", str((header.scenario or {}).get("description") or "")),
        ("command", shlex.join(header.command)),
    ]
    for name, text in rows:
        if text:
            screen.hang(f"{name:10}", text, style="note", wrap=False)
    screen.line()


def _print_note(note: Note, screen: Screen, full: bool) -> None:
    line, text = describe_note(note)
    screen.line(screen.paint(f"-- {safe(clip(line, 300))}", "note"))
    if full and text:
        for line in safe_lines(text):
            screen.line(f"    {line}")


def _print_summary(summary: Summary, screen: Screen, full: bool) -> None:
    exchange = summary.exchange
    asked = (summary.request, summary.key and f"key {summary.key}", summary.meaning)
    request = "  ".join(safe(clip(cell, 200)) for cell in asked if cell)
    did = safe(clip(f"{summary.event.request.api}: {summary.did}", 200))
    saw = screen.paint(safe(f"agent saw: {summary.saw}"), "warning" if exchange.outcome.fault else "")
    screen.line(f"{screen.paint(f'#{exchange.seq}', 'strong')} {request}   {did}   {saw}")
    if not full:
        return
    if timing := _timing(exchange):
        screen.line(screen.paint(f"  {timing}", "note"))
    for title, lines in exchange_sections(exchange, summary.event.request.api):
        screen.line(screen.paint(f"  {safe(title)}", "strong"))
        for line in lines:
            screen.line(f"    {line}")
    screen.line()


def _timing(exchange: Exchange) -> str:
    """When it was sent. Many recordings of other tools have no true times, and get no line."""
    if not 1e6 < exchange.started < 1e11:
        return ""
    started = datetime.fromtimestamp(exchange.started, UTC).isoformat(" ", "milliseconds")
    ended = exchange.outcome.ended
    waited = "" if ended is None else f"; the agent waited {ended - exchange.started:.3f} s"
    return f"Sent {started.removesuffix('+00:00')} UTC{waited}"
