"""What a run was meant to do outranks what the wire suggests, both to convict and to clear.

A quota is a repeat that holds the calls which compete for the same declarations, with how many were intended.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from retrytrap.history import History
from retrytrap.history.attempts import NEVER
from retrytrap.history.calls import Call
from retrytrap.history.effects import effect_of
from retrytrap.judge.declared import Declarations, Places
from retrytrap.judge.repeats import Relation, Repeat
from retrytrap.model.recording import HOLD, Declared
from retrytrap.providers.answers import CommitState

_RESEMBLANCES = (Relation.OTHER_AMOUNT, Relation.OTHER_ROUTE)


def find_quotas(calls: list[Call], history: History, declared: Sequence[Sequence[Declared]]) -> list[Repeat]:
    by_run: defaultdict[tuple[int, str], list[Call]] = defaultdict(list)
    for call in calls:
        if call.state is not CommitState.REPLAYED:
            by_run[call.main.run, _kind(call)].append(call)
    quotas = []
    for (number, _), own in by_run.items():
        run, wanted = history.runs[number], [each for each in declared[number] if each.count]
        found = _quotas(own, Declarations(wanted, history, run), Relation.UNDECLARED) if wanted else []
        if not found and (rerun := run.life.rerun_began) < NEVER:
            # A declared id that the first run did not use is a new piece of work.
            ids = {call.write.declared_id for call in own if call.started < rerun}
            again = [call for call in own if call.write.declared_id in ids or not call.write.declared_id]
            found = _quotas(again, Declarations(_first_run(own, rerun), history, run), Relation.RERUN)
        quotas += found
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
        if quota is None or len({call.main.run for call in repeat.calls}) > 1:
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
    for call in (call for call in calls if call.write.text and call.may_have_applied):
        if call in declared and call.doubted:
            doubted[call.write.text] = call
        elif (
            call not in accounted
            and (first := doubted.get(call.write.text))
            and call.started < first.known_at
        ):
            yield Repeat([first, call], Relation.SAME_TEXT, in_doubt=True)


def _count(repeat: Repeat, also: set[Call]) -> int:
    return sum(call.state is not CommitState.NOT_APPLIED or call in also for call in repeat.calls)


def _kind(call: Call) -> str:
    """What calls must share to compete for a declaration. That names no account, so neither does this."""
    operation = call.scope.operation
    return f"{call.scope.api} {operation.name} {operation.nature}"


def _quotas(calls: list[Call], declarations: Declarations, relation: Relation) -> list[Repeat]:
    def places_of(call: Call) -> Places:
        """A hold counts against a declared payment too."""
        effect = effect_of(call)
        return declarations.places(effect, *[replace(effect, operation=HOLD)] * call.held)

    fitting = {call: places for call in calls if (places := places_of(call))}
    counted = (places for call, places in fitting.items() if call.state is not CommitState.NOT_APPLIED)
    crowds = declarations.match(counted).crowds
    quotas: dict[frozenset[int], Repeat] = {}
    for call, places in fitting.items():
        crowd = crowds.get(places[0], frozenset())
        shared = crowd if crowd.issuperset(places) else frozenset(places)
        intended = sum(declarations.declared[index].count for index in shared)
        quotas.setdefault(shared, Repeat([], relation, intended=intended)).calls.append(call)
    return list(quotas.values())


def _first_run(calls: list[Call], rerun: float) -> list[Declared]:
    """With nothing declared, a second run may add nothing like what the first run did."""
    operation = calls[0].scope.operation
    if operation.nature == "unclassified" or any(call.doubted for call in calls):
        return []  # then the first run is no measure of what was meant
    # Each run may pay with a new token, or make its customer anew.
    counts = Counter(
        (
            None if operation.name == "payment" or (write.person_id and operation.recurs) else write.target,
            write.amount,
        )
        for write in (call.write for call in calls if call.applied and call.started < rerun)
    )
    return [
        Declared(operation=operation.name, target=target, amount=amount, count=count)
        for (target, amount), count in counts.items()
    ]
