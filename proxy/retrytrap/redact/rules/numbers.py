"""Card numbers and IBANs, which show by their check digits, and numbers that a sentence names."""

import re
from collections.abc import Iterator

from retrytrap.redact.edits import Edit
from retrytrap.redact.placeholders import NO_CVC, bare, masked, tagged

# Each of these patterns starts with a plain character and only then looks behind, which lets the search skip ahead.
_DIGITS = re.compile(
    r"[2-6](?:(?<![\w%/-].)|(?<=/card/.)|(?<=/cards/.))(?<![0-9][.,].)"
    r"(?:[0-9]{13,18}|[0-9]{3}([ +-])[0-9]{4,6}\1[0-9]{4,5}(?:\1[0-9]{3,4})?)"
    r"(?!\w|[.,-][0-9])",
    re.ASCII,
)
_IBAN_START = re.compile(r"[A-Z](?<![A-Za-z0-9].)[A-Z][0-9]{2}(?=[ +-]?[A-Z0-9]{4})")
_NAMED = re.compile(
    r"[acsACS](?<!\w.)(?i:(?:(?<=c)v[cv]2?|(?<=s)ecurity code)(?: is|:)? (?P<cvc>[0-9]{3,4})"
    r"|(?<=s)(?:sn|ocial security number)(?: is|:)? (?P<ssn>[0-9]{3}[ -]?[0-9]{2}[ -]?[0-9]{4})"
    r"|(?<=a)ccount number(?: is|:)? (?P<account>[0-9]{8,17}))\b"
)
# The issuers' prefixes, each with its lengths.
_ISSUED = re.compile(
    r"4(?:\d{15}|\d{18})|(?:5[1-5]|2[2-7]|35|6[045])\d{14}|62\d{14,17}|3[47]\d{13}|3[0689](?:\d{12}|\d{14})"
)
_IBAN_LENGTHS = {
    entry[:2]: int(entry[2:])
    for entry in """AD24 AE23 AL28 AT20 AZ28 BA20 BE16 BG22 BH22 BI27 BR29 BY28 CH21 CR22 CY28 CZ24 DE22 DJ27 DK18
    DO28 EE20 EG29 ES24 FI18 FK18 FO18 FR27 GB22 GE22 GI23 GL18 GR27 GT28 HN28 HR21 HU28 IE22 IL23 IQ23 IS26 IT27
    JO30 KW30 KZ20 LB28 LC32 LI21 LT20 LU20 LV21 LY25 MC27 MD24 ME22 MK19 MN20 MR27 MT31 MU30 NI28 NL18 NO15 OM23
    PK24 PL28 PS29 PT25 QA29 RO24 RS22 RU33 SA24 SC31 SD18 SE24 SI19 SK24 SM27 SO23 ST25 SV28 TL23 TN24 TR26 UA29
    VA22 VG24 XK20 YE30""".split()  # noqa: SIM905
}
PERSONAL_SHOWN = 2  # how many of its last digits the mask of a person's number shows


def number_edits(text: str) -> list[Edit]:
    edits = card_edits(text)
    edits += _iban_edits(text)
    if " " in text:
        for match in _NAMED.finditer(text):
            name = str(match.lastgroup)
            number, shown = match[name], PERSONAL_SHOWN if name == "ssn" else 4
            mask = tagged(NO_CVC, number) if name == "cvc" else masked(number, shown)
            edits.append(Edit(*match.span(name), mask))
    return edits


def card_edits(text: str) -> list[Edit]:
    """Numbers that have an issuer's prefix and length, pass Luhn's check, and stand alone."""
    return [
        Edit(*match.span(), masked(match[0])) for match in _DIGITS.finditer(text) if _is_card(bare(match[0]))
    ]


def _is_card(digits: str) -> bool:
    total = sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    return total % 10 == 0 and _ISSUED.fullmatch(digits) is not None


def _iban_edits(text: str) -> Iterator[Edit]:
    for start in _IBAN_START.finditer(text):
        if length := _IBAN_LENGTHS.get(start[0][:2]):
            iban = re.compile(rf"(?:[ +-]?[A-Z0-9]){{{length}}}(?![A-Za-z0-9])").match(text, start.start())
            if iban and _is_iban(bare(iban[0])):
                yield Edit(*iban.span(), masked(iban[0]))


def _is_iban(iban: str) -> bool:
    return int("".join(str(int(character, 36)) for character in iban[4:] + iban[:4])) % 97 == 1
