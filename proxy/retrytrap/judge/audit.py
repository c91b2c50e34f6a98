"""Finds the anomalies in a history, and checks our count of the money against the twin's books."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from retrytrap.history import History
from retrytrap.history.attempts import Attempt
from retrytrap.history.calls import Call
from retrytrap.history.effects import returns_of
from retrytrap.history.events import Event
from retrytrap.judge import repeats
from retrytrap.judge.anomalies import Anomaly, anomaly_of, with_distinct_ids
from retrytrap.judge.groups import groups_of
from retrytrap.judge.intents import find_intents
from retrytrap.judge.look_alikes import look_alikes
from retrytrap.judge.quotas import apply_quotas, find_quotas, sent_elsewhere
from retrytrap.judge.repeats import Repeat
from retrytrap.judge.unshown import unshown
from retrytrap.model.money import Movement
from retrytrap.model.recording import Declared
from retrytrap.model.results import FindingKind
from retrytrap.providers.answers import CommitState

_MOST_DISAGREEMENTS = 20
_Found = tuple[Repeat, FindingKind]


class Disagreement(NamedTuple):
    """A call of which our count and the twin's books say different things."""

    steps: list[Event]
    counted: list[Movement]
    booked: list[Movement]


class Audit(NamedTuple):
    anomalies: list[Anomaly]
    unknown: list[Call]  # every call whose outcome nothing settles
    disagreements: list[Disagreement]


def audit(history: History, declared: Sequence[Sequence[Declared]], window: float) -> Audit:
    """`declared` has the effects that each run was meant to have."""

    def repeats_among(calls: list[Call]) -> list[_Found]:
        intents, suspicions = find_intents(calls, window)
        found = [intent for intent in intents if len(intent.calls) > 1] + suspicions
        found += look_alikes(intents, history.runs, window)
        if quotas := find_quotas(calls, history, declared):
            found = apply_quotas(found, quotas)
            found += list(sent_elsewhere(calls, quotas, found))
        return [(repeat, kind) for repeat in found if (kind := repeats.kind_of(repeat))]

    def is_in_question(group: list[Attempt]) -> bool:
        """Reads can add nothing against writes that were plainly answered and that repeat nothing."""
        if not all(attempt.is_plain for attempt in group):
            return True
        calls = history.calls(group) if len(group) > 1 else []
        # A hold is compared by what was captured of it, which only a read may show.
        return any(call.held for call in calls) or bool(calls and repeats_among(calls))

    pairs = zip(history.runs, declared, strict=True)
    whole_worlds = {run.source.world for run, effects in pairs if effects or run.life.repeats_work}
    disagreements = [
        Disagreement(run.cite([position + 1]), [], books)
        for run, position, books in history.harmless_but_booked
        if run.source.is_twin
    ][:_MOST_DISAGREEMENTS]
    groups = []
    for group in groups_of(history.writes, whole_worlds):
        if len(disagreements) < _MOST_DISAGREEMENTS and any(each.books is not None for each in group):
            disagreements += _disagreements(history, history.calls(group))
        if is_in_question(group):
            groups.append(group)

    evidence = history.evidence_on(attempt for group in groups for attempt in group)
    found: list[_Found] = []
    unknown: list[Call] = []
    for group in groups:
        calls = history.calls(group, evidence)
        own, unsettled = repeats_among(calls), [call for call in calls if call.state is CommitState.UNKNOWN]
        covered = {call for repeat, kind in own if kind != "risk" for call in repeat.calls}
        found += own
        found += (
            (Repeat([c]), "unknown") for c in unsettled if c not in covered and repeats.must_be_known(c)
        )
        unknown += unsettled
    if spares := list(unshown(history)):
        # They say more than the risk of which the same objects may be.
        made = {call.made for repeat in spares for call in repeat.calls}
        found = [each for each in found if each[1] != "risk" or each[0].calls[-1].made not in made]
        found += ((repeat, "review") for repeat in spares)
    return Audit(_anomalies(history, found), unknown, disagreements[:_MOST_DISAGREEMENTS])


def _anomalies(history: History, found: list[_Found]) -> list[Anomaly]:
    """Puts them in order of time, and leaves out money that was given back before the next call."""
    repeated = (call for repeat, kind in found if kind in ("duplicate", "review") for call in repeat.calls)
    returns = returns_of(repeated, history.writes)
    anomalies: dict[Hashable, Anomaly] = {}
    for whole, first_kind in sorted(found, key=lambda each: each[0].calls[0].started):
        repeat = repeats.without_returned(whole, returns)
        if kind := first_kind if repeat is whole else repeats.kind_of(repeat):
            sent_back = sum(amount for call in repeat.calls for _, amount in returns.get(call, ()))
            anomaly = anomaly_of(history, repeat, kind, sent_back)
            # A replay's anomaly is that of its recording.
            first = anomaly.routes[0]
            same = first.source.recorded_world, anomaly.former_id, first.request.api, anomaly.target
            anomalies.setdefault(same, anomaly)
    return with_distinct_ids(list(anomalies.values()))


def _disagreements(history: History, calls: list[Call]) -> Iterator[Disagreement]:
    """The calls must be settled by their own answers alone, since the books do not follow what became of them."""
    for call in calls:
        main, run = call.main, history.runs[call.main.run]
        if main.books is None or not run.source.is_twin:
            continue  # a replay only repeats the books of its recording
        counts = call.state in (CommitState.APPLIED, CommitState.UNKNOWN)
        booked, possible = call.books, [*call.write.movements, *call.write.may_move] if counts else []
        certain = [
            moved
            for moved in (call.write.movements if call.state is CommitState.APPLIED else ())
            if moved.amount and not moved.estimated and moved.standing != "owed"
        ]
        is_all_counted = all(any(_covers(moved, entry) for moved in possible) for entry in booked)
        is_all_booked = all(any(_covers(moved, entry) for entry in booked) for moved in certain)
        if not (is_all_counted and is_all_booked):
            steps = run.cite(each.position + 1 for each in call.attempts if each.run == main.run)
            yield Disagreement(steps, call.write.movements if counts else [], booked)


def _covers(counted: Movement, booked: Movement) -> bool:
    if counted.flow != booked.flow or counted.currency not in (None, booked.currency):
        return False
    exact = counted.amount is not None and not counted.estimated
    return not exact or (counted.amount, counted.standing) == (booked.amount, booked.standing)
