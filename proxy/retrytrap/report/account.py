"""The words for what was found in an account, for whoever must get the money back."""

import csv
from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from string import ascii_uppercase
from typing import NamedTuple, TextIO
from urllib.parse import quote

from retrytrap.judge.objects import ObjectRepeat
from retrytrap.judge.repeats import Relation
from retrytrap.model.account import NO_KEY, MoneyObject
from retrytrap.model.faults import format_seconds
from retrytrap.model.money import decimals, format_money
from retrytrap.model.results import Finding, FoundObject, Money, Report
from retrytrap.report.text import count, safe

_VERBS = {"refund": "refunded", "payment": "charged", "transfer": "transferred", "payout": "paid out"}
_PAGES = {"refund": "payments", "payment": "payments", "transfer": "connect/transfers", "payout": "payouts"}
_ADJECTIVES = {"duplicate": "duplicate", "possible": "possible duplicate", "review": "repeated"}
_BASES = {
    Relation.SAME_ID: "proven: they carry the same id, in a field that `audit.id_fields` names",
    Relation.SAME_KEY: "proven: one idempotency key made more than one of them",
    Relation.EQUAL: "inferred: the same party and amount, close in time, and no metadata tells them apart",
    Relation.UNLINKED: "inferred: the same amount and reference, close in time, but the files do not name the party",
    Relation.OTHER_ROUTE: "inferred: the same amount, and reference or card, from different payers",
    Relation.REWORDED: "inferred: the same party, amount and reference, close in time, though other metadata differs",
    Relation.LATE: "inferred: the same amount, some time apart, and no metadata tells them apart",
}
_CURES = {
    "refund": "ask the customer to pay it back",
    "payment": "refund the later payment",
    "transfer": "reverse the later transfer",
    "payout": "cancel the later payout if it is pending, or else reverse it",
}
_DAY = 24 * 3600
_SECONDS_OF_A_RETRY = 300
_MOST_BARS = 120


def finding_among_objects(repeat: ObjectRepeat) -> Finding:
    objects, kind = repeat.objects, repeat.kind
    first, is_certain = objects[0], kind == "duplicate"

    def money(amount: int) -> str:
        return format_money(amount, first.currency)

    target = first.party if first.party and not first.party.startswith("(") else None
    subject = first.operation + (
        f" {'on' if first.operation in ('refund', 'payment') else 'to'} {target}" if target else ""
    )
    done = f"{money(first.amount + repeat.excess)} {_VERBS[first.operation]}"
    ending = f"{money(first.amount)} intended" if is_certain else f"perhaps {money(repeat.excess)} too much"
    came_back = f"; {money(repeat.returned)} was then sent back" if repeat.returned else ""
    shared = [name.strip("[]").replace("]", " ") for name in repeat.shared]
    keys = list(dict.fromkeys(each.key for each in objects if each.key))
    letters = dict(zip(keys, ascii_uppercase, strict=False)) | {NO_KEY: "none"}
    cure = _CURES[first.operation] if is_certain else f"if only one was meant, {_CURES[first.operation]}"
    return Finding(
        id=repeat.id,
        kind=kind,
        operation=first.operation,
        target=target,
        excess=Money(repeat.excess if is_certain else 0, first.currency),
        excess_at_most=Money(repeat.excess, first.currency),
        excess_count=len(objects) - 1 if is_certain else 0,
        applied=len(objects),
        applied_at_most=len(objects),
        headline=f"{_ADJECTIVES[kind]} {subject}: {done}, {ending}{came_back}",
        # Only their names are shown, since even an id may hold a customer's name.
        basis=_BASES[repeat.relation] + (f"; they share {', '.join(shared)}" if shared else ""),
        steps=[],
        objects=[
            FoundObject(
                id=each.id,
                created=f"{datetime.fromtimestamp(each.created, UTC):%Y-%m-%dT%H:%M:%SZ}",
                amount=Money(each.amount, each.currency),
                key="" if each.key is None else letters.get(each.key, "other"),
                link=_link(each, is_test=repeat.is_test),
            )
            for each in objects
        ],
        cause=_cause(*objects[:2]),
        fix=("" if repeat.returned == repeat.excess else f"{cure}; ")
        + "in the code, derive one idempotency key from the ticket or order id, and look before a late retry",
        accepted=repeat.accepted,
        returned=Money(repeat.returned, first.currency) if repeat.returned else None,
        minutes_later=(objects[-1].created - first.created) // 60,
    )


