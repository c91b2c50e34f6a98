"""The Dashboard's exports: payments, the balance history and the itemized balance report.

Their columns vary, so each is found by name, and all are read by the same rules.
"""

import csv
import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import islice
from operator import itemgetter
from pathlib import Path
from sys import intern
from typing import NamedTuple

from retrytrap.account.cells import Amounts, BadCell, Times
from retrytrap.account.documents import STATES, encode_labels, guest
from retrytrap.formats.files import open_text
from retrytrap.model.account import (
    BANK,
    BILL,
    DESCRIPTION,
    MOVED,
    UNDONE,
    WAITING,
    AccountHistory,
    MoneyObject,
)
from retrytrap.model.errors import InputError

# Each field comes from the first of its columns that the file has. Names are in lower case, with letters only.
_COLUMNS = {
    "id": "id balancetransactionid refundid",
    "source": "sourceid source",
    "type": "reportingcategory type",
    "created": "createdutc createddateutc created createddate dateutc",
    "amount": "gross amount",
    "currency": "currency",
    # Two equal refunds in a foreign currency may differ in the account's own.
    "foreign_amount": "customerfacingamount",
    "foreign_currency": "customerfacingcurrency",
    "status": "status",
    "captured": "captured",
    "returned": "amountrefunded amountreversed",
    "charge": "chargeid charge paymentid paymentintentid",
    "customer": "customerid",
    "fingerprint": "cardfingerprint",
    "email": "customeremail",
    "card": "cardid",
    "destination": "destination destinationid connectedaccountid connectedaccount",
    "invoice": "invoiceid",
    "description": "description",
}
_NEEDED = ("id", "created", "amount", "currency")
_METADATA = re.compile(r"(?i)(?:(payment|refund|transfer)[_ ]?)?metadata\s*\[(.+)\]|(.+?)\s*\(metadata\)")
_MOST_TITLE_LINES = 30
# A recording may have a line that looks like a header. But that line, or one above it, is binary, JSON or YAML.
_NO_TITLE = re.compile(r'[\x00-\x08{]|^\d+:\d+:|^(?:- |  +)[\w"]+:|^\[\s*$')

_BY_PREFIX = {"re": "refund", "pyr": "refund", "tr": "transfer", "po": "payout"}
_BY_PREFIX |= dict.fromkeys(("ch", "py", "pi"), "payment")
# A row's operation, and whether the row takes back an earlier one. Other types, such as fees, are passed over.
_TYPES = {
    **dict.fromkeys(("charge", "payment"), ("payment", False)),
    **dict.fromkeys(("refund", "paymentrefund"), ("refund", False)),
    "transfer": ("transfer", False),
    "payout": ("payout", False),
    "refundfailure": ("refund", True),
    **dict.fromkeys(("chargefailure", "paymentfailurerefund", "paymentreversal"), ("payment", True)),
    **dict.fromkeys(("transferfailure", "transfercancel"), ("transfer", True)),
    **dict.fromkeys(("payoutfailure", "payoutcancel", "payoutreversal"), ("payout", True)),
}


class TableLayout(NamedTuple):
    line: int  # how many are above the header
    separator: str
    names: list[str]
    places: dict[str, int]  # of the fields that it has


