"""Tells which of a hundred short strings a text holds, so that only their patterns need be tried."""

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import groupby


class SubstringSearch:
    """Keys' prefixes start with any letter, but most end in punctuation, which is rarer in text.

    So they are searched for backwards, in one pass that can skip most of the text. Of strings that end at the
    same position, only the longest is reported.
    """

    def __init__(self, strings: Iterable[str]) -> None:
        self._strings = set(strings)
        self._ending_in_letter = [string for string in self._strings if string[-1].islower()]

    @cached_property
    def _backwards(self) -> re.Pattern[str]:
        return re.compile(
            _any_of(string[::-1] for string in self._strings.difference(self._ending_in_letter))
        )

    def found_in(self, text: str) -> set[str]:
        found = {string for string in self._ending_in_letter if string in text}
        search, backwards, position = self._backwards.search, text[::-1], 0
        while match := search(backwards, position):
            found.add(match[0][::-1])
            position = match.start() + 1
        return found


def _any_of(words: Iterable[str]) -> str:
    """A pattern for the longest of the words. Sharing their first letters makes it several times quicker."""
    branches = []
    for first, alike in groupby(sorted(set(words), reverse=True), key=lambda word: word[:1]):
        rests = [word[1:] for word in alike]
        branches.append(re.escape(first) + (re.escape(rests[0]) if len(rests) == 1 else _any_of(rests)))
    return f"(?:{'|'.join(branches)})"
