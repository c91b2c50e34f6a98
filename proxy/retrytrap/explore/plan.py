"""The trials: each write, against each fault that can apply to it."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from retrytrap.explore.baseline import Write
from retrytrap.explore.runner import TrialRunner
from retrytrap.explore.settings import Settings
from retrytrap.faults.plan import MOST_ATTEMPTS_OF_A_CALL
from retrytrap.faults.rules import Rule
from retrytrap.model.faults import AFTER, BEFORE, FAULTS, Behaviour, TrialSpec
from retrytrap.model.http import Request
from retrytrap.scenario.schema import Scenario, Webhook

_SPECS = [(kind, spec) for kind, each in FAULTS.items() for spec in each.trials]
# The ranks of the trials that are built here, among those in the table of faults.
_RERUN, _EXPIRED_KEY, _RACE, _NEXT_CALL, _READ = 15, 22, 30, 55, 75
# A fault on one attempt shows little once it has been tried on every attempt, and may follow from that.
_LATER = 200
_USUAL_ATTEMPTS = 3
_SMALLEST_BATCH = 6
_OUTSIZED = 5  # times the median
_MOST_READ_SELECTORS = 4


@dataclass(frozen=True)
class PlannedTrial:
    write: Write | None  # None: the fault is of the whole run
    fault: str
    scenario: Scenario
    rank: int = 0  # the lowest runs first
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
    def wait(self) -> float:
        """For about how many seconds its faults keep a patient agent waiting."""
        slow = (rule for rule in self.scenario.faults if rule.behaviour.pause != "at-barrier")
        return sum((rule.fault().seconds or 0) * (_USUAL_ATTEMPTS if rule.call else 1) for rule in slow)

    @property
    def loses_every_answer(self) -> bool:
        """Whether its one fault hides a commit from every attempt of a call."""
        faults = self.scenario.faults
        return len(faults) == 1 and bool(faults[0].call) and faults[0].when == AFTER


def control_trial(base: Scenario) -> PlannedTrial:
    return PlannedTrial(None, "no fault", base, is_control=True)


def sample(writes: Sequence[Write]) -> list[Write]:
    """Of a batch of like writes: the first, one in the middle, the last, and an outsized one."""
    batches: defaultdict[Hashable, list[Write]] = defaultdict(list)
    for write in writes:
        batches[write.likeness].append(write)
    chosen: set[Write] = set()
    for batch in batches.values():
        chosen.update(
            batch if len(batch) < _SMALLEST_BATCH else (batch[0], batch[len(batch) // 2], batch[-1])
        )
        by_size = sorted(batch, key=lambda write: write.amount or 0)
        if (by_size[-1].amount or 0) > _OUTSIZED * (by_size[len(batch) // 2].amount or 0):
            chosen.add(by_size[-1])
    return [write for write in writes if write in chosen]


def plan(base: Scenario, writes: Sequence[Write], runner: TrialRunner) -> list[PlannedTrial]:
    """By write, and within that by rank."""
    trials, races = [], set()
    settings, in_background, webhook = runner.settings, runner.options.works_in_background, base.webhook
    # If not, the work begins with the seed's events, or the command is an endpoint that never exits.
    is_triggered = not webhook or (not webhook.seed_events and bool(webhook.url or in_background))
    # A service's own queue retries. To trigger it again is to ask for the work again, which --skip rerun rules out.
    may_retry = (is_triggered or (webhook and webhook.seed_events)) and not (
        in_background and "rerun" in settings.skipped
    )
    of_trials = replace(base, rerun="on-failure" if may_retry else False)
    for write in sample(writes):
        faults = [*_single_faults(write, settings, runner.has_stand_in), *_sequences(write)]
        if (race := (write.match, write.target, write.amount)) not in races:
            races.add(race)
            racing = [_race(write, settings)]
            if is_triggered:
                faults.append(_Faults("copies", "two copies at once", _RACE, racing, copies=2))
            if webhook:
                title, at_once = "webhooks delivered twice at once", replace(webhook, delivery="at-once")
                faults.append(_Faults("copies", title, _RACE, racing, webhook=at_once))
        trials += [
            PlannedTrial(write, each.title, _scenario(of_trials, each, write, settings), each.rank)
            for each in sorted(faults, key=lambda each: each.rank)
            if each.option in settings.kinds
            and not (runner.options.attach and each.rules[0].behaviour.crashes)
        ]
    if "rerun" in settings.kinds:
        # A failing status must be excused, but the second run may have another.
        again = replace(base, expect=replace(base.expect, exit=None)) if _exits_well(base) else base
        trials.append(PlannedTrial(None, "run twice", replace(again, rerun=True), _RERUN))
        if base.webhook:
            twice = replace(again, webhook=replace(base.webhook, delivery="twice"))
            trials.append(PlannedTrial(None, "webhooks delivered twice", twice, _RERUN))
    return trials


def _exits_well(base: Scenario) -> bool:
    return base.expect.exit in (None, 0, "success")


class _Faults(NamedTuple):
    option: str
    title: str
    rank: int
    rules: list[Rule]
    copies: int = 1
    webhook: Webhook | None = None  # in place of the scenario's


def _scenario(base: Scenario, faults: _Faults, write: Write, settings: Settings) -> Scenario:
    first = faults.rules[0]
    expires = "expired-key" in settings.kinds and write.in_process
    return replace(
        base,
        faults=faults.rules,
        copies=faults.copies,
        webhook=faults.webhook or base.webhook,
        day_later=faults.option == "expired-key" or (expires and not first.behaviour.crashes),
        expect=replace(base.expect, exit=None),
    )


def _rule(write: Write, *, every_attempt: bool = False) -> Rule:
    """Without a key, nothing says which attempts are one call."""
    rule = Rule(match=write.match, target=write.target, round=1, kind="close", when=AFTER)
    return replace(rule, **{"call" if every_attempt and write.keyed else "attempt": write.occurrence})


def _single_faults(
    write: Write, settings: Settings, has_stand_in: Callable[[Request], bool]
) -> Iterator[_Faults]:
    for kind, spec in _SPECS:
        behaviour = FAULTS[kind]
        if not _applies(spec, behaviour, write, settings) or (
            behaviour.redelivers and not (write.in_process or has_stand_in(write.request))
        ):
            continue
        seconds = spec.seconds or (settings.hold if behaviour.awaits_agent else None)
        once, always = (
            replace(
                _rule(write, every_attempt=every),
                kind=kind,
                when=spec.when,
                status=spec.status,
                seconds=seconds,
            )
            for every in (False, True)
        )
        # On every attempt, so that an SDK's own retries run out. Some faults go on by themselves for as long as
        # the key is sent, end the agent, or never show.
        if once == always or behaviour.needs_execution or behaviour.crashes or behaviour.redelivers:
            yield _Faults(spec.option, spec.title, spec.rank, [once])
        elif behaviour.awaits_agent:
            yield _Faults(spec.option, spec.title, spec.rank, [always])
        else:
            yield _Faults(spec.option, f"{spec.title}, every attempt", spec.rank, [always])
            yield _Faults(spec.option, spec.title, spec.rank + _LATER, [once])


def _applies(spec: TrialSpec, behaviour: Behaviour, write: Write, settings: Settings) -> bool:
    # A mail server's reply is one line, and never an error for a message that it has taken.
    shows_answer = spec.status or behaviour.status or behaviour.damage
    return (
        (not shows_answer or spec.of_mail == (write.request.scheme == "smtp"))
        and (write.keyed or not spec.needs_key)
        and (write.strict_keys or not spec.needs_strict_keys)
        and (spec.status in write.own_errors or not spec.needs_own_error)
        and (spec.option in settings.asked or not (spec.declines and write.takes_money))
    )


def _race(write: Write, settings: Settings) -> Rule:
    """On every attempt, since nothing says which copy's nth write a request is."""
    return replace(
        _rule(write),
        params={} if write.amount is None else {"amount": write.amount},
        attempt="always",
        kind="race",
        when=None,
        seconds=settings.hold,
    )


