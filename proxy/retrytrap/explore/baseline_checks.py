"""Judges a clean run, which may hold a bug that no fault is needed to show."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from retrytrap.audit.explain import repeats_pending, steps_of
from retrytrap.explore.results import Run
from retrytrap.model.findings import Finding
from retrytrap.model.recording import Recording
from retrytrap.model.results import Check
from retrytrap.providers import Providers
from retrytrap.providers.summary import Summary

_DATE_FORMATS = ("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y_%m_%d", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%Y", "%d/%m/%Y")
# Unix time, counted in these.
_PERIODS = (60, 300, 600, 900, 3600, 86_400)


def suspect_calls(run: Run, providers: Providers) -> list[Finding]:
    """The findings to review that hold two calls which differ only in their key, or repeat a pending one."""

    def has_two(finding: Finding) -> bool:
        exchanges = (run.recording.exchanges[step.seq - 1] for step in finding.steps)
        summaries = (Summary(each, providers.describe(each.request), "") for each in exchanges)
        digests = Counter(
            # Confirmations differ in the object that they name. The auditor has compared those objects.
            bool(each.api_request.guard)
            or each.api_request.provider.digest(each.exchange.request, each.api_request)
            for each in summaries
            if each.api_request.write and not each.replayed
        )
        return any(count > 1 for count in digests.values())

    to_review = (each for each in run.report.findings if each.kind == "review" and not each.accepted)
    return [each for each in to_review if repeats_pending(each) or has_two(each)]


def objection_to(suspects: list[Finding]) -> Check | None:
    if not suspects:
        return None
    what, mark = "makes two calls that differ only in their key", "its own metadata"
    if all(map(repeats_pending, suspects)):
        what, mark = (
            "moves an amount again while the first is pending",
            "its own id, in a field that `audit.id_fields` names",
        )
    return Check(
        level="inconclusive",
        code="baseline",
        title=f"a clean run {what}, so it may hold a duplicate itself",
        advice=f"If both are intended, give each {mark}, declare `expect.effects`, or accept the finding.",
    )


def key_warnings(recording: Recording, providers: Providers) -> Iterator[Check]:
    first_use: dict[tuple[str, str, str], int] = {}
    shared: list[int] = []
    dated: list[int] = []
    for position, exchange in enumerate(recording.exchanges):
        summary = Summary(exchange, providers.read(exchange), "")
        if summary.api_request.harmless or not (key := summary.api_request.key):
            continue
        api_request = summary.api_request
        first = first_use.setdefault((api_request.api, api_request.operation.name, key), position)
        # A described API may not mark the answers that a key gives.
        if first < position and (summary.replayed or (api_request.match and api_request.keys.honoured)):
            shared = shared or [first, position]
        if _holds_date(key, exchange.started):
            dated = dated or [position]
    if shared:
        yield Check(
            level="warning",
            code="shared-key",
            title="two writes of a clean run share a key, so the second had no effect",
            advice="If they are two orders, derive each key from its own order's id.",
            steps=steps_of(recording, providers, shared),
        )
    if dated:
        yield Check(
            level="warning",
            code="dated-key",
            title="a key contains today's date or the time, so a later retry may send a new one",
            advice="Take the date from the order or the billing period, and not from the clock.",
            steps=steps_of(recording, providers, dated),
        )


def fixed_ports(recordings: Sequence[Recording]) -> str:
    """What to say of a port that a service has in every run. One that it takes at random does no harm."""
    each = (
        {(n.service, n.text) for n in recording.notes if n.kind == "fixed-port"} for recording in recordings
    )
    fixed = ", ".join(f"{service}'s {port}" for service, port in sorted(set.intersection(*each)))
    return fixed and f"trials would clash on a fixed port ({fixed})"


def _holds_date(key: str, at: float) -> bool:
    days = datetime.fromtimestamp(at, UTC), datetime.fromtimestamp(at)
    spellings = {day.strftime(form) for day in days for form in _DATE_FORMATS}
    periods = {str(int(at // seconds)) for seconds in _PERIODS}
    is_dated = any(re.search(rf"(?<!\d){re.escape(spelling)}", key) for spelling in spellings)
    return is_dated or not periods.isdisjoint(re.split(r"[\W_]+", key))
