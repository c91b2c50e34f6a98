"""Where the values stand in JSON, forms and multipart bodies, so that an edit never breaks their syntax."""

import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote_plus

import msgspec

from retrytrap.redact.edits import JSON_STRING
from retrytrap.redact.names import LONGEST_PATH, FieldPath, path_of

_JSON_PART = re.compile(r'"([^"\\]*+(?:\\.[^"\\]*+)*+)"(\s*+:)?|(-?[0-9][-+.0-9eE]*+)|([\[{])|[\]}]')
_FORM_FIELD = re.compile(r"([^&=]*+)=?([^&]*+)")
_BOUNDARY = re.compile(r'boundary="?([^";]+)', re.IGNORECASE)
_PART_NAME = re.compile(r'[;\s]name="?([^";\r\n]*)', re.IGNORECASE)


class Leaf(NamedTuple):
    path: FieldPath  # empty for a key or a name
    start: int
    raw: str
    is_number: bool = False
    holder: int = 0  # where the object or list that holds it starts


def is_json(text: str) -> bool:
    if not text[:64].lstrip("\ufeff \t\r\n").startswith(("{", "[")):
        return False
    try:
        msgspec.json.decode(text.lstrip("\ufeff").encode(errors="replace"), type=msgspec.Raw)
    except (ValueError, RecursionError):
        return False
    return True


def json_leaves(text: str) -> Iterator[Leaf]:
    """The keys, strings and numbers of valid JSON. A list's items have the list's path."""
    containers: list[FieldPath] = [()]
    holders = [0]
    path: FieldPath = ()
    for part in _JSON_PART.finditer(text):
        string, colon, number, opening = part.groups()
        if colon:
            path = (containers[-1] + path_of(JSON_STRING.decode(string)))[-LONGEST_PATH:]
            yield Leaf((), part.start(1), string)
        elif string:
            yield Leaf(path, part.start(1), string, False, holders[-1])
        elif number:
            yield Leaf(path, part.start(), number, True, holders[-1])
        elif opening:
            containers.append(path)
            holders.append(part.start())
        elif string is None:
            path = containers.pop()
            holders.pop()


def form_leaves(text: str) -> Iterator[Leaf]:
    for field in _FORM_FIELD.finditer(text):
        if field[1]:
            yield Leaf((), field.start(), field[1])
        if field[2]:
            yield Leaf(path_of(unquote_plus(field[1])), field.start(2), field[2])


def multipart_leaves(text: str, content_type: str) -> Iterator[Leaf]:
    """Each part's head and content. Together they cover the whole body, however malformed it is."""
    boundary = _BOUNDARY.search(content_type)
    delimiter = f"\r\n--{boundary[1].strip() if boundary else ''}"
    start = 0
    for part in text.split(delimiter):
        head, gap, content = part.partition("\r\n\r\n")
        name = _PART_NAME.search(head)
        yield Leaf((), start, head)
        yield Leaf(path_of(name[1]) if name else (), start + len(head) + len(gap), content)
        start += len(part) + len(delimiter)
