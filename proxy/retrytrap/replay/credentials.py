"""A replay usually runs with dummy credentials, so all credentials match each other.

Other redacted values, such as the user's email addresses, keep their hashes and match only their equals.
"""

from retrytrap.model.http import Request
from retrytrap.redact.edits import Edit, apply
from retrytrap.redact.placeholders import MARK
from retrytrap.redact.rules.field_names import PASSWORDS, FieldKind, kind_of, path_of
from retrytrap.redact.rules.vendor_keys import credential_spans, keys_in

_KINDS = (FieldKind.SECRET, FieldKind.MAYBE_SECRET, *PASSWORDS)
_ORDINARY_WORDS = ("key", "sig", "signature")  # these name a credential only if its value was redacted


def were_redacted(request: Request) -> bool:
    return MARK in request.query or MARK.encode() in request.body


def without_keys(text: str, instead: str = MARK) -> str:
    """Replaces every redacted API key in the text with `instead`, so that live and test keys match."""
    if MARK not in text:
        return text
    spans = [*(key.span() for key in keys_in(text)), *credential_spans(text)]
    return apply(text, [Edit(start, end, instead) for start, end in spans])


def names_credential(name: str) -> bool:
    path = path_of(name)
    return bool(path) and (path[-1] in _ORDINARY_WORDS or kind_of(path[-1]) in _KINDS)


def comparable_value(name: str, value: str, dummies: bool) -> str:
    """The value with its credentials replaced by one mark, so that any credential matches any other.

    A dummy such as `token=x` was never redacted. With `dummies`, the field's name alone marks it as a credential.
    """
    return MARK if (dummies or MARK in value) and names_credential(name) else without_keys(value)
