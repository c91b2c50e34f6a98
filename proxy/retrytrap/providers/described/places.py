"""Places: where a description says that a value is.

A place is a `{name}` from the path, a field such as `sum.value` or `lines.*.amount`, `header:Name`, or
`answer:` and a field of the answer. Several names may be joined, as in `{owner}/{repo}`.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from itertools import islice
from typing import Any

from retrytrap.formats.forms import Params, flatten
from retrytrap.formats.json import dig, id_of, integer
from retrytrap.formats.mail import addresses_in
from retrytrap.model.money import decimals
from retrytrap.model.recording import ADDRESSED
from retrytrap.providers.described.spec import Places, as_list
from retrytrap.providers.plain_answers import MOST_FIELDS

_MAILBOX = re.compile(r"[^<]{0,100}<[^<>@]+@[^<>]+>")
_NAME = re.compile(r"\{(\w+)\}")


@dataclass(frozen=True)
class Values:
    """Those of a request, of an answer, or of one item of a list."""

    body: Any
    headers: Mapping[str, str]  # in lower case
    in_path: Mapping[str, str]
    # A GraphQL field's or an MCP tool's, which come before the body's own fields.
    arguments: Params | None = None
    answer: Any = None

    @property
    def variables(self) -> Params:
        """For an expression."""
        fields = self.body if self.arguments is None else self.arguments
        return {
            "request": {**(fields if isinstance(fields, dict) else {}), **self.in_path},
            "body": self.body,
        }

    def all_at(self, places: Places) -> list[Any]:
        return next(filter(None, map(self._at, as_list(places))), [])

    def texts(self, places: Places) -> list[str]:
        found = (list(filter(None, map(id_of, self._at(place)))) for place in as_list(places))
        return next(filter(None, found), [])

    def text(self, places: Places) -> str | None:
        return ", ".join(dict.fromkeys(self.texts(places))) or None

    def amount(self, places: Places, currency: str | None, *, major_units: bool) -> int | None:
        """Several are added up."""
        amounts = [
            _smallest_units(each, currency) if major_units else integer(each) for each in self.all_at(places)
        ]
        return integer(sum(filter(None, amounts))) if amounts and None not in amounts else None

    def contents(self, places: Places) -> list[int]:
        """A digest of each."""
        return sorted({hash(str(each).strip()) for each in self.all_at(places)})

    def content(self, places: Places) -> int:
        """A digest of them all, or 0."""
        return hash(tuple(found)) if (found := self.contents(places)) else 0

    def longest_sentence(self) -> str:
        """Of a message, its text, whatever the API calls that."""
        texts = (value for _, value in islice(flatten(self.body), MOST_FIELDS) if isinstance(value, str))
        return max(
            (text.strip() for text in texts if " " in text and not _MAILBOX.fullmatch(text)),
            key=len,
            default="",
        )

    def _at(self, place: str) -> list[Any]:
        source, _, name = place.partition(":")
        if source.lower() in ("header", "headers"):
            return _present([self.headers.get(name.strip().lower())])
        if source.lower() == "answer":
            return _fields(self.answer, name.strip())
        if (name := place.strip("{}")) in self.in_path:
            return [self.in_path[name]]
        if _NAME.search(place):
            return _present([_NAME.sub(lambda name: self.text(name[1]) or "", place)])
        return _fields(self.arguments, place) or _fields(self.body, place)


def values_in(document: Any, headers: Mapping[str, str] | None = None) -> Values:
    return Values(document, headers or {}, {})


def names_of(operation: str, targets: list[str]) -> list[str]:
    """The targets in one spelling."""
    if operation == "email":
        targets = [address for text in targets for address in addresses_in(text)]
    elif operation == "sms":
        targets = [re.sub(r"[\s().-]", "", text) for text in targets]
    elif operation in ("comment", "issue"):
        targets = [text.lower() for text in targets]
    return sorted(set(targets)) if operation in ADDRESSED else list(dict.fromkeys(targets))


def _fields(document: Any, place: str) -> list[Any]:
    found = [document]
    for name in place.replace("[", ".").replace("]", "").split("."):
        found = [item for each in found for item in (_members(each) if name == "*" else [dig(each, name)])]
    return _present(_items(found))


def _members(value: Any) -> list[Any]:
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []


def _items(values: list[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _present(values: list[Any]) -> list[Any]:
    return [value for value in values if value not in (None, "")]


def _smallest_units(amount: Any, currency: str | None) -> int | None:
    if not re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]{0,20})?", text := str(amount).strip()):
        return None
    return round(Decimal(text).scaleb(decimals(currency)))
