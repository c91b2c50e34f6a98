"""What the page's diagrams draw."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from retrytrap.formats.forms import flatten, form_text
from retrytrap.model.recording import Note, Recording
from retrytrap.model.results import Report, Step
from retrytrap.providers import Providers
from retrytrap.report.messages import exchange_sections, value_text
from retrytrap.report.steps import interference
from retrytrap.report.text import clip
from retrytrap.report.timeline import Summary, describe_note, timeline

PAGE = 100
MOST_EXCHANGES = 20_000
_MOST_STEPS = 12
_MOST_FIELDS = 40
# Characters of body that the whole page may hold, shared among its exchanges.
_BODIES = 12_000_000


@dataclass
class Row:
    summary: Summary
    parts: list[tuple[str, list[str]]]
    tone: str = ""
    stamp: str = ""

    @property
    def interference(self) -> str:
        return interference(self.summary.event)

    @property
    def untouched(self) -> bool:
        """Whether the agent got the upstream's own answer."""
        return bool(self.summary.event.answer) and self.summary.event.is_untouched


class View:
    def __init__(self, recordings: Sequence[Recording], report: Report, providers: Providers) -> None:
        self.recordings = {recording.path: recording for recording in recordings}
        self._providers = providers
        total = sum(len(recording.exchanges) for recording in recordings)
        self.left_out = total - MOST_EXCHANGES
        self._room = MOST_EXCHANGES
        self._body_limit = min(_BODIES // (2 * min(total, MOST_EXCHANGES) + 1), 50_000)
        self._repeats: set[tuple[str, int]] = set()
        for finding in (*report.findings, *(report.exploration.other_findings if report.exploration else ())):
            if finding.kind == "duplicate" and not finding.accepted:
                summaries = ((step, self._summary(step)) for step in finding.steps)
                acted = [(step.file, step.seq) for step, summary in summaries if summary and _acted(summary)]
                self._repeats.update(acted[max(len(acted) - finding.excess_count, 1) :])

    def rows(self, steps: list[Step]) -> list[Row]:
        shown = steps if len(steps) <= _MOST_STEPS else steps[: _MOST_STEPS // 2] + steps[-_MOST_STEPS // 2 :]
        return [self._row(step.file, summary, 20_000) for step in shown if (summary := self._summary(step))]

    def difference(self, rows: list[Row]) -> tuple[list[Row], list[tuple[str, str, str]]]:
        """The first and the last write, and their fields side by side."""
        writes = [row for row in rows if row.summary.event.request.write]
        if len(writes) < 2:
            return [], []
        first, last = _fields(writes[0].summary), _fields(writes[-1].summary)
        fields = [(name, first.get(name, "(absent)"), last.get(name, "(absent)")) for name in first | last]
        return [writes[0], writes[-1]], sorted(fields, key=lambda field: field[1] == field[2])[:_MOST_FIELDS]

    def pages(self, path: str) -> Iterator[list[Row | tuple[str, str]]]:
        """A recording's exchanges and events, a page at a time."""
        events = timeline(self.recordings[path], self._providers)
        while self._room > 0 and (page := list(islice(events, PAGE))):
            self._room -= sum(not isinstance(event, Note) for event in page)
            yield [
                _event(event) if isinstance(event, Note) else self._row(path, event, self._body_limit)
                for event in page
            ]

    def _summary(self, step: Step) -> Summary | None:
        if step.file not in self.recordings:
            return None
        return Summary.of(self.recordings[step.file], step.seq, self._providers, step.key)

    def _row(self, path: str, summary: Summary, limit: int) -> Row:
        row = Row(summary, exchange_sections(summary.exchange, summary.event.request.api, limit))
        if (path, summary.exchange.seq) in self._repeats:
            row.tone, row.stamp = "fail", "Duplicate"
        elif _acted(summary):
            hidden = not row.untouched
            row.tone, row.stamp = ("warning", "Hidden commit") if hidden else ("note", "Committed")
        elif summary.event.replayed:
            row.tone, row.stamp = "pass", "Replayed, not repeated"
        return row


def _acted(summary: Summary) -> bool:
    return bool(
        not summary.event.request.harmless
        and summary.event.answer
        and summary.event.answer.status < 300
        and not summary.event.replayed
    )


def _event(note: Note) -> tuple[str, str]:
    line, text = describe_note(note)
    return clip(line, 300), text[-5000:]


def _fields(summary: Summary) -> dict[str, str]:
    fields = {
        "request": summary.request,
        summary.event.request.keys.name: summary.event.request.key or "(none)",
    }
    for name, value in islice(flatten(summary.event.request.params), 1000):
        fields[clip(name, 200)] = clip(
            value_text(value) if isinstance(value, bytes) else form_text(value), 300
        )
    return fields
