"""The text that differs between two runs of one agent: ids, dates and times, and folders."""

import re
from typing import NamedTuple

from retrytrap.redact.placeholders import PLACEHOLDER

# Text may be JSON, in which a word can follow an escaped line break.
WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
WORD_END = r"(?![A-Za-z0-9])"
UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"

_MONTH = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)"
)
_WEEKDAY = r"(?:(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun)"
_DAY = r"\d\d?(?:st|nd|rd|th)?"
_DATE = (
    rf"\d{{4}}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{{4}}|\d\d/\d\d/\d\d"
    rf"|{_MONTH} (?:\d{{4}}| ?{_DAY}(?:,? \d{{4}})?)|{_DAY} (?:of )?{_MONTH}(?:,? \d{{4}})?"
)
_TIME = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[AaPp][Mm])?(?:Z| ?UTC| GMT)?(?:[+-]\d\d:?\d\d)?(?: \d{4})?"
_MOMENT = (
    rf"(?:{_WEEKDAY},? )?(?:(?:{_DATE})(?:(?:T|,? | at ){_TIME})?|{_TIME})(?:,? \(?{_WEEKDAY}\b)?"
    rf"|(?<= is ){_WEEKDAY}|(?<=datetime\()\d{{4}}(?:, \d+){{2,6}}"
)
# Letters and digits that no person would choose.
_RANDOM = r"(?=[A-Za-z]{0,64}\d|(?:[a-z]{0,64}[A-Z]){4})(?=\d{0,64}[A-Za-z])(?=[A-Z]{0,64}[a-z\d])[A-Za-z0-9]"
_ID = (
    rf"{UUID}|{PLACEHOLDER.pattern}|(?:call|toolu)_[a-z]{{0,8}}\d[A-Za-z0-9]*"
    rf"|[a-z]{{2,10}}_(?:test_)?{_RANDOM}{{12,}}+|(?=[A-Za-z]{{0,64}}\d){_RANDOM}{{16,}}+|\d{{8,}}+(?!\.\d)"
)
# A long number is an id, unless it is an amount.
_AMOUNT = r"(?:[$€£¥]|(?i:amount|total|balance|price|limit|refund|cents)[a-z_]{0,20}\W{1,6})\d+"
_UNIX_TIME = r"[12]\d{9}(?:\d{3})?(?:\.\d+)?"
_ROOTS = "tmp|var|private|home|Users|root|mnt|opt|srv|app|work|workspaces?|builds?"
_FOLDER = rf"(?<![\w/:.])/(?:{_ROOTS})(?:/[\w.@+-]*[\w@+-])+"

_TOKEN = rf"{_AMOUNT}|{WORD_START}(?:(?P<date>{_MOMENT})|(?P<time>{_UNIX_TIME})|(?P<id>{_ID})){WORD_END}"
_PREFIX = re.compile(r"[a-z]+_")
_IN_TEXT = re.compile(_TOKEN)
_IN_INSTRUCTIONS = re.compile(rf"(?P<folder>{_FOLDER})|{_TOKEN}")


class Token(NamedTuple):
    kind: str  # date, time (as a number), id or folder
    text: str

    @property
    def family(self) -> str:
        """A refund's id can stand only for another refund's."""
        prefix = _PREFIX.match(self.text) if self.kind == "id" else None
        return f"<{prefix[0] if prefix else ''}{self.kind}>"


class Template(NamedTuple):
    text: str  # with each token's family in its place
    tokens: tuple[Token, ...]


def template_of(text: str, *, folders: bool = False) -> Template:
    tokens = []

    def family(match: re.Match[str]) -> str:
        if not match.lastgroup:
            return match[0]
        tokens.append(Token(match.lastgroup, match[0]))
        return tokens[-1].family

    return Template((_IN_INSTRUCTIONS if folders else _IN_TEXT).sub(family, text), tuple(tokens))
