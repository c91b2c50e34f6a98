"""Dates and amounts as a spreadsheet spells them. Where one cell could be read in two ways, its column decides."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import cache, cached_property

from retrytrap.model.account import LAST_TIME
from retrytrap.model.money import decimals

Column = Callable[[], Iterable[str]]

_TIME = re.compile(
    r"(.+?)[\sT,]+(\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)?\s*(?:([AP])\.?M\.?)?\s*(?:UTC|Z)?", re.I
)
_DAYS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
    *(
        f"{order}{year}"
        for order in ("%d.%m.", "%d/%m/", "%m/%d/", "%d-%m-", "%m-%d-", "%d-%b-")
        for year in ("%y", "%Y")
    ),
)
_SERIAL = re.compile(r"\d{5}[.,]\d+")
_EPOCH = datetime(1970, 1, 1)
_SERIAL_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
# A sign, brackets or a currency may stand beside the digits, but not a spreadsheet's error such as #DIV/0!.
_AMOUNT = re.compile(r"[^\d.,#]{0,6}(\d[\d.,'\u2019\s]{0,24}?)[^\d.,%]{0,6}")
_UNDECODED = re.compile(r"\\x\w\w")  # a space or a currency's sign in another encoding
_GROUPED = re.compile(r"\d{1,3}(?:([.,])\d{2,3})?(?:\1\d{2,3})*")
_UNCLEAR = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class BadCell(ValueError):
    """Its text follows the cell's value."""


class Times:
    def __init__(self, column: Column) -> None:
        self._column = column
        self._midnight = cache(self._midnight_of)

    def read(self, text: str) -> int:
        """Unix time. A time with no zone is in UTC."""
        if len(text) > len("2026-01-31T0"):
            try:
                moment = datetime.fromisoformat(text)
                return int(moment.timestamp() if moment.tzinfo else (moment - _EPOCH).total_seconds())
            except ValueError:
                pass
        if match := _TIME.fullmatch(text):
            hour = int(match[2]) % 12 + 12 * (match[5] in "Pp") if match[5] else int(match[2])
            return self._midnight(match[1]) + 3600 * hour + 60 * int(match[3]) + int(match[4] or 0)
        if _SERIAL.fullmatch(text):
            return round((_SERIAL_EPOCH + timedelta(float(text.replace(",", ".")))).timestamp())
        if text.isdecimal() and len(text) == len(str(LAST_TIME)) and int(text) <= LAST_TIME:
            return int(text)
        raise BadCell("is not a date with a time of day. Save dates like 2026-01-31 14:05:09")

    def _midnight_of(self, day: str) -> int:
        readings = _readings(day)
        if len(set(readings.values())) > 1:
            readings = {form: time for form, time in readings.items() if form in self._forms} or readings
        if len(times := set(readings.values())) != 1:
            why = "may have its day or its month first" if times else "is not a date"
            raise BadCell(f"{why}. Save dates like 2026-01-31 14:05:09")
        return times.pop()

    @cached_property
    def _forms(self) -> set[str]:
        """Those that fit every date of this kind in the column."""
        days = {match[1] for text in self._column() if (match := _TIME.fullmatch(text))}
        return set(_DAYS).intersection(*(_readings(day) for day in days if not day[:4].isdecimal()))


def _readings(day: str) -> dict[str, int]:
    found = {}
    for form in _DAYS:
        with suppress(ValueError):
            found[form] = int(datetime.strptime(day, form).replace(tzinfo=UTC).timestamp())
    return found


class Amounts:
    def __init__(self, column: Column) -> None:
        self._column = column
        self.read = cache(self._read)

    def _read(self, text: str, currency: str) -> int:
        """The size of an amount in major units, as a number of the smallest. The row's type says which way it went."""
        digits, places = _digits(text), decimals(currency)
        mark = _decimal_mark(digits)
        if _UNCLEAR.fullmatch(digits):
            if len(self._marks) == 1:
                [mark] = self._marks
            elif places == len("000") and "." in digits:
                mark = "."
            elif places:
                raise BadCell("may have a decimal mark or a thousands mark. Save amounts like 1234.50")
        whole, _, fraction = digits.partition(mark) if mark else (digits, "", "")
        if whole and (whole.isdecimal() or _GROUPED.fullmatch(whole)) and (fraction or "0").isdecimal():
            amount = Decimal(f"{re.sub('[.,]', '', whole)}.{fraction}").scaleb(places)
            if amount == int(amount):
                return int(amount)
        raise BadCell(f"is not an amount of {currency.upper()}. Save amounts like 1234.50")

    @cached_property
    def _marks(self) -> set[str]:
        return {_decimal_mark(_digits(text)) for text in set(self._column())} - {""}


def _digits(text: str) -> str:
    match = _AMOUNT.fullmatch(_UNDECODED.sub(" ", unicodedata.normalize("NFKC", text)))
    return re.sub(r"['\u2019\s]", "", match[1]) if match else ""


def _decimal_mark(digits: str) -> str:
    """The last mark, unless it is repeated or may be one of thousands."""
    marks = re.findall("[.,]", digits)
    return marks[-1] if marks and marks.count(marks[-1]) == 1 and not _UNCLEAR.fullmatch(digits) else ""
