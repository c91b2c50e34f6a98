"""Whether two texts differ only in that one holds a placeholder where the other holds the value itself.

Two cursors walk the texts in step. Between placeholders the texts must be equal. At a placeholder, the other text
must hold its value: a hash is checked by hashing, and a mask by its last characters. A placeholder that shows
nothing cannot be checked. It is believed only for another reason, such as a secret's name before it, or that
the agent was given it. Tags are set aside, since the recording may come from another machine.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from retrytrap.redact.binary import is_binary
from retrytrap.redact.edits import ANY_ESCAPES, BASE64, from_base64
from retrytrap.redact.placeholders import (
    MARK,
    NO_CVC,
    NO_DIGITS,
    NUMBER_MARK,
    PLACEHOLDER,
    bare,
    hashed,
    shown_by,
    tags_differ,
    untagged,
)
from retrytrap.redact.rules import heuristics
from retrytrap.redact.rules.field_names import PASSWORDS, UNNAMED, FieldKind, FieldPath, kind_at, path_of
from retrytrap.redact.rules.vendor_keys import is_key
from retrytrap.replay.credentials import without_keys

# A placeholder in a recording. This includes a lone 0, which the first release stored for any secret number.
_RECORDED = re.compile(rf"{PLACEHOLDER.pattern}|0(?<![\w.-]0)(?![\w.])")
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?(?:[eE][+-]?[0-9]+)?")
_MASKED_CHARACTER = re.compile(r"[\s./&*+-]{0,2}([A-Za-z0-9])")
_EMAIL = re.compile(r"[^@\s]{1,200}@[\w.-]{1,200}")
_NAME_BEFORE = re.compile(r"([\w.\[\]-]+)[\\\"']* ?(?:=>|[:=>]| ) ?[\\\"']*$")
_COLOUR_BEFORE = re.compile(r"\[[0-9;]*m$")
_WORD_OR_PASSPHRASE = re.compile(r'[^\s"&]*|[\w -]{16,64}')
_LONGEST_DROPPED = 256


def shows_nothing(placeholder: str) -> bool:
    return placeholder == MARK or not (placeholder.startswith(MARK) or shown_by(placeholder))


@dataclass(frozen=True)
class FieldComparison:
    """Compares the recorded and the present text of one field, or of the path."""

    name: str
    was_given: Callable[[str], bool]  # whether the agent has been handed this placeholder
    slashes: bool = True  # whether a value that redaction dropped may have held a slash

    def matches(self, recorded: str, now: str) -> bool:
        return recorded == now or (
            not tags_differ(recorded, now)
            and any(self._aligns(untagged(old), untagged(new)) for old, new in _spellings(recorded, now))
        )

    def _aligns(self, recorded: str, now: str) -> bool:
        old, new = _Cursor(recorded, _RECORDED), _Cursor(now, PLACEHOLDER)
        while True:
            step = min(old.gap(), new.gap())
            if old.take(step) != new.take(step):
                return False
            if not old.here() and not new.here():
                return old.at == len(recorded) and new.at == len(now)
            if not (
                self._pass_two_placeholders(old, new)
                or self._pass_placeholder_and_value(old, new, is_now=False)
                or self._pass_placeholder_and_value(new, old, is_now=True)
            ):
                return False

    def _pass_two_placeholders(self, old: "_Cursor", new: "_Cursor") -> bool:
        """Moves past a placeholder on each side, if both may stand for one value.

        They need not be equal, because a value gets different placeholders under different names.
        """
        one, other = old.here(), new.here()
        if one == "0" and new.text.startswith("0", new.at) and _number_at(new) == "0":
            other = one
        if one != other and not (
            one and other and _may_be_one_value(one, other, padded=is_binary(new.before()))
        ):
            return False
        old.take(len(one))
        new.take(len(other))
        return True

    def _pass_placeholder_and_value(self, redacted: "_Cursor", plain: "_Cursor", *, is_now: bool) -> bool:
        """Moves past a placeholder on one side and its value on the other. Returns False if the value is not there.

        `is_now` is true if the placeholder is in the present request, and false if it is in the recorded one.
        """
        placeholder = redacted.here()
        if not placeholder:
            return False
        lengths = None
        if placeholder.startswith(MARK) and placeholder != MARK:
            lengths = _hash_lengths(redacted, plain)
        path = self._path(redacted)
        if (
            not lengths
            and kind_at(path) is not FieldKind.AMOUNT
            and not plain.here().startswith((MARK, "XXX"))
        ):
            if shown_by(placeholder) and placeholder != "0":
                lengths = _mask_lengths(placeholder, plain)
            elif (value := self._dropped(redacted, plain)) and self._is_likely(redacted, value, is_now):
                lengths = len(placeholder), len(value)
        if lengths:
            redacted.take(lengths[0])
            plain.take(lengths[1])
        return bool(lengths)

    def _path(self, side: "_Cursor") -> FieldPath:
        """The name of the value at the cursor: one that the text gives, as in `token=`, or else the field's name."""
        named = _NAME_BEFORE.search(side.before())
        return path_of(named[1] if named else self.name)

    def _dropped(self, redacted: "_Cursor", plain: "_Cursor") -> str:
        """The plain text opposite a placeholder that shows nothing of its value, or "" if it has the wrong form."""
        placeholder = redacted.here()
        if placeholder in ("0", NUMBER_MARK, NO_CVC):
            number = _number_at(plain)
            return number if placeholder != NO_CVC or 2 <= len(number) <= 5 else ""
        end = redacted.at + len(placeholder)
        is_whole = not redacted.at and end == len(redacted.text)
        ahead = plain.text[plain.at :] if is_whole else plain.text[plain.at : plain.at + _LONGEST_DROPPED]
        after = redacted.text[end : end + 16]
        ends = (ahead.find(after[:size], 1) for size in (16, 4, 1)) if after else [len(ahead)]
        value = ahead[: next((end for end in ends if end > 0), 0)]
        if placeholder not in (MARK, NO_DIGITS):
            return value if len(placeholder) in (len(value), len(bare(value))) else ""
        is_quoted = redacted.text.endswith(('"', "'"), 0, redacted.at) and '"' not in value
        is_one = _WORD_OR_PASSPHRASE.fullmatch(value) and (self.slashes or "/" not in value)
        return value if is_whole or is_quoted or is_one else ""

    def _is_likely(self, redacted: "_Cursor", value: str, is_now: bool) -> bool:
        placeholder, path = redacted.here(), self._path(redacted)
        if heuristics.is_object_id(value):
            return False
        if MARK in value and is_key(value):
            return True
        if is_now:
            # The first release did not find a known value after a colour code.
            was_missed = _COLOUR_BEFORE.search(redacted.before()) and heuristics.is_distinctive(value)
            return bool(was_missed) or self.was_given(placeholder)
        kind = kind_at(path)
        if placeholder == "0":
            if kind is FieldKind.MAYBE_SECRET:
                return len(value) >= heuristics.SHORTEST or path[-1].endswith("tokens")
            return kind in (FieldKind.SECRET, FieldKind.CARD, *PASSWORDS)
        # Under an ordinary name, only a value that was known from elsewhere is dropped.
        return kind not in UNNAMED or (placeholder != NO_CVC and heuristics.is_distinctive_password(value))


