"""Redaction is a list of edits, so every other byte stays as it was.

An edit found in decoded text is carried back through the escapes to its place in the original.
"""

import base64
import binascii
import html
import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple
from urllib.parse import quote, unquote_plus

# A terminal's colour codes.
COLOUR_CODE = re.compile(r"\x1b(?:\[[0-?]{0,64}[@-~]|[()][A-Z0-9])")
# The same codes, as source code, a repr or a log spells them. Some logs drop the escape and keep the rest.
_SPELLED_ESCAPE = r"(?:\\{1,8}(?:x1[bB]|u001[bB]|u\{1[bB]\}|0?33|e)|\^\[|#033)"
SPELLED_COLOUR_CODE = re.compile(rf"{_SPELLED_ESCAPE}(?:\[[0-9;:]{{0,64}}[mK]|\(B)|\[[0-9][0-9;]{{0,64}}m")
_COLOUR_ENDING = re.compile(r"\[[0-9;:]{0,64}[mK]")


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def shifted(edits: Iterable[Edit], offset: int) -> list[Edit]:
    return [Edit(start + offset, end + offset, text) for start, end, text in edits]


def disjoint(edits: list[Edit]) -> list[Edit]:
    """The edits in order. Those that overlap become one, with the text of the first and longest."""
    kept: list[Edit] = []
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if not kept or edit.start >= kept[-1].end:
            kept.append(edit)
        elif edit.end > kept[-1].end:
            kept[-1] = kept[-1]._replace(end=edit.end)
    return kept


def apply(text: str, edits: list[Edit]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end, replacement in disjoint(edits):
        pieces += (text[done:start], replacement)
        done = end
    return "".join([*pieces, text[done:]])


def moved(positions: Iterable[int], edits: Sequence[Edit]) -> list[int]:
    """Where rising positions in a text lie once its disjoint edits are applied."""
    result, index, growth = [], 0, 0
    for position in positions:
        while index < len(edits) and edits[index].end <= position:
            growth += len(edits[index].text) - (edits[index].end - edits[index].start)
            index += 1
        if index < len(edits):
            position = min(position, edits[index].start + len(edits[index].text))
        result.append(position + growth)
    return result


def apply_to_pieces(pieces: Sequence[str], edits: list[Edit]) -> list[str]:
    """The pieces of a text, once the whole has been edited."""
    edits = disjoint(edits)
    clean = apply("".join(pieces), edits)
    return [clean[start:end] for start, end in pairwise([0, *moved(accumulate(map(len, pieces)), edits)])]


@dataclass(frozen=True)
class Escaping:
    """A way to spell text, in which each match of `escape` stands for one character."""

    escape: re.Pattern[str]
    decode: Callable[[str], str]
    encode: Callable[[str], str] = str

    def restore(self, raw: str, edits: list[Edit]) -> list[Edit]:
        """Edits to the decoded text, as edits to `raw`."""
        if not edits:
            return edits
        after, surplus = [0], [0]  # from the decoded position after[n] on, `raw` is surplus[n] longer
        for match in self.escape.finditer(raw):
            after.append(match.start() - surplus[-1] + 1)
            surplus.append(surplus[-1] + len(match[0]) - 1)

        def original(position: int) -> int:
            return position + surplus[bisect_right(after, position) - 1]

        return [Edit(original(start), original(end), self.encode(text)) for start, end, text in edits]


def _character(match: re.Match[str]) -> str:
    escape = match[0]
    if escape[0] == "\\":
        return str(json.loads(f'"{escape}"'))
    return (html.unescape(escape) if escape[0] == "&" else unquote_plus(escape))[:1] or "\ufffd"


def _by_character(pattern: str, encode: Callable[[str], str] = str) -> Escaping:
    escape = re.compile(pattern)
    return Escaping(escape, lambda raw: escape.sub(_character, raw), encode)


_HEX = "[0-9a-fA-F]"
_TAIL = f"(?:%[89abAB]{_HEX})"
_PERCENT = f"%(?:[0-7]{_HEX}|[cdCD]{_HEX}{_TAIL}|[eE]{_HEX}{_TAIL}{{2}}|[fF][0-4]{_TAIL}{{3}})"
_BACKSLASH = rf'\\(?:["\\/bfnrt]|u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}|u{_HEX}{{4}})'
_ENTITY = rf"&(?:quot|apos|amp|lt|gt|#[0-9]{{1,6}}|#[xX]{_HEX}{{1,5}});"

JSON_STRING = Escaping(re.compile(_BACKSLASH), lambda raw: json.loads(f'"{raw}"') if "\\" in raw else raw)
FORM_VALUE = _by_character(rf"{_PERCENT}|\+", lambda text: quote(text, safe=""))
# Text of no known syntax may use any of them.
ANY_ESCAPES = _by_character(f"{_PERCENT}|{_BACKSLASH}|{_ENTITY}")

BASE64 = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{24,}+={0,2}")


def from_base64(text: str) -> str | None:
    try:
        return binascii.a2b_base64(text + "==").decode()
    except ValueError:
        return None


def to_base64(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def has_spelled_colours(text: str) -> bool:
    return _COLOUR_ENDING.search(text) is not None and SPELLED_COLOUR_CODE.search(text) is not None


class Uncoloured:
    """Text without its colour codes, which may stand beside a secret, inside it, or between it and its name."""

    def __init__(self, text: str, codes: re.Pattern[str]) -> None:
        self.text = codes.sub("", text)
        # A code may be all that separates two words, so this copy has spaces in its place.
        self.spaced = codes.sub(lambda code: " " * len(code[0]), text)
        self._positions: list[int] = []  # of each code, in `self.text`
        self._removed = [0]
        for code in codes.finditer(text):
            self._positions.append(code.start() - self._removed[-1])
            self._removed.append(self._removed[-1] + len(code[0]))

    def restore(self, edits: list[Edit]) -> list[Edit]:
        """Edits to `self.text`, as edits to the coloured text. Codes within a secret go with it."""
        restored = []
        for start, end, placeholder in edits:
            first, last = bisect_right(self._positions, start), bisect_left(self._positions, end)
            restored.append(Edit(start + self._removed[first], end + self._removed[last], placeholder))
        return restored