def _sequences(write: Write) -> Iterator[_Faults]:
    """The write commits, and then something else goes wrong."""
    crash, lost = replace(_rule(write), kind="crash"), _rule(write, every_attempt=True)
    failing = Rule(match="read", round=2, attempt=f"1-{MOST_ATTEMPTS_OF_A_CALL}", status=503, optional=True)
    yield _Faults("read", "crash after commit, then reads fail", _READ, [crash, failing])
    # A read that the agent cannot do without may come before the one whose failure it shrugs off.
    for selector in write.read_selectors[-_MOST_READ_SELECTORS:] if len(write.read_selectors) > 1 else ():
        title = f"crash after commit, then {selector} fails"
        yield _Faults("read", title, _READ + 1, [crash, replace(failing, match=selector)])
    at_once = replace(failing, round=1, attempt=f"{write.reads + 1}-{write.reads + MOST_ATTEMPTS_OF_A_CALL}")
    yield _Faults("read", "answers lost, then reads fail", _READ + 2, [lost, at_once, failing])
    if write.next_call:
        following = partial(Rule, match=write.next_call, after=write.match, round=1, when=BEFORE)
        yield _Faults("next-call", "the next call fails", _NEXT_CALL, [following(call=1, status=500)])
        yield _Faults("next-call", "crash at the next call", _NEXT_CALL, [following(attempt=1, kind="crash")])
    if write.keyed and write.in_process:
        yield _Faults("expired-key", "crash after commit, restart a day later", _EXPIRED_KEY, [crash])
