"""Learns from a search's clean runs what to expect of its trials, or says why nothing can be learned."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from retrytrap.history import History
from retrytrap.history.effects import Effect
from retrytrap.history.events import Event
from retrytrap.history.lifecycle import Lifecycle
from retrytrap.history.run import FailedRequest, Run
from retrytrap.judge import Judged
from retrytrap.judge.anomalies import Anomaly
from retrytrap.judge.repeats import AFTER_PENDING, Relation
from retrytrap.judge.verdict import Remark, told, worst
from retrytrap.model.recording import Declared
from retrytrap.providers.operations import UNCLASSIFIED
from retrytrap.providers.plain_http import addressees_of
from retrytrap.scenario.schema import Scenario

_MADE_ID = re.compile(r"[a-z]_[A-Za-z0-9]{14}")
_DATE_FORMATS = ("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%Y_%m_%d", "%d.%m.%Y", "%d-%m-%Y", "%m/%d/%Y", "%d/%m/%Y")
# A key may hold the Unix time divided by one of these.
_PERIODS = (60, 300, 600, 900, 3600, 86_400)


class BadRun(NamedTuple):
    """A clean run that gives no baseline."""

    number: int
    remark: Remark | None  # what went wrong in it. None if it simply had no effect
    life: Lifecycle
    failed: FailedRequest | None
    scenario: Scenario
    command: list[str]

    @property
    def steps(self) -> list[Event]:
        return self.remark.steps if self.remark else []


class Suspects(NamedTuple):
    anomalies: list[Anomaly]
    are_pending: bool  # each repeats a call that was pending


class SuspectKey(NamedTuple):
    steps: list[Event]


def objection_to(clean: Judged, number: int) -> Remark | None:
    """A clean run must do all its work, and may hold a bug that no fault is needed to show."""
    # State that is left over explains whatever else went wrong.
    for remark in sorted(clean.verdict.remarks, key=lambda remark: remark.code != "leftover-state"):
        if worst([remark.level]) != "pass" or remark.code in ("effects-missing", "exit"):
            rule = "baseline/error" if remark.level == "error" else "baseline/failed"
            return told(rule, _bad_run(clean, number, remark))
    to_review = (each for each in clean.verdict.open_anomalies if each.kind == "review")
    suspects = [
        each
        for each in to_review
        if each.relation in (*AFTER_PENDING, Relation.UNSHOWN) or _differ_only_in_key(each.steps)
    ]
    are_pending = all(each.relation in AFTER_PENDING for each in suspects)
    return told("baseline/suspect", Suspects(suspects, are_pending)) if suspects else None


def _bad_run(clean: Judged, number: int, remark: Remark | None) -> BadRun:
    run = clean.run
    return BadRun(number, remark, run.life, run.last_failure, run.scenario, run.source.command)


def _differ_only_in_key(steps: list[Event]) -> bool:
    # Confirmations differ in the object that they name, and the audit has compared those objects.
    writes = (each for each in steps if each.request.write and not each.replayed)
    return any(
        count > 1 for count in Counter(bool(each.request.guard) or each.digest for each in writes).values()
    )


def agreed_effects(clean: Sequence[Judged], declared: list[Declared] | None) -> list[Declared] | Remark:
    """An undescribed write whose number or place varies may be telemetry, and is left to the audit."""
    done = _without_varying_targets([_effects_of(each.history) for each in clean])
    steady = {effect: count for effect, count in done[0].items() if all(run[effect] == count for run in done)}
    varying = {
        effect.operation
        for run in done
        for effect in run
        if effect not in steady and not effect.best_effort_at
    }
    if declared is None and varying - ({UNCLASSIFIED.name} if steady else set()):
        return told("baseline/disagree", done)
    if not done[0]:
        return told("baseline/nothing", _bad_run(clean[0], 1, None))
    # What is declared covers money and its own operations. The clean runs add the rest, such as mail.
    named = {effect.operation for effect in declared or ()}
    return [_with_host(effect, done[0]) for effect in declared or ()] + [
        replace(effect, count=count)
        for effect, count in steady.items()
        if not declared or (effect.operation not in named and effect.amount is None)
    ]


def _with_host(wanted: Declared, done: Iterable[Declared]) -> Declared:
    """A declared effect is best effort if all that the clean run did of its kind is."""
    alike = [effect for effect in done if effect.operation == wanted.operation]
    on_target = [effect for effect in alike if effect.target == wanted.target]
    hosts = [effect.best_effort_at for effect in on_target or alike]
    return replace(wanted, best_effort_at=hosts[0]) if hosts and all(hosts) else wanted


def given_ids(scenario: Scenario) -> set[str]:
    """Only the seed's ids are sure to be the same in every run."""
    return set(re.findall(r"\w+", msgspec.json.encode(scenario.seed).decode()))


