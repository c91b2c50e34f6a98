"""Scans each message of a conversation once, though every request to a model repeats all the earlier ones.

This prevents a stall. A replay cannot answer a request until it is redacted, and a conversation of 800 kB takes over
half a second to scan whole.

A message's edits depend on its text and on which secrets are known. So they are stored with all the decoded text in
which known secrets were looked for, and are dropped when a value in that text is learned or forgotten.
"""

from typing import NamedTuple

import msgspec

from retrytrap.redact.edits import Edit, shifted
from retrytrap.redact.scanner import Scanner

_LISTS = ("messages", "input", "contents")
_SHORTEST = 2000
_BEGINNING = 200  # a list is found in the text by this many of its first bytes
_MOST_CHARACTERS = 2**23
# If more known values than this have changed, it is quicker to scan again than to look for each of them.
_MOST_CHANGES = 64

_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Scan(NamedTuple):
    edits: list[Edit]
    searched: str


class MessageCache:
    """A worker keeps one from job to job. Its scanners may differ, but must all have the same settings."""

    def __init__(self) -> None:
        self._scans: dict[str, _Scan] = {}
        self._characters = 0
        self._known: set[str] = set()

    def edits(self, text: str, scanner: Scanner) -> list[Edit]:
        """The same as `scanner.text(text)`, for valid JSON."""
        if not (found := _messages_in(text)):
            return scanner.text(text)
        name, start, messages = found
        self._forget_outdated(scanner.known.values())
        opening = f'{{"{name}":['
        edits, at = [], start
        for message in messages:
            at = text.index("{", at)
            if own := self._scan(f"{opening}{message}]}}", scanner):
                edits += shifted(own, at - len(opening))
            at += len(message)
        for edit in self._scan(text[:start] + text[at:], scanner):
            edits += [edit] if edit.start < start else shifted([edit], at - start)
        return edits

    def _scan(self, text: str, scanner: Scanner) -> list[Edit]:
        if not (scan := self._scans.get(text)):
            with scanner.known.watching() as searched:
                scan = _Scan(scanner.text(text), "\0".join([text, *searched]))
            self._scans[text] = scan
            self._characters += len(scan.searched)
            if self._characters > _MOST_CHARACTERS:
                self._scans, self._characters = {}, 0
        return scan.edits

    def _forget_outdated(self, known: set[str]) -> None:
        changes, self._known = known ^ self._known, known
        if len(changes) > _MOST_CHANGES:
            self._scans, self._characters = {}, 0
            return
        for value in changes:
            for text in [text for text, scan in self._scans.items() if value in scan.searched]:
                self._characters -= len(self._scans.pop(text).searched)


def _messages_in(text: str) -> tuple[str, int, list[str]] | None:
    """The name of the list of messages, the position after its bracket, and the text of each message."""
    if not _SHORTEST <= len(text) <= _MOST_CHARACTERS // 4:
        return None
    try:
        members = _members(text)
        name = next(name for name in _LISTS if name in members)
        messages = [str(raw, "utf-8") for raw in _items(members[name])]
    except (ValueError, StopIteration):
        return None
    beginning = str(memoryview(members[name])[:_BEGINNING], "utf-8", "ignore")
    # Strings in a list may be the words of a command, which must be scanned together.
    if not all(message.startswith("{") for message in messages):
        return None
    start = text.index(beginning)
    # If another list begins alike, we cannot tell which of them was found.
    return None if text.find(beginning, start + 1) >= 0 else (name, start + 1, messages)
