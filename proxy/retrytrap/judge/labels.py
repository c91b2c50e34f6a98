"""What an object's metadata and description say about its intent, when the settings name no field that does.

A *reference*, such as `order_id`, names the work, and a *part*, such as `line_item`, names a piece of it. *Noise*, such
as `trace_id`, a time or a model's wording, differs between the attempts at one piece of work. Any other label may be
either, so it tells two objects apart unless a reference says that they are for the same work.
"""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal

import msgspec
from msgspec import Struct

from retrytrap.model.account import BILL, MoneyObject

_WORK = "order|ticket|invoice|case|booking|reservation|rma|return|claim|cart|checkout|purchase|group"
_PARTS = (
    "item|line|sku|product|variant|seat|part|split|share|instal+ment|sequence|index|period|month|week|cycle"
)
_ID = "id|ids|uuid|no|nr|num|number|ref|reference|key|code"
_REFERENCE = re.compile(rf"(?:.*_)?(?:{_WORK})(?:_?(?:{_ID}))?|reference")
_NOISE = re.compile(
    r"(?:^|_)(?:attempts?|retry|retries|try|tries|trace|traceparent|span|correlation|idempotency|nonce|worker|host"
    r"|hostname|pod|pid|ip|agent|model|version|release|timestamp|time|ts|at$|^uuid$|^sent"
    rf"|(?:request|req|run|job|task|call|use|session|thread|message|event|execution|invocation)_?(?:{_ID})$)(?:_|$)"
)
_PART = re.compile(rf"(?:^|_)(?:{_PARTS})s?(?:_|$)")
_PROSE = re.compile(r"(?:^|_)(?:description|reason|notes?|comment|memo|message|summary|by)$")
# Such an id may name the work, unless it is that of a party or of what is sold.
_OTHER_ID = re.compile(
    r"^(?!.*(?:customer|user|member|account|tenant|org|shop|store|site|merchant|seller|plan|price|product|sub))"
    rf".+_(?:{_ID})$"
)
_ASIDES = re.compile(
    r"(?i)(?:[\d-]{10}[T ])?\b\d\d?:\d\d[\d:.]*Z?|\b(?:attempt|retry|try)\W{0,3}\d+(?: of \d+|/\d+)?"
)
_NUMBERED = re.compile(r"(?<![\w-])[\w-]*\d[\w-]*")
_NAMED_WORK = re.compile(rf"(?i)\b(?:{_WORK})\W{{0,3}}(?:(?:{_ID})\W{{1,3}})?([\w-]*\d[\w-]*)")
_NAMED_PART = re.compile(rf"(?i)\b(?:{_PARTS})\W{{1,3}}[\w-]*\d[\w-]*")
# A spreadsheet has rounded such a number, so that different ones look equal.
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+\d+")
_decode = msgspec.json.Decoder(dict[str, object]).decode


Role = Literal["reference", "part", "noise", "prose", "id", "other"]
Marks = dict[str, str]


class Labels(Struct, gc=False):
    given: Marks
    references: Marks
    declared: Marks  # those in `audit.id_fields`

    def marks(self) -> Marks:
        """What is left of each label without the noise. Of words, only the numbers are."""
        marks = {}
        for name, value in self.given.items():
            role = role_of(name)
            if role == "prose" or (role in ("id", "other") and (" " in value or ":" in value)):
                numbers = " ".join(_NUMBERED.findall(_ASIDES.sub("", value)))
                value = numbers or ("" if role == "prose" else value)
            if value and role != "noise":
                marks[name] = value
        return marks

    def parts(self) -> Marks:
        named = ((name, _NAMED_PART.search(value)) for name, value in self.given.items())
        parts = {name: value for name, value in self.given.items() if role_of(name) == "part"}
        return {name: match[0].lower() for name, match in named if match} | parts

    def name_other_work_than(self, other: "Labels") -> bool:
        """Declared ids outrank the rest, but for the bill, which a subscription's cycles differ in."""
        if self.declared.keys() & other.declared.keys():
            bills = self.given.get(BILL), other.given.get(BILL)
            return conflict(self.declared, other.declared) or (all(bills) and bills[0] != bills[1])
        return conflict(self.references, other.references) or conflict(self.parts(), other.parts())


def conflict(ours: Marks, theirs: Marks) -> bool:
    return any(theirs.get(name, value) != value for name, value in ours.items())


def labels_of(found: MoneyObject, id_fields: Collection[str]) -> Labels:
    given, references, declared = {}, {}, {}
    for name, raw in _decode(found.labels or b"{}").items():
        value = "" if raw is None else str(raw).strip()
        if not value or ("E+" in value and _ROUNDED.fullmatch(value)):
            continue
        given[name] = value
        if name in id_fields:
            declared[name] = value
        if " " in value and (named := _NAMED_WORK.search(value)):
            references[name] = named[1]
        elif role_of(name) == "reference" and (not value.isalpha() or len(value) > len("unknown")):
            references[name] = value
    return Labels(given, references, declared)


@lru_cache(4096)
def role_of(name: str) -> Role:
    words = "_".join(re.findall(r"[A-Z]?[a-z\d]+|[A-Z]+(?![a-z])", name)).lower()
    if _REFERENCE.fullmatch(words):
        return "reference"
    roles: dict[Role, re.Pattern[str]] = {"noise": _NOISE, "prose": _PROSE, "part": _PART, "id": _OTHER_ID}
    return next((role for role, pattern in roles.items() if pattern.search(words)), "other")
