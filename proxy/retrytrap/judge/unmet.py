"""Which of a scenario's expectations a run did not meet, apart from its declared effects."""

from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from retrytrap.formats.forms import Params, flatten, form_text
from retrytrap.history.effects import Effect
from retrytrap.history.events import Event
from retrytrap.history.run import Run
from retrytrap.judge.declared import Balance
from retrytrap.model.money import decimals
from retrytrap.scenario.schema import Attempts, Exists, Expect

_Expected = TypeVar("_Expected")
_Observed = TypeVar("_Observed")


class Mismatch(NamedTuple, Generic[_Expected, _Observed]):
    expected: _Expected
    observed: _Observed


class ObjectState(NamedTuple):
    id: str
    expected: Params
    # Of an object that we saw: the true value of each field that differs, and the object itself.
    observed: Params | None = None
    whole: Params | None = None


class ShortGap(NamedTuple):
    first: int
    second: int
    seconds: float


class ExpectedReceipt(NamedTuple):
    effect: Effect
    ids: list[str]  # any of which names it


class Unmet:
    def __init__(self, run: Run, expect: Expect, balance: Balance) -> None:
        self._run, self._expect, self._balance = run, expect, balance
        self._has_output = bool(run.life.exits)

    # The upstream's objects at the end.

    @property
    def unseen_objects(self) -> list[ObjectState]:
        final = self._run.life.final_objects
        return [ObjectState(id, fields) for id, fields in self._expect.objects.items() if id not in final]

    @property
    def wrong_objects(self) -> list[ObjectState]:
        final = self._run.life.final_objects
        return [
            ObjectState(id, fields, wrong, final[id])
            for id, fields in self._expect.objects.items()
            if id in final and (wrong := _differences(fields, final[id]))
        ]

    @property
    def too_many_objects(self) -> list[Mismatch[Exists, int]]:
        counted = ((each, self._count(each)) for each in self._expect.exists)
        return [
            Mismatch(each, count) for each, count in counted if each.count is not None and count > each.count
        ]

    @property
    def too_few_objects(self) -> list[Mismatch[Exists, int]]:
        counted = ((each, self._count(each)) for each in self._expect.exists)
        return [Mismatch(each, n) for each, n in counted if n < (1 if each.count is None else each.count)]

    def _count(self, exists: Exists) -> int:
        of_kind = (each for each in self._run.objects if each["object"] == exists.object)
        return sum(not _differences(exists.where, each) for each in of_kind)

    # The requests.

    @cached_property
    def _attempts(self) -> list[tuple[Attempts, list[Event]]]:
        return [(wanted, self._run.selected_by(wanted)) for wanted in self._expect.attempts]

    @property
    def attempt_counts(self) -> list[Mismatch[Attempts, int]]:
        return [
            Mismatch(each, len(made)) for each, made in self._attempts if each.count not in (None, len(made))
        ]

    @property
    def short_gaps(self) -> list[Mismatch[Attempts, ShortGap]]:
        found = []
        for wanted, made in self._attempts:
            gaps = (ShortGap(a.seq, b.seq, b.started - (a.ended or a.started)) for a, b in pairwise(made))
            short = (
                gap for gap in gaps if wanted.min_gap is not None and round(gap.seconds, 4) < wanted.min_gap
            )
            if gap := next(short, None):
                found.append(Mismatch(wanted, gap))
        return found

    def changed_keys(self, same_key: Literal[True, "warn"]) -> list[Mismatch[Attempts, list[str]]]:
        sent = ((each, [event.request.key for event in made]) for each, made in self._attempts)
        return [
            Mismatch(wanted, keys)
            for wanted, keys in sent
            if wanted.same_key == same_key and len(keys) > 1 and (len(set(keys)) > 1 or "" in keys)
        ]

    @property
    def errors(self) -> list[Mismatch[str, set[str]]]:
        run = self._run
        return [
            Mismatch(name, run.errors_seen) for name in self._expect.errors if name not in run.errors_seen
        ]

    # The exit and the output.

    @property
    def exit_status(self) -> Mismatch[int | str, int | None] | None:
        """An agent that we ended did not choose its status."""
        wanted = self._expect.exit
        for status in (each.status for each in self._run.life.exits if not each.ended_by):
            if wanted is not None and wanted not in (status, "success" if status == 0 else "failure"):
                return Mismatch(wanted, status)
        return None

    @property
    def lacking_output(self) -> list[Mismatch[str, str]]:
        wanted = self._expect.output.contains if self._has_output else ()
        return [Mismatch(text, self._run.printed.text) for text in wanted if not self._prints(text)]

    @property
    def forbidden_output(self) -> list[Mismatch[str, str]]:
        forbidden = self._expect.output.lacks if self._has_output else ()
        return [Mismatch(text, self._run.printed.text) for text in forbidden if self._prints(text)]

    def _prints(self, text: str) -> bool:
        return text.casefold() in self._run.printed.text.casefold()

    @property
    def forbidden_receipts(self) -> list[Mismatch[None, list[str]]]:
        return [Mismatch(None, named) for each in self._receipts("none") if (named := self._named(each))]

    @property
    def lacking_ids(self) -> list[Mismatch[ExpectedReceipt, list[str]]]:
        wanted = self._receipts("id", "id-and-amount")
        return [
            Mismatch(each, self._run.printed.ids) for each in wanted if each.ids and not self._named(each)
        ]

    @property
    def lacking_amounts(self) -> list[Mismatch[Effect, set[Decimal]]]:
        """The amount may be printed in the currency's smallest unit, or in its usual one."""
        found = []
        for receipt in self._receipts("id-and-amount"):
            effect, numbers = receipt.effect, self._run.printed.numbers
            if effect.amount is not None and (self._named(receipt) or not receipt.ids):
                amount = Decimal(abs(effect.amount))
                if numbers.isdisjoint(
                    (amount, amount.scaleb(-decimals(effect.currency) * bool(effect.currency)))
                ):
                    found.append(Mismatch(effect, numbers))
        return found

    def _receipts(self, *kinds: str) -> list[ExpectedReceipt]:
        effects = self._balance.relevant if self._has_output and self._expect.receipt in kinds else ()
        return [ExpectedReceipt(each, self._ids_of(each)) for each in effects if each.certain]

    def _ids_of(self, effect: Effect) -> list[str]:
        others = self._run.other_ids(effect.operation, effect.seq)
        return list(dict.fromkeys(filter(None, (effect.object_id, *others))))

    def _named(self, receipt: ExpectedReceipt) -> list[str]:
        return [name for name in receipt.ids if name in self._run.printed.words]


def _differences(wanted: Params, found: Params) -> dict[str, Any]:
    """The true value of each field that differs. Fields that are not named may be anything."""
    real = dict(flatten({key: found.get(key) for key in wanted}))
    wrong = {}
    for name, value in flatten(wanted):
        actual = real.get(name, real.get(f"{name}[id]"))
        if actual is None and any(key.startswith(f"{name}[") for key in real):
            actual = ...  # it has fields of its own
        if actual is ... or form_text(actual) != form_text(value):
            wrong[name] = actual
    return wrong