@cache
def _word(text: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKC", text))).lower()


_STATES = {_word(status): state for status, state in STATES.items()}


def layout_of(head: str) -> TableLayout | None:
    """The first line that names most of the columns which every export has."""
    for line, text in enumerate(head.split("\n")[:_MOST_TITLE_LINES]):
        if _NO_TITLE.search(text):
            return None
        for separator in ",;\t|":
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
            names = [unicodedata.normalize("NFKC", cell).strip() for cell in cells]
            words = {_word(name): place for place, name in enumerate(names) if not _METADATA.fullmatch(name)}
            found = {field: [words[w] for w in ws.split() if w in words] for field, ws in _COLUMNS.items()}
            places = {field: each[0] for field, each in found.items() if each}
            if len(places.keys() & _NEEDED) >= len(_NEEDED) - 1:
                return TableLayout(line, separator, names, places)
    return None


class ExportFile:
    def __init__(self, path: Path, layout: TableLayout) -> None:
        self._path, self._layout = path, layout
        if missing := [field for field in _NEEDED if field not in layout.places]:
            raise InputError(f"{path}:{layout.line + 1}: has no column `{missing[0]}`. Export all columns.")
        self._times = Times(lambda: self._cells("created"))
        self._amounts = Amounts(lambda: self._cells("amount", "foreign_amount", "returned"))
        matches = [(m, place) for place, name in enumerate(layout.names) if (m := _METADATA.fullmatch(name))]
        # A refund's row also has its payment's metadata, which does not say what the refund is for.
        self._metadata = {
            operation: [
                (m[2] or m[3] if (m[1] or operation).lower() == operation else f"[{m[1]}]{m[2]}", place)
                for m, place in matches
            ]
            for operation in _BY_PREFIX.values()
        }

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row has one more cell, which is empty and stands for the columns that the file lacks."""
        top, separator, names, _ = self._layout
        width = len(names) - (not names[-1])
        with open_text(self._path) as file:
            reader = csv.reader(islice(file, top + 1, None), delimiter=separator, skipinitialspace=True)
            try:
                for row in reader:
                    if len(row) != width and (any(row[len(names) :]) or _is_cut(row, width)):
                        raise csv.Error(f"has {len(row)} cells where the header has {width}")
                    if len(row) >= width:
                        row.append("")
                        yield top + 1 + reader.line_num, row
            except csv.Error as error:
                raise InputError(
                    f"{self._path}:{top + 1 + reader.line_num}: {error}. Export it again."
                ) from None

    def _cells(self, *fields: str) -> Iterator[str]:
        places = [self._layout.places.get(field, -1) for field in fields]
        return (row[place].strip() for _, row in self._rows() for place in places)

    def read_into(self, account: AccountHistory) -> list[MoneyObject]:
        """Returns the rows that take back an object without naming it."""
        places, takebacks = self._layout.places, []
        fields = itemgetter(*(places.get(field, -1) for field in _COLUMNS))
        for line, row in self._rows():
            try:
                found = self._object(row, *map(str.strip, fields(row)))
            except BadCell as error:
                raise InputError(f"{self._path}:{line}: {error}.") from None
            if found and found.state == UNDONE and found.id.startswith("txn_"):
                takebacks.append(found)
            elif found:
                account.add(found, row[places["id"]].strip())
        return takebacks

    def _object(
        self, row: list[str], id: str, source: str, type: str, created: str, *cells: str
    ) -> MoneyObject | None:
        amount, currency, foreign_amount, foreign_currency, status, captured, returned, *cells_left = cells
        charge, customer, fingerprint, email, card, destination, invoice, description = cells_left
        operation, takes_back = _TYPES.get(_word(type)) or (_BY_PREFIX.get(id.partition("_")[0]), False)
        state = UNDONE if takes_back else _STATES.get(_word(status), MOVED)
        if not operation:
            if id.startswith("txn_") and not type:
                raise BadCell("has no type. Export the column `reporting_category` or `Type`")
            return None
        if "_" not in id:
            raise BadCell(f"{id!r:.40} is not an id. Export it again")
        payer = guest(fingerprint or email) if operation == "payment" else ""
        is_own_source = _BY_PREFIX.get(source.partition("_")[0]) == operation
        if operation == "refund":
            party = charge or ("" if is_own_source else source)
        elif operation == "payment":
            party = customer or payer or card
        else:
            party = destination or (BANK if operation == "payout" else "")
        if foreign_amount and foreign_currency:
            amount, currency = foreign_amount, foreign_currency
        labels = {name: row[place] for name, place in self._metadata[operation] if row[place]}
        if description:
            labels[DESCRIPTION] = description
        if invoice and operation == "payment":
            labels[BILL] = invoice
        currency = _word(cell := currency)
        try:
            if len(currency) != len("usd"):
                raise BadCell("is not a currency. Write its code, such as usd")
            return MoneyObject(
                id=source if is_own_source else id,
                operation=operation,
                created=self._times.read(cell := created),
                amount=self._amounts.read(cell := amount, currency),
                currency=currency,
                party=intern(party),
                card=payer,
                labels=encode_labels(labels),
                state=WAITING if captured and state == MOVED and _word(captured) == "false" else state,
                returned=self._amounts.read(cell := returned, currency) if returned else 0,
            )
        except BadCell as error:
            raise BadCell(f"{cell!r:.40} {error}") from None


def _is_cut(row: list[str], width: int) -> bool:
    """A short row with no id in it is blank, or a footer."""
    return len(row) < width and any(re.fullmatch(r"[a-z]{2,3}_\w+", cell) for cell in row)
