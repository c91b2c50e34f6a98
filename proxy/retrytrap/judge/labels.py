"""What an object's metadata and description say about its intent, when the settings name no field that does.

A label is one of three things. A *reference*, such as `order_id`, names the work. *Noise*, such as `trace_id`, a time
or a model's wording, differs between the attempts at one piece of work. Anything else can only tell two intents apart.
"""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal, NamedTuple

import msgspec

from retrytrap.model.account import BILL, MoneyObject

_WORK = "order|ticket|invoice|case|booking|reservation|rma|return|claim|cart|checkout|purchase|group"
_ID = "id|ids|uuid|no|nr|num|number|ref|reference|key|code"
_REFERENCE = re.compile(rf"(?:.*_)?(?:{_WORK})(?:_?(?:{_ID}))?|reference")
_NOISE = re.compile(
    r"(?:^|_)(?:attempts?|retry|retries|try|tries|trace|traceparent|span|correlation|idempotency|nonce|worker|host"
    r"|hostname|pod|pid|ip|agent|model|version|release|timestamp|time|ts|at$|^uuid$|^sent"
    rf"|(?:request|req|run|job|task|call|session|thread|message|event|execution|invocation)_?(?:{_ID})$)(?:_|$)"
)
_PROSE = re.compile(r"(?:^|_)(?:description|reason|notes?|comment|memo|message|summary|by)$")
# Such an id may name the work, unless it is that of a party or of what is sold.
_OTHER_ID = re.compile(
    r"(?!.*(?:customer|user|member|account|tenant|org|shop|store|site|merchant|seller|plan|price|product|sub))"
    rf".+_(?:{_ID})"
)
_ASIDES = re.compile(
    r"(?i)(?:[\d-]{10}[T ])?\b\d\d?:\d\d[\d:.]*Z?|\b(?:attempt|retry|try)\W{0,3}\d+(?: of \d+|/\d+)?"
)
_NUMBERED = re.compile(r"(?<![\w-])[\w-]*\d[\w-]*")
_NAMED_WORK = re.compile(rf"(?i)\b(?:{_WORK})\W{{0,3}}(?:(?:{_ID})\W{{1,3}})?([\w-]*\d[\w-]*)")
# A spreadsheet has rounded such a number, so that different ones look equal.
_ROUNDED = re.compile(r"\d(?:[.,]\d+)?E\+\d+")
_decode = msgspec.json.Decoder(dict[str, object]).decode


class Labels(NamedTuple):
    telling: dict[str, str]  # without the noise
    references: list[tuple[str, str]]
    declared: dict[str, str]  # those in `audit.id_fields`

    def differ_from(self, other: "Labels") -> bool:
        """Declared ids outrank the rest, but for the bill, which a subscription's cycles differ in."""
        theirs = other.telling
        if self.declared.keys() & other.declared.keys():
            bills = self.telling.get(BILL), theirs.get(BILL)
            return _conflict(self.declared, other.declared) or (all(bills) and bills[0] != bills[1])
        return _conflict(self.telling, theirs)


def _conflict(ours: dict[str, str], theirs: dict[str, str]) -> bool:
    return any(theirs.get(name, value) != value for name, value in ours.items())


_NONE = Labels({}, [], {})


def labels_of(found: MoneyObject, id_fields: Collection[str]) -> Labels:
    if not found.labels:
        return _NONE
    labels = Labels({}, [], {})
    for name, given in _decode(found.labels).items():
        value = "" if given is None else str(given).strip()
        if not value or ("E+" in value and _ROUNDED.fullmatch(value)):
            continue
        if name in id_fields:
            labels.declared[name] = value
        role = role_of(name)
        if role == "prose" or (role != "noise" and (" " in value or ":" in value)):
            if named := _NAMED_WORK.search(value):
                labels.references.append((name, named[1]))
            value = " ".join(_NUMBERED.findall(_ASIDES.sub("", value))) or ("" if role == "prose" else value)
        if value and role != "noise":
            labels.telling[name] = value
            if role == "reference" and (not value.isalpha() or len(value) > len("unknown")):
                labels.references.append((name, value))
    return labels


@lru_cache(4096)
def role_of(name: str) -> Literal["reference", "noise", "prose", "id", "other"]:
    words = "_".join(re.findall(r"[A-Z]?[a-z\d]+|[A-Z]+(?![a-z])", name)).lower()
    if _REFERENCE.fullmatch(words):
        return "reference"
    if _NOISE.search(words):
        return "noise"
    return "prose" if _PROSE.search(words) else "id" if _OTHER_ID.fullmatch(words) else "other"
