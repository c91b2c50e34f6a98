"""The trials: each write, against each fault that can apply to it."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from retrytrap.explore.baseline import Write
from retrytrap.faults.rules import Rule
from retrytrap.faults.selector import selector_for
from retrytrap.model.faults import FAULTS
from retrytrap.model.recording import Recording
from retrytrap.providers import Providers
from retrytrap.providers.requests import MODEL
from retrytrap.scenario.schema import Scenario

_SPECS = sorted(
    ((kind, spec) for kind, each in FAULTS.items() for spec in each.trials), key=lambda pair: pair[1].rank
)


@dataclass(frozen=True)
class Planned:
    write: Write | None  # None: the fault is of the whole run
    fault: str
    scenario: Scenario
    is_control: bool = False

    @property
    def subject(self) -> str:
        return str(self.write or "the whole run")

    @property
    def id(self) -> str:
        name = f"{self.subject} {self.fault}"
        words = "-".join(re.findall(r"\w+", name, re.ASCII))
        return f"{words[:90]}-{hashlib.sha256(name.encode()).hexdigest()[:4]}"

    @property
    def plausible(self) -> bool:
        return all(rule.fault().plausible for rule in self.scenario.faults)

    @property
    def loses_every_answer(self) -> bool:
        """Whether its one fault hides a commit from every attempt of a call."""
        faults = self.scenario.faults
        return len(faults) == 1 and bool(faults[0].call) and faults[0].when == "after-commit"


def control_trial(base: Scenario) -> Planned:
    return Planned(None, "no fault", base, is_control=True)


def plan(base: Scenario, writes: Sequence[Write], kinds: Collection[str]) -> list[Planned]:
    trials = [
        Planned(write, name, replace(base, faults=rules))
        for write in writes
        for kind, name, rules in _faults_for(write)
        if kind in kinds
    ]
    if "rerun" in kinds:
        trials.append(Planned(None, "run twice", replace(base, rerun=True)))
    if "copies" in kinds and not base.webhook:
        # Each copy has time to see that the other has written nothing yet.
        held = [Rule(match=write.match, kind="delay", seconds=1.5, attempt=1) for write in writes[:1]]
        trials.append(Planned(None, "two copies at once", replace(base, copies=2, faults=held)))
    if "rerun" in kinds and base.webhook:
        twice = replace(base, webhook=replace(base.webhook, delivery="twice"))
        trials.append(Planned(None, "webhooks delivered twice", twice))
    return trials


def _faults_for(write: Write) -> Iterator[tuple[str, str, list[Rule]]]:
    def rule(**fields: Any) -> Rule:
        return Rule(match=write.match, target=write.target, **fields)

    nth = write.occurrence
    for kind, spec in _SPECS:
        if (spec.needs_key and not write.keyed) or (spec.needs_strict_keys and not write.strict_keys):
            continue
        once = rule(attempt=nth, kind=kind, when=spec.when, status=spec.status, seconds=spec.seconds)
        yield spec.option, spec.title, [once]
        # On every attempt, so that an SDK's own retries run out. Without a key, nothing says which attempts are
        # one call. Other faults go on by themselves for as long as the key is sent, or end the agent.
        if write.keyed and not (once.behaviour.needs_execution or once.behaviour.crashes):
            yield spec.option, f"{spec.title}, every attempt", [replace(once, attempt=None, call=nth)]
    if write.next_call:
        following = partial(Rule, match=write.next_call, after=write.match, when="before-commit")
        yield "next-call", "the next call fails", [following(call=1, status=500)]
        yield "next-call", "crash at the next call", [following(attempt=1, kind="crash")]
    if write.keyed and write.strict_keys:
        lost = rule(attempt=nth, kind="close", when="after-commit")
        yield (
            "expired-key",
            "key expired before the retry",
            [lost, rule(attempt=nth + 1, kind="expired-key", optional=True)],
        )


def deepen(parent: Planned, run: Recording, clean: Recording, providers: Providers) -> Iterator[Planned]:
    """Trials that also break the calls by which the agent recovered from the parent's fault."""

    def requests(recording: Recording) -> Iterator[tuple[str, bool, bool]]:
        for exchange in recording.exchanges:
            api_request = providers.read(exchange)
            if not api_request.is_handshake and api_request.operation is not MODEL:
                yield (
                    selector_for(exchange.request, api_request),
                    api_request.write,
                    bool(exchange.outcome.fault),
                )

    usual = Counter(selector for selector, _, _ in requests(clean))
    in_all = Counter(selector for selector, _, _ in requests(run))
    seen: Counter[str] = Counter()
    faulted, broken = False, set()
    for selector, is_write, has_fault in requests(run):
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
