"""What a run was meant to do outranks what the wire suggests, both to convict and to clear."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from retrytrap.audit.attempts import NEVER, Attempt
from retrytrap.audit.calls import Call
from retrytrap.audit.intents import Relation, Repeat
from retrytrap.model.recording import Declared, Recording, fits
from retrytrap.providers.answers import CommitState
from retrytrap.providers.requests import Operation

TargetId = Callable[[str], int]


def rerun_began(recording: Recording) -> float:
    """When the command was started for the last time, if the scenario runs it twice."""
    launches = [note.at for note in recording.notes if note.kind == "launch"]
    return launches[-1] if len(launches) > 1 and (recording.header.scenario or {}).get("rerun") else NEVER


def limits_effects(recording: Recording) -> bool:
    """Whether it says how many effects are intended."""
    return bool(recording.header.declared) or rerun_began(recording) < NEVER


def apply_declared(
    repeats: list[Repeat],
    calls: list[Call],
    operation: Operation,
    recordings: Sequence[Recording],
    target_id: TargetId,
) -> list[Repeat]:
    by_source: defaultdict[int, list[Call]] = defaultdict(list)
    for call in calls:
        if call.state is not CommitState.REPLAYED:
            by_source[call.main.source].append(call)
    quotas = [
        quota
        for source, own in by_source.items()
        if limits_effects(recordings[source])
        for quota in _quotas(own, operation, recordings[source], target_id)
    ]
    quota_of = {call: quota for quota in quotas for call in quota.calls}
    retried = {call for repeat in repeats if repeat.in_doubt for call in repeat.calls}
    exceeded = {
        quota for quota in quotas if _count(quota, set()) > quota.intended and operation.nature != "stray"
    }
    overcalled = {quota for quota in quotas if _count(quota, retried) > quota.intended}
    kept = []
    for repeat in repeats:
        own_quotas = [quota_of.get(call) for call in repeat.calls]
        quota = own_quotas[0]
        if quota is None or len({call.main.source for call in repeat.calls}) > 1:
            kept.append(repeat)
        elif None in own_quotas:
            if repeat.relation is Relation.OTHER_AMOUNT:
                repeat.relation = Relation.UNDECLARED
            kept.append(repeat)
        elif quota in exceeded:
            quota.in_doubt |= repeat.in_doubt
        elif repeat.relation in (Relation.SAME_ID, Relation.SAME_KEY):
            kept.append(repeat)
        elif quota in overcalled and repeat.in_doubt and repeat.relation is Relation.EQUAL:
            # No more took effect than was declared, but more was asked for.
            repeat.intended = max(_count(repeat, set()), 1) if operation.nature != "stray" else 1
            kept.append(repeat)
    return kept + [quota for quota in quotas if quota in exceeded]


def _count(repeat: Repeat, also: set[Call]) -> int:
    return sum(call.state is not CommitState.NOT_APPLIED or call in also for call in repeat.calls)


def _quotas(
    calls: list[Call], operation: Operation, recording: Recording, target_id: TargetId
) -> list[Repeat]:
    """The calls that fit the same declarations, with how many of them are intended."""
    relation, declared = Relation.UNDECLARED, recording.header.declared
    if declared is None:
        relation, declared = Relation.RERUN, _first_run(calls, operation, rerun_began(recording))
    wanted = [effect for effect in declared if effect.operation == operation.name and effect.count]
    quotas: dict[tuple[int, ...], Repeat] = {}
    for call in calls:
        if fitting := tuple(
            index
            for index, effect in enumerate(wanted)
            if _is_declared(call.main, operation, effect, target_id)
        ):
            intended = sum(wanted[index].count for index in fitting)
            quotas.setdefault(fitting, Repeat([], relation, intended=intended)).calls.append(call)
    return list(quotas.values())


def _first_run(calls: list[Call], operation: Operation, rerun: float) -> list[Declared]:
    """With nothing declared, a second run may add nothing like what the first run did."""
    if any(call.doubted for call in calls):
        return []  # then the first run is no measure of what was meant
    done = (
        call.main
        for call in calls
        if call.applied and call.started < rerun and operation.nature != "unclassified"
    )
    counts = Counter((None if operation.name == "payment" else main.target, main.amount) for main in done)
    return [
        Declared(operation=operation.name, target=target, amount=amount, count=count)
        for (target, amount), count in counts.items()
    ]


def _is_declared(main: Attempt, operation: Operation, effect: Declared, target_id: TargetId) -> bool:
    is_alias = effect.target is not None and target_id(effect.target) == main.target_id
    targets = (main.target, main.guard, effect.target if is_alias else None)
    # A write with no answer may have no known currency, and must count against the declaration all the same.
    return fits(effect, operation.name, targets, main.amount, main.currency or effect.currency)
