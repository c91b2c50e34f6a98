"""Finds duplicates in an account's history. docs/account.md explains this to users.

Objects do not show what their maker knew, so only a proof makes a duplicate. The relations are those of repeats.py,
and `KINDS` is their column for that case.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from retrytrap.config.schema import AuditSettings
from retrytrap.history.attempts import metadata_name
from retrytrap.judge.anomalies import digest
from retrytrap.judge.labels import Labels, conflict, labels_of, role_of
from retrytrap.judge.repeats import Relation
from retrytrap.model.account import MOVED, AccountHistory, MoneyObject
from retrytrap.model.results import FindingKind

# The strongest comes first.
KINDS: dict[Relation, FindingKind] = {
    Relation.SAME_ID: "duplicate",
    Relation.SAME_KEY: "duplicate",
    Relation.EQUAL: "possible",
    Relation.UNLINKED: "possible",
    Relation.OTHER_ROUTE: "review",
    Relation.REWORDED: "review",
    Relation.LATE: "review",
}
_STRENGTH = {relation: -place for place, relation in enumerate(KINDS)}
# Retries come within this many seconds, even by the clock of an export that has dropped the seconds.
_PROMPT = 120
# Instalments on one order come a week apart or more.
_SHORTEST_CYCLE = 6 * 24 * 3600
# Only this many of a party's last objects are compared with one that has other labels, so that time stays linear.
_LOOK_BACK = 4
# A reference that more parties share, such as "Ticket 2026", names a product and not an order.
_MOST_SHARERS = 4
_BY_TIME = attrgetter("created", "id")


@dataclass
class ObjectRepeat:
    """Objects that may all be one intent, oldest first."""

    objects: list[MoneyObject]
    relation: Relation
    shared: list[str]  # the labels that name their work
    returned: int = 0
    accepted: bool = False
    is_test: bool = False

    @property
    def kind(self) -> FindingKind:
        return KINDS[self.relation]

    @property
    def excess(self) -> int:
        return sum(each.amount for each in self.objects[1:])

    @property
    def id(self) -> str:
        return digest(self.kind, *sorted(each.id for each in self.objects))


class ObjectAudit(NamedTuple):
    repeats: list[ObjectRepeat]
    uncompared: dict[str, list[str]]  # by operation, the ids of look-alikes whose party is unknown
    settling_field: tuple[str, int] | None  # and how many doubts it would settle


class _Seen(Struct, gc=False):
    object: MoneyObject
    labels: Labels


def audit_objects(
    account: AccountHistory, settings: AuditSettings, accepted: Collection[str], since: float
) -> ObjectAudit:
    standing = [each for each in account.objects.values() if each.state == MOVED and each.amount]
    standing.sort(key=attrgetter("created"))
    search = _Search(settings)
    repeats = search.repeats_among(standing)
    _deduct_returns(repeats, standing)
    # Money that came back in full leaves nothing to review.
    repeats = [
        each
        for each in repeats
        if len(each.objects) > 1
        and each.objects[-1].created >= since
        and (each.kind != "review" or each.returned < each.excess)
    ]
    repeats.sort(
        key=lambda each: (-_STRENGTH[each.relation], each.returned - each.excess, each.objects[0].id)
    )
    for each in repeats:
        each.accepted, each.is_test = each.id in accepted, account.modes == {False}
    doubts = (each for each in repeats if each.kind != "duplicate" and not each.accepted)
    fields = Counter(name for each in doubts for name in each.shared if not name.startswith("["))
    return ObjectAudit(repeats, dict(search.uncompared), next(iter(fields.most_common(1)), None))


class _Search:
    def __init__(self, settings: AuditSettings) -> None:
        self._window = settings.window
        self._id_fields = set(map(metadata_name, settings.id_fields))
        self._proven: dict[str, ObjectRepeat] = {}  # by the id of each object
        self._suspected: dict[str, ObjectRepeat] = {}
        self.uncompared: defaultdict[str, list[str]] = defaultdict(list)

    def repeats_among(self, standing: list[MoneyObject]) -> list[ObjectRepeat]:
        if self._id_fields:
            for group in _grouped(standing, "party"):
                self._prove(group)
        for group in _grouped(standing, "amount"):
            self._compare(group)
        found = {id(each): each for each in (*self._proven.values(), *self._suspected.values())}
        for repeat in found.values():
            repeat.objects.sort(key=_BY_TIME)
        return list(found.values())

    def _prove(self, group: list[MoneyObject]) -> None:
        """One id and one party are one intent, whatever the amounts."""
        last: dict[Hashable, _Seen] = {}
        for each in group if group[0].party else ():
            seen = _Seen(each, labels_of(each, self._id_fields))
            if seen.labels.declared:
                name = frozenset(seen.labels.declared.items())
                if (earlier := last.get(name)) and not seen.labels.name_other_work_than(earlier.labels):
                    self._join(earlier, seen, Relation.SAME_ID)
                last[name] = seen

    def _compare(self, group: list[MoneyObject]) -> None:
        """The objects are of one amount, and in order of time."""
        parties = Counter(map(attrgetter("party"), group))
        # A ticket may refund two payments, and an order may pay two sellers. But an order is paid once.
        across = group[0].operation == "payment" or "" in parties
        recent: defaultdict[str, list[_Seen]] = defaultdict(list)
        last: dict[Hashable, _Seen] = {}
        firsts: dict[Hashable, _Seen] = {}
        sharers: dict[Hashable, list[_Seen]] = {}
        for each in group:
            party, is_alone = each.party, parties[each.party] == 1
            if is_alone and not across:
                continue
            seen = _Seen(each, labels := labels_of(each, self._id_fields))
            for reference in (labels.references | labels.declared).items() if across else ():
                if (first := firsts.setdefault(reference, seen)) is not seen:
                    sharers.setdefault(reference, [first]).append(seen)
            if is_alone and not each.card:
                continue
            names: list[Hashable] = [each.card] if each.card else []
            candidates = []
            if not is_alone:
                candidates = recent[party][-_LOOK_BACK:]
                recent[party].append(seen)
                names += [(party, each.key or each.id), (party, *sorted(labels.marks().items()))]
            for name in names:
                candidates += [last[name]] if name in last else []
                last[name] = seen
            if candidates:
                self._relate(seen, candidates)
        for sharing in sharers.values():
            if len(sharing) <= _MOST_SHARERS or sharing[0].labels.declared:
                for earlier, seen in pairwise(sharing):
                    self._relate(seen, [earlier])

    def _relate(self, seen: _Seen, candidates: list[_Seen]) -> None:
        later = seen.object
        if later.id in self._proven or later.id in self._suspected:
            return
        candidates = [each for each in candidates if not seen.labels.name_other_work_than(each.labels)]
        related = [(relation, each) for each in candidates if (relation := self._relation(each, seen))]
        if related:
            relation, earlier = max(related, key=lambda pair: (_STRENGTH[pair[0]], pair[1].object.created))
            self._join(earlier, seen, relation)
        elif not later.party and any(
            later.created - each.object.created <= self._window
            and not conflict(each.labels.marks(), seen.labels.marks())
            for each in candidates
        ):
            self.uncompared[later.operation].append(later.id)

    def _relation(self, earlier: _Seen, seen: _Seen) -> Relation | None:
        """Their amounts are equal, and neither names other work."""
        first, later, ours, theirs = earlier.object, seen.object, earlier.labels, seen.labels
        gap, is_declared = later.created - first.created, bool(ours.declared.keys() & theirs.declared)
        same_work = is_declared or bool(ours.references.keys() & theirs.references)
        same_party, is_near = bool(first.party) and first.party == later.party, gap <= self._window
        in_one_cycle = gap < _SHORTEST_CYCLE or later.operation == "refund"
        if later.key and later.key == first.key:
            return Relation.SAME_KEY
        if not is_declared and conflict(ours.marks(), theirs.marks()):
            return Relation.REWORDED if same_work and same_party and is_near else None
        if same_party:
            if is_declared:
                return Relation.SAME_ID
            if gap <= _PROMPT or (same_work and is_near):
                return Relation.EQUAL
            return (
                Relation.LATE
                if is_near or later.operation == "refund" or (same_work and in_one_cycle)
                else None
            )
        if not same_work or first.account != later.account:
            is_retry = (
                later.card and later.card == first.card and gap <= _PROMPT and ours.marks() == theirs.marks()
            )
            return Relation.OTHER_ROUTE if is_retry else None
        if not (first.party and later.party):
            if is_declared and later.operation != "transfer":
                return Relation.SAME_ID
            return Relation.UNLINKED if is_near else Relation.LATE if in_one_cycle else None
        return Relation.OTHER_ROUTE if later.operation == "payment" and in_one_cycle else None

    def _join(self, earlier: _Seen, seen: _Seen, relation: Relation) -> None:
        """A doubt is kept apart from a proof, so that neither makes the other look stronger or weaker."""
        repeats = self._proven if KINDS[relation] == "duplicate" else self._suspected
        if not (repeat := repeats.get(earlier.object.id)):
            ours, theirs = seen.labels, earlier.labels
            equal = (name for name, _ in ours.given.items() & theirs.given.items())
            shared: Collection[str] = ours.declared or ours.references.keys() & theirs.references
            shared = shared or [name for name in equal if role_of(name) == "id"]
            repeat = ObjectRepeat([earlier.object], relation, sorted(shared))
        repeat.relation = max(repeat.relation, relation, key=_STRENGTH.__getitem__)
        repeat.objects.append(seen.object)
        repeats[earlier.object.id] = repeats[seen.object.id] = repeat


def _grouped(objects: list[MoneyObject], field: str) -> Iterator[list[MoneyObject]]:
    """Those of one operation and currency that share the field. Most values occur once, and get no list."""
    value_of = attrgetter(field)
    counts = Counter(map(value_of, objects))
    groups: defaultdict[Hashable, list[MoneyObject]] = defaultdict(list)
    for each in objects:
        if counts[value := value_of(each)] > 1:
            groups[each.operation, each.currency, value].append(each)
    return (group for group in groups.values() if len(group) > 1)


def _deduct_returns(repeats: list[ObjectRepeat], standing: list[MoneyObject]) -> None:
    """A payment that was refunded in full before the next was made is no part of a repeat."""
    payments = {each.id for repeat in repeats for each in repeat.objects if each.operation == "payment"}
    refunds: defaultdict[str, list[MoneyObject]] = defaultdict(list)
    for each in standing if payments else ():
        if each.party in payments:
            refunds[each.party].append(each)
    for repeat in repeats:
        undone = {
            first.id
            for first, following in pairwise(repeat.objects)
            if sum(each.amount for each in refunds[first.id] if each.created < following.created)
            >= first.amount
        }
        repeat.objects = [each for each in repeat.objects if each.id not in undone]
        returns = (max(each.returned, sum(r.amount for r in refunds[each.id])) for each in repeat.objects)
        repeat.returned = min(sum(returns), repeat.excess)