def _effects_of(history: History) -> Counter[Declared]:
    """A spare customer or an update changes no outcome, and so counts only if the agent does nothing else."""
    [run], found = history.runs, history.effects
    known, made = given_ids(run.scenario), {effect.object_id for effect in found}
    events = {effect.seq: run.event_at(effect.seq - 1) for effect in found}

    def counts(effect: Effect) -> bool:
        request, answer = events[effect.seq].request, events[effect.seq].answer
        if request.operation is UNCLASSIFIED:
            # A POST may only search, or fetch a token.
            is_accepted = (answer and answer.status in (201, 202)) or request.hint == "acts"
            return bool(effect.object_id or is_accepted or addressees_of(request))
        return effect.moves_money or request.operation.nature in ("money", "effect")

    def declared(effect: Effect) -> Declared:
        target, request = effect.target if effect.target in known else None, events[effect.seq].request
        if request.operation is UNCLASSIFIED or (request.match and not request.moves_money):
            # Its target is where it goes, so that a mail to the customer and an alert are not counted together.
            places = (place for place in effect.aliases[:1] if made.isdisjoint(re.split(r"[/#\s]", place)))
            target = next((place for place in places if not _MADE_ID.search(place)), target)
        return Declared(
            operation=effect.operation,
            target=target,
            amount=effect.amount,
            currency=effect.currency,
            best_effort_at=events[effect.seq].host if effect.best_effort else None,
        )

    return Counter(declared(effect) for effect in list(filter(counts, found)) or found if effect.certain)


def _without_varying_targets(done: list[Counter[Declared]]) -> list[Counter[Declared]]:
    """Each run may, for example, mail an address that it makes up."""
    differing = (
        effect for run in done for effect in run if any(each[effect] != run[effect] for each in done)
    )
    loose = {effect.operation for effect in differing if effect.amount is None} - {UNCLASSIFIED.name}
    return [
        Counter(
            replace(effect, target=None) if effect.operation in loose else effect for effect in run.elements()
        )
        for run in done
    ]


def key_warnings(run: Run) -> Iterator[Remark]:
    first_use: dict[tuple[str, str, str], Event] = {}
    shared: list[Event] = []
    dated: list[Event] = []
    for event in run.events():
        if (request := event.request).harmless or not request.key:
            continue
        first = first_use.setdefault((request.api, request.operation.name, request.key), event)
        # A described API may not mark the answers that a key gives.
        if first is not event and (event.replayed or (request.match and request.keys.honoured)):
            shared = shared or [first, event]
        if _holds_date(request.key, event.started):
            dated = dated or [event]
    if shared:
        yield told("shared-key", SuspectKey(shared))
    if dated:
        yield told("dated-key", SuspectKey(dated))


def _holds_date(key: str, at: float) -> bool:
    days = datetime.fromtimestamp(at, UTC), datetime.fromtimestamp(at)
    spellings = {day.strftime(form) for day in days for form in _DATE_FORMATS}
    periods = {str(int(at // seconds)) for seconds in _PERIODS}
    is_dated = any(re.search(rf"(?<!\d){re.escape(spelling)}", key) for spelling in spellings)
    return is_dated or not periods.isdisjoint(re.split(r"[\W_]+", key))
