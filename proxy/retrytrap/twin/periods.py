"""Billing periods. Each is counted from the anchor, so that the 31st comes back after a short month."""

import calendar
from contextlib import suppress
from datetime import UTC, datetime
from fractions import Fraction

from retrytrap.formats.forms import Params
from retrytrap.twin.errors import Invalid
from retrytrap.twin.world import Transaction

HOUR = 3600
DAY = 24 * HOUR
YEAR = 366 * DAY
LAST_TIME = 2**33
NEVER = 2**40  # in place of an end that is not set
_DAYS = {"day": 1, "week": 7, "month": 31, "year": 366}


def checked_time(value: object, param: str) -> int:
    if not isinstance(value, int) or not 0 <= value < LAST_TIME:
        raise Invalid("Invalid timestamp: must be an integer Unix timestamp.", param=param)
    return value


def clock_lead(tx: Transaction) -> int:
    """How far the twin's clock may be ahead of the agent's, so that the agent's "now" is not refused as past."""
    return 0 if tx.test_clock else DAY


def time_within(tx: Transaction, value: object, param: str, first: int, last: int = LAST_TIME) -> int:
    """Checks that a time is in a range. A seed's times are never refused, since a scenario must work on any day."""
    time = checked_time(value, param)
    if not first - clock_lead(tx) <= time <= last and tx.seeded_ids is None:
        raise Invalid(f"Invalid timestamp: `{param}` must be between {first} and {last}.", param=param)
    return max(time, first)


def check_interval(recurring: Params, param: str, years: int = 3) -> None:
    count = recurring.get("interval_count")
    if count is not None and not 0 < count * _DAYS[recurring["interval"]] <= years * 12 * 31:
        raise Invalid(f"An interval must be positive, and at most {years} years.", param=param)


def after(anchor: int, recurring: Params, periods: int = 1) -> int:
    count, interval = periods * int(recurring.get("interval_count") or 1), recurring["interval"]
    if interval in ("day", "week"):
        return anchor + count * _DAYS[interval] * DAY
    began = datetime.fromtimestamp(anchor, UTC)
    year, month = divmod(began.year * 12 + began.month - 1 + count * (12 if interval == "year" else 1), 12)
    day = min(began.day, calendar.monthrange(year, month + 1)[1])
    return int(began.replace(year=year, month=month + 1, day=day).timestamp())


def anchor_on(day: Params, start: int, recurring: Params) -> int:
    """The first time from the start on, in steps of the interval, that has this day of the month."""
    began = datetime.fromtimestamp(start, UTC)
    given = {name: day[name] for name in ("month", "hour", "minute", "second") if day.get(name) is not None}
    if recurring["interval"] in ("month", "year"):
        with suppress(ValueError, OverflowError):
            first = int(began.replace(day=1, **given).timestamp())
            for number in range(60):
                month = datetime.fromtimestamp(after(first, recurring, number), UTC)
                if day["day_of_month"] <= calendar.monthrange(month.year, month.month)[1] and (
                    (time := int(month.replace(day=day["day_of_month"]).timestamp())) >= start
                ):
                    return time
    raise Invalid(
        "A monthly or yearly price and a real date are needed.", param="billing_cycle_anchor_config"
    )


def period_around(anchor: int, recurring: Params, time: int) -> tuple[int, int]:
    """The start and end of the period that holds this time, which may be before the anchor."""
    number = (time - anchor) // (_DAYS[recurring["interval"]] * (recurring["interval_count"] or 1) * DAY)
    while after(anchor, recurring, number) > time:
        number -= 1
    while after(anchor, recurring, number + 1) <= time:
        number += 1
    return after(anchor, recurring, number), after(anchor, recurring, number + 1)


def periods_in(anchor: int, recurring: Params, start: int, end: int) -> Fraction:
    """How many periods a span is worth, to the second."""
    worth = Fraction()
    while start < end:
        first, last = period_around(anchor, recurring, start)
        worth += Fraction(min(last, end) - start, last - first)
        start = last
    return worth