class _Cursor:
    def __init__(self, text: str, placeholders: re.Pattern[str]) -> None:
        self.text = text
        self.at = 0
        self._placeholders = placeholders
        self._next = placeholders.search(text)

    def take(self, length: int) -> str:
        self.at += length
        if self._next and self._next.start() < self.at:
            self._next = self._placeholders.search(self.text, self.at)
        return self.text[self.at - length : self.at]

    def gap(self) -> int:
        """How far it is to the next placeholder, or to the end."""
        return (self._next.start() if self._next else len(self.text)) - self.at

    def before(self) -> str:
        return self.text[max(self.at - 60, 0) : self.at]

    def here(self) -> str:
        return self._next[0] if self._next and self._next.start() == self.at else ""


def _spellings(recorded: str, now: str) -> Iterator[tuple[str, str]]:
    """Yields the pairs of texts to compare: as they are, with all API keys made equal, and decoded.

    Decoding is needed because a placeholder is made from the decoded value.
    """
    yield recorded, now
    if MARK in recorded and MARK in now:
        yield without_keys(recorded, "(key)"), without_keys(now, "(key)")
    old, new = decoded(recorded), decoded(now)
    if (old, new) != (recorded, now) and old != new and not tags_differ(old, new):
        yield old, new


def decoded(text: str) -> str:
    once = BASE64.sub(lambda run: from_base64(run[0]) or run[0], ANY_ESCAPES.decode(text))
    return ANY_ESCAPES.decode(once)


def _number_at(side: _Cursor) -> str:
    number = _NUMBER.match(side.text, side.at)
    return number[0] if number else ""


def _may_be_one_value(one: str, other: str, *, padded: bool) -> bool:
    """Whether two placeholders may hide the same value. In a binary body, a mask is `padded` to that value's length."""
    if one == "0":
        return other.startswith(NUMBER_MARK)
    if shows_nothing(one) or shows_nothing(other):
        return True
    if one.startswith(MARK) or other.startswith(MARK):
        return not (one.startswith(MARK) and other.startswith(MARK))
    shorter, longer = sorted((shown_by(one), shown_by(other)), key=len)
    return longer.endswith(shorter) and (padded or not one[0] == other[0] == "X" or len(one) == len(other))


def _hash_lengths(redacted: _Cursor, plain: _Cursor) -> tuple[int, int] | None:
    """The lengths of the hash at one cursor and of its secret at the other, or None if the secret is not there.

    Several lengths are tried, because letters may follow either, and a short secret's hash is longer than it.
    """
    longest = len(redacted.here())
    lengths = [*range(longest, max(longest - 32, 16), -1), *range(16, 0, -1)]
    if "@" in redacted.here() and (email := _EMAIL.match(plain.text, plain.at)):
        lengths = list(range(len(email[0]), 0, -1))
    for length in lengths:
        value = plain.text[plain.at : plain.at + length]
        if len(value) == length and redacted.text.startswith(placeholder := hashed(value), redacted.at):
            return len(placeholder), length
    # A key is hashed whole when it is known by name, and after its prefix when it is known by shape.
    value = plain.text[plain.at : plain.at + longest]
    return (longest, longest) if MARK in value and is_key(value) else None


def _mask_lengths(mask: str, plain: _Cursor) -> tuple[int, int] | None:
    """The lengths of a mask and of the number that it hides at the cursor, or None if that number is not there."""
    shown = shown_by(mask)
    if mask.startswith(NUMBER_MARK):
        number = _number_at(plain)
        return (len(mask), len(number)) if len(number) > 4 and number.endswith(shown) else None
    hidden = len(mask) - len(shown)
    passed, end = 0, plain.at
    while passed < len(mask) and (character := _MASKED_CHARACTER.match(plain.text, end)):
        if passed >= hidden and character[1] != mask[passed]:
            break  # it may be text that follows a mask which shows less
        passed, end = passed + 1, character.end()
    return (passed, end - plain.at) if passed > hidden else None
