"""The `[replay]` table."""

import re

from msgspec import Struct


class ReplaySettings(Struct, kw_only=True, forbid_unknown_fields=True):
    # Fields that change from run to run: `nonce` at any depth, `metadata[sent_at]`, `messages.*.id`.
    volatile: list[str] = []
    # Regular expressions for text that changes inside a value or a path, such as today's date in a prompt.
    volatile_patterns: list[str] = []
    # Request headers that must match too.
    match_headers: list[str] = []

    def __post_init__(self) -> None:
        for name in self.volatile:
            if not name.strip("[].* "):
                raise ValueError(f"volatile has {name!r}: name a field, such as metadata[sent_at]")
        for pattern in self.volatile_patterns:
            try:
                matches_nothing = re.fullmatch(pattern, "")
            except (re.error, RecursionError, OverflowError) as error:
                raise ValueError(f"volatile_patterns has {pattern!r}, which is not valid: {error}") from None
            if matches_nothing:
                raise ValueError(f"volatile_patterns has {pattern!r}, which matches empty text: use + for *")
