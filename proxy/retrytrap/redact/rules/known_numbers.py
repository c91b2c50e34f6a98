"""Numbers that were masked once, and are then masked wherever they stand alone, such as in a later path.

A number is masked either from its first appearance in a request or never. Were it plain in a write and masked
in the retry, the two would seem to have different targets, and the duplicate would pass.
"""

import re
from collections import deque
from collections.abc import Iterator

from retrytrap.model.http import Request
from retrytrap.redact.edits import Edit
from retrytrap.redact.placeholders import bare
from retrytrap.redact.rules.heuristics import SHORTEST, is_object_id

_MOST_NUMBERS = 10_000
_MOST_ALIKE = 16
_MOST_STORED = 20_000
_MOST_UNREAD = 2000
_SMALL_BODY = 1024
_BODY_READ = 8192

_DIGITS = re.compile(r"[0-9][0-9]{3,}")
# Not the end of a mask, and not the digits of an escape before it.
_PLAIN_DIGITS = re.compile(r"%[0-9A-Fa-f]{2}|XXXX[0-9]{1,4}|([0-9]{4,})")
_JOINED_BEFORE = re.compile(r"(?<=[A-Za-z0-9])|(?<=[0-9]\.)")
_JOINED_AFTER = re.compile(r"[A-Za-z0-9]|\.[0-9]")
_WORD_BEFORE = re.compile(r"\w*$")


class KnownNumbers:
    def __init__(self) -> None:
        # By the longest run of digits, least recently met first: each spelling and its mask.
        self._masks: dict[str, dict[str, str]] = {}
        # Runs of digits that have been stored as they are: the latest, and those before them.
        self._stored: set[str] = set()
        self._stored_earlier: set[str] = set()
        # Most runs mask nothing, so small requests are searched for digits only once one does.
        self._unread: deque[Request] = deque(maxlen=_MOST_UNREAD)

    def __bool__(self) -> bool:
        return bool(self._masks)

    def note_request(self, request: Request) -> None:
        """Takes a request as it is stored."""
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
