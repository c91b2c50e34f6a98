"""The `[redact]` table."""

import re

from msgspec import Struct


class RedactSettings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    fields: tuple[str, ...] = ()  # more headers, parameters and JSON keys to redact, such as `shipping.phone`
    patterns: tuple[str, ...] = ()  # regular expressions; in one with groups, the first group is the secret
    keep: tuple[str, ...] = ()  # fields that only sound secret

    def __post_init__(self) -> None:
        for name in (*self.fields, *self.keep):
            if not any(character.isalnum() for character in name):
                raise ValueError(f"{name!r} is not a field name. Give one such as 'billing_details.email'")
        for pattern in self.patterns:
            try:
                re.compile(pattern)
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"the pattern {pattern!r} is not a regular expression: {error}") from None
