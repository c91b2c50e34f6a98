"""Tokens in a URL's path, as in a Slack or Discord webhook's URL.

Most are found whatever the host, since a test may route it elsewhere.
"""

import re
from collections.abc import Iterator

from retrytrap.redact.edits import Edit
from retrytrap.redact.placeholders import MARK, hashed, is_marked
from retrytrap.redact.rules.heuristics import is_random, is_uuid

# At these only the host tells that a path holds a token.
HOSTS = (".make.com", ".integromat.com", ".infura.io", ".alchemy.com", ".quiknode.pro", "hc-ping.com")

# What follows a slash. In these the path names the target too, so the token is only a credential.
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
# And in these it must look like one.
_DOUBTFUL = (
    r"webhooks/[0-9]{1,14}/([\w-]{16,})",
    r"(?:hooks?|webhook|incoming|token|access[_-]token|(?:api[_-]?)?key|secret)/([\w-]{20,})(?:/([\w-]{32,}))?",
    r"(?:reset[_-]?password|password[_/-]?reset|(?:verify|confirm)[_-]email|magic[_-]?link)/([\w-]{20,})",
    "(?:" + "|".join(rf"(?<={re.escape(host)}/)" for host in HOSTS) + r")(?:v[0-9]/)?([\w-]{20,})",
)


def _after_slash(*patterns: str) -> re.Pattern[str]:
    return re.compile(f"/(?:{'|'.join(patterns)})", re.ASCII)


_CREDENTIAL = _after_slash(*_CREDENTIALS)
_SURE = _after_slash(*_CREDENTIALS, *_ADDRESSES)
_MAYBE = _after_slash(*_DOUBTFUL)
_ANY = _after_slash(*_CREDENTIALS, *_ADDRESSES, *_DOUBTFUL)


def _tokens(pattern: re.Pattern[str], text: str) -> Iterator[tuple[int, str]]:
    for match in pattern.finditer(text):
        yield from ((match.start(group), token) for group, token in enumerate(match.groups(), 1) if token)


def url_token_edits(text: str) -> list[Edit]:
    if "/" not in text or not _ANY.search(text):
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
