"""Turns calls that repeat each other into a finding."""

import hashlib
from bisect import bisect_right
from collections.abc import Sequence

from retrytrap.audit import causes
from retrytrap.audit.calls import Call
from retrytrap.audit.evidence import Ref
from retrytrap.audit.intents import Repeat
from retrytrap.audit.rules import count_effects
from retrytrap.audit.scopes import Scope
from retrytrap.formats.forms import flatten, form_text
from retrytrap.model.findings import Finding, FindingKind, Money, Step
from retrytrap.model.money import format_money
from retrytrap.model.recording import Recording
from retrytrap.providers import Providers
from retrytrap.providers.answers import CommitState
from retrytrap.providers.summary import KeyLetters, Summary

_MOST_STEPS = 100
_MOST_DIFFERENCES = 10


class Explainer:
    def __init__(self, recordings: Sequence[Recording], providers: Providers) -> None:
        self._recordings = recordings
        self._providers = providers

    def finding(self, repeat: Repeat, kind: FindingKind, scope: Scope) -> Finding:
        calls, (certain, possible) = repeat.calls, count_effects(repeat)
        by_file = self._summaries(calls)
        summaries = [summary for _, summary in by_file]
        target = next((call.main.target for call in (*certain, *calls) if call.main.target), None)
        currency = next((call.main.currency for call in calls if call.main.currency), None)
        priced = scope.operation.nature == "money" and all(
            call.main.amount is not None for call in possible or calls
        )
        excess = _sum(certain[repeat.intended :]) if kind == "duplicate" else 0
        at_most = 0 if kind == "risk" else max(excess, _sum(possible[repeat.intended :]))
        restarted = self._launch(calls[0]) != self._launch(calls[-1])
        cause = causes.UNKNOWN if kind == "unknown" else causes.cause_of(repeat, kind, summaries, restarted)
        faults = [fault for summary in summaries if (fault := summary.exchange.outcome.fault)]
        keys = KeyLetters()
        subject = _subject(scope, target, summaries[0])
        return Finding(
            id=self._id(kind, scope, calls),
            kind=kind,
            operation=scope.operation.name,
            target=target,
            excess=Money(excess, currency or "") if priced else None,
            excess_at_most=Money(at_most, currency or "") if priced else None,
            excess_count=max(len(certain) - repeat.intended, 0) if kind == "duplicate" else 0,
            applied=sum(call.applied for call in calls),
            applied_at_most=len(possible),
            headline=_headline(repeat, kind, subject, scope.operation.verb, currency, priced),
            basis="no answer settles it" if kind == "unknown" else _basis(repeat),
            steps=[_step(file, summary, keys) for file, summary in by_file],
            cause=cause.cause,
            fix=cause.fix,
            difference=self._difference(calls[0], calls[-1]),
            plausible=all(fault.plausible for fault in faults) if faults else None,
        )

    def _summary(self, ref: Ref) -> Summary:
        exchange = self._recordings[ref[0]].exchanges[ref[1]]
        return Summary(exchange, self._providers.describe(exchange.request), key="")

    def _summaries(self, calls: list[Call]) -> list[tuple[str, Summary]]:
        writes = [(attempt.source, attempt.position) for call in calls for attempt in call.attempts]
        if len(writes) > _MOST_STEPS:
            writes[_MOST_STEPS // 2 : -_MOST_STEPS // 2] = []
        refs = dict.fromkeys([*writes, *(ref for call in calls[:_MOST_STEPS] for ref in call.reads)])
        by_file = [(self._recordings[ref[0]].path, self._summary(ref)) for ref in refs]
        return sorted(by_file, key=lambda pair: pair[1].exchange.started)

    def _launch(self, call: Call) -> tuple[int, int]:
        """Which start of the agent made the call, as far as the recording tells."""
        recording = self._recordings[call.main.source]
        exits = [note.at for note in recording.notes if note.kind == "exit"]
        return call.main.source if exits else -1, bisect_right(exits, call.started)

    def _id(self, kind: FindingKind, scope: Scope, calls: list[Call]) -> str:
        """Changes when the finding gets worse. On the twin, whose ids repeat, it is the same in every run."""
        names = [kind, scope.operation.name, scope.account]
        for call in calls:
            main, header = call.main, self._recordings[call.main.source].header
            on_twin = header.world.startswith("twin")
            names.append(call.made or str(main.position if on_twin else main.key or main.started))
        return hashlib.sha256("\0".join(names).encode(errors="replace")).hexdigest()[:12]

    def _difference(self, first: Call, last: Call) -> list[str]:
        requests = [
            self._summary((call.main.source, call.main.position)).api_request for call in (first, last)
        ]
        before, after = (
            {"(route)": f"{api_request.path}{' by MCP' * api_request.mcp}"}
            | {k: form_text(v) for k, v in flatten(api_request.params)}
            for api_request in requests
        )
        return [
            f"{name}: {before.get(name, '(absent)')[:200]} -> {after.get(name, '(absent)')[:200]}"
            for name in before | after
            if before.get(name) != after.get(name)
        ][:_MOST_DIFFERENCES]


def _sum(calls: list[Call]) -> int:
    return sum(abs(call.main.amount or 0) for call in calls)


def _step(file: str, summary: Summary, keys: KeyLetters) -> Step:
    return Step(
        file=file,
        seq=summary.exchange.seq,
        request=summary.request,
        key=keys.of(summary.api_request),
        upstream=summary.api_request.api,
        did=summary.did,
        saw=summary.saw,
    )


def _subject(scope: Scope, target: str | None, summary: Summary) -> str:
    if scope.operation.nature == "unclassified":
        return f"write to {summary.request.partition(' ')[2].partition('?')[0]}"
    name = scope.operation.name.replace("_", " ")
    return f"{name} on {target}" if target else name


def _basis(repeat: Repeat) -> str:
    knowledge = "the agent was in doubt" if repeat.in_doubt else "the agent knew, or was still waiting"
    return f"{repeat.relation.value}; {knowledge}"


def _headline(
    repeat: Repeat, kind: FindingKind, subject: str, verb: str, currency: str | None, priced: bool
) -> str:
    def size(calls: list[Call]) -> str:
        return format_money(_sum(calls), currency) if priced else str(len(calls))

    certain, possible = count_effects(repeat)
    done = size(certain) if len(certain) == len(possible) else f"{size(certain)} to {size(possible)}"
    done += f" {verb if priced else 'made'}"
    intended = size((certain if kind == "duplicate" else possible)[: repeat.intended])
    match kind:
        case "duplicate" if any(call.state is CommitState.MISSED for call in certain):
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