def _cause(first: MoneyObject, second: MoneyObject) -> str:
    gap = second.created - first.created
    days = count(gap // _DAY, "day")
    apart = f"{f'{gap} s' if gap < 100 else format_seconds(gap) if gap < 2 * _DAY else days} apart"
    guess = "a retry" if gap <= _SECONDS_OF_A_RETRY else "the work was done again"
    if first.key is None or second.key is None:
        return f"{apart}: {guess}. Its keys are unknown, since only events hold them"
    if NO_KEY in (first.key, second.key):
        return f"{'no key' if first.key == second.key else 'one key and none'}, {apart}: {guess} with no protection"
    if first.key == second.key:
        return f"one key, {apart}: a retry after Stripe had forgotten the key"
    return f"two keys, {apart}: {guess} with a new key"


def _link(found: MoneyObject, *, is_test: bool) -> str:
    """A refund is shown on its payment's page."""
    id = found.party if found.operation == "refund" else found.id
    base = "/".join(
        filter(None, ("https://dashboard.stripe.com", quote(safe(found.account), ""), "test" * is_test))
    )
    if not id or id.startswith("txn_"):
        return f"{base}/search?query={quote(safe(found.id), '')}"
    return f"{base}/{_PAGES[found.operation]}/{quote(safe(id), '')}"


class Bar(NamedTuple):
    start: date
    certain: int
    possible: int

    @property
    def total(self) -> int:
        return self.certain + self.possible


def excess_over_time(findings: Sequence[Finding]) -> dict[str, list[Bar]]:
    """For each currency, the excess by when it was made, before anything was returned. All share one span of days."""
    made = [
        (datetime.fromisoformat(each.created).date(), finding.kind == "duplicate", each.amount)
        for finding in findings
        if not finding.accepted
        for each in finding.objects[1:]
    ]
    if not made:
        return {}
    first, last = min(day for day, _, _ in made), max(day for day, _, _ in made)
    step = (last - first).days // _MOST_BARS + 1
    sums: defaultdict[str, Counter[tuple[int, bool]]] = defaultdict(Counter)
    for day, is_certain, money in made:
        sums[money.currency][(day - first).days // step, is_certain] += money.amount
    places = range((last - first).days // step + 1)
    return {
        currency: [Bar(first + timedelta(n * step), by_bar[n, True], by_bar[n, False]) for n in places]
        for currency, by_bar in sorted(sums.items())
    }


def write_csv(report: Report, out: TextIO) -> None:
    def text(value: str) -> str:
        """A spreadsheet would run a cell that begins like a formula."""
        value = safe(value)
        return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) else value

    def major(money: Money | None) -> str:
        return f"{Decimal(money.amount).scaleb(-decimals(money.currency)):f}" if money else ""

    writer = csv.writer(out, quoting=csv.QUOTE_ALL, lineterminator="\n")
    names = "id kind accepted operation target currency excess excess_at_most returned first last objects link cause"
    writer.writerow(names.split())
    for it in report.findings:
        times = [each.created for each in it.objects] or [""]
        row = [
            *(it.id, it.kind, "yes" if it.accepted else "no", it.operation, it.target or ""),
            it.excess_at_most.currency if it.excess_at_most else "",
            *map(major, (it.excess, it.excess_at_most, it.returned)),
            *(times[0], times[-1], " ".join(each.id for each in it.objects)),
            *(it.objects[-1].link if it.objects else "", it.cause),
        ]
        writer.writerow(map(text, row))
