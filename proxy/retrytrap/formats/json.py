"""Parses JSON, and reads the ids, numbers and dates in it, however the sender chose to write them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TextIO

import msgspec

from retrytrap.model.errors import InputError
from retrytrap.model.http import MAX_DEPTH, Response

LONGEST_PARSED = 2**22
_LEVELS = 2  # the answer, and an envelope such as {"data": {"id": 7}}
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")
_BETWEEN_PIECES = re.compile(r'[\s,]*(?:"(\w+)"\s*:\s*)?')


def outline_of(answer: Response | None) -> Any:
    """The answer's JSON, with None in place of any very long list or text.

    Parsing all of a long answer would take ten times its size in memory.
    """
    return _outline(answer.body, _LEVELS) if answer else None


def _outline(data: bytes | msgspec.Raw, levels: int) -> Any:
    try:
        if len(data) <= LONGEST_PARSED:
            return msgspec.json.decode(data)
        members = msgspec.json.decode(data, type=dict[str, msgspec.Raw]) if levels else {}
    except (ValueError, RecursionError):
        return None
    return {name: _outline(member, levels - 1) for name, member in members.items()} or None


def parse_json(text: str, name: str, first_line: int = 1) -> Any:
    try:
        try:
            return msgspec.json.decode(text)
        except ValueError:
            # Slower, but it knows the line, and takes the NaN and lone surrogates that some tools write.
            return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        place = f"{name}:{error.lineno + first_line - 1}"
        raise InputError(f"{place}: is not valid JSON: {error.msg} (column {error.colno}).") from None
    except RecursionError:
        raise InputError(f"{name}: is nested more than {MAX_DEPTH} deep. Flatten it.") from None
    except ValueError:
        raise InputError(f"{name}: holds a number too long to read. Put it in quotes.") from None


def dig(document: Any, dotted: str) -> Any:
    """The value at a path such as `items.0.price`, or None."""
    for name in dotted.split("."):
        if isinstance(document, dict):
            document = document.get(name)
        elif isinstance(document, list) and (index := integer(name)) is not None:
            document = document[index] if 0 <= index < len(document) else None
        else:
            return None
    return document


def id_of(value: Any) -> str | None:
    """An id, given as text, as a number, or as the expanded object."""
    if type(value) is str:
        return value or None
    if type(value) is dict and type(value := value.get("id")) is str:
        return value or None
    return str(value) if type(value) is int else None


def integer(value: Any) -> int | None:
    """A whole number, however it was spelt. None for anything else, or for one too large to be an amount."""
    if type(value) is not int:
        try:
            value = int(value) if isinstance(value, str) or value.is_integer() else None
        except (ValueError, AttributeError):
            return None
    return value if value is not None and -(2**63) < value < 2**63 else None


def parsed(text: str | bytes) -> Any:
    """The JSON value in the text, or None if it is not JSON."""
    try:
        return msgspec.json.decode(text)
    except (ValueError, RecursionError):
        return None


def parsed_if_text(value: Any) -> Any:
    """Parses a value that is JSON text, which is how a form or a model may give a nested value."""
    return parsed(value) if isinstance(value, str) else value


def as_items(value: Any) -> list[Any]:
    """The items of a list, or the one value that was given in its place."""
    return value if isinstance(value, list) else [value]


def objects_of(value: Any) -> list[dict[str, Any]]:
    """The objects in a list, or the one object that was given in its place."""
    return [item for item in as_items(value) if isinstance(item, dict)]


def parse_date(text: str) -> float | None:
    """Unix time, from ISO 8601 or from the form that HTTP and email use. A date with no zone is in UTC."""
    for parse in (datetime.fromisoformat, parsedate_to_datetime):
        with suppress(ValueError, OverflowError):
            moment = parse(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    return None


def values_in(file: TextIO, name: str) -> Iterator[Any]:
    """The JSON values that follow each other in a file of any size, as in JSON Lines.

    A very long one comes in pieces: an array as its items, and an object as `{name: value}` for each member.
    """
    decode, text, at, line, depth, ended = json.JSONDecoder(strict=False).raw_decode, "", 0, 1, 0, False
    while True:
        if not ended and len(text) - at < LONGEST_PARSED:
            line, more = line + text.count("\n", 0, at), file.read(LONGEST_PARSED)
            text, at, ended = text[at:] + more, 0, not more
            continue
        between = (_BETWEEN_PIECES if depth else _BETWEEN_VALUES).match(text, at)
        assert between
        if (at := between.end()) == len(text):
            if ended and depth:
                raise InputError(f"{name}: ends in the middle of its JSON. Export it again.")
            if ended:
                return
        elif depth and text[at] in "]}":
            at, depth = at + 1, depth - 1
        else:
            try:
                value, at = decode(text, at)
            except json.JSONDecodeError as error:
                if ended or text[at] not in "[{" or error.pos - at < LONGEST_PARSED // 2:
                    place = f"{name}:{line + error.lineno - 1}"
                    raise InputError(f"{place}: is not valid JSON: {error.msg}.") from None
                at, depth = at + 1, depth + 1
            except (ValueError, RecursionError):
                raise InputError(f"{name}: holds a value too long or too deep to read. Remove it.") from None
            else:
                yield {between[1]: value} if between.lastindex else value
