"""Tells quickly that a body needs no edit, which is true of nearly all. In doubt it leaves the body to the scanner.

Without it, recording misses its CPU target (see docs/speed.md). It is quick because most of an answer is names and
words that have been met before. The rest, mostly ids, is searched as one text. It must never pass a body that the
scanner would edit, which tests/redact checks as a property.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import compress
from urllib.parse import unquote_plus

from retrytrap.redact.rules.field_names import LABEL, path_of
from retrytrap.redact.rules.names_in_text import OPTION
from retrytrap.redact.scanner import STRUCTURE, Scanner

_MOST_WORDS = 10_000
_BETWEEN = '""'  # joins texts. A single quote mark could open a value that the text before it names

# This follows a name whose value could hold a secret.
_FILLED = re.compile(r"\s*+:(?!\s*+(?:null|true|false|\[\s*+\]))")
_OPTION = re.compile(f'"(-p|(?:{OPTION.pattern})(?="))')


class Prefilter:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._words: set[str] = set()  # harmless both as a name and as a value
        self._learned = 0

    def passes_json(self, text: str) -> bool:
        """Whether the text, which must be valid JSON, certainly needs no edit."""
        numbers = self._scanner.known.numbers
        if "\\" in text or (numbers and any(numbers.edits(text))):
            return False
        between_quotes = text.split('"')
        strings, names = between_quotes[1::2], []
        unseen = self._unseen(strings)
        for at in compress(range(1, len(between_quotes), 2), map(unseen.__contains__, strings)):
            before, string, after = between_quotes[at - 1 : at + 2]
            if ":" in after:
                names += [string] * bool(_FILLED.match(after))
            elif (
                ":" not in before or "[" in before or _is_label(between_quotes[at - 2])
            ) and self._names_secret(string):
                return False
        return self._passes(names, unseen)

    def passes_form(self, text: str) -> bool:
        all_names, _, all_values = zip(*[field.partition("=") for field in text.split("&")], strict=True)
        names, values = self._unseen(all_names), self._unseen(all_values)
        if any(self._names_secret(unquote_plus(value)) for value in values):
            return False
        if "%" not in text and "+" not in text:
            return self._passes(list(names), names | values)
        # The escaped spellings are passed too, so that they are remembered for the next form.
        return self._passes(
            [*names, *map(unquote_plus, names)], {*names, *values, *map(unquote_plus, names | values)}
        )

    def _unseen(self, words: Iterable[str]) -> set[str]:
        if self._learned != self._scanner.known.additions or len(self._words) > _MOST_WORDS:
            self._learned, self._words = self._scanner.known.additions, set()
        return set(words) - self._words

    def _passes(self, names: list[str], texts: set[str]) -> bool:
        """Whether no name is a secret's, and no text holds one. If so, the words among them are remembered."""
        scanner = self._scanner
        if not all(map(self._is_ordinary, set(names))):
            return False
        joined = _BETWEEN.join(texts)
        if "-" in joined and any(map(scanner.options.may_name_secret, _OPTION.findall(f'"{joined}"'))):
            return False
        apart: set[str] = set()  # the texts that must be scanned one by one
        if STRUCTURE.search(joined):
            apart = set(filter(STRUCTURE.search, texts))
            joined = _BETWEEN.join(texts - apart)
        apart = texts if scanner.patterns else apart
        # `plain` goes first: an id that looks like a card must not be learned as one, for want of its name.
        if scanner.plain(joined) or any(scanner.field((), text, depth=1) for text in apart):
            return False
        self._words.update(names, (text for text in texts if _is_wordy(text) and self._is_ordinary(text)))
        return True

    def _is_ordinary(self, name: str) -> bool:
        return self._scanner.names.is_ordinary(path_of(name)) and not self._names_secret(name)

    def _names_secret(self, text: str) -> bool:
        return bool(self._scanner.names.secret_name(text))


@lru_cache(maxsize=4096)
def _is_label(name: str) -> bool:
    return any(map(LABEL.fullmatch, path_of(name)[-1:]))


def _is_wordy(text: str) -> bool:
    """Whether it is likely to come again, unlike an id or a sentence."""
    return len(text) < 40 and text.replace("_", "").isalpha()
