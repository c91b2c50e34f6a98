"""What a run was meant to do outranks what the wire suggests, both to convict and to clear."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from retrytrap.audit.aliases import Aliases
from retrytrap.audit.attempts import NEVER
from retrytrap.audit.calls import Call
from retrytrap.audit.repeats import Relation, Repeat
from retrytrap.audit.rounds import Rounds
from retrytrap.model.recording import HOLD, Declared, Recording, fits
from retrytrap.providers.answers import CommitState

_RESEMBLANCES = (Relation.OTHER_AMOUNT, Relation.OTHER_ROUTE)


def find_quotas(
    calls: list[Call], recordings: Sequence[Recording], rounds: Sequence[Rounds], aliases: Aliases
) -> list[Repeat]:
    """The calls that fit the same declarations, with how many of them are intended."""
    by_run: defaultdict[tuple[int, str], list[Call]] = defaultdict(list)
    for call in calls:
        if call.state is not CommitState.REPLAYED:
            by_run[call.main.source, _kind(call)].append(call)
    quotas = []
    for (source, _), own in by_run.items():
        declared = _quotas(own, recordings[source].header.declared or [], Relation.UNDECLARED, aliases)
        if not declared and (rerun := rounds[source].rerun_began) < NEVER:
            # A declared id that the first run did not use is a new piece of work.
            ids = {call.main.declared_id for call in own if call.started < rerun}
            again = [call for call in own if call.main.declared_id in ids or not call.main.declared_id]
            declared = _quotas(again, _first_run(own, rerun), Relation.RERUN, aliases)
        quotas += declared
    return quotas


def apply_quotas(repeats: list[Repeat], quotas: list[Repeat]) -> list[Repeat]:
    quota_of = {call: quota for quota in quotas for call in quota.calls}
    retried = {call for repeat in repeats if repeat.in_doubt for call in repeat.calls}
    exceeded = {
        quota for quota in quotas if _count(quota, set()) > quota.intended and quota.nature != "stray"
    }
    overcalled = {quota for quota in quotas if _count(quota, retried) > quota.intended}
    kept = []
    for repeat in repeats:
        own_quotas = [quota_of.get(call) for call in repeat.calls]
        quota = own_quotas[0]
        if quota is None or len({call.main.source for call in repeat.calls}) > 1:
            kept.append(repeat)
        elif None in own_quotas:
            if repeat.relation in _RESEMBLANCES and quota.relation is Relation.UNDECLARED:
                repeat.relation = Relation.UNDECLARED
            kept.append(repeat)
        elif quota in exceeded:
            quota.in_doubt |= repeat.in_doubt
        elif repeat.relation in (Relation.SAME_ID, Relation.SAME_KEY) and (
            len(set(own_quotas)) == 1 or quota.relation is Relation.RERUN
        ):
            kept.append(repeat)
        elif quota in overcalled and repeat.in_doubt and repeat.relation is Relation.EQUAL:
            # No more took effect than was declared, but more was asked for.
            repeat.intended = max(_count(repeat, set()), 1) if quota.nature != "stray" else 1
            kept.append(repeat)
    return kept + [quota for quota in quotas if quota in exceeded]


def sent_elsewhere(calls: list[Call], quotas: list[Repeat], found: list[Repeat]) -> Iterator[Repeat]:
    """A declared message was in doubt, and its text then went to a target that may be the same by another name."""
    declared = {call for quota in quotas for call in quota.calls}
    accounted = declared | {call for repeat in found for call in repeat.calls[1:]}
    doubted: dict[int, Call] = {}
    for call in (call for call in calls if call.main.text and call.may_have_applied):
        if call in declared and call.doubted:
            doubted[call.main.text] = call
        elif (
            call not in accounted and (first := doubted.get(call.main.text)) and call.started < first.known_at
        ):
            yield Repeat([first, call], Relation.SAME_TEXT, in_doubt=True)


def _count(repeat: Repeat, also: set[Call]) -> int:
    return sum(call.state is not CommitState.NOT_APPLIED or call in also for call in repeat.calls)


def _kind(call: Call) -> str:
    """A declaration names no account, so it is of them all."""
    operation = call.scope.operation
    return f"{call.scope.api} {operation.name} {operation.nature}"


def _quotas(
    calls: list[Call], declared: list[Declared], relation: Relation, aliases: Aliases
) -> list[Repeat]:
    wanted = [effect for effect in declared if effect.count]
    quotas: dict[tuple[int, ...], Repeat] = {}
    for call in calls:
        name = call.scope.operation.name
        if fitting := tuple(
            index for index, effect in enumerate(wanted) if _is_declared(call, name, effect, aliases)
        ):
            intended = sum(wanted[index].count for index in fitting)
            quotas.setdefault(fitting, Repeat([], relation, intended=intended)).calls.append(call)
    return list(quotas.values())


def _first_run(calls: list[Call], rerun: float) -> list[Declared]:
    """With nothing declared, a second run may add nothing like what the first run did."""
    operation = calls[0].scope.operation
    if operation.nature == "unclassified" or any(call.doubted for call in calls):
        return []  # then the first run is no measure of what was meant
    # Each run may pay with a new token, or make its customer anew.
    counts = Counter(
        (
            None if operation.name == "payment" or (main.person_id and operation.recurs) else main.target,
            main.amount,
        )
        for main in (call.main for call in calls if call.applied and call.started < rerun)
    )
    return [
        Declared(operation=operation.name, target=target, amount=amount, count=count)
        for (target, amount), count in counts.items()
    ]


def _is_declared(call: Call, name: str, effect: Declared, aliases: Aliases) -> bool:
    main = call.main
    name = HOLD if call.held and effect.operation == HOLD else name
    is_alias = (
        effect.target is not None and aliases.target_id(call.scope.world, effect.target) == main.target_id
    )
    targets = (main.target, main.guard, effect.target if is_alias else None)
    # A write with no answer may have no known currency, and must count against the declaration all the same.
    return fits(effect, name, targets, main.amount, main.currency or effect.currency)
