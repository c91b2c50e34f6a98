"""Compares a replay with its recording: what was left unused, and what else changed."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest

from retrytrap.audit import AuditSettings, audit
from retrytrap.model.recording import Exchange, Note, Recording
from retrytrap.model.results import Check
from retrytrap.providers import Providers
from retrytrap.providers.model_apis import is_model_api
from retrytrap.replay.misses import describe
from retrytrap.replay.outcomes import may_have_acted
from retrytrap.verdict.listing import listing


class _Replay:
    """What the agent did in the replay."""

    def __init__(self, replayed: Recording, providers: Providers) -> None:
        self.answered = True  # False: we failed it, so what it then left undone is not its fault
        self.shown_failure = False
        self.keyless_writes = 0
        self.requests = 0
        self.written: set[tuple[str, str]] = set()
        for exchange in providers.judged(replayed.exchanges):
            request, outcome = exchange.request, exchange.outcome
            self.requests += 1
            self.answered &= outcome.problem is None or outcome.problem.kind == "network"
            self.shown_failure |= outcome.seen is None or outcome.seen.status >= 400 or bool(outcome.fault)
            if _is_write(exchange, providers):
                self.written.add((request.host, request.path))
                self.keyless_writes += not providers.key_of(request)


def compare(
    recorded: Recording,
    replayed: Recording,
    unused: Sequence[Exchange],
    providers: Providers,
    settings: AuditSettings,
) -> list[Check]:
    run = _Replay(replayed, providers)
    checks = [
        *_unused(recorded, unused, run, providers, settings),
        *_exit(recorded, replayed, run),
        *_differences(recorded, replayed, run, providers),
    ]
    if not recorded.sealed:
        title = f"{recorded.path} was cut short, so exchanges may be missing from it"
        checks.append(Check(level="inconclusive", code="unsealed", title=title, advice="Record it again."))
    return checks


def _is_write(exchange: Exchange, providers: Providers) -> bool:
    request = exchange.request
    return request.method != "GET" and not is_model_api(request) and providers.describe(request).write


def _unused(
    recorded: Recording,
    unused: Sequence[Exchange],
    run: _Replay,
    providers: Providers,
    settings: AuditSettings,
) -> Iterator[Check]:
    # A retry that did nothing may go unsent. A write that acted, or was never even tried, may not.
    missing: list[int] = []
    spare: list[int] = []
    for exchange in providers.judged(unused):
        tried = (exchange.request.host, exchange.request.path) in run.written
        needed = _is_write(exchange, providers) and (may_have_acted(exchange, providers) or not tried)
        (missing if needed else spare).append(exchange.seq)
    if missing and run.written and run.answered:
        cured = _duplicates(recorded, set(missing), providers, settings)
        missing = [seq for seq in missing if seq not in cured]
        if cured:
            observed = _listing(recorded, sorted(cured))
            yield Check(
                level="note", code="cured", title="the duplicate is no longer sent", observed=observed
            )
    if missing:
        yield Check(
            level="fail" if run.answered else "note",
            code="unused-writes",
            title=f"recorded writes that the agent did not send: {len(missing):,}",
            observed=_listing(recorded, missing),
            advice="If the agent is no longer meant to send them, record it again." if run.answered else "",
        )
    if spare:
        title = f"recorded reads and retries that the agent did not send: {len(spare):,}"
        yield Check(level="note", code="unused", title=title, observed=_listing(recorded, spare))


def _duplicates(
    recorded: Recording, unsent: set[int], providers: Providers, settings: AuditSettings
) -> set[int]:
    """Those of the unsent writes that only repeated one that was sent."""
    found: set[int] = set()
    for finding in audit([recorded], providers, settings).findings:
        if finding.kind in ("duplicate", "possible"):
            steps = (recorded.exchanges[step.seq - 1] for step in finding.steps)
            acted = {
                step.seq for step in steps if _is_write(step, providers) and may_have_acted(step, providers)
            }
            if acted - unsent:
                found |= acted & unsent
    return found


def _listing(recording: Recording, seqs: list[int]) -> str:
    return listing(seqs, lambda seq: f"#{seq} {describe(recording.exchanges[seq - 1].request)}")


def _exits(recording: Recording) -> list[Note]:
    """The exits that the agent chose."""
    return sorted((n for n in recording.notes if n.kind == "exit" and not n.ended_by), key=lambda n: n.launch)


def _exit(recorded: Recording, replayed: Recording, run: _Replay) -> Iterator[Check]:
    before = [note.status for note in _exits(recorded)]
    now = [note.status for note in _exits(replayed)]
    failures = [status for status in now if status]
    if not run.answered or not now:
        return
    if not before:
        if failures:
            title = f"the agent exited with status {failures[0]}, and the recording does not say how it ended"
            yield Check(level="warning" if run.shown_failure else "fail", code="exit", title=title)
    elif len(failures) > sum(map(bool, before)):
        title = f"the agent exited with status {failures[0]}, though it succeeded when recorded"
        yield Check(level="fail", code="exit", title=title)
    elif set(now) != set(before):
        title = "the agent's exit status differs from the recording"
        expected, observed = (", ".join(map(str, statuses)) for statuses in (before, now))
        yield Check(level="note", code="differs", title=title, expected=expected, observed=observed)


def _differences(
    recorded: Recording, replayed: Recording, run: _Replay, providers: Providers
) -> Iterator[Check]:
    before, now = len(recorded.exchanges), run.requests
    if before != now and (before := sum(1 for _ in providers.judged(recorded.exchanges))) != now:
        yield Check(level="note", code="differs", title=f"requests: {now:,} in this run, {before:,} recorded")
    if run.keyless_writes and run.answered:
        keyless = sum(not providers.key_of(e.request) and _is_write(e, providers) for e in recorded.exchanges)
        if run.keyless_writes > keyless:
            yield Check(
                level="warning",
                code="key-dropped",
                title="writes that were recorded with an idempotency key now have none",
                advice="Nothing protects a retry of them. Send the key again.",
            )
    if _exits(recorded) and _exits(replayed):
        old, new = _output(recorded), _output(replayed)
        if sorted(old) != sorted(new):  # copies, and stdout and stderr, interleave freely
            was, now_is = next(pair for pair in zip_longest(old, new, fillvalue="") if pair[0] != pair[1])
            title = "the agent's output differs from the recording"
            yield Check(level="note", code="differs", title=title, expected=was[:200], observed=now_is[:200])


def _output(recording: Recording) -> list[str]:
    return [line for note in _exits(recording) for line in note.text.splitlines() if line]
