"""Secrets that show by their shape, wherever they stand."""

import re
from collections.abc import Iterator
from functools import cache

from retrytrap.redact.edits import Edit
from retrytrap.redact.tokens import is_token, token

# Text that must be present, and a pattern whose one group is the secret part.
# What comes before the group stays, so a token still shows its vendor and its mode.
_SHAPES = (
    ("k_live_", r"(?<![a-z]{2})[srpe]k_live_(\w{3,})"),
    ("k_test_", r"(?<![a-z0-9])[srpe]k_test_(\w{3,})"),
    ("sk_org_", r"(?<![a-z0-9])sk_org_(?:live_|test_)?+(\w{16,})"),
    ("whsec_", r"whsec_([\w+/]{6,}={0,2})"),
    (
        "_secret_",
        r"\b(?:pi|seti|src|cs|cs_test|cs_live|fcsess|vs|[a-z]{2,6}s)_[A-Za-z0-9]{1,80}_secret_(\w{6,})",
    ),
    ("_secret_", r"\b(?:src_client|fcsess_client|accs|cuss)_secret_(\w{6,})"),
    ("sk-", r"(?<![A-Za-z0-9])sk-(?:ant-(?:[a-z]+[0-9]{2}-)?|proj-|svcacct-|admin-|or-v1-)?+([\w-]{16,})"),
    ("AIza", r"AIza([\w-]{30,})"),
    ("ya29.", r"ya29\.([\w.-]{19,}[\w-])"),
    ("sk_", r"\b(?:gsk|sk)_([A-Za-z0-9]{24,})"),
    ("hf_", r"\bhf_([A-Za-z0-9]{30,})"),
    ("r8_", r"\br8_([A-Za-z0-9]{30,})"),
    ("xai-", r"\bxai-([A-Za-z0-9]{30,})"),
    ("pplx-", r"\bpplx-([A-Za-z0-9]{30,})"),
    ("gh", r"\bgh[pousr]_([A-Za-z0-9]{20,})"),
    ("github_pat_", r"github_pat_(\w{20,})"),
    ("glpat-", r"glpat-([\w-]{16,})"),
    ("xox", r"\bxox[abeprs]-([A-Za-z0-9-]{10,})"),
    ("hooks.slack.com/", r"hooks\.slack\.com/services/\w+/\w+/(\w{16,})"),
    ("SG.", r"\bSG\.[\w-]{16,32}\.([\w-]{16,})"),
    ("IA", r"\bA[KS]IA([A-Z0-9]{16})\b"),
    # A JSON Web Token is no use without its signature, and clients read its claims.
    ("eyJ", r"(?<![\w-])eyJ[\w-]{6,}+\.[\w-]{2,}+\.([\w-]{8,})"),
    ("PRIVATE KEY", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----\s*+((?:[^-\"]|-(?!----))*[^-\s\"])"),
)
_ANY_HINT = "|".join(dict.fromkeys(re.escape(hint) for hint, _ in _SHAPES))

_DIGITS = re.compile(
    r"(?<![\w%/-])(?<![0-9][.,])"
    r"(?:[2-6][0-9]{13,18}|[2-6][0-9]{3}([ +-])[0-9]{4,6}\1[0-9]{4,5}(?:\1[0-9]{3,4})?)"
    r"(?!\w|[.,-][0-9])",
    re.ASCII,
)
# The issuers' prefixes, each with its lengths.
_ISSUED = (
    r"4(?:\d{15}|\d{18})|(?:5[1-5]|2[2-7]|35|6[045])\d{14}|62\d{14,17}|3[47]\d{13}|3[0689](?:\d{12}|\d{14})"
)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


def keys_in(text: str) -> Iterator[re.Match[str]]:
    """Vendors' keys and their tokens. Group 1 is the secret part."""
    if _compiled(_ANY_HINT).search(text):
        for hint, pattern in _SHAPES:
            if hint in text:
                yield from _compiled(pattern).finditer(text)


def key_edits(text: str) -> list[Edit]:
    return [Edit(*key.span(1), token(key[1])) for key in keys_in(text) if not is_token(key[1])]


def is_key(text: str) -> bool:
    return any(key.span() == (0, len(text)) for key in keys_in(text))


def card_edits(text: str) -> list[Edit]:
    """Numbers that have an issuer's prefix and length, pass Luhn's check, and stand alone."""
    return [
        Edit(*match.span(), masked_card(match[0]))
        for match in _DIGITS.finditer(text)
        if _is_card(re.sub(r"\D", "", match[0]))
    ]


def masked_card(number: str) -> str:
    """Keeps the last four digits, which the answer shows anyway. A hash could be reversed by trial."""
    digits = re.sub(r"\D", "", number)
    return "X" * (len(digits) - 4) + digits[-4:]


def _is_card(digits: str) -> bool:
    total = sum(sum(divmod(int(digit) * (1 + place % 2), 10)) for place, digit in enumerate(reversed(digits)))
    return total % 10 == 0 and _compiled(_ISSUED).fullmatch(digits) is not None
