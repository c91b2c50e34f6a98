"""A replay usually runs with dummy credentials, so all credentials match each other.

Other redacted values, such as the user's email addresses, keep their hashes and match only their equals.
"""

from functools import lru_cache

from retrytrap.model.http import Request
from retrytrap.redact.edits import Edit, apply
from retrytrap.redact.placeholders import MARK
from retrytrap.redact.rules.field_names import PASSWORDS, FieldKind, kind_of, path_of
from retrytrap.redact.rules.vendor_keys import credential_spans, keys_in

_KINDS = (FieldKind.SECRET, FieldKind.MAYBE_SECRET, *PASSWORDS)
_ORDINARY_WORDS = ("key", "sig", "signature")  # credentials only when they were redacted
_LONGEST_REMEMBERED = 2**14
_MARK_BYTES = MARK.encode()


def were_redacted(request: Request) -> bool:
    return MARK in request.query or request.body.find(_MARK_BYTES) >= 0


def without_keys(text: str, instead: str = MARK) -> str:
    """The text with every vendor's key made alike, live or test."""
    if MARK not in text:
        return text
    return (_remembering if len(text) < _LONGEST_REMEMBERED else _without_keys)(text, instead)


def _without_keys(text: str, instead: str) -> str:
    spans = [*(key.span() for key in keys_in(text)), *credential_spans(text)]
    return apply(text, [Edit(start, end, instead) for start, end in spans])


# Each request to a model repeats all the texts of the one before.
_remembering = lru_cache(maxsize=1024)(_without_keys)


def names_credential(name: str) -> bool:
    path = path_of(name)
    return bool(path) and (path[-1] in _ORDINARY_WORDS or kind_of(path[-1]) in _KINDS)


def comparable_value(name: str, value: str, dummies: bool) -> str:
    """The value with any credential made alike. A dummy such as `token=x` shows only by its name."""
    return MARK if (dummies or MARK in value) and names_credential(name) else without_keys(value)
