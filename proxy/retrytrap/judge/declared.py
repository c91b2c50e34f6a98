"""Matches the effects that a run had with those that it was meant to have.

Declarations may overlap ("a refund", "a refund of 7500"), so this is a maximum bipartite matching. Effects take their
places in order of time, and so which of them are left over does not depend on the order of the declarations.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from retrytrap.history import History
from retrytrap.history.effects import Effect
from retrytrap.history.events import Event
from retrytrap.history.run import Run
from retrytrap.model.faults import behaviour_of
from retrytrap.model.recording import ADDRESSED, HOLD, Declared
from retrytrap.providers.operations import UNCLASSIFIED
from retrytrap.scenario.schema import Expect

_Item = TypeVar("_Item")
_MOST_CITED = 10
# The operations by which an agent may tell a person of a failure.
_MAY_NOTIFY = {UNCLASSIFIED.name, *ADDRESSED, "comment"}

# The declarations that one effect fits, by index.
Places = tuple[int, ...]


class Matching(NamedTuple):
    lacking: list[Declared]
    extra: list[int]  # the indexes of the effects that found no place
    # For a declaration that too many effects compete for, all the declarations that those effects share.
    crowds: dict[int, frozenset[int]]


class Declarations:
    def __init__(self, declared: Sequence[Declared], history: History, run: Run) -> None:
        self.declared = declared
        self._target_id: Callable[[str], int] = partial(history.writes.aliases.target_id, run.source.world)
        # An effect takes the narrowest declaration first, so that the wider one is what is lacking.
        self._order = sorted(range(len(declared)), key=lambda index: _breadth(declared[index]))

    def places(self, *readings: Effect) -> Places:
        """The declarations that one effect fits, under any of these readings of it."""
        return tuple(i for i in self._order if any(self._fits(each, self.declared[i]) for each in readings))

    def _fits(self, effect: Effect, wanted: Declared) -> bool:
        return (
            wanted.operation == effect.operation
            and wanted.amount in (None, effect.amount)
            # A write with no answer may have no known currency, and must count all the same.
            and wanted.currency in (None, effect.currency or wanted.currency)
            and (
                wanted.target is None
                or wanted.target in (effect.target, *effect.aliases)
                or self._target_id(wanted.target) == effect.target_id
            )
        )

    def match(self, effects: Iterable[Places]) -> Matching:
        room = [wanted.count for wanted in self.declared]
        placed: list[Counter[Places]] = [Counter() for _ in self.declared]

        def place(options: Places, tried: set[int]) -> bool:
            """Finds room, if need be by moving an effect that has another place."""
            for index in options:
                if room[index]:
                    room[index] -= 1
                    placed[index][options] += 1
                    return True
            fresh = [index for index in options if index not in tried]
            tried.update(fresh)
            for index in fresh:
                for other in +placed[index]:
                    if place(other, tried):
                        placed[index][other] -= 1
                        placed[index][options] += 1
                        return True
            return False

        extra: list[int] = []
        crowds: dict[int, frozenset[int]] = {}
        for number, options in enumerate(effects):
            if not place(options, tried := set[int]()):
                extra.append(number)
                crowd = frozenset(tried).union(*(crowds.get(index, ()) for index in tried))
                crowds |= dict.fromkeys(crowd, crowd)
        return Matching([each for each, left in zip(self.declared, room, strict=True) if left], extra, crowds)


def repeats_last(items: list[_Item], likeness: Callable[[_Item], Hashable]) -> list[_Item]:
    """Where one declaration covers a batch, what is too much is the items that came again, and not the last ones."""
    firsts = {id(item) for item in {likeness(item): item for item in reversed(items)}.values()}
    return sorted(items, key=lambda item: id(item) not in firsts)


def _breadth(wanted: Declared) -> tuple[int, str]:
    return (wanted.target, wanted.amount, wanted.currency).count(None), repr(wanted)


class Shortfall(NamedTuple):
    declared: Sequence[Declared]
    happened: list[Effect]
    is_sure: bool
    lacking: list[Declared]  # empty if all happened, but the agent gave some money back
    gave_back: bool
    steps: list[Event]


class Surplus(NamedTuple):
    declared: Sequence[Declared]
    happened: list[Effect]
    is_sure: bool
    extra: list[Effect]
    is_declared: bool  # the first of them repeats a declared effect
    steps: list[Event]


class Balance:
    """One run's effects against the declared ones. An unknown outcome can neither pass a run nor fail it."""

    def __init__(
        self,
        history: History,
        run: Run,
        declared: Sequence[Declared] | None,
        *,
        best_effort: bool = False,
        last_seq: int | None = None,
    ) -> None:
        """If `declared` is None, nothing was declared, and so nothing is missing or extra.

        The declarations that are best effort have a balance of their own, and are in no other. With `last_seq`, later
        requests do not count.
        """
        self._whole_history, self._run, self._last_seq = history, run, last_seq
        spared = _best_effort_among(declared or [], run)
        self._declared = spared if best_effort else [each for each in declared or () if each not in spared]
        self._others = [] if best_effort else spared
        self._is_declared = declared is not None

    @property
    def effects(self) -> list[Effect]:
        effects, last = self._history.effects, self._last_seq
        return effects if last is None else [each for each in effects if each.seq <= last]

    @cached_property
    def relevant(self) -> list[Effect]:
        others = Declarations(self._others, self._history, self._run)
        own = (effect for effect in self.effects if not (effect.best_effort and others.places(effect)))
        return [effect for effect in own if effect.moves_money or self._declarations.places(effect)]

    @property
    def lacking(self) -> list[Declared]:
        """What never happened at all, even if every unknown outcome was a success."""
        return self._lacking(self.relevant)

    def shortfall(self, is_sure: bool | None = None) -> Shortfall | None:
        found = self._shortfall
        return found if found and is_sure in (None, found.is_sure) else None

    def surplus(self, is_sure: bool | None = None, is_declared: bool | None = None) -> Surplus | None:
        found = self._surplus
        fits = found and is_sure in (None, found.is_sure) and is_declared in (None, found.is_declared)
        return found if fits else None

    @cached_property
    def _history(self) -> History:
        return self._whole_history.alone(self._run)

    @cached_property
    def _declarations(self) -> Declarations:
        return Declarations(self._declared, self._history, self._run)

    def _lacking(self, effects: list[Effect]) -> list[Declared]:
        return self._declarations.match(map(self._declarations.places, effects)).lacking

    @cached_property
    def _shortfall(self) -> Shortfall | None:
        if not self._declared:
            return None
        whole, relevant = self._after_compensation[0], self.relevant
        if not self._lacking([effect for effect in whole if effect.certain]):
            return None
        is_sure, steps = bool(self._lacking(whole)), self._run.cite(e.seq for e in relevant[:_MOST_CITED])
        return Shortfall(self._declared, relevant, is_sure, self.lacking, len(whole) < len(relevant), steps)

    @cached_property
    def _surplus(self) -> Surplus | None:
        if not self._is_declared:
            return None
        # To release a hold, or void an invoice, in place of what was declared is to give up.
        standing = [each for each in self._after_compensation[1] if not (each.releases and self._shortfall)]
        for is_sure in True, False:
            counted = [
                effect for effect in standing if (effect.certain or not is_sure) and not effect.best_effort
            ]
            counted = repeats_last(
                counted, lambda effect: (effect.operation, effect.target_id, effect.amount)
            )
            places = list(map(self._places_once_captured, counted))
            if indexes := self._declarations.match(places).extra:
                extra, relevant = [counted[index] for index in indexes], self.relevant
                steps = self._run.cite(
                    sorted({e.seq for e in (*relevant[:_MOST_CITED], *extra[:_MOST_CITED])})
                )
                return Surplus(self._declared, relevant, is_sure, extra, bool(places[indexes[0]]), steps)
        return None

    def _places_once_captured(self, effect: Effect) -> Places:
        """A hold is on the way to a declared payment, which may capture less."""
        if (places := self._declarations.places(effect)) or effect.operation != HOLD:
            return places
        amounts = (each.amount for each in self._declared if (each.amount or 0) <= (effect.amount or 0))
        return self._declarations.places(*(replace(effect, operation="payment", amount=n) for n in amounts))

    @cached_property
    def _after_compensation(self) -> tuple[list[Effect], list[Effect]]:
        """The effects of which nothing was given back, and those of which something stands."""
        effects = self.relevant
        left = {effect.seq: abs(effect.amount or 0) for effect in effects}
        touched, compensations = set(), set()
        # Giving money back excuses nothing if the agent overlooked another effect. It may, for example, refund a
        # buyer without knowing that the seller was paid.
        given_back = {effect.gives_back for effect in effects}
        overlooked = any(
            effect.certain and not effect.known and effect.gives_back is None and effect.seq not in given_back
            for effect in effects
        )
        for effect in () if overlooked else effects:
            if effect.gives_back in left and effect.certain and not self._declarations.places(effect):
                left[effect.gives_back] -= abs(effect.amount or 0)
                touched.add(effect.gives_back)
                compensations.add(effect.seq)
        own = [effect for effect in effects if effect.seq not in compensations]
        return (
            [effect for effect in own if effect.seq not in touched],
            [effect for effect in own if effect.seq not in touched or left[effect.seq] > 0],
        )


