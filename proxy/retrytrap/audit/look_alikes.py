"""Separate intents that look alike, though the agent was in no doubt."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence

from retrytrap.audit import rules
from retrytrap.audit.calls import Call
from retrytrap.audit.repeats import Relation, Repeat
from retrytrap.audit.rounds import Rounds


def look_alikes(intents: list[Repeat], rounds: Sequence[Rounds], window: float) -> Iterator[Repeat]:
    """`rounds` are those of each recording."""
    counted = (next((call for call in intent.calls if call.may_have_applied), None) for intent in intents)
    calls = [call for call in counted if call]
    yield from _while_pending(calls, window)
    runs = _runs(calls, rules.look_alike, window)
    for run in filter(_is_suspect, runs):
        yield Repeat(
            run, _relation(run, rounds) or (Relation.UNCLEAR if rules.was_unclear(run[0]) else Relation.EQUAL)
        )
    # A call that a later round sent again, under its own key, has had its repeat.
    runs = _runs([run[0] for run in runs if not _relation_within(run[0], rounds)], rules.reworded, window)
    for run in filter(_is_suspect, runs):
        same = [call for call in run if call.main.labels == run[0].main.labels]
        if _relation(run, rounds):
            yield Repeat(run, Relation.RAN_AGAIN)
        elif rules.was_unclear(run[0]) and run[0].scope.operation.nature == "money" and _is_suspect(same):
            yield Repeat(same, Relation.UNCLEAR)
    yield from _recomputed([run[0] for run in runs if rounds[run[0].main.source]], rounds)


def _while_pending(calls: list[Call], window: float) -> Iterator[Repeat]:
    """A call in doubt is left to intents.py."""
    pending: defaultdict[Hashable, list[Call]] = defaultdict(list)
    for call in calls:
        is_pending = call.main.in_progress and call.attempts[-1].is_plain
        for money in rules.sums_of(call.main, call.scope)[:1] if pending or is_pending else ():
            recent = reversed(pending[money][-rules.MOST_RESEMBLANCES :])
            first = next((each for each in recent if rules.may_replace(each, call, window)), None)
            if first and _is_suspect([first, call]):
                yield Repeat([first, call], Relation.WHILE_PENDING)
            if is_pending:
                pending[money].append(call)


def _recomputed(calls: list[Call], rounds: Sequence[Rounds]) -> Iterator[Repeat]:
    latest: dict[Hashable, Call] = {}
    for call in calls:
        own = rounds[call.main.source]
        for likeness in rules.recomputed(call):
            earlier, latest[likeness] = latest.get(likeness, call), call
            if (
                earlier.main.source == call.main.source
                and own.surely_again(earlier.started, call.started)
                and _is_suspect([earlier, call])
                and not rules.rules_out(likeness[0], earlier.main, call.main, (earlier.scope, call.scope))
            ):
                yield Repeat([earlier, call], Relation.RAN_AGAIN)


def _runs(calls: list[Call], likeness_of: Callable[[Call], Hashable], window: float) -> list[list[Call]]:
    runs: list[list[Call]] = []
    latest: dict[Hashable, list[Call]] = {}
    for call in calls:
        run = latest.get(likeness := likeness_of(call))
        if run is None or rules.is_late(call.scope, call.started - run[-1].started, window):
            runs.append(run := [])
            latest[likeness] = run
        run.append(call)
    return runs


def _is_suspect(run: list[Call]) -> bool:
    return len(run) > 1 and not all(call.main.declared_id for call in run)


def _relation(run: list[Call], rounds: Sequence[Rounds]) -> Relation | None:
    first, last = run[0], run[-1]
    if any(call.main.redelivered for call in run):
        return Relation.REDELIVERED
    same_run = first.main.source == last.main.source
    return rounds[first.main.source].between(first.started, last.started) if same_run else None


def _relation_within(call: Call, rounds: Sequence[Rounds]) -> Relation | None:
    first, last = call.attempts[0], call.attempts[-1]
    return rounds[first.source].between(first.started, last.started) if first is not last else None
