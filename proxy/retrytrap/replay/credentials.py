"""A replay usually runs with dummy credentials, so all credentials match each other.

Other redacted values, such as the user's email addresses, keep their tokens and match only their equals.
"""

from retrytrap.model import Request
from retrytrap.redact.names import Kind, kind_of, path_of
from retrytrap.redact.shapes import keys_in
from retrytrap.redact.tokens import MARK

_KINDS = (Kind.SECRET, Kind.MAYBE_SECRET, Kind.PASSWORD)
_ORDINARY_WORDS = ("key", "sig", "signature")  # credentials only when they were redacted
_MARK_BYTES = MARK.encode()


def were_redacted(request: Request) -> bool:
    return MARK in request.query or _MARK_BYTES in request.body


def without_keys(text: str) -> str:
    """The text with every vendor's key made alike, live or test."""
    if MARK in text:
        for key in list(keys_in(text)):
            text = text.replace(key[0], MARK)
    return text


def levelled(name: str, value: str, dummies: bool) -> str:
    """A dummy such as `token=x` looks like no secret, so only its name can tell."""
    if dummies or MARK in value:
        path = path_of(name)
        if path and (path[-1] in _ORDINARY_WORDS or kind_of(path[-1]) in _KINDS):
            return MARK
    return without_keys(value)
