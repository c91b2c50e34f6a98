"""Values known to be secret, which are then found under any name and in any place.

This keeps replay true: a token that an answer gave as `access_token`, and that the agent sends
back as `t=`, is recorded as the same placeholder both times.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from retrytrap.redact.edits import Edit
from retrytrap.redact.placeholders import MARK, is_placeholder
from retrytrap.redact.rules.heuristics import SHORTEST, is_distinctive, is_distinctive_password, is_object_id
from retrytrap.redact.rules.known_numbers import KnownNumbers
from retrytrap.redact.rules.vendor_keys import is_key

MOST_LEARNED = 10_000
_FEW = 32

_WORD_START = re.compile(rf"(?<![A-Za-z0-9])(?=(\S.{{{SHORTEST - 1}}}))", re.DOTALL)


class Discovery(NamedTuple):
    """Something that a worker's copy has learned, for the original to learn too."""

    kind: Literal["secret", "number"]
    value: str
    placeholder: str


class KnownSecrets:
    def __init__(self) -> None:
        self.additions = 0  # a cache of "nothing to redact" holds only until this changes
        self.numbers = KnownNumbers()
        self.discoveries: list[Discovery] | None = None  # kept only by a worker's copy
        self.searched: list[str] | None = None  # kept only while `watching`
        self._permanent: dict[str, str] = {}
        # By their first characters, least recently met first.
        self._learned: dict[str, dict[str, str]] = {}

    def add_permanent(self, secret: str, placeholder: str) -> None:
        """A secret to find even inside a word, and never to forget."""
        if _is_usable(secret):
            self._permanent[secret] = placeholder

    def learn(self, secret: str, placeholder: str) -> None:
        is_recognisable = is_distinctive_password if placeholder.startswith(f"{MARK}_") else is_distinctive
        if not is_recognisable(secret) or not _is_usable(secret):
            return
        alike = self._learned.pop(secret[:SHORTEST], {})
        self._learned[secret[:SHORTEST]] = alike
        if secret not in alike:
            alike[secret] = placeholder
            self.additions += 1
            self._note(Discovery("secret", secret, placeholder))
            if len(alike) > MOST_LEARNED // 10:
                del alike[next(iter(alike))]
            if len(self._learned) > MOST_LEARNED:
                del self._learned[next(iter(self._learned))]

    def learn_number(self, number: str, mask: str) -> None:
        if self.numbers.learn(number, mask):
            self.additions += 1
            self._note(Discovery("number", number, mask))

    def merge(self, discoveries: list[Discovery]) -> None:
        for kind, value, placeholder in discoveries:
            (self.learn if kind == "secret" else self.learn_number)(value, placeholder)

    def _note(self, discovery: Discovery) -> None:
        if self.discoveries is not None and len(self.discoveries) < MOST_LEARNED:
            self.discoveries.append(discovery)

    def values(self) -> set[str]:
        """All that has been learned, and not yet forgotten."""
        return self.numbers.values().union(*self._learned.values())

    @contextmanager
    def watching(self) -> Iterator[list[str]]:
        """Gives a list of the texts in which known values are looked for meanwhile."""
        self.searched = []
        try:
            yield self.searched
        finally:
            self.searched = None

    def note_searched(self, text: str) -> None:
        if self.searched is not None:
            self.searched.append(text)

    def edits(self, text: str) -> Iterator[Edit]:
        self.note_searched(text)
        if self.numbers:
            yield from self.numbers.edits(text)
        for secret, placeholder in self._permanent.items():
            start = text.find(secret)
            while start >= 0:
                yield Edit(start, start + len(secret), placeholder)
                start = text.find(secret, start + len(secret))
        if len(self._learned) <= _FEW and not any(map(text.__contains__, self._learned)):
            return
        for word in _WORD_START.finditer(text):
            for secret, placeholder in self._learned.get(word[1], {}).items():
                if text.startswith(secret, word.start()):
                    yield Edit(word.start(), word.start() + len(secret), placeholder)


def _is_usable(secret: str) -> bool:
    if len(secret) < SHORTEST or MARK in secret or is_placeholder(secret):
        return False
    return not is_object_id(secret) and not is_key(secret)
