"""What a run was meant to do outranks what the wire suggests, both to convict and to clear."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from retrytrap.audit.attempts import NEVER, Fate
from retrytrap.audit.calls import Call
from retrytrap.audit.intents import Repeat
from retrytrap.audit.rules import Relation
from retrytrap.model.recording import Declared, Recording
from retrytrap.providers.requests import Operation

Place = Callable[[str], int]


def rerun_began(recording: Recording) -> float:
    """When the command was started for the last time, if the scenario runs it twice."""
    launches = [note.at for note in recording.notes if note.kind == "launch"]
    return launches[-1] if len(launches) > 1 and (recording.header.scenario or {}).get("rerun") else NEVER


def speaks(recording: Recording) -> bool:
    return bool(recording.header.declared) or rerun_began(recording) < NEVER


def apply_declared(
    repeats: list[Repeat], deeds: list[Call], kind: Operation, recordings: Sequence[Recording], place: Place
) -> list[Repeat]:
    by_source: defaultdict[int, list[Call]] = defaultdict(list)
    for deed in deeds:
        if deed.fate is not Fate.REPLAYED:
            by_source[deed.main.source].append(deed)
    quotas = [
        quota
        for source, own in by_source.items()
        if speaks(recordings[source])
        for quota in _quotas(own, kind, recordings[source], place)
    ]
    quota_of = {deed: quota for quota in quotas for deed in quota.deeds}
    retried = {deed for repeat in repeats if repeat.in_doubt for deed in repeat.deeds}
    exceeded = {quota for quota in quotas if _count(quota, set()) > quota.intended and kind.nature != "stray"}
    overcalled = {quota for quota in quotas if _count(quota, retried) > quota.intended}
    kept = []
    for repeat in repeats:
        own_quotas = [quota_of.get(deed) for deed in repeat.deeds]
        quota = own_quotas[0]
        if quota is None or len({deed.main.source for deed in repeat.deeds}) > 1:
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
            repeat.intended = max(_count(repeat, set()), 1) if kind.nature != "stray" else 1
            kept.append(repeat)
    return kept + [quota for quota in quotas if quota in exceeded]


def _count(repeat: Repeat, also: set[Call]) -> int:
    return sum(deed.fate is not Fate.NOT_APPLIED or deed in also for deed in repeat.deeds)


def _quotas(deeds: list[Call], kind: Operation, recording: Recording, place: Place) -> list[Repeat]:
    """The calls that fit the same declarations, with how many of them are intended."""
    relation, declared = Relation.UNDECLARED, recording.header.declared
    if declared is None:
        relation, declared = Relation.RERUN, _first_run(deeds, kind, rerun_began(recording))
    wanted = [effect for effect in declared if effect.operation == kind.name and effect.count]
    quotas: dict[tuple[int, ...], Repeat] = {}
    for deed in deeds:
        if fitting := tuple(index for index, effect in enumerate(wanted) if _fits(deed, effect, place)):
            intended = sum(wanted[index].count for index in fitting)
            quotas.setdefault(fitting, Repeat([], relation, intended=intended)).deeds.append(deed)
    return list(quotas.values())


def _first_run(deeds: list[Call], kind: Operation, rerun: float) -> list[Declared]:
    """With nothing declared, a second run may add nothing like what the first run did."""
    if any(deed.doubted for deed in deeds):
        return []  # then the first run is no measure of what was meant
    done = (
        deed.main for deed in deeds if deed.applied and deed.started < rerun and kind.nature != "unclassified"
    )
    counts = Counter((None if kind.name == "payment" else main.target, main.amount) for main in done)
    return [
        Declared(operation=kind.name, target=target, amount=amount, count=count)
        for (target, amount), count in counts.items()
    ]


def _fits(deed: Call, effect: Declared, place: Place) -> bool:
    main = deed.main
    return (
        (effect.target in (None, main.target, main.guard) or place(effect.target or "") == main.place)
        and effect.amount in (None, main.amount)
        and (effect.currency in (None, main.currency) or main.currency is None)
    )
