"""Secrets that show by their shape, wherever they stand: vendors' keys, and the tokens in URLs such as a webhook's."""

import re
from collections.abc import Iterator
from functools import cache

from retrytrap.redact.edits import Edit
from retrytrap.redact.placeholders import MARK, hashed, is_marked
from retrytrap.redact.rules.heuristics import is_random, is_slug, is_uuid

# Each row has a text that such a key always holds, and a pattern whose one group is the secret part.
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
# Ordinary names have these prefixes too, such as `sk-hynix-quarterly-earnings`.
_ALSO_WORDS = ("sk-", "sk-ant-", "sk-admin-")

_ALNUM = "A-Za-z0-9"
_HEX = "0-9a-fA-F"
_URL_SAFE = "A-Za-z0-9_-"
_DOTTED = "A-Za-z0-9_.-"
_BASE64 = "A-Za-z0-9+/=_-"

# Keys that are a prefix and then a random part: its alphabet, its least length, and the prefixes. Most of these are
# facts from the rules of gitleaks (github.com/gitleaks/gitleaks, MIT). After an unmistakable prefix we accept a
# shorter part than the vendor issues.
_TABLE = (
    (
        _ALNUM,
        16,
        "shpat_ shpca_ shppa_ shpss_ shippo_live_ shippo_test_ sm_aat_ sm_pat_ sm_sat_ sk_prod_ rk_prod_",
    ),
    (_ALNUM, 20, "lin_api_ lin_oauth_ dop_v1_ doo_v1_ dor_v1_ sntryu_ rubygems_ rdme_ CLOJARS_ LTAI"),
    (_ALNUM, 20, "s-s4t2ud- s-s4t2af- AGE-SECRET-KEY-1 dp.pt. dp.sa. dp.ct."),
    (_ALNUM, 24, "npm_ ntn_ pnu_ api_org_ p8e-"),
    (_ALNUM, 50, "EZAK EZTK AKCp"),
    (_ALNUM, 100, "EAAM EAAC"),
    (_HEX, 32, "dapi pul- sbp_"),
    (_URL_SAFE, 10, "xapp- xoxc- xoxd- xoxo- FLWSECK_TEST- FLWSECK-"),
    (_URL_SAFE, 16, "glcbt- gldt- glffct- glft- glimt- glagent- gloas- glptt- glrt- glsoat- GR1348941"),
    (_URL_SAFE, 20, "sq0atp- sq0csp- duffel_test_ duffel_live_ xkeysib- PMAK- HRKU- glsa_ fio-u- pypi-AgE"),
    (_URL_SAFE, 20, "dckr_pat_ sb_secret_ lsv2_pt_ lsv2_sk_ tvly- nvapi- GOCSPX- figd_"),
    (_URL_SAFE, 40, "fo1_ sgp_ tk-us- sha256~ hvs. hvb. atlasv1."),
    (_URL_SAFE, 60, "EAAA"),
    (_DOTTED, 24, "pscale_tkn_ pscale_oauth_ pscale_pw_ dt0c01. dp.st."),
    (_BASE64, 32, "glc_ sntrys_ ops_eyJ bedrock-api-key- ATATT3"),
    (_BASE64, 100, "fm1a_ fm1r_ fm2_ ABSK"),
)
_PREFIXES = {prefix: (alphabet, length) for alphabet, length, names in _TABLE for prefix in names.split()}

# A token in a URL's path is found whatever the host, since a test may route it elsewhere. These hosts are the
# exception: nothing else in their paths tells that a token follows.
TOKEN_HOSTS = (".make.com", ".integromat.com", ".infura.io", ".alchemy.com", ".quiknode.pro", "hc-ping.com")

# Each pattern below follows a slash. In these the rest of the path names the target, so a token is only a credential.
_CREDENTIALS = (
    r"(?:services|workflows|triggers|commands|actions|app)/[TE][A-Z0-9]{1,20}/(?:[A-Z0-9]{1,30}/){1,2}([\w-]{12,})",
    r"(?<=hooks\.slack\.com/)services/\w++/\w++/(\w{16,})",
    r"(?:webhooks|interactions)/[0-9]{15,22}/([\w-]{16,})",  # Discord
    r"bot[0-9]{1,16}:([\w-]{8,})",  # Telegram
)
# In these the token is all that tells one target from another.
_ADDRESSES = (
    r"IncomingWebhook/([\w-]{16,})(?:/[\w-]{36}/([\w-]{16,}))?",  # Teams
    r"hooks/(?:catch|standard)/[0-9]{1,12}/(\w{5,})",  # Zapier
    r"integration/(\w{32})/enqueue",  # PagerDuty
    r"with/key/([\w-]{16,})",  # IFTTT
)
# In these the word may be an ordinary id, so it counts as a token only if it looks random.
_DOUBTFUL = (
    r"webhooks/[0-9]{1,14}/([\w-]{16,})",
    r"(?:hooks?|webhook|incoming|token|access[_-]token|(?:api[_-]?)?key|secret)/([\w-]{20,})(?:/([\w-]{32,}))?",
    r"(?:reset[_-]?password|password[_/-]?reset|(?:verify|confirm)[_-]email|magic[_-]?link)/([\w-]{20,})",
    "(?:" + "|".join(rf"(?<={re.escape(host)}/)" for host in TOKEN_HOSTS) + r")(?:v[0-9]/)?([\w-]{20,})",
)


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII)


@cache
def _prefixed(prefix: str) -> re.Pattern[str]:
    alphabet, length = _PREFIXES[prefix]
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
    for prefix in sorted(filter(text.__contains__, _PREFIXES)):
        yield from (
            key for key in _prefixed(prefix).finditer(text) if key[1][0].isdigit() or not is_slug(key[1])
        )


def key_edits(text: str) -> list[Edit]:
    return [Edit(*key.span(1), hashed(key[1])) for key in keys_in(text) if not is_marked(key[1])]


def is_key(text: str) -> bool:
    return any(key.span() == (0, len(text)) for key in keys_in(text))


def _after_slash(*patterns: str) -> re.Pattern[str]:
    return re.compile(f"/(?:{'|'.join(patterns)})", re.ASCII)


_CREDENTIAL = _after_slash(*_CREDENTIALS)
_SURE = _after_slash(*_CREDENTIALS, *_ADDRESSES)
_MAYBE = _after_slash(*_DOUBTFUL)


def _tokens(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, str]]:
    for match in pattern.finditer(text):
        yield from ((match.start(group), token) for group, token in enumerate(match.groups(), 1) if token)


def url_token_edits(text: str) -> list[Edit]:
    if "/" not in text:
        return []
    found = list(_tokens(_SURE, text))
    for start, token in _tokens(_MAYBE, text):
        # Under a collection a UUID is an id.
        if is_random(token) and not (is_uuid(token) and text.endswith("s/", 0, start)):
            found.append((start, token))
    return [Edit(start, start + len(token), hashed(token)) for start, token in found if not is_marked(token)]


def credential_spans(text: str) -> list[tuple[int, int]]:
    """The spans of redacted tokens that are only credentials, and do not name the target."""
    return [
        (start, start + len(token)) for start, token in _tokens(_CREDENTIAL, text) if token.startswith(MARK)
    ]
