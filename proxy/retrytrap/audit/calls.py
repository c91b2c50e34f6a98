"""Groups attempts into calls, and works out what each call did and what the agent knew of it."""

from bisect import bisect_left
from collections import defaultdict, deque
from dataclasses import dataclass, field
from itertools import accumulate

from retrytrap.audit.attempts import NEVER, Attempt, Fate, Told
from retrytrap.audit.evidence import Evidence, Ref, Sighting
from retrytrap.audit.write_index import Book

# An object that is older than a write by more than this, on the upstream's clock, is not its doing.
_CLOCK_SLACK = 120


@dataclass(eq=False, slots=True)
class Call:
    """One call: attempts that can have only one effect between them."""

    attempts: list[Attempt]
    main: Attempt  # the one that tells most
    fate: Fate = Fate.NOT_APPLIED  # or APPLIED, REPLAYED (by a request that we never saw), UNKNOWN, MISSED
    made: str = ""
    doubted: bool = False
    known_at: float = NEVER  # when the agent learned that it had taken effect
    cleared_at: float = NEVER  # when the agent learned that it had not
    reads: list[Ref] = field(default_factory=list)  # that settled it, or told the agent

    @property
    def started(self) -> float:
        return self.attempts[0].started

    @property
    def ended(self) -> float:
        return self.attempts[-1].ended

    @property
    def applied(self) -> bool:
        return self.fate <= Fate.REPLAYED


def deeds_of(attempts: list[Attempt], book: Book, evidence: Evidence | None) -> list[Call]:
    deeds = _grouped(sorted(attempts, key=lambda attempt: attempt.started), book)
    for deed in deeds:
        _sum_up(deed)
    if evidence:
        _settle(deeds, book, evidence)
        for deed in deeds:
            _weigh_reads(deed, book, evidence)
    return deeds


def _grouped(attempts: list[Attempt], book: Book) -> list[Call]:
    deeds: list[Call] = []
    by_key: dict[str, Call] = {}
    by_object: dict[str, Call] = {}
    for attempt in attempts:
        # What an unknown API's answer names may be the thing that it acted on.
        name = attempt.guard or ("" if book.kind.nature == "unclassified" else attempt.made)
        deed = by_object.get(name)
        keyed = by_key.get(attempt.key)
        if deed is None and keyed and not (attempt.made and keyed.made and attempt.made != keyed.made):
            deed = keyed
        if deed is None:
            deeds.append(deed := Call([], attempt))
        deed.attempts.append(attempt)
        deed.made = deed.made or attempt.made
        if name:
            by_object[name] = deed
        if attempt.key:
            by_key[attempt.key] = deed
    return deeds


def _sum_up(deed: Call) -> None:
    for attempt in deed.attempts:
        fate = attempt.fate
        if fate is Fate.APPLIED and deed.fate is not Fate.APPLIED:
            deed.main, deed.fate = attempt, fate
        elif deed.applied:
            pass
        elif fate is Fate.REPLAYED:
            deed.main, deed.fate = attempt, Fate.APPLIED if deed.fate is Fate.UNKNOWN else fate
        elif fate is Fate.UNKNOWN or (fate is Fate.CLASHED and attempt is deed.attempts[0]):
            deed.main, deed.fate = attempt, Fate.UNKNOWN
        elif fate is Fate.DECLINED and not (attempt.guard and attempt.key != deed.main.key):
            deed.fate = Fate.NOT_APPLIED
        elif fate is Fate.MISSED and deed.fate is Fate.NOT_APPLIED:
            deed.fate = fate
        if attempt.told is Told.DOUBT:
            deed.doubted, deed.cleared_at = True, NEVER
        elif attempt.told is Told.SUCCESS:
            deed.known_at = min(deed.known_at, attempt.ended)
        elif attempt.told is Told.REFUSAL:
            deed.cleared_at = attempt.ended
    if deed.fate is not Fate.NOT_APPLIED:
        deed.cleared_at = NEVER


def _settle(deeds: list[Call], book: Book, evidence: Evidence) -> None:
    """An object that is seen outweighs a list that lacks it, since a write can land late."""
    places: defaultdict[int, list[Call]] = defaultdict(list)
    for deed in deeds:
        places[deed.main.place].append(deed)
        sighting = evidence.sighting(book, deed.made or deed.main.guard)
        if sighting and book.kind.nature == "money" and sighting.last > deed.attempts[-1].started:
            if sighting.stands and deed.fate is not Fate.MISSED and (deed.made or deed.fate is Fate.UNKNOWN):
                _adopt(deed, sighting)
            elif not sighting.stands:
                deed.fate, deed.cleared_at = Fate.NOT_APPLIED, min(deed.cleared_at, sighting.shown)
    made = {deed.made for deed in deeds}
    for place, here in places.items():
        if unknown := [deed for deed in here if deed.fate is Fate.UNKNOWN]:
            spare = [
                found for found in evidence.sightings_at(book, place) if found.id not in made and found.stands
            ]
            _claim(unknown, spare, _skew(here))
            _settle_by_tally(here, book, evidence)
            for deed in unknown:
                _settle_by_absence(deed, book, evidence)


