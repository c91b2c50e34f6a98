"""Keys that show by their shape, wherever they stand."""

import re
from collections.abc import Iterator
from functools import cache

from retrytrap.redact.edits import Edit
from retrytrap.redact.placeholders import MARK, hashed, is_marked
from retrytrap.redact.rules.heuristics import is_slug
from retrytrap.redact.rules.vendor_prefixes import PREFIXES

# A hint, which is text that must be present, and a pattern whose one group is the secret part.
# What comes before the group stays, so a redacted key still shows its vendor and its mode.
_SHAPES = (
    ("k_live_", r"(?<![a-z]{2})[srpe]k_live_(\w{3,})"),
    ("k_test_", r"(?<![a-z0-9])[srpe]k_test_(\w{3,})"),
    ("sk_org_", r"(?<![a-z0-9])sk_org_(?:live_|test_)?+(\w{16,})"),
    ("whsec_", r"whsec_([\w+/]{6,}(?:={1,2}(?![\w=]))?)"),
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
    *((f"gh{kind}_", rf"\bgh{kind}_([A-Za-z0-9]{{20,}})") for kind in "pousr"),
    ("github_pat_", r"github_pat_(\w{20,})"),
    ("glpat-", r"glpat-([\w-]{16,})"),
    *((f"xox{kind}-", rf"\bxox{kind}-([A-Za-z0-9-]{{10,}})") for kind in "abeprs"),
    (":AA", r"(?<![0-9])[0-9]{6,16}:(AA[\w-]{30,})"),  # Telegram
    (f":{MARK}", rf"(?<![\w.-])[0-9]{{6,16}}:({MARK}[a-z]{{24,}})"),
    ("Q~", r"(?<![\w~.-])[\w~.]{3}[0-9]Q~([\w~.-]{31,34})(?![\w~.-])"),  # Microsoft Entra
    ("pat", r"pat(?<!\wpat)[A-Za-z0-9]{14}\.([A-Za-z0-9]{64})\b"),  # Airtable
    ("SG.", r"\bSG\.[\w-]{16,32}\.([\w-]{16,})"),
    *((prefix, rf"\b{prefix}([A-Z0-9]{{16}})\b") for prefix in ("AKIA", "ASIA", "ABIA")),
    # A JSON Web Token is no use without its signature, and clients read its claims.
    ("eyJ", r"eyJ(?<![\w-]eyJ)[\w-]{6,}+\.[\w-]{2,}+\.([\w-]{8,})"),
    ("PRIVATE KEY", r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----\s*+((?:[^-\"]|-(?!----))*[^-\s\"])"),
)
# Ordinary names start so too, such as `sk-hynix-quarterly-earnings`.
_ALSO_WORDS = ("sk-", "sk-ant-", "sk-admin-")


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


@cache
def _prefixed(prefix: str) -> re.Pattern[str]:
    alphabet, length = PREFIXES[prefix]
    start = re.escape(prefix)
    if prefix[-1].isalnum():  # any long base64 holds these letters somewhere
        before, body = r"\w+/-", f"[{alphabet}]{{{length},{length * 20}}}+(?![+/=\\w])"
    else:
        before, body = "A-Za-z0-9", f"[{alphabet}]{{{length},}}"
    return _compiled(f"{start}(?<![{before}]{start})({body}|{MARK}[a-z]+)")


def keys_in(text: str) -> Iterator[re.Match[str]]:
    """Vendors' keys, redacted or not. Group 1 is the secret part."""
    for hint, pattern in _SHAPES:
        if hint in text:
            for key in _compiled(pattern).finditer(text):
                if text[key.start() : key.start(1)] not in _ALSO_WORDS or not is_slug(key[1]):
                    yield key
    for prefix in sorted(filter(text.__contains__, PREFIXES)):
        yield from (
            key for key in _prefixed(prefix).finditer(text) if key[1][0].isdigit() or not is_slug(key[1])
        )


def key_edits(text: str) -> list[Edit]:
    return [Edit(*key.span(1), hashed(key[1])) for key in keys_in(text) if not is_marked(key[1])]


def is_key(text: str) -> bool:
    return any(key.span() == (0, len(text)) for key in keys_in(text))
