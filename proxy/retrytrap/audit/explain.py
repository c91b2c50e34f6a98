"""Turns calls that repeat each other into a finding."""

import hashlib
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from retrytrap.audit import causes
from retrytrap.audit.attempts import Ref
from retrytrap.audit.books import booked_for
from retrytrap.audit.calls import Call
from retrytrap.audit.repeats import AFTER_PENDING, Repeat
from retrytrap.audit.retried_by import Retry, retry_of
from retrytrap.audit.rounds import Rounds
from retrytrap.audit.rules import count_effects, only_warns
from retrytrap.formats.forms import flatten, form_text
from retrytrap.model.findings import Finding, FindingKind, Money, Step, noun_for, on_target
from retrytrap.model.money import format_money, format_sums
from retrytrap.model.recording import Recording
from retrytrap.providers import Providers
from retrytrap.providers.answers import CommitState
from retrytrap.providers.operations import MOVES_MONEY
from retrytrap.providers.summary import KeyLetters, Summary

_MOST_STEPS = 100
_MOST_DIFFERENCES = 10


class Explainer:
    def __init__(
        self, recordings: Sequence[Recording], rounds: Sequence[Rounds], providers: Providers
    ) -> None:
        self._recordings = recordings
        self._rounds = rounds
        self._providers = providers

    def finding(self, repeat: Repeat, kind: FindingKind, sent_back: int) -> Finding:
        calls, (certain, possible) = repeat.calls, count_effects(repeat)
        item = _repeated_item(repeat)
        by_file = self._summaries(item.calls)
        summaries = [summary for _, summary in by_file]
        target = next((call.main.target for call in (*certain, *calls) if call.main.target), None)
        extra = possible[repeat.intended :]
        currency = next((call.main.currency for call in (*extra, *calls) if call.main.currency), None)
        priced = repeat.nature in MOVES_MONEY and all(
            _amount(call) is not None for call in extra or possible or calls
        )
        excess = _sums(certain[repeat.intended :], currency)[currency] if kind == "duplicate" else 0
        at_most = 0 if kind == "risk" else max(excess, _sums(extra, currency)[currency])
        returned = Money(min(sent_back, at_most), currency or "") if priced and sent_back else None
        restarted = self._launch(item.calls[0]) != self._launch(item.calls[-1])
        retry = self._retry(item)
        # If it retried within one start, a later start only added to the duplicate.
        restarted &= retry.by not in ("sdk", "code", "model")
        restarted |= retry.by == "copy" and item.calls[0].ended <= item.calls[-1].started
        cause = causes.cause_of(item, kind, summaries, restarted)
        cause = causes.of_tool(cause, retry.how) if kind != "review" else cause
        faults = [fault for summary in summaries if (fault := summary.exchange.outcome.fault)]
        headline = _headline(repeat, kind, _subject(calls, target, summaries[0]), currency)
        return Finding(
            id=self._id(kind, calls),
            kind=kind,
            operation=calls[0].scope.operation.name,
            target=target,
            excess=Money(excess, currency or "") if priced else None,
            excess_at_most=Money(at_most, currency or "") if priced else None,
            excess_count=max(len(certain) - repeat.intended, 0) if kind == "duplicate" else 0,
            applied=sum(call.applied for call in calls),
            applied_at_most=len(possible),
            headline=headline + _afterwards(certain if kind != "risk" else [], returned, currency),
            basis="no recorded answer shows whether it took effect" if kind == "unknown" else _basis(repeat),
            steps=_steps(by_file),
            cause=cause.cause,
            fix=cause.fix,
            difference=self._difference(item.calls[0], item.calls[-1]),
            plausible=all(fault.plausible for fault in faults) if faults else None,
            returned=returned,
            only_warns=kind == "risk" and only_warns(repeat),
            retried_by=retry.by,
            tool=retry.tool,
        )

    def _retry(self, repeat: Repeat) -> Retry:
        """Of the first call that is one too many."""
        applied = [call for call in repeat.calls if call.may_have_applied]
        calls = sorted(
            applied if len(applied) > repeat.intended else repeat.calls, key=lambda call: call.started
        )
        first, later = calls[0], calls[min(repeat.intended, len(calls) - 1)]
        source, *others = {attempt.source for attempt in (*first.attempts, *later.attempts)}
        if first is later or others:
            return Retry()
        retry = retry_of(first, later, self._recordings[source], self._rounds[source], self._providers)
        # Among several that were meant, nothing says which call is the retry.
        return Retry(tool=retry.tool) if repeat.intended > 1 and retry.by in ("sdk", "code") else retry

    def _summary(self, ref: Ref) -> Summary:
        return _summary(self._recordings[ref[0]], self._providers, ref[1])

    def _summaries(self, calls: list[Call]) -> list[tuple[str, Summary]]:
        writes = [(attempt.source, attempt.position) for call in calls for attempt in call.attempts]
        if len(writes) > _MOST_STEPS:
            writes[_MOST_STEPS // 2 : -_MOST_STEPS // 2] = []
        reads = [ref for call in calls[:_MOST_STEPS] for ref in call.reads]
        refs = dict.fromkeys([*writes, *reads, *self._failed_read(calls)])
        by_file = [(self._recordings[ref[0]].path, self._summary(ref)) for ref in refs]
        return sorted(by_file, key=lambda pair: pair[1].exchange.started)

    def _failed_read(self, calls: list[Call]) -> list[Ref]:
        """The request just before the last call, if it was a read of that API which failed."""
        last = calls[-1].attempts[0]
        if len(calls) < 2 or not last.position:
            return []
        ref = last.source, last.position - 1
        before = self._summary(ref)
        is_read = not before.api_request.write and before.api_request.api == calls[-1].scope.api
        return [ref] if is_read and before.failed and before.exchange.started > calls[0].started else []

    def _launch(self, call: Call) -> tuple[int, int]:
        """Which start of the agent made the call, as far as the recording tells."""
        exits = self._rounds[call.main.source].exits
        return call.main.source if exits else -1, bisect_right(exits, call.started)

    def _id(self, kind: FindingKind, calls: list[Call]) -> str:
        """Changes when the finding gets worse. On the twin, whose ids repeat, it is the same in every run."""
        operation = calls[0].scope.operation
        names = [kind, operation.id_name or operation.name, calls[0].scope.account]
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


def _repeated_item(repeat: Repeat) -> Repeat:
    """Of a batch whose items differ only in their metadata, the first that was sent twice."""
    items: defaultdict[int, list[Call]] = defaultdict(list)
    for call in repeat.calls if repeat.intended > 1 else ():
        items[call.main.labels].append(call)
    twice = next(
        (calls for calls in items.values() if sum(call.may_have_applied for call in calls) > 1), None
    )
    return replace(repeat, calls=twice, intended=1) if twice and len(items) > 1 else repeat


def steps_of(recording: Recording, providers: Providers, positions: Sequence[int]) -> list[Step]:
    return _steps([(recording.path, _summary(recording, providers, at)) for at in positions[:_MOST_STEPS]])


def _summary(recording: Recording, providers: Providers, position: int) -> Summary:
    exchange = recording.exchanges[position]
    return Summary(exchange, providers.describe(exchange.request), key="")


def _steps(by_file: list[tuple[str, Summary]]) -> list[Step]:
    keys = KeyLetters()
    return [
        Step(
            file=file,
            seq=summary.exchange.seq,
            request=f"{summary.request} {summary.called}".strip(),
            key=keys.of(summary.api_request),
            upstream=summary.api_request.api,
            did=summary.did,
            saw=summary.saw,
            site=summary.exchange.site.line if summary.exchange.site else "",
            callers=list(summary.exchange.site.callers) if summary.exchange.site else [],
        )
        for file, summary in by_file
    ]


def _amount(call: Call) -> int | None:
    """Where the wire gives only prices, the twin's books may show what was really paid."""
    moved, amount = call.main.movement, call.main.amount
    if moved and (moved.estimated or amount is None):
        paid = [entry.amount or 0 for entry in booked_for(call) if entry.flow == moved.flow]
        amount = max(*paid, amount or 0) if paid else amount
    return amount and abs(amount)


def _sums(calls: list[Call], usual: str | None) -> Counter[str | None]:
    sums = Counter[str | None]()
    for call in calls:
        sums[call.main.currency or usual] += _amount(call) or 0
    return sums


def _money(calls: list[Call], usual: str | None) -> str:
    return format_sums(_sums(calls, usual) or {usual: 0})


def _subject(calls: list[Call], target: str | None, summary: Summary) -> str:
    if calls[0].scope.operation.nature == "unclassified":
        place = summary.request.partition(" ")[2].partition("?")[0]
        return (
            f"call of the {called} at {place}"
            if (called := summary.api_request.called)
            else f"write to {place}"
        )
    name, *others = dict.fromkeys(call.scope.operation.name for call in calls)
    return noun_for(name) + on_target(name, target) + "".join(f", then {noun_for(each)}" for each in others)


def _afterwards(calls: list[Call], returned: Money | None, currency: str | None) -> str:
    held = [call for call in calls if call.held]
    said = f"; {_money(held, currency)} is held and not captured" if held else ""
    return said + (f"; {format_money(returned.amount, currency)} was then sent back" if returned else "")


def _basis(repeat: Repeat) -> str:
    if repeat.in_doubt:
        return f"{repeat.relation.value}; the agent was in doubt about the first call"
    return f"{repeat.relation.value}; the agent knew the first call's result, or was still waiting for it"


def repeats_pending(finding: Finding) -> bool:
    """Whether the first call was pending. A finding holds its relation only as the start of its basis."""
    return finding.basis.startswith(tuple(relation.value for relation in AFTER_PENDING))


def _headline(repeat: Repeat, kind: FindingKind, subject: str, currency: str | None) -> str:
    certain, possible = count_effects(repeat)
    verb = repeat.calls[0].scope.operation.verb
    priced = repeat.nature in MOVES_MONEY and None not in map(_amount, possible or repeat.calls)

    def size(calls: list[Call]) -> str:
        return _money(calls, currency) if priced else str(len(calls))

    done = size(certain) if len(certain) == len(possible) else f"{size(certain)} to {size(possible)}"
    done += f" {verb if priced or repeat.nature == 'effect' else 'made'}"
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
        case "risk" if only_warns(repeat):
            return f"unprotected retry of the {subject}: it did no harm"
        case "risk":
            return f"unprotected retry of the {subject}: only luck kept it from a duplicate"
        case "unknown":
            return f"unknown outcome of the {subject}: {done}"
