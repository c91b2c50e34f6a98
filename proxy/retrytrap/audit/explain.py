"""Turns calls that repeat each other into a finding."""

import hashlib
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from retrytrap.audit import causes
from retrytrap.audit.attempts import Fate
from retrytrap.audit.calls import Call
from retrytrap.audit.evidence import Ref
from retrytrap.audit.intents import Repeat
from retrytrap.audit.rules import MATRIX, verdict
from retrytrap.audit.write_index import Book
from retrytrap.formats.forms import flatten, form_text
from retrytrap.model.findings import Finding, FindingKind, Money, Step
from retrytrap.model.money import format_money
from retrytrap.model.recording import Recording
from retrytrap.providers import Providers
from retrytrap.providers.summary import Keys, Summary

_MOST_STEPS = 100
_MOST_DIFFERENCES = 10


class Count(NamedTuple):
    certain: list[Call]
    possible: list[Call]  # these too


def count(repeat: Repeat) -> Count:
    """In a replay, an unrecorded write after one that took effect counts as what it would have been."""
    certain: list[Call] = []
    would = MATRIX[repeat.relation][not repeat.in_doubt] == "duplicate"
    for deed in repeat.deeds:
        if deed.applied or (deed.fate is Fate.MISSED and would and len(certain) == repeat.intended):
            certain.append(deed)
    counted = set(certain)
    return Count(certain, [deed for deed in repeat.deeds if deed in counted or deed.fate is Fate.UNKNOWN])


def kind_of(repeat: Repeat, book: Book) -> FindingKind | None:
    certain, possible = count(repeat)
    return verdict(
        repeat.relation,
        book.kind.nature,
        in_doubt=repeat.in_doubt,
        excess=len(certain) - repeat.intended,
        excess_at_most=len(possible) - repeat.intended,
        distinct=len({deed.made or deed.fate is Fate.MISSED for deed in certain} - {False}) > 1,
    )


