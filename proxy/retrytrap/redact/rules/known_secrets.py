"""Values known to be secret, which are then found under any name and in any place.

This keeps replay true: a token that an answer gave as `access_token`, and that the agent sends
back as `t=`, is recorded as the same placeholder both times.
"""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

from retrytrap.model.http import Request
from retrytrap.redact.edits import Edit
from retrytrap.redact.placeholders import MARK, bare, is_placeholder
from retrytrap.redact.rules.heuristics import SHORTEST, is_distinctive, is_distinctive_password, is_object_id
from retrytrap.redact.rules.vendor_keys import is_key

MOST_LEARNED = 10_000
_FEW = 32  # up to this many secrets, it is quicker to look for each than to look up each word

_WORD_START = re.compile(rf"(?<![A-Za-z0-9])(?=(\S.{{{SHORTEST - 1}}}))", re.DOTALL)

_MOST_NUMBERS = 10_000
_MOST_ALIKE = 16
_MOST_STORED = 20_000
_MOST_UNREAD = 2000
_SMALL_BODY = 1024
_BODY_READ = 8192

_DIGITS = re.compile(r"[0-9][0-9]{3,}")
# Its group skips the digits that end a mask, and those of a percent escape.
_PLAIN_DIGITS = re.compile(r"%[0-9A-Fa-f]{2}|XXXX[0-9]{1,4}|([0-9]{4,})")
_JOINED_BEFORE = re.compile(r"(?<=[A-Za-z0-9])|(?<=[0-9]\.)")
_JOINED_AFTER = re.compile(r"[A-Za-z0-9]|\.[0-9]")
_WORD_BEFORE = re.compile(r"\w*$")


class Discovery(NamedTuple):
    """Something that a worker's copy has learned, for the original to learn too."""

    kind: Literal["secret", "number"]
    value: str
    placeholder: str


class KnownSecrets:
    def __init__(self) -> None:
        self.additions = 0  # text that was found clean must be scanned again once this has changed
        self.numbers = KnownNumbers()
        self.discoveries: list[Discovery] | None = None  # kept only by a worker's copy
        self.searched: list[str] | None = None  # kept only while `watching`
        self._permanent: dict[str, str] = {}
        # Secrets and their placeholders, grouped by their first characters. The least recently met come first.
        self._learned: dict[str, dict[str, str]] = {}

    def add_permanent(self, secret: str, placeholder: str) -> None:
        """Adds a secret that is found even inside a word, and is never forgotten."""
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
        """Yields a list that collects every text in which known values are looked for during the block."""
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


class KnownNumbers:
    """Numbers that were masked once, and are then masked wherever they stand alone, such as in a later path.

    A number is masked either from its first appearance in a request or never. Were it plain in a write and masked
    in the retry, the two would seem to have different targets, and the duplicate would pass.
    """

    def __init__(self) -> None:
        # Spellings and their masks, grouped by their longest run of digits. The least recently met come first.
        self._masks: dict[str, dict[str, str]] = {}
        # Runs of digits that were stored unmasked, and so must stay so. Two generations bound the memory.
        self._stored: set[str] = set()
        self._stored_earlier: set[str] = set()
        # Most runs mask nothing, so small requests are searched for digits only once one does.
        self._unread: deque[Request] = deque(maxlen=_MOST_UNREAD)

    def __bool__(self) -> bool:
        return bool(self._masks)

    def note_request(self, request: Request) -> None:
        """Remembers which numbers a redacted request still shows."""
        if len(request.body) <= _SMALL_BODY:
            self._unread.append(request)
        else:
            self._read(request)

    def _read(self, request: Request) -> None:
        self.note_stored(f"{request.target} {request.headers} {request.body[:_BODY_READ].decode('latin-1')}")

    def note_stored(self, text: str) -> None:
        if len(self._stored) > _MOST_STORED:
            self._stored_earlier, self._stored = self._stored, set()
        self._stored.update((_PLAIN_DIGITS if "%" in text or "XXXX" in text else _DIGITS).findall(text))

    def learn(self, number: str, mask: str) -> bool:
        """Returns whether anything was new."""
        while self._unread:
            self._read(self._unread.pop())
        spellings = {number.strip(), bare(number)} if len(bare(number)) >= SHORTEST else set()
        return sum(self._learn(spelling, mask) for spelling in spellings) > 0

    def _learn(self, number: str, mask: str) -> bool:
        runs = _DIGITS.findall(number)
        if all(run in self._stored or run in self._stored_earlier for run in runs):
            return False
        longest = max(runs, key=len)
        alike = self._masks[longest] = self._masks.pop(longest, {})
        if number in alike or len(alike) >= _MOST_ALIKE:
            return False
        alike[number] = mask
        if len(self._masks) > _MOST_NUMBERS:
            del self._masks[next(iter(self._masks))]
        return True

    def values(self) -> set[str]:
        return set().union(*self._masks.values())

    def mask_of(self, digits: str) -> str | None:
        return self._masks.get(digits, {}).get(digits)

    def edits(self, text: str) -> Iterator[Edit]:
        if self._masks.keys().isdisjoint(_DIGITS.findall(text)):
            return
        for run in _DIGITS.finditer(text):
            for number, mask in self._masks.get(run[0], {}).items():
                start = run.start() - number.index(run[0])
                end = start + len(number)
                if start >= 0 and text.startswith(number, start) and _stands_alone(text, start, end):
                    yield Edit(start, end, mask)


def _stands_alone(text: str, start: int, end: int) -> bool:
    if _JOINED_BEFORE.match(text, start) or _JOINED_AFTER.match(text, end):
        return False
    word = _WORD_BEFORE.search(text[max(start - 16, 0) : start])
    return not (word and is_object_id(word[0] + text[start:end]))
