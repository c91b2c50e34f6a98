"""The trials: each write, against each fault that can apply to it."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from retrytrap.explore.baseline import Write
from retrytrap.faults.rules import Rule
from retrytrap.faults.selector import selector_for
from retrytrap.model.recording import Recording
from retrytrap.providers import Providers
from retrytrap.scenario.schema import Scenario

WHOLE_RUN = "the whole run"

_AFTER, _BEFORE = {"when": "after-commit"}, {"when": "before-commit"}
# (kind, name, rule). Each is tried once, and on every attempt of the call, so that an SDK's retries run out.
_PER_ATTEMPT: list[tuple[str, str, dict[str, Any]]] = [
    ("close", "close after commit", {"kind": "close", **_AFTER}),
    ("502", "502 after commit", {"status": 502, **_AFTER}),
    ("reset", "reset after commit", {"kind": "reset", **_AFTER}),
    ("hang", "hang after commit", {"kind": "hang", "seconds": 1.5, **_AFTER}),
    ("truncate", "answer cut short", {"kind": "truncate"}),
    ("close", "close before commit", {"kind": "close", **_BEFORE}),
    ("502", "502 before commit", {"status": 502, **_BEFORE}),
    ("429", "429", {"status": 429, **_BEFORE}),
    ("402", "402 after commit", {"status": 402, **_AFTER}),
]
# These go on by themselves, for as long as the key is sent.
_PER_CALL: list[tuple[str, str, dict[str, Any]]] = [
    ("stored-500", "stored 500 after commit", {"kind": "stored-500", **_AFTER}),
    ("stored-500", "stored 500 before commit", {"kind": "stored-500", **_BEFORE}),
    ("in-flight", "409 while in flight", {"kind": "in-flight"}),
    ("late-commit", "late commit", {"kind": "late-commit"}),
    ("crash", "crash after commit", {"kind": "crash", **_AFTER}),
]
_ONLY_STRIPE = ("402", "stored-500", "in-flight")


@dataclass(frozen=True)
class Planned:
    write: str
    fault: str
    scenario: Scenario

    @property
    def id(self) -> str:
        name = f"{self.write} {self.fault}"
        words = "-".join(re.findall(r"\w+", name, re.ASCII))
        return f"{words[:90]}-{hashlib.sha256(name.encode()).hexdigest()[:4]}"

    @property
    def plausible(self) -> bool:
        return all(rule.fault().plausible for rule in self.scenario.faults)


def plan(base: Scenario, writes: Sequence[Write], kinds: Collection[str]) -> list[Planned]:
    trials = [
        Planned(str(write), name, replace(base, faults=rules))
        for write in writes
        for kind, name, rules in _faults_for(write)
        if kind in kinds and (write.on_stripe or kind not in _ONLY_STRIPE)
    ]
    if "rerun" in kinds:
        trials.append(Planned(WHOLE_RUN, "run twice", replace(base, rerun=True)))
    if "copies" in kinds and not base.webhook:
        # Each copy has time to see that the other has written nothing yet.
        held = [Rule(match=write.match, kind="delay", seconds=1.5, attempt=1) for write in writes[:1]]
        trials.append(Planned(WHOLE_RUN, "two copies at once", replace(base, copies=2, faults=held)))
    if "rerun" in kinds and base.webhook:
        twice = replace(base, webhook=replace(base.webhook, delivery="twice"))
        trials.append(Planned(WHOLE_RUN, "webhooks delivered twice", twice))
    return trials


def _faults_for(write: Write) -> Iterator[tuple[str, str, list[Rule]]]:
    def rule(**fields: Any) -> Rule:
        return Rule(match=write.match, target=write.target, **fields)

    nth = write.occurrence
    for kind, name, fields in _PER_ATTEMPT:
        yield kind, name, [rule(attempt=nth, **fields)]
        # Without a key, nothing on the wire says which attempts are one call.
        if write.keyed:
            yield kind, f"{name}, every attempt", [rule(call=nth, **fields)]
    for kind, name, fields in _PER_CALL:
        if write.keyed or kind != "in-flight":
            yield kind, name, [rule(attempt=nth, **fields)]
    if write.next_call:
        for name, fields in (
            ("the next call fails", {"status": 500}),
            ("crash at the next call", {"kind": "crash"}),
        ):
            after: dict[str, Any] = {"call": 1} if "status" in fields else {"attempt": 1}
            yield (
                "next-call",
                name,
                [Rule(match=write.next_call, after=write.match, when="before-commit", **after, **fields)],
            )
    if write.keyed and write.on_stripe:
        lost = rule(attempt=nth, kind="close", when="after-commit")
        yield (
            "expired-key",
            "key expired before the retry",
            [lost, rule(attempt=nth + 1, kind="expired-key", optional=True)],
        )


def deepen(parent: Planned, run: Recording, clean: Recording, providers: Providers) -> Iterator[Planned]:
    """Trials that also break the calls by which the agent recovered from the parent's fault."""

    def calls(recording: Recording) -> Iterator[tuple[str, bool, bool]]:
        for exchange in recording.exchanges:
            call = providers.read(exchange)
            if not call.is_handshake and call.operation != "model":
                yield selector_for(exchange.request, call), call.write, bool(exchange.outcome.fault)

    usual = Counter(selector for selector, _, _ in calls(clean))
    in_all = Counter(selector for selector, _, _ in calls(run))
    seen: Counter[str] = Counter()
    faulted, broken = False, set()
    for selector, is_write, has_fault in calls(run):
        seen[selector] += 1
        if faulted and not has_fault and in_all[selector] > usual[selector] and selector not in broken:
            broken.add(selector)
            first = seen[selector]
            attempts = f"{first}-{first + 2}"  # as many as an SDK makes
            if is_write:
                name, rule = (
                    f"{selector} is lost",
                    Rule(match=selector, attempt=attempts, kind="close", when="after-commit"),
                )
            else:
                name, rule = f"{selector} fails", Rule(match=selector, attempt=attempts, status=503)
            scenario = replace(parent.scenario, faults=[*parent.scenario.faults, rule])
            yield Planned(parent.write, f"{parent.fault}, then {name}", scenario)
        faulted = faulted or has_fault