class Explainer:
    def __init__(self, recordings: Sequence[Recording], providers: Providers) -> None:
        self._recordings = recordings
        self._providers = providers

    def finding(self, repeat: Repeat, kind: FindingKind, book: Book) -> Finding:
        deeds, (certain, possible) = repeat.deeds, count(repeat)
        stories = self._stories(deeds)
        told = [story for _, story in stories]
        target = next((deed.main.target for deed in (*certain, *deeds) if deed.main.target), None)
        currency = next((deed.main.currency for deed in deeds if deed.main.currency), None)
        priced = book.kind.nature == "money" and all(
            deed.main.amount is not None for deed in possible or deeds
        )
        excess = _sum(certain[repeat.intended :]) if kind == "duplicate" else 0
        at_most = 0 if kind == "risk" else max(excess, _sum(possible[repeat.intended :]))
        restarted = self._launch(deeds[0]) != self._launch(deeds[-1])
        cause = causes.UNKNOWN if kind == "unknown" else causes.cause_of(repeat, kind, told, restarted)
        faults = [fault for story in told if (fault := story.exchange.outcome.fault)]
        keys = Keys()
        subject = _subject(book, target, told[0])
        return Finding(
            id=self._id(kind, book, deeds),
            kind=kind,
            operation=book.kind.name,
            target=target,
            excess=Money(excess, currency or "") if priced else None,
            excess_at_most=Money(at_most, currency or "") if priced else None,
            excess_count=max(len(certain) - repeat.intended, 0) if kind == "duplicate" else 0,
            applied=sum(deed.applied for deed in deeds),
            applied_at_most=len(possible),
            headline=_headline(repeat, kind, subject, book.kind.verb, currency, priced),
            basis="no answer settles it" if kind == "unknown" else _basis(repeat),
            steps=[_step(file, story, keys) for file, story in stories],
            cause=cause.cause,
            fix=cause.fix,
            difference=self._difference(deeds[0], deeds[-1]),
            plausible=all(fault.plausible for fault in faults) if faults else None,
        )

    def _story(self, ref: Ref) -> Summary:
        exchange = self._recordings[ref[0]].exchanges[ref[1]]
        return Summary(exchange, self._providers.describe(exchange.request), key="")

    def _stories(self, deeds: list[Call]) -> list[tuple[str, Summary]]:
        writes = [(attempt.source, attempt.position) for deed in deeds for attempt in deed.attempts]
        if len(writes) > _MOST_STEPS:
            writes[_MOST_STEPS // 2 : -_MOST_STEPS // 2] = []
        refs = dict.fromkeys([*writes, *(ref for deed in deeds[:_MOST_STEPS] for ref in deed.reads)])
        stories = [(self._recordings[ref[0]].path, self._story(ref)) for ref in refs]
        return sorted(stories, key=lambda told: told[1].exchange.started)

    def _launch(self, deed: Call) -> tuple[int, int]:
        """Which start of the agent made the call, as far as the recording tells."""
        recording = self._recordings[deed.main.source]
        exits = [note.at for note in recording.notes if note.kind == "exit"]
        return deed.main.source if exits else -1, bisect_right(exits, deed.started)

    def _id(self, kind: FindingKind, book: Book, deeds: list[Call]) -> str:
        """Changes when the finding gets worse. On the twin, whose ids repeat, it is the same in every run."""
        names = [kind, book.kind.name, book.account]
        for deed in deeds:
            main, header = deed.main, self._recordings[deed.main.source].header
            on_twin = header.world.startswith("twin")
            names.append(deed.made or str(main.position if on_twin else main.key or main.started))
        return hashlib.sha256("\0".join(names).encode(errors="replace")).hexdigest()[:12]

    def _difference(self, first: Call, last: Call) -> list[str]:
        calls = [self._story((deed.main.source, deed.main.position)).call for deed in (first, last)]
        before, after = (
            {"(route)": f"{call.path}{' by MCP' * call.mcp}"}
            | {k: form_text(v) for k, v in flatten(call.params)}
            for call in calls
        )
        return [
            f"{name}: {before.get(name, '(absent)')[:200]} -> {after.get(name, '(absent)')[:200]}"
            for name in before | after
            if before.get(name) != after.get(name)
        ][:_MOST_DIFFERENCES]


def _sum(deeds: list[Call]) -> int:
    return sum(abs(deed.main.amount or 0) for deed in deeds)


def _step(file: str, story: Summary, keys: Keys) -> Step:
    return Step(
        file=file,
        seq=story.exchange.seq,
        request=story.request,
        key=keys.of(story.call),
        upstream=story.call.api,
        did=story.did,
        saw=story.saw,
    )


def _subject(book: Book, target: str | None, story: Summary) -> str:
    if book.kind.nature == "unclassified":
        return f"write to {story.request.partition(' ')[2].partition('?')[0]}"
    name = book.kind.name.replace("_", " ")
    return f"{name} on {target}" if target else name


def _basis(repeat: Repeat) -> str:
    knowledge = "the agent was in doubt" if repeat.in_doubt else "the agent knew, or was still waiting"
    return f"{repeat.relation.value}; {knowledge}"


def _headline(
    repeat: Repeat, kind: FindingKind, subject: str, verb: str, currency: str | None, priced: bool
) -> str:
    def size(deeds: list[Call]) -> str:
        return format_money(_sum(deeds), currency) if priced else str(len(deeds))

    certain, possible = count(repeat)
    done = size(certain) if len(certain) == len(possible) else f"{size(certain)} to {size(possible)}"
    done += f" {verb if priced else 'made'}"
    intended = size((certain if kind == "duplicate" else possible)[: repeat.intended])
    match kind:
        case "duplicate" if any(deed.fate is Fate.MISSED for deed in certain):
            return f"an unrecorded write would duplicate the {subject}: {done}, {intended} intended"
        case "duplicate":
            return f"duplicate {subject}: {done}, {intended} intended"
        case "possible":
            return f"possible duplicate {subject}: {done}, {intended} intended"
        case "review":
            return f"repeated {subject}: {done} by {len(possible):,} calls, which may all be intended"
        case "risk" if len(certain) > repeat.intended:
            return f"unprotected retry of the {subject}: it left a stray object"
        case "risk":
            return f"unprotected retry of the {subject}: only luck kept it from a duplicate"
        case "unknown":
            return f"unknown outcome of the {subject}: {done}"
