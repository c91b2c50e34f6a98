"""Values known to be secret, which are then found under any name and in any place.

This keeps replay true: a token that an answer gave as `access_token`, and that the agent sends
back as `t=`, is recorded as the same stand-in both times.
"""

import re
from collections.abc import Iterator

from retrytrap.redact.edits import Edit
from retrytrap.redact.placeholders import MARK, is_stand_in
from retrytrap.redact.rules.heuristics import SHORTEST, is_distinctive, is_object_id, is_telling_password
from retrytrap.redact.rules.known_numbers import KnownNumbers
from retrytrap.redact.rules.vendor_keys import is_key

MOST_LEARNED = 10_000
_FEW = 32

# What was learned: by which method, the secret, and its stand-in.
News = list[tuple[str, str, str]]

_WORD_START = re.compile(rf"(?<![A-Za-z0-9])(?=(\S.{{{SHORTEST - 1}}}))", re.DOTALL)


class Known:
    def __init__(self) -> None:
        self.additions = 0
        self.numbers = KnownNumbers()
        self.news: News | None = None  # kept only by a copy, for the original to learn
        self._given: dict[str, str] = {}
        # By their first characters, least recently met first.
        self._learned: dict[str, dict[str, str]] = {}

    def give(self, secret: str, stand_in: str) -> None:
        """A secret to find even inside a word, and never to forget."""
        if _is_usable(secret):
            self._given[secret] = stand_in

    def learn(self, secret: str, stand_in: str) -> None:
        is_telling = is_telling_password if stand_in == MARK else is_distinctive
        if not is_telling(secret) or not _is_usable(secret):
            return
        alike = self._learned.pop(secret[:SHORTEST], {})
        self._learned[secret[:SHORTEST]] = alike
        if secret not in alike:
            alike[secret] = stand_in
            self.additions += 1
            self._tell("learn", secret, stand_in)
            if len(alike) > MOST_LEARNED // 10:
                del alike[next(iter(alike))]
            if len(self._learned) > MOST_LEARNED:
                del self._learned[next(iter(self._learned))]

    def learn_number(self, number: str, mask: str) -> None:
        if self.numbers.learn(number, mask):
            self.additions += 1
            self._tell("learn_number", number, mask)

    def hear(self, news: News) -> None:
        for method, secret, stand_in in news:
            getattr(self, method)(secret, stand_in)

    def _tell(self, method: str, secret: str, stand_in: str) -> None:
        if self.news is not None and len(self.news) < MOST_LEARNED:
            self.news.append((method, secret, stand_in))

    def edits(self, text: str) -> Iterator[Edit]:
        if self.numbers:
            yield from self.numbers.edits(text)
        for secret, stand_in in self._given.items():
            start = text.find(secret)
            while start >= 0:
                yield Edit(start, start + len(secret), stand_in)
                start = text.find(secret, start + len(secret))
        if len(self._learned) <= _FEW and not any(head in text for head in self._learned):
            return
        for word in _WORD_START.finditer(text):
            for secret, stand_in in self._learned.get(word[1], {}).items():
                if text.startswith(secret, word.start()):
                    yield Edit(word.start(), word.start() + len(secret), stand_in)


def _is_usable(secret: str) -> bool:
    if len(secret) < SHORTEST or MARK in secret or is_stand_in(secret):
        return False
    return not is_object_id(secret) and not is_key(secret)