def _adopt(deed: Call, sighting: Sighting) -> None:
    if not deed.applied:
        deed.fate, deed.made, deed.cleared_at = Fate.APPLIED, sighting.id, NEVER
        deed.reads.append(sighting.ref)
        deed.main.currency = deed.main.currency or sighting.currency
        if deed.main.amount is None:
            deed.main.amount = sighting.amount


def _skew(deeds: list[Call]) -> float:
    """How far the upstream's clock is ahead of the recorder's."""
    return next((deed.main.created - deed.main.started for deed in deeds if deed.main.created), 0.0)


def _claim(unknown: list[Call], spare: list[Sighting], skew: float) -> None:
    """Gives each write the oldest object that it could have made and that nothing else accounts for."""
    queues: defaultdict[int | None, deque[Sighting]] = defaultdict(deque)
    for sighting in spare:
        for amount in {sighting.amount, None}:
            queues[amount].append(sighting)
    claimed: set[str] = set()
    for deed in unknown:
        queue, earliest = queues[deed.main.amount], deed.started + skew - _CLOCK_SLACK
        while queue and deed.fate is Fate.UNKNOWN:
            found = queue.popleft()
            if (
                found.id not in claimed
                and found.first > deed.started
                and (found.created or NEVER) >= earliest
            ):
                claimed.add(found.id)
                _adopt(deed, found)


def _settle_by_tally(deeds: list[Call], book: Book, evidence: Evidence) -> None:
    """A charge's amount_refunded settles a refund, once the refunds that we know of are taken from it."""
    tallies = evidence.looks("tally", book, deeds[0].main.place)
    unknown = [deed for deed in deeds if deed.fate is Fate.UNKNOWN]
    if not tallies or not unknown:
        return
    known = sorted((deed.main.ended, deed.main.amount or 0) for deed in deeds if deed.applied)
    sums = [0, *accumulate(amount for _, amount in known)]
    first, last = (
        look.refunded - sums[bisect_left(known, (look.started,))] for look in (tallies[0], tallies[-1])
    )
    unknown = [deed for deed in unknown if deed.ended < tallies[-1].started]
    has_baseline = bool(unknown) and tallies[0].started < unknown[0].started
    rest = last - first * has_baseline
    for deed in unknown:
        amount = deed.main.amount
        if 0 <= rest < (amount or 1):
            deed.fate = Fate.NOT_APPLIED
        elif has_baseline and amount and rest >= amount:
            deed.fate, rest = Fate.APPLIED, rest - amount
        else:
            continue
        deed.reads.append(tallies[-1].ref)


def _settle_by_absence(deed: Call, book: Book, evidence: Evidence) -> None:
    main = deed.main
    # A payment by a card that we cannot name might be any in the list.
    if deed.fate is Fate.UNKNOWN and main.named and not (book.kind.name == "payout" and main.names):
        for sort in ("complete",) if main.by_charge else ("complete", "intents"):
            if look := evidence.first_look(sort, book, main.place, deed.ended):
                deed.fate = Fate.NOT_APPLIED
                deed.reads.append(look.ref)
                return


def _weigh_reads(deed: Call, book: Book, evidence: Evidence) -> None:
    """What the agent found out for itself."""
    if not deed.doubted:
        return
    place = deed.main.place
    check = evidence.first_look("check", book, place, deed.ended)
    search = evidence.first_look("search", book, place, deed.ended)
    deed.reads += [look.ref for look in (check, search) if look]
    if deed.fate is Fate.NOT_APPLIED:
        deed.cleared_at = min(deed.cleared_at, check.shown if check else NEVER)
        return
    sighting = evidence.sighting(book, deed.made)
    # A PaymentIntent was seen before it was confirmed, so only a later sighting tells.
    if sighting and sighting.shown_ref and sighting.shown > deed.started:
        deed.known_at = min(deed.known_at, sighting.shown)
        deed.reads.append(sighting.shown_ref)
    elif sighting and check and sighting.last >= check.started:
        deed.known_at = min(deed.known_at, check.shown)
    tallies = evidence.looks("tally", book, place)
    after = bisect_left(tallies, (deed.ended,))
    before = tallies[after - 1].refunded if after else 0
    for look in tallies[after : after + 1]:
        if look.refunded - before >= (deed.main.amount or 1):
            deed.known_at = min(deed.known_at, look.shown)