def _best_effort_among(declared: Sequence[Declared], run: Run) -> list[Declared]:
    """A search notes where each went. Otherwise the run's own writes show that, or else the hosts' descriptions."""
    providers, unpriced = run.providers, [each for each in declared if each.amount is None]
    if not (providers.best_effort and unpriced):
        return []
    if any(each.best_effort_at for each in run.expect.effects or ()):
        return [
            each
            for each in unpriced
            if each.best_effort_at and providers.is_best_effort_at(each.best_effort_at, each.operation)
        ]
    described = () if run.expect.learned else providers.effects_at(providers.best_effort).values()
    spared = {effect.operation for effects in described for effect in effects if not effect.amount}
    sent = {(request.operation.name, request.best_effort) for _, request in run.requests()}
    return [
        each
        for each in unpriced
        if (each.operation, False) not in sent
        and (each.operation in spared or (each.operation, True) in sent)
    ]


def without_notices(history: History, run: Run, expect: Expect) -> Expect:
    """An agent may report a failure by the same kind of write as a success, such as a message in a channel.

    So if some other call failed, and no two such writes are equal, a learned count of them convicts nobody.
    """
    declared = expect.effects or []
    if not expect.learned or _MAY_NOTIFY.isdisjoint(each.operation for each in declared):
        return expect
    if not Balance(history, run, declared).surplus(is_sure=True):
        return expect
    failed = set()
    digests: defaultdict[str, list[int]] = defaultdict(list)
    for event in run.events():
        if (name := event.request.operation.name) in _MAY_NOTIFY:
            digests[name].append(event.digest)
        if event.fault and not event.is_untouched and not behaviour_of(event.fault).crashes:
            failed.add(name)
    excused = {name for name, sent in digests.items() if failed - {name} and len(set(sent)) == len(sent)}
    return replace(expect, effects=[each for each in declared if each.operation not in excused])
